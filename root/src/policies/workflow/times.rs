//! How long steps took in earlier runs.

use sapwood_plan::Step;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Past this many steps, those seen longest ago are forgotten.
const STEPS_MAX: usize = 4096;

/// Mean seconds of a task by its step's key, the latest last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Times(pub(super) Vec<(u64, f64)>);

impl Times {
    /// What a root answers with its times.
    pub const TOPIC: &str = "workflow-times";

    pub(super) fn key(step: &Step) -> u64 {
        let hash = blake3::hash(step.signature().as_bytes());
        hash.as_bytes().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For each step of the plan.
    pub fn of(&self, steps: &[Step]) -> Vec<Option<f64>> {
        let known: BTreeMap<u64, f64> = self.0.iter().copied().filter(|entry| entry.1 >= 0.0).collect();
        let look_up = |step| (!known.is_empty()).then(|| known.get(&Times::key(step)).copied())?;
        steps.iter().map(look_up).collect()
    }

    pub(super) fn learn(&mut self, latest: BTreeMap<u64, f64>) {
        self.0.retain(|(key, _)| !latest.contains_key(key));
        self.0.extend(latest);
        self.0.drain(..self.0.len().saturating_sub(STEPS_MAX));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_steps_are_forgotten() {
        let mut times = Times::default();
        times.learn((0..STEPS_MAX as u64).map(|key| (key, 1.0)).collect());
        times.learn([(0, 2.0), (u64::MAX, 3.0)].into());
        assert_eq!(times.0.len(), STEPS_MAX);
        assert_eq!(times.0[0], (2, 1.0));
        assert_eq!(times.0[STEPS_MAX - 2..], [(0, 2.0), (u64::MAX, 3.0)]);
    }
}
