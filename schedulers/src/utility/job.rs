//! What the scheduler is told about jobs and the pool.

use serde::{Deserialize, Serialize};

pub type JobId = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub slots: u32,
    /// Bytes; `u64::MAX` for no limit.
    pub storage: u64,
}

/// A bag of tasks that goes as fast as the number of slots it is given, which is its width.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub value: f64,
    /// From its arrival.
    pub deadline_s: f64,
    /// Estimated slot-seconds in all.
    pub work_s: f64,
    /// Estimated time of one task. A preemption is taken to lose half of that on each slot.
    pub task_s: f64,
    pub min_width: u32,
    pub max_width: u32,
    /// Bytes that must be in storage from before it starts until it ends.
    pub data: u64,
    /// Estimated time to stage them.
    pub staging_s: f64,
    pub preemptible: bool,
}

/// The whole value until the deadline, falling evenly to 0 at twice that.
pub fn value_after(value: f64, deadline_s: f64, elapsed_s: f64) -> f64 {
    value * (2.0 - elapsed_s / deadline_s).clamp(0.0, 1.0)
}

impl Job {
    pub fn value_after(&self, elapsed_s: f64) -> f64 {
        value_after(self.value, self.deadline_s, elapsed_s)
    }

    /// The slot-seconds thrown away by stopping it after it ran at `width` for `running_s`.
    pub(super) fn lost_work(&self, width: u32, running_s: f64) -> f64 {
        f64::from(width) * running_s.min(self.task_s / 2.0)
    }

    pub(super) fn is_valid(&self) -> bool {
        let amounts = [self.value, self.deadline_s, self.work_s, self.task_s, self.staging_s];
        amounts.iter().all(|amount| (0.0..=1e18).contains(amount))
            && self.deadline_s > 0.0
            && (1..=self.max_width).contains(&self.min_width)
    }
}
