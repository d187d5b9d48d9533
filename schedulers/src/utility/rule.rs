//! How each policy ranks jobs.

use serde::{Deserialize, Serialize};

use super::pool::{Entry, Pool};

/// A job is turned away from a free resource only if its value is below this share of its cost. Prices are
/// averages, and a resource is cheaper than average while it is free.
pub(super) const FREE_SHARE: f64 = 0.7;

/// The value that other jobs lose when one job holds a resource, by the agents' value functions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prices {
    pub slot_second: f64,
    pub byte_second: f64,
}

impl Prices {
    /// Of finishing the job, if it holds its storage for `held_s`.
    pub(super) fn cost(&self, entry: &Entry, held_s: f64) -> f64 {
        self.slot_second * entry.work_left() + self.byte_second * entry.job.data as f64 * held_s
    }

    /// What the job adds to the value function if it ends `left_s` from now. It can always be left undone.
    pub(super) fn worth(&self, entry: &Entry, now: f64, left_s: f64) -> f64 {
        (entry.value_at(now + left_s) - self.cost(entry, left_s)).max(0.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    Fcfs,
    Density { preempts: bool, per_slot: bool },
    Priced(Prices),
}

impl Rule {
    /// Every job's place in the pool, best first. Ties go by arrival.
    pub fn order(&self, pool: &Pool) -> Vec<usize> {
        let mut ranked: Vec<(f64, usize)> =
            pool.jobs.iter().map(|entry| self.merit(pool, entry)).zip(0..).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranked.into_iter().map(|(_, at)| at).collect()
    }

    fn merit(&self, pool: &Pool, entry: &Entry) -> f64 {
        let entry = &Entry { width: if pool.ranks_at_full_width { 0 } else { entry.width }, ..*entry };
        let (value, left_s) = (pool.expected_value(entry), pool.time_left(entry));
        match self {
            Rule::Fcfs => 0.0,
            Rule::Density { per_slot: false, .. } => value / left_s,
            Rule::Density { per_slot: true, .. } => value / entry.work_left(),
            // Where nothing is scarce both prices are 0, and the work decides.
            Rule::Priced(prices) => value / (prices.cost(entry, left_s) + 1e-30 * entry.work_left()),
        }
    }
}

/// The part of `holders`, which is in ranked order, that ranks below the job `at`. Call it for each job in turn.
pub(super) fn below(holders: &[usize], at: usize) -> &[usize] {
    holders.strip_prefix(&[at]).unwrap_or(holders)
}
