//! How a policy orders the ready tasks of one job.

use sapwood_protocol::TaskIndex;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick {
    pub task: TaskIndex,
    /// Between jobs of one standing whose picks both have a rank, the lower goes first, whatever their shares.
    pub rank: Option<f64>,
}

/// It covers the pulled steps that the job was submitted with. Any call may come in any state, as after a fault.
pub trait Order: Send {
    fn ready(&mut self, task: TaskIndex);
    /// The task is not ready any more: it was handed out, adopted or cancelled.
    fn taken(&mut self, task: TaskIndex);
    fn started(&mut self, task: TaskIndex);
    /// It has succeeded, failed or been cancelled.
    fn ended(&mut self, task: TaskIndex);
    /// The next ready task among the steps that `is_open` accepts. `age_s` is the time since the job's submission.
    fn next(&self, age_s: f64, is_open: &dyn Fn(usize) -> bool) -> Option<Pick>;
    /// Among the job's buffered tasks, the highest starts first.
    fn urgency(&self, task: TaskIndex) -> i32;
}
