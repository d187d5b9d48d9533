//! The six heterogeneity measures.

use serde::{Deserialize, Serialize};

use super::Matrix;

pub const MEASURE_NAMES: [&str; 6] = ["atc", "amc", "ats", "ams", "atk", "amk"];

/// Average coefficient of variation (c), skewness (s) and excess kurtosis (k) of the times across tasks (t)
/// and across machines (m). Pairs that cannot run are left out; equal times count as 0 in all three.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measures {
    pub atc: f64,
    pub amc: f64,
    pub ats: f64,
    pub ams: f64,
    pub atk: f64,
    pub amk: f64,
}

impl Measures {
    pub fn of(matrix: &Matrix) -> Measures {
        let column = |machine| (0..matrix.tasks()).map(move |task| matrix.time(task, machine));
        let [atc, ats, atk] = average((0..matrix.machines()).filter_map(|machine| shape(column(machine))));
        let [amc, ams, amk] = average(matrix.rows().filter_map(|row| shape(row.iter().copied())));
        Measures { atc, amc, ats, ams, atk, amk }
    }

    /// In the order of [`MEASURE_NAMES`].
    pub fn values(&self) -> [f64; 6] {
        [self.atc, self.amc, self.ats, self.ams, self.atk, self.amk]
    }
}

fn shape(times: impl Iterator<Item = f64> + Clone) -> Option<[f64; 3]> {
    let times = times.filter(|time| time.is_finite());
    let (count, sum) = times.clone().fold((0.0, 0.0), |(count, sum), time| (count + 1.0, sum + time));
    if count == 0.0 {
        return None;
    }
    let mean = sum / count;
    let [second, third, fourth] = average(times.map(|time| {
        let off = time / mean - 1.0;
        [off * off, off * off * off, off * off * off * off]
    }));
    // Below this, the spread is the rounding of the mean.
    let varies = second > 1e-20;
    let cov = second.sqrt();
    Some(if varies { [cov, third / (second * cov), fourth / (second * second) - 3.0] } else { [0.0; 3] })
}

fn average(triples: impl Iterator<Item = [f64; 3]>) -> [f64; 3] {
    let (count, sums) =
        triples.fold((0.0, [0.0; 3]), |(count, [a, b, c]), [x, y, z]| (count + 1.0, [a + x, b + y, c + z]));
    sums.map(|sum| sum / f64::max(count, 1.0))
}
