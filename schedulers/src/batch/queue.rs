//! One queue of waiting jobs: the pool's, or a site's own.

use super::choices::{Choices, Policy};
use super::job::{Entry, Shape, Turn};
use super::lane::Lane;
use super::plan::Plan;
use std::collections::BTreeMap;

/// Jobs that the policy cannot tell apart, but for arrival and estimate, share a lane.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LaneKey {
    pub shape: Shape,
    pub queue: u32,
    pub priority: i32,
}

impl LaneKey {
    fn of(entry: &Entry, choices: &Choices) -> Option<LaneKey> {
        let job = &entry.job;
        let key = LaneKey { priority: job.priority, ..LaneKey::default() };
        match choices.policy {
            Policy::Fcfs | Policy::Conservative => None,
            Policy::Sjf | Policy::LargestRatio => Some(key),
            Policy::Scan | Policy::QueuePriority => Some(LaneKey { queue: job.queue, ..key }),
            _ => {
                let home = job.shape.home.filter(|_| choices.threshold > 0.0 || choices.home_first);
                Some(LaneKey { shape: Shape { home, ..job.shape.clone() }, ..key })
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Queue {
    pub jobs: BTreeMap<Turn, Entry>,
    pub lanes: BTreeMap<LaneKey, Lane>,
    pub plan: Plan,
    /// Estimated unit-seconds of all its jobs.
    pub work: f64,
    /// Whose turn it is under [`Policy::Scan`].
    pub next_queue: u32,
}

fn work(entry: &Entry) -> f64 {
    entry.estimate * f64::from(entry.job.shape.width)
}

impl Queue {
    pub fn push(&mut self, entry: Entry, choices: &Choices) {
        if let Some(key) = LaneKey::of(&entry, choices) {
            self.lanes.entry(key).or_default().push(&entry);
        }
        if choices.policy == Policy::Conservative {
            let is_last = self.jobs.last_key_value().is_none_or(|(last, _)| *last < entry.turn());
            self.plan.add(entry.turn(), is_last);
        }
        self.work += work(&entry);
        self.jobs.insert(entry.turn(), entry);
    }

    pub fn remove(&mut self, turn: Turn, choices: &Choices) -> Option<Entry> {
        let entry = self.jobs.remove(&turn)?;
        if let Some(key) = LaneKey::of(&entry, choices)
            && let Some(lane) = self.lanes.get_mut(&key)
        {
            lane.remove(entry.arrival);
            if lane.head().is_none() {
                self.lanes.remove(&key);
            }
        }
        self.plan.remove(turn);
        self.work = if self.jobs.is_empty() { 0.0 } else { self.work - work(&entry) };
        Some(entry)
    }

    pub fn oldest(&self) -> Option<&Entry> {
        self.jobs.values().next()
    }
}
