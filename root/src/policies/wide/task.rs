//! Where a wide task stands.

use crate::policy::View;
use crate::state::Phase;
use sapwood_protocol::{JobId, TaskIndex};

pub type TaskKey = (JobId, TaskIndex);

pub fn is_wide(view: &View, (job, task): TaskKey) -> bool {
    view.jobs.get(&job).is_some_and(|job| job.is_wide(task))
}

pub fn is_ready(view: &View, (job, task): TaskKey) -> bool {
    view.jobs.get(&job).is_some_and(|job| job.phase(task) == Phase::Ready)
}

/// After a restart, whether the job has yet to be read back, or its nodes to say what they run.
pub fn is_awaited(view: &View, (id, task): TaskKey) -> bool {
    match view.jobs.get(&id) {
        Some(job) => {
            job.is_restored && job.tasks.step_of(task).is_some_and(|step| !view.may_hand_out(job, step))
        }
        None => view.jobs.record(id).is_some_and(|record| record.finished.is_none()),
    }
}
