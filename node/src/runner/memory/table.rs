//! The tasks that are watched, and when to look at them next.

use super::gauges::KernelKills;
use crate::store::lock;
use rustc_hash::FxHashMap;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use sapwood_protocol::End;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

#[derive(Clone)]
pub struct Watched {
    pub leader: Pid,
    pub started: Instant,
    pub declared: u64,
    pub limit: Option<u64>,
    pub peak: u64,
    /// Set once it has been killed for memory.
    pub verdict: Option<End>,
}

#[derive(Default)]
pub struct Table {
    state: Mutex<State>,
    changed: Condvar,
    pub kernel_kills: Mutex<KernelKills>,
}

#[derive(Default)]
struct State {
    /// By mark.
    tasks: FxHashMap<u64, Watched>,
    next_look: Option<Instant>,
    is_closed: bool,
}

impl Table {
    pub fn add(&self, mark: u64, task: Watched, look_within: Duration) {
        let due = task.started + look_within;
        lock(&self.state).tasks.insert(mark, task);
        self.look_by(due);
    }

    pub fn remove(&self, mark: u64) -> Option<Watched> {
        lock(&self.state).tasks.remove(&mark)
    }

    pub fn look_by(&self, due: Instant) {
        let mut state = lock(&self.state);
        if state.next_look.is_none_or(|next| due < next) {
            state.next_look = Some(due);
            self.changed.notify_one();
        }
    }

    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.changed.notify_one();
    }

    /// Waits until a look is due, and returns the tasks; or `None` once the table is closed.
    pub fn next_look(&self) -> Option<FxHashMap<u64, Watched>> {
        let mut state = lock(&self.state);
        while !state.is_closed {
            state = match state.next_look.map(|due| due.saturating_duration_since(Instant::now())) {
                Some(Duration::ZERO) => {
                    state.next_look = None;
                    return Some(state.tasks.clone());
                }
                Some(left) => {
                    self.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
        None
    }

    pub fn note(&self, mark: u64, used: u64) {
        if let Some(task) = lock(&self.state).tasks.get_mut(&mark) {
            task.peak = task.peak.max(used);
        }
    }

    /// `verdict` is given the task's peak.
    pub fn kill(&self, mark: u64, processes: &[Pid], verdict: impl FnOnce(u64) -> End) {
        // While it is in the table its leader is not reaped, so the group's number is still its own.
        if let Some(task) = lock(&self.state).tasks.get_mut(&mark) {
            task.verdict = Some(verdict(task.peak));
            let _ = kill_process_group(task.leader, Signal::KILL);
            for process in processes {
                let _ = kill_process(*process, Signal::KILL); // it may have ended
            }
        }
    }
}
