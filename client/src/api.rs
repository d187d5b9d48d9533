//! What clients ask of the root, and its replies. The views are also what `--json` prints.

use crate::record::{State, TaskRecord};
use sapwood_protocol::{Blob, JobId, Slots, TaskIndex};
use sapwood_transport::Role;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::time::Duration;

/// The most file bytes in one request or reply.
pub const TRANSFER_MAX: u64 = 4 << 20;
/// The most tasks, blobs or pieces in one request or reply.
pub const PAGE_MAX: u32 = 8192;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// How many bytes of each blob the root holds.
    Held(Vec<Blob>),
    Write(Vec<(Blob, u64, ByteBuf)>),
    /// Pieces, as (blob, offset, length).
    Read(Vec<(Blob, u64, u32)>),
    /// The submission and all its files have been written.
    Submit {
        submission: Blob,
        token: u64,
    },
    Jobs,
    Status(JobId),
    Submission(JobId),
    Tasks {
        job: JobId,
        from: TaskIndex,
    },
    /// Results in the order of their commit, after a cursor. Waits a little if there are none.
    Watch {
        job: JobId,
        after: u64,
        with_results: bool,
    },
    /// Results in the order of their tasks.
    Results {
        job: JobId,
        from: TaskIndex,
        most: u32,
    },
    /// The end of a running task's log.
    Peek {
        job: JobId,
        task: TaskIndex,
        stderr: bool,
    },
    /// Every output of the job has been fetched, as of this count of finished tasks.
    Fetched {
        job: JobId,
        done: u32,
    },
    Cancel(JobId),
    Retry(JobId),
    Forget {
        job: JobId,
        force: bool,
    },
    Tree,
    Demand,
    /// By name, site or tag.
    Drain(String),
    Ticket {
        role: Role,
        expires: Option<Duration>,
    },
    Revoke(u64),
    /// A question for one of the root's policies, answered in JSON.
    Policy(String),
    /// The blob came damaged: check it, and drop it if it is.
    Verify(Blob),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// The request itself is at fault.
    Invalid(String),
    /// The root cannot do it now.
    Unable(String),
    Held(Vec<u64>),
    Bytes(Vec<ByteBuf>),
    /// A blob of the submission is not there; write it again.
    Missing,
    Job(JobId),
    Jobs(Vec<JobView>),
    Status(JobView),
    Submission(Option<Blob>),
    Tasks(Vec<TaskView>),
    Progress(Progress),
    Results(Vec<TaskRecord>),
    Count(u32),
    Tree(TreeView),
    Demand(Vec<Demand>),
    Text(Option<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobView {
    pub job: JobId,
    pub name: String,
    pub state: State,
    pub total: u32,
    pub waiting: u32,
    pub running: u32,
    pub done: u32,
    pub failed: u32,
    pub cancelled: u32,
    pub elapsed_s: f64,
    pub submitted_s: f64,
    /// Why tasks wait, or why they were cancelled.
    pub reason: Option<String>,
    /// Whether they will wait until the pool changes.
    pub stuck: bool,
    pub starts_in_s: Option<f64>,
    /// Nodes that were set aside, full disks and the like.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskView {
    /// From 1.
    pub task: u32,
    pub name: String,
    pub state: State,
    pub node: Option<String>,
    pub attempts: u32,
    pub exit_code: Option<i32>,
    pub error: Option<String>,
    pub started_s: Option<f64>,
    pub finished_s: Option<f64>,
    pub cpu_s: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    pub width: Option<u32>,
    /// Why it waits.
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    /// As it was before `results` were read: if the job had ended and there are none, all have been seen.
    pub status: JobView,
    pub results: Vec<TaskRecord>,
    pub cursor: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TreeView {
    /// Tasks a second, lately.
    pub rate: f64,
    /// The most that the measured links and nodes allow; absent until a task has ended.
    pub bound: Option<f64>,
    pub bottleneck: Option<String>,
    /// The root first, and each node before its children.
    pub nodes: Vec<NodeView>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeView {
    pub name: String,
    pub parent: Option<String>,
    pub site: Option<String>,
    /// The number of `cpu` slots, or of all slots where there is no `cpu`.
    pub slots: u64,
    pub running: u32,
    pub done: u64,
    pub bandwidth_bit_s: Option<f64>,
    pub rtt_s: Option<f64>,
    pub bytes_in: u64,
    /// Every kind of slot, as `--slots` takes them.
    pub resources: String,
    pub depth: u32,
    pub host: String,
    pub tags: Vec<String>,
    /// In hexadecimal, as `revoke` takes it.
    pub ticket: String,
    pub via: Option<String>,
    pub interruptions: u64,
    /// Its share of the bound, and what holds it back.
    pub bound: Option<f64>,
    pub limit: Option<String>,
    pub draining: bool,
    pub trouble: Option<String>,
}

/// Tasks that are ready and have not started, for a launcher to provide for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub needs: Slots,
    pub on: Vec<String>,
    pub estimate: Option<Duration>,
    pub tasks: u32,
}
