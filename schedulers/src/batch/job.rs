//! What the scheduler is told, and what it answers.

use serde::{Deserialize, Serialize};
use std::cmp::{Ordering, Reverse};

pub type JobId = u64;
/// Sites are numbered from 0, without large gaps.
pub type SiteId = usize;

/// Stands in for a missing estimate. It is finite so that, of two such jobs, the older is expected to end
/// first: a reservation then waits for a fixed set of jobs, and newer ones cannot starve it.
pub(super) const UNKNOWN_S: f64 = 1e9;
/// Every job holds its slots for some time, or a booking could not protect them.
const SHORTEST_S: f64 = 1e-3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// In units: one unit runs one copy of a job.
    pub size: u32,
    /// A job takes its estimate divided by this.
    pub speed: f64,
}

/// Where and how wide a job may run.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    pub width: u32,
    pub min_width: u32,
    /// Above `width` only if the job can use more than it asked for.
    pub max_width: u32,
    pub may_span: bool,
    pub home: Option<SiteId>,
    /// `None` allows every site.
    pub only_on: Option<Vec<SiteId>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub submitted: f64,
    /// Seconds at the width asked for, on one site of speed 1.
    pub estimate: Option<f64>,
    /// Higher goes first, whatever the policy.
    pub priority: i32,
    /// For the policies with several queues.
    pub queue: u32,
    pub shape: Shape,
}

impl Job {
    /// A job of fixed width that runs within any one site.
    pub fn rigid(id: JobId, submitted: f64, width: u32, estimate: Option<f64>) -> Job {
        let shape = Shape { width, min_width: width, max_width: width, ..Shape::default() };
        Job { id, submitted, estimate, priority: 0, queue: 0, shape }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub site: SiteId,
    pub units: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub job: JobId,
    pub at: f64,
    /// The sum of the pieces.
    pub width: u32,
    pub pieces: Vec<Piece>,
    /// How many times its estimate the job should take there, at that width.
    pub stretch: f64,
}

/// Sorts jobs by priority, then by arrival.
pub(super) type Turn = (Reverse<i32>, u64);

/// A job whose fields have been made consistent.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub job: Job,
    pub arrival: u64,
    pub estimate: f64,
}

impl Entry {
    pub fn new(mut job: Job, arrival: u64) -> Entry {
        let shape = &mut job.shape;
        shape.width = shape.width.max(1);
        shape.min_width = shape.min_width.clamp(1, shape.width);
        shape.max_width = shape.max_width.max(shape.width);
        let known = job.estimate.filter(|seconds| !seconds.is_nan());
        let estimate = known.map_or(UNKNOWN_S, |seconds| seconds.clamp(SHORTEST_S, UNKNOWN_S));
        Entry { job, arrival, estimate }
    }

    pub fn turn(&self) -> Turn {
        (Reverse(self.job.priority), self.arrival)
    }
}

pub(super) fn expected_end(start: f64, estimate: f64, stretch: f64) -> f64 {
    let length = if estimate >= UNKNOWN_S { UNKNOWN_S } else { estimate * stretch };
    (start + length).max(start.next_up())
}

/// A float as a sort key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Key(pub f64);

impl Ord for Key {
    fn cmp(&self, other: &Key) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Key) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Key) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key {}
