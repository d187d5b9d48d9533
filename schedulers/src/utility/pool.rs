//! The jobs in the scheduler, and the steps between their phases.

use serde::{Deserialize, Serialize};

use super::{Capacity, Job, JobId};

/// A job that outlasts its estimate is taken to have this share of its work so far still to do.
const OVERRUN: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Start bringing its data into storage, and report [`super::Scheduler::staged`]. A job without data
    /// skips this.
    Stage(JobId),
    /// Release its data, whole or partial. It is not running, and may be staged again.
    Evict(JobId),
    /// Give it this many slots from now on, whether or not it already runs. No task is stopped for this.
    Run { job: JobId, width: u32 },
    /// Stop its tasks; its data stays. Only for preemptible jobs.
    Preempt(JobId),
    /// It can earn nothing any more, so the scheduler has forgotten it and its data. It is not running.
    GiveUp(JobId),
}

impl Action {
    pub fn job(self) -> JobId {
        match self {
            Self::Stage(job) | Self::Evict(job) | Self::Preempt(job) | Self::GiveUp(job) => job,
            Self::Run { job, .. } => job,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// For room in storage.
    Waiting,
    Staging,
    /// Staged, and waiting for slots.
    Ready,
    Running,
}

/// Cancelled jobs count in neither `earned` nor `missed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub earned: f64,
    /// Lost to lateness, or by giving up.
    pub missed: f64,
    pub finished: u64,
    pub given_up: u64,
    pub preemptions: u64,
    pub evictions: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub id: JobId,
    pub job: Job,
    pub arrived: f64,
    pub phase: Phase,
    /// When it entered the phase.
    pub since: f64,
    /// 0 unless it runs.
    pub width: u32,
    /// Slot-seconds, expected in all and done so far.
    pub expected: f64,
    pub done: f64,
}

impl Entry {
    pub fn work_left(&self) -> f64 {
        (self.expected - self.done).max(OVERRUN * self.done).max(1e-6)
    }

    pub fn value_at(&self, end: f64) -> f64 {
        self.job.value_after(end - self.arrived)
    }

    pub fn holds_storage(&self) -> bool {
        self.phase != Phase::Waiting
    }

    pub fn staging_left(&self, now: f64) -> f64 {
        match self.phase {
            Phase::Waiting => self.job.staging_s,
            Phase::Staging => (self.since + self.job.staging_s - now).max(0.0),
            Phase::Ready | Phase::Running => 0.0,
        }
    }

    /// When it is given up if nothing changes. A running job gets the benefit of the doubt until it is worth 0.
    pub fn last_chance(&self) -> f64 {
        let worthless = self.arrived + 2.0 * self.job.deadline_s;
        let least_run = self.work_left() / f64::from(self.job.max_width);
        match self.phase {
            _ if self.job.value == 0.0 => self.arrived,
            Phase::Waiting => worthless - least_run - self.job.staging_s,
            Phase::Staging | Phase::Ready => worthless - least_run,
            Phase::Running if self.job.preemptible => worthless,
            Phase::Running => f64::INFINITY,
        }
    }
}

/// Jobs are named by their place in `jobs`, which is in order of arrival.
#[derive(Clone, Debug, Default)]
pub(super) struct Pool {
    pub now: f64,
    pub capacity: Capacity,
    pub jobs: Vec<Entry>,
    pub totals: Totals,
    pub actions: Vec<Action>,
    pub ranks_at_full_width: bool,
}

impl Pool {
    pub fn place(&self, id: JobId) -> Option<usize> {
        self.jobs.iter().position(|entry| entry.id == id)
    }

    pub fn take(&mut self, now: f64, id: JobId) -> Option<Entry> {
        self.advance(now);
        self.place(id).map(|at| self.jobs.remove(at))
    }

    pub fn staged(&mut self, now: f64, id: JobId) {
        self.advance(now);
        if let Some(at) = self.place(id).filter(|&at| self.jobs[at].phase == Phase::Staging) {
            self.enter(at, Phase::Ready);
        }
    }

    pub fn next_wakeup(&self) -> Option<f64> {
        self.jobs.iter().map(Entry::last_chance).filter(|time| time.is_finite()).min_by(f64::total_cmp)
    }

    pub fn advance(&mut self, now: f64) {
        let elapsed = now - self.now;
        if elapsed > 0.0 && elapsed.is_finite() {
            self.jobs.iter_mut().for_each(|entry| entry.done += elapsed * f64::from(entry.width));
            self.now = now;
        }
    }

    /// Negative after the pool has shrunk.
    pub fn free_slots(&self) -> i64 {
        i64::from(self.capacity.slots) - self.jobs.iter().map(|entry| i64::from(entry.width)).sum::<i64>()
    }

    pub fn free_storage(&self) -> i128 {
        let held = self.jobs.iter().filter(|entry| entry.holds_storage());
        i128::from(self.capacity.storage) - held.map(|entry| i128::from(entry.job.data)).sum::<i128>()
    }

    /// Whether the pool could run it if it were alone.
    pub fn fits(&self, entry: &Entry) -> bool {
        entry.job.min_width <= self.capacity.slots && entry.job.data <= self.capacity.storage
    }

    pub fn widest(&self, entry: &Entry) -> u32 {
        entry.job.max_width.min(self.capacity.slots).max(1)
    }

    /// At its present width, or else at the most it can get.
    pub fn run_time(&self, entry: &Entry) -> f64 {
        entry.work_left() / f64::from(if entry.width > 0 { entry.width } else { self.widest(entry) })
    }

    /// The time to its end if it waits for nothing but its own data.
    pub fn time_left(&self, entry: &Entry) -> f64 {
        entry.staging_left(self.now) + self.run_time(entry)
    }

    pub fn expected_value(&self, entry: &Entry) -> f64 {
        entry.value_at(self.now + self.time_left(entry))
    }

    pub fn enter(&mut self, at: usize, phase: Phase) {
        let entry = &mut self.jobs[at];
        (entry.phase, entry.since) = (phase, self.now);
    }

    pub fn stage(&mut self, at: usize) {
        self.enter(at, Phase::Staging);
        self.actions.push(Action::Stage(self.jobs[at].id));
    }

    pub fn evict(&mut self, at: usize) {
        if self.jobs[at].phase == Phase::Running {
            self.preempt(at);
        }
        self.enter(at, Phase::Waiting);
        self.totals.evictions += 1;
        self.actions.push(Action::Evict(self.jobs[at].id));
    }

    pub fn run(&mut self, at: usize, width: u32) {
        if self.jobs[at].phase != Phase::Running {
            self.enter(at, Phase::Running);
        }
        self.jobs[at].width = width;
        self.actions.push(Action::Run { job: self.jobs[at].id, width });
    }

    pub fn preempt(&mut self, at: usize) {
        let entry = &mut self.jobs[at];
        entry.done = (entry.done - entry.job.lost_work(entry.width, self.now - entry.since)).max(0.0);
        entry.width = 0;
        self.actions.push(Action::Preempt(entry.id));
        self.totals.preemptions += 1;
        self.enter(at, Phase::Ready);
    }

    pub fn give_up_on_hopeless_jobs(&mut self) {
        for at in (0..self.jobs.len()).rev() {
            if self.jobs[at].last_chance() > self.now {
                continue;
            }
            if self.jobs[at].phase == Phase::Running {
                self.preempt(at);
            }
            let entry = self.jobs.remove(at);
            self.totals.missed += entry.job.value;
            self.totals.given_up += 1;
            self.actions.push(Action::GiveUp(entry.id));
        }
    }
}
