//! Finishes the most valuable work when not all of it can be finished.
//!
//! The problem, the two baselines and the idea of two agents that learn together are from Vengerov et al.,
//! "Adaptive data-aware utility-based scheduling in resource-constrained systems". The agents' features,
//! training and decision rules are sapwood's own.
//!
//! Tell a [`Scheduler`] what happened, then call [`Scheduler::decide`] and carry out its actions in order.
//! Times are seconds on any clock that does not go back.

mod cpu;
mod decider;
mod job;
mod learner;
mod model;
mod pool;
mod rule;
mod scheduler;
mod storage;
mod value;

pub use decider::{JOBS_MAX, Refused};
pub use job::{Capacity, Job, JobId, value_after};
pub use learner::{Lead, Learner, Lessons, WINDOW};
pub use model::Arrival;
pub use pool::{Action, Phase, Totals};
pub use rule::Prices;
pub use scheduler::{Scheduler, simulate};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    /// First come, first served
    Fcfs,
    /// By expected value over remaining time, without preemption
    NdpRuu,
    /// The same order; a better job takes storage and slots from worse ones
    BdpRuu,
    /// The better of those two, until learned prices of slots and storage do better
    Learned,
}

impl std::fmt::Display for Policy {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(["fcfs", "ndp-ruu", "bdp-ruu", "learned"][*self as usize])
    }
}
