//! What the journal stores. A change to any of these types, or to `Plan`, needs a new journal format.

use sapwood_plan::Plan;
use sapwood_protocol::*;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Waiting,
    Running,
    Done,
    Failed,
    Cancelled,
}

impl State {
    pub fn is_final(self) -> bool {
        !matches!(self, State::Waiting | State::Running)
    }

    pub fn name(self) -> &'static str {
        match self {
            State::Waiting => "waiting",
            State::Running => "running",
            State::Done => "done",
            State::Failed => "failed",
            State::Cancelled => "cancelled",
        }
    }
}

/// A job as it was handed in. It is kept as a blob.
#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    pub plan: Arc<Plan>,
    /// By the numbers that the plan gives them.
    pub files: Vec<Blob>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub done: u32,
    pub failed: u32,
    pub cancelled: u32,
}

impl Counts {
    pub fn ended(self) -> u32 {
        self.done + self.failed + self.cancelled
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: JobId,
    pub name: String,
    /// The root's epoch when it took the job. Older attempts belong to another job with this number.
    pub epoch: u32,
    /// Absent for the job of `run`, which does not outlive its process.
    pub submission: Option<Blob>,
    /// The client's random number, so that a submission that is sent again makes no second job.
    pub token: u64,
    pub total: u32,
    pub counts: Counts,
    /// Why its remaining tasks were cancelled, if they were.
    pub halted: Option<String>,
    /// Unix times.
    pub submitted: f64,
    pub finished: Option<f64>,
    pub has_unfetched_outputs: bool,
    /// What `status` had to say when it ended.
    pub notes: Vec<String>,
}

/// What has been spent on a task so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tries {
    pub started: u32,
    /// Those that count against `--retries`.
    pub failures: u32,
    pub losses: u32,
    pub node_faults: u32,
    /// The last few attempts that were counted, in case one is reported again.
    pub spent: Vec<AttemptId>,
}

/// A task's latest result. One that is `Waiting` will run again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskRecord {
    pub task: TaskIndex,
    pub state: State,
    pub tries: Tries,
    /// For a wide task, its nodes with commas between.
    pub node: Option<Arc<str>>,
    /// How many copies it had slots for.
    pub width: u32,
    pub exit_code: Option<i32>,
    pub error: Option<String>,
    /// Unix times.
    pub started: Option<f64>,
    pub finished: Option<f64>,
    pub cpu: Duration,
    pub peak_memory: u64,
    /// One piece for each copy that wrote something.
    pub stdout: Vec<Content>,
    pub stderr: Vec<Content>,
    pub outputs: Vec<FileEntry>,
}

impl TaskRecord {
    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        let files = self.outputs.iter().filter_map(|file| file.content.as_ref());
        self.stdout.iter().chain(&self.stderr).chain(files).filter_map(Content::blob)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Job(JobRecord),
    Task(JobId, TaskRecord),
    /// The job needs these blobs until it is forgotten.
    Inputs(JobId, Vec<Blob>),
    /// The task's blobs are safe elsewhere.
    Landed(JobId, TaskIndex),
    Forget(JobId),
    /// A small value under a name; an empty one is removed.
    Memo(String, Vec<u8>),
}

/// Records that become durable together, and the results that nodes may drop once they are.
#[derive(Debug, Default)]
pub struct Batch {
    pub records: Vec<Record>,
    pub releases: Vec<AttemptId>,
}
