//! How long the steps of workflows took in earlier runs.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Past this many steps, those seen longest ago are forgotten.
const STEPS_MAX: usize = 4096;

/// Mean seconds of a task by its step's key, the latest last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Times(pub(crate) Vec<(u64, f64)>);

impl Times {
    /// What a root answers with its times.
    pub const TOPIC: &str = "workflow-times";

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// [`Times`] while it is in use.
#[derive(Default)]
pub struct History {
    /// Seconds, and when they were learned.
    known: FxHashMap<u64, (f64, u64)>,
    lessons: u64,
}

impl History {
    pub fn key(signature: &str) -> u64 {
        let hash = blake3::hash(signature.as_bytes());
        hash.as_bytes().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    pub fn of(times: &Times) -> History {
        let mut history = History::default();
        times.0.iter().filter(|it| it.1 >= 0.0).for_each(|&(key, seconds)| history.learn(key, seconds));
        history
    }

    pub fn len(&self) -> usize {
        self.known.len()
    }

    pub fn seconds(&self, key: u64) -> Option<f64> {
        self.known.get(&key).map(|known| known.0)
    }

    pub fn learn(&mut self, key: u64, seconds: f64) {
        self.lessons += 1;
        self.known.insert(key, (seconds, self.lessons));
        if self.known.len() >= 2 * STEPS_MAX {
            *self = History::of(&self.times());
        }
    }

    pub fn times(&self) -> Times {
        let mut known: Vec<_> = self.known.iter().collect();
        known.sort_unstable_by_key(|(_, (_, when))| *when);
        let latest = &known[known.len().saturating_sub(STEPS_MAX)..];
        Times(latest.iter().map(|&(&key, &(seconds, _))| (key, seconds)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_steps_are_forgotten() {
        let mut history = History::default();
        (0..STEPS_MAX as u64).for_each(|key| history.learn(key, 1.0));
        history.learn(0, 2.0);
        history.learn(u64::MAX, 3.0);
        let times = history.times();
        assert_eq!(times.0.len(), STEPS_MAX);
        assert_eq!(times.0[0], (2, 1.0));
        assert_eq!(times.0[STEPS_MAX - 2..], [(0, 2.0), (u64::MAX, 3.0)]);
    }
}
