//! The problem (expected times, and when each machine is free) and its answer.

use rustc_hash::FxHashMap;
use serde::Serialize;

/// Tasks × machines.
pub const CELLS_MAX: usize = 1 << 22;
/// Distinct rows × tasks × machines, which Max-Min and Sufferage may take in steps: 8,192 × 256 just fits.
const STEPS_MAX: u64 = 1 << 34;
/// Keeps fourth powers and sums far from overflow.
const TIME_MAX: f64 = 1e30;

/// Tasks and machines are counted from 0.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MatrixError {
    #[error("{times} times do not make whole rows of {machines} machines")]
    Shape { times: usize, machines: usize },
    #[error(
        "{tasks} tasks on {machines} machines are too many: the limits are {CELLS_MAX} times, and \
         {STEPS_MAX} for distinct rows × tasks × machines"
    )]
    TooLarge { tasks: usize, machines: usize },
    #[error("the time on machine {machine} must be from 0 to {TIME_MAX:e}, or inf")]
    BadTime { task: usize, machine: usize },
    #[error("no machine can run this task")]
    Unrunnable { task: usize },
    #[error("there must be one ready time from 0 to {TIME_MAX:e} for each of the {machines} machines")]
    BadReady { machines: usize },
}

/// The expected time of each task on each machine; infinite where the machine cannot run it.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    times: Vec<f64>,
    ready: Vec<f64>,
    /// Tasks with equal rows, highest first. The heuristics look at one task of each group, so a large bag
    /// of like tasks is cheap.
    groups: Vec<Vec<usize>>,
}

impl Matrix {
    /// `times` holds one row for each task. Every task must have a machine that can run it.
    pub fn new(machines: usize, times: Vec<f64>) -> Result<Matrix, MatrixError> {
        if machines == 0 || !times.len().is_multiple_of(machines) {
            return Err(MatrixError::Shape { times: times.len(), machines });
        }
        let too_large = MatrixError::TooLarge { tasks: times.len() / machines, machines };
        if times.len().max(machines) > CELLS_MAX {
            return Err(too_large);
        }
        let mut group_of = FxHashMap::<Vec<u64>, usize>::default();
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (task, row) in times.chunks(machines).enumerate().rev() {
            let group = *group_of.entry(row.iter().map(|t| t.to_bits()).collect()).or_insert(groups.len());
            match groups.get_mut(group) {
                Some(tasks) => tasks.push(task),
                None => groups.push(vec![task]),
            }
            if groups.len() as u64 * times.len() as u64 > STEPS_MAX {
                return Err(too_large);
            }
        }
        for (task, row) in times.chunks(machines).enumerate() {
            if let Some(machine) = row.iter().position(|&time| !is_time(time) && time != f64::INFINITY) {
                return Err(MatrixError::BadTime { task, machine });
            }
            if row.iter().all(|time| time.is_infinite()) {
                return Err(MatrixError::Unrunnable { task });
            }
        }
        Ok(Matrix { times, ready: vec![0.0; machines], groups })
    }

    /// Sets how long each machine is still busy with earlier work.
    pub fn with_ready(self, ready: Vec<f64>) -> Result<Matrix, MatrixError> {
        if ready.len() != self.machines() || !ready.iter().copied().all(is_time) {
            return Err(MatrixError::BadReady { machines: self.machines() });
        }
        Ok(Matrix { ready, ..self })
    }

    pub fn tasks(&self) -> usize {
        self.times.len() / self.machines()
    }

    pub fn machines(&self) -> usize {
        self.ready.len()
    }

    pub fn ready(&self) -> &[f64] {
        &self.ready
    }

    #[inline]
    pub fn time(&self, task: usize, machine: usize) -> f64 {
        self.times[task * self.machines() + machine]
    }

    #[inline]
    pub fn row(&self, task: usize) -> &[f64] {
        &self.times[task * self.machines()..][..self.machines()]
    }

    pub fn rows(&self) -> impl Iterator<Item = &[f64]> {
        self.times.chunks(self.machines())
    }

    pub(super) fn groups(&self) -> &[Vec<usize>] {
        &self.groups
    }

    /// When each machine ends, given each task's machine.
    pub fn ends(&self, assignment: &[usize]) -> Vec<f64> {
        let mut ends = self.ready.clone();
        for (task, &machine) in assignment.iter().enumerate() {
            ends[machine] += self.time(task, machine);
        }
        ends
    }

    pub(super) fn mapping(&self, assignment: Vec<usize>) -> Mapping {
        let ends = self.ends(&assignment);
        Mapping { makespan: assignment.iter().map(|&machine| ends[machine]).fold(0.0, f64::max), assignment }
    }
}

fn is_time(time: f64) -> bool {
    (0.0..=TIME_MAX).contains(&time)
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mapping {
    /// When the last of these tasks ends. A busy machine that gets none of them does not count.
    pub makespan: f64,
    /// Each task's machine.
    pub assignment: Vec<usize>,
}
