//! What the seeds went through.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    pub steps: u64,
    pub faults: u64,
    pub tasks: u64,
    pub attempts: u64,
}

impl Tally {
    pub fn plus(self, other: Tally) -> Tally {
        Tally {
            steps: self.steps + other.steps,
            faults: self.faults + other.faults,
            tasks: self.tasks + other.tasks,
            attempts: self.attempts + other.attempts,
        }
    }
}
