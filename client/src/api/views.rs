//! Jobs, tasks and nodes as a client sees them. These are also what `--json` prints.

use crate::record::{State, TaskRecord};
use sapwood_protocol::{JobId, Slots};
use serde::{Deserialize, Serialize};
use std::time::Duration;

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
