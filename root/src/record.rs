//! What the journal stores. A change to any of these types, or to `Plan`, needs a new journal format.

pub use sapwood_client::record::{State, Submission, TaskRecord, Tries};
use sapwood_protocol::{AttemptId, Blob, JobId, TaskIndex};
use serde::{Deserialize, Serialize};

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
