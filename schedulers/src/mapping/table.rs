//! What the root has learned about how long each step takes on each node.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Matrix, Measures};

/// Past this many pairs of step and node, the quarter that was measured longest ago is forgotten.
pub const PAIRS_MAX: usize = 20_000;
/// A mean follows about this many recent runs, so it tracks a node that changes.
const MEMORY: u64 = 8;
/// A mean that drifts by this factor from what was last announced calls for a new plan.
const DRIFT: f64 = 1.25;
const SECONDS_MIN: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Learned {
    pub mean_s: f64,
    pub runs: u64,
    /// The mean when it last made plans stale.
    pub announced_s: f64,
    /// The table's count of records when this pair last ran.
    pub stamp: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub seconds: f64,
    /// False for a guess: the pair is worth a trial.
    pub measured: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeTable {
    steps: BTreeMap<String, BTreeMap<String, Learned>>,
    records: u64,
}

/// Rebuilds a table from its [`TimeTable::pairs`].
impl FromIterator<(String, String, Learned)> for TimeTable {
    fn from_iter<I: IntoIterator<Item = (String, String, Learned)>>(pairs: I) -> TimeTable {
        let mut table = TimeTable::default();
        for (step, node, pair) in pairs {
            table.records = table.records.max(pair.stamp);
            table.steps.entry(step).or_default().insert(node, pair);
        }
        table
    }
}

impl TimeTable {
    /// Notes one successful run. True if plans made from the table are now stale: the pair is new, or its
    /// mean has drifted.
    pub fn record(&mut self, step: &str, node: &str, seconds: f64) -> bool {
        if !seconds.is_finite() {
            return false;
        }
        let seconds = seconds.max(SECONDS_MIN);
        self.records += 1;
        let stamp = self.records;
        let Some(pair) = self.steps.get_mut(step).and_then(|nodes| nodes.get_mut(node)) else {
            self.make_room();
            let pair = Learned { mean_s: seconds, runs: 1, announced_s: seconds, stamp };
            self.steps.entry(step.to_owned()).or_default().insert(node.to_owned(), pair);
            return true;
        };
        pair.runs += 1;
        pair.stamp = stamp;
        pair.mean_s += (seconds - pair.mean_s) / pair.runs.min(MEMORY) as f64;
        let drifted = !(1.0 / DRIFT..=DRIFT).contains(&(pair.mean_s / pair.announced_s));
        if drifted {
            pair.announced_s = pair.mean_s;
        }
        drifted
    }

    fn make_room(&mut self) {
        if self.steps.values().map(BTreeMap::len).sum::<usize>() < PAIRS_MAX {
            return;
        }
        let mut stamps: Vec<u64> = self.pairs().map(|(_, _, pair)| pair.stamp).collect();
        let oldest_kept = *stamps.select_nth_unstable(PAIRS_MAX / 4).1;
        self.steps.retain(|_, nodes| {
            nodes.retain(|_, pair| pair.stamp >= oldest_kept);
            !nodes.is_empty()
        });
    }

    pub fn get(&self, step: &str, node: &str) -> Option<&Learned> {
        self.steps.get(step)?.get(node)
    }

    /// Step, node and time of every measured pair, sorted.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str, &Learned)> {
        let steps = self.steps.iter();
        steps.flat_map(|(step, nodes)| nodes.iter().map(move |(node, pair)| (&**step, &**node, pair)))
    }

    /// The step's time on each of `nodes`. An unknown pair is guessed from the step's times elsewhere (or
    /// `fallback_s`, if it never ran) and from how the node did on other steps.
    pub fn estimates(&self, step: &str, nodes: &[&str], fallback_s: f64) -> Vec<Estimate> {
        self.estimates_of(&[(step, fallback_s)], nodes).pop().unwrap_or_default()
    }

    /// [`Self::estimates`] for several steps, each with its fallback, in one pass over the table.
    pub fn estimates_of(&self, steps: &[(&str, f64)], nodes: &[&str]) -> Vec<Vec<Estimate>> {
        let totals = LazyCell::new(|| self.log_slowness());
        let slowness = |node: &str| totals.get(node).map_or(0.0, |&(sum, count)| sum / count);
        let row = |&(step, fallback_s): &(&str, f64)| {
            let typical = LazyCell::new(|| match self.steps.get(step).filter(|known| !known.is_empty()) {
                Some(known) => mean(known.iter().map(|(node, pair)| pair.mean_s.ln() - slowness(node))),
                None => fallback_s.max(SECONDS_MIN).ln(),
            });
            let estimate = |node: &&str| match self.get(step, node) {
                Some(pair) => Estimate { seconds: pair.mean_s, measured: true },
                None => Estimate { seconds: (*typical + slowness(node)).exp(), measured: false },
            };
            nodes.iter().map(estimate).collect()
        };
        steps.iter().map(row).collect()
    }

    /// The step's mean over all its runs, on whichever nodes they were.
    pub fn typical_s(&self, step: &str) -> Option<f64> {
        let pairs = self.steps.get(step)?.values();
        let runs: f64 = pairs.clone().map(|pair| pair.runs as f64).sum();
        (runs > 0.0).then(|| pairs.map(|pair| pair.mean_s * pair.runs as f64).sum::<f64>() / runs)
    }

    /// For each node, the sum and count of its log times above the mean of each step that it shares.
    fn log_slowness(&self) -> BTreeMap<&str, (f64, f64)> {
        let mut totals = BTreeMap::<&str, (f64, f64)>::new();
        for nodes in self.steps.values().filter(|nodes| nodes.len() > 1) {
            let typical = mean(nodes.values().map(|pair| pair.mean_s.ln()));
            for (node, pair) in nodes {
                let total = totals.entry(node).or_default();
                *total = (total.0 + pair.mean_s.ln() - typical, total.1 + 1.0);
            }
        }
        totals
    }

    /// Every step and every node in the table, sorted.
    pub fn names(&self) -> (Vec<&str>, Vec<&str>) {
        let mut nodes: Vec<&str> = self.pairs().map(|(_, node, _)| node).collect();
        nodes.sort_unstable();
        nodes.dedup();
        (self.steps.keys().map(String::as_str).collect(), nodes)
    }

    /// Of the measured pairs, a step for a task. None if the table is empty, or too wide for a matrix.
    pub fn measures(&self) -> Option<Measures> {
        let (steps, nodes) = self.names();
        let time = |step: &str, node: &str| self.get(step, node).map_or(f64::INFINITY, |pair| pair.mean_s);
        let cells = steps.iter().flat_map(|step| nodes.iter().map(move |node| time(step, node)));
        let matrix = Matrix::new(nodes.len(), cells.take(super::CELLS_MAX + 1).collect()).ok()?;
        Some(Measures::of(&matrix))
    }
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}
