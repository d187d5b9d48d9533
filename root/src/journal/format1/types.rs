//! What the first release stored, as plain bincode. Frozen: nothing here may change, or name a live type.

use serde::Deserialize;
use std::collections::BTreeMap;
use std::time::Duration;

/// A hash and a size.
pub type Blob = ([u8; 32], u64);
/// Job, task, epoch and serial.
pub type Attempt = (u32, u32, u32, u64);

#[derive(Deserialize)]
pub struct Job {
    pub id: u32,
    pub name: String,
    pub epoch: u32,
    pub submission: Option<Blob>,
    pub token: u64,
    pub total: u32,
    pub done: u32,
    pub failed: u32,
    pub cancelled: u32,
    pub halted: Option<String>,
    pub submitted: f64,
    pub finished: Option<f64>,
    pub has_unfetched_outputs: bool,
    pub notes: Vec<String>,
}

#[derive(Deserialize)]
pub struct Task {
    pub task: u32,
    pub state: State,
    pub tries: Tries,
    pub node: Option<String>,
    pub width: u32,
    pub exit_code: Option<i32>,
    pub error: Option<String>,
    pub started: Option<f64>,
    pub finished: Option<f64>,
    pub cpu: Duration,
    pub peak_memory: u64,
    pub stdout: Vec<Content>,
    pub stderr: Vec<Content>,
    pub outputs: Vec<File>,
}

#[derive(Deserialize)]
pub enum State {
    Waiting,
    Running,
    Done,
    Failed,
    Cancelled,
}

#[derive(Deserialize)]
pub struct Tries {
    pub started: u32,
    pub failures: u32,
    pub losses: u32,
    pub node_faults: u32,
    pub spent: Vec<Attempt>,
}

#[derive(Deserialize)]
pub enum Content {
    Inline(Vec<u8>),
    Blob(Blob),
}

#[derive(Deserialize)]
pub struct File {
    pub path: String,
    pub executable: bool,
    pub content: Option<Content>,
}

/// By step and node: mean seconds, runs, announced seconds and stamp. Then the latest stamp.
pub type TaskTimes = (BTreeMap<String, BTreeMap<String, (f64, u64, f64, u64)>>, u64);

#[derive(Deserialize)]
pub struct Claim {
    pub id: u64,
    pub needs: Vec<(String, u64)>,
    pub seats: Vec<Seat>,
}

#[derive(Deserialize)]
pub struct Seat {
    pub node: u64,
    pub incarnation: u32,
    pub site: Option<String>,
    pub copies: u32,
}

#[derive(Deserialize)]
pub struct Gang {
    pub task: (u32, u32),
    pub claim: Claim,
    pub copies: Vec<Attempt>,
    pub leader_only: bool,
    pub ends: Option<f64>,
}

#[derive(Deserialize)]
pub struct Reservation {
    pub slot: String,
    pub task: (u32, u32),
    pub claim: Claim,
    pub due: Option<f64>,
}

#[derive(Deserialize)]
pub struct Learner {
    pub window: Vec<(u64, Arrival)>,
    pub windows: u64,
    pub matrix: [[f64; 8]; 8],
    pub squares: [f64; 8],
    pub rewards: [[f64; 8]; 2],
    pub slot_second: f64,
    pub byte_second: f64,
    /// Each a weight, its squares, a sum and its squares.
    pub leads: [[f64; 4]; 2],
}

#[derive(Deserialize)]
pub struct Arrival {
    pub gap_s: f64,
    pub value: f64,
    pub deadline_s: f64,
    pub estimated_work_s: f64,
    pub task_s: f64,
    pub min_width: u32,
    pub max_width: u32,
    pub data: u64,
    pub staging_s: f64,
    pub preemptible: bool,
    pub work_s: f64,
    pub slots: u32,
    pub storage: u64,
}

#[derive(Deserialize)]
pub struct Totals {
    pub earned: f64,
    pub missed: f64,
    pub on_time: u64,
    pub late: u64,
    pub failed: u64,
    pub tasks_stopped: u64,
}

#[derive(Deserialize)]
pub struct Receipt {
    pub value: f64,
    pub earned: f64,
    pub late_s: Option<f64>,
}
