//! A price for each machine's time, from the dual of the linear relaxation.
//!
//! With prices that sum to 1, the makespan is at least the priced sum of the machines' ends, and that is at
//! least what every task costs on its cheapest machine. Raising the price of overloaded machines pushes
//! this bound up to that of the linear program.

use super::Matrix;

const ROUNDS_MAX: usize = 1500;
/// Cells visited over all rounds, which keeps large matrices quick.
const VISITS_MAX: usize = 100_000_000;

pub(super) struct Prices {
    pub of_machine: Vec<f64>,
    /// No mapping ends before this.
    pub bound: f64,
}

/// No mapping of these tasks has a shorter makespan.
pub fn lower_bound(matrix: &Matrix) -> f64 {
    Prices::of(matrix, VISITS_MAX).bound
}

impl Prices {
    pub fn of(matrix: &Matrix, visits: usize) -> Prices {
        let machines = matrix.machines();
        let ready = matrix.ready();
        let earliest_end =
            |row: &[f64]| row.iter().zip(ready).map(|(t, r)| t + r).fold(f64::INFINITY, f64::min);
        let longest = matrix.rows().map(earliest_end).fold(0.0, f64::max);
        let rounds =
            (visits.min(VISITS_MAX) / (matrix.groups().len() * machines).max(1)).clamp(1, ROUNDS_MAX);
        let mut prices = vec![1.0 / machines as f64; machines];
        let mut best = Prices { of_machine: prices.clone(), bound: 0.0 };
        let mut ends = vec![0.0; machines];
        for round in 0..rounds {
            // A machine that is busy past the makespan gets no task, so it counts only up to the bound.
            let known = best.bound.max(longest);
            ends.iter_mut().zip(ready).for_each(|(end, ready)| *end = ready.min(known));
            for tasks in matrix.groups() {
                let times = matrix.row(tasks[0]);
                let mut cheapest = (f64::INFINITY, 0);
                for machine in 0..machines {
                    let cost = times[machine] * prices[machine];
                    cheapest = if cost < cheapest.0 { (cost, machine) } else { cheapest };
                }
                ends[cheapest.1] += times[cheapest.1] * tasks.len() as f64;
            }
            let bound: f64 = ends.iter().zip(&prices).map(|(end, price)| end * price).sum();
            if bound <= 0.0 {
                break;
            }
            if bound > best.bound {
                best.bound = bound;
                best.of_machine.copy_from_slice(&prices);
            }
            let step = 0.2 * 0.005f64.powf(round as f64 / rounds as f64);
            for (price, end) in prices.iter_mut().zip(&ends) {
                *price = (*price * (1.0 + step * (end / bound - 1.0).min(4.0))).max(1e-12);
            }
            let sum: f64 = prices.iter().sum();
            prices.iter_mut().for_each(|price| *price /= sum);
        }
        Prices { bound: best.bound.max(longest), ..best }
    }
}
