//! How a policy plugs into the scheduler.

use super::Core;
use sapwood_plan::{Plan, Step};
use sapwood_protocol::{AttemptId, Finished, HoldId, JobId, NodeId, Survey, TaskIndex, Time};
use std::sync::Arc;
use std::time::Duration;

/// What has happened since policies last acted. The core may have moved on since, so look before acting.
#[derive(Clone, Debug)]
pub enum Notice {
    /// It is new, restored after a restart, or retried after it had ended.
    JobAdded(JobId),
    /// It has no task left to run. It may already be gone from `Core::jobs`.
    JobEnded(JobId),
    /// Only for claimed steps. It stops being ready when it is placed, adopted or cancelled.
    Ready(JobId, TaskIndex),
    /// Also when an attempt from before a fault or a restart is adopted.
    Started(AttemptId),
    /// Its node is out of reach. It is dropped after a grace time unless it turns up again.
    Lost(AttemptId),
    /// It was handed back, or given up, with no result.
    Dropped(AttemptId),
    /// For a wide task the result waits in `Attempt::result`, until the policy calls `Core::conclude`.
    Finished(Arc<Finished>),
    /// It has joined, changed or left.
    Node(NodeId),
    /// An answer to `Command::Survey` with the token 0, which is kept for policies.
    Survey(Survey),
    Granted {
        hold: HoldId,
        node: NodeId,
    },
}

/// Why a job's tasks wait.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wait {
    pub reason: String,
    /// Whether only a change to the pool will end it.
    pub stuck: bool,
    pub starts_in: Option<Duration>,
}

/// A policy either claims steps and places their tasks itself, or steers pulled jobs through
/// `Job::quota`, `Job::boost`, `Job::on_demand` and `Core::set_order`. Like the core, it is pure code.
pub trait Policy {
    /// A claimed step's tasks are not pulled: the policy hands them out with `Core::place`.
    fn claims(&self, _plan: &Plan, _step: &Step) -> bool {
        false
    }

    /// Refuses a job whose settings the policy cannot follow.
    fn check(&self, _plan: &Plan) -> Result<(), String> {
        Ok(())
    }

    /// Called for every notice, about any job, so it must be cheap for jobs that are not the policy's.
    fn notice(&mut self, core: &mut Core, notice: &Notice);

    /// Called after each batch of notices, even an empty one.
    fn act(&mut self, core: &mut Core);

    fn next_deadline(&self) -> Option<Time> {
        None
    }

    fn explain(&self, _core: &Core, _job: JobId) -> Option<Wait> {
        None
    }

    /// Lines for `status`.
    fn notes(&self, _core: &Core, _job: JobId) -> Vec<String> {
        Vec::new()
    }

    /// Answers `Request::Policy`.
    fn answer(&self, _core: &Core, _topic: &str) -> Option<serde_json::Value> {
        None
    }
}
