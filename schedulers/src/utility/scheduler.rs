//! The online scheduler: events in, actions out.

use super::pool::{Entry, Pool};
use super::rule::Rule;
use super::{Action, Arrival, Capacity, Job, JobId, Learner, Phase, Policy, Totals, cpu, storage};

/// Jobs that have arrived and have neither ended nor been given up.
pub const JOBS_MAX: usize = 2000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refused {
    #[error("{JOBS_MAX} jobs with a value are already in the queue")]
    Full,
    #[error("job {0} is already in the queue")]
    Duplicate(JobId),
    #[error("a job needs a deadline above 0, a value and times from 0 to 1e18, and a width of 1 or more")]
    Invalid,
}

#[derive(Clone, Debug)]
pub struct Scheduler {
    policy: Policy,
    learner: Learner,
    /// Set where nothing is to be learned.
    fixed: Option<Rule>,
    per_slot: bool,
    last_arrival: Option<f64>,
    pool: Pool,
}

impl Scheduler {
    /// Starts with no capacity. Only `Policy::Learned` uses and trains `learner`.
    pub fn new(policy: Policy, learner: Learner) -> Scheduler {
        Scheduler { policy, learner, fixed: None, per_slot: false, last_arrival: None, pool: Pool::default() }
    }

    pub(super) fn fix(&mut self, rule: Rule) {
        self.fixed = Some(rule);
    }

    /// Makes the baselines divide by slot-seconds left, not by seconds left as the paper's do.
    pub fn with_baselines_per_slot(self, per_slot: bool) -> Scheduler {
        Scheduler { per_slot, ..self }
    }

    /// For a caller that decides often: ranks a running job as it would if it waited, at its full width.
    /// Otherwise two like jobs take a few free slots from each other at every decision.
    pub fn steady(mut self) -> Scheduler {
        self.pool.ranks_at_full_width = true;
        self
    }

    /// Keeps deciding as it does now, and learns no more.
    pub fn frozen(self) -> Scheduler {
        Scheduler { fixed: Some(self.rule()), ..self }
    }

    pub fn set_capacity(&mut self, now: f64, capacity: Capacity) {
        self.pool.advance(now);
        self.pool.capacity = capacity;
    }

    /// `age_s` is 0 for a new job. One that is brought back after a restart has the time since it was
    /// submitted there, and is not learned from again.
    pub fn arrive(&mut self, now: f64, id: JobId, job: Job, age_s: f64) -> Result<(), Refused> {
        if !job.is_valid() || !(0.0..f64::INFINITY).contains(&age_s) {
            return Err(Refused::Invalid);
        }
        if self.place(id).is_some() {
            return Err(Refused::Duplicate(id));
        }
        if self.pool.jobs.len() >= JOBS_MAX {
            return Err(Refused::Full);
        }
        self.pool.advance(now);
        let now = self.pool.now;
        let phase = if job.data == 0 { Phase::Ready } else { Phase::Waiting };
        let (arrived, expected) = (now - age_s, job.work_s);
        self.pool.jobs.push(Entry { id, job, arrived, phase, since: now, width: 0, expected, done: 0.0 });
        if self.is_learning() && age_s == 0.0 {
            let gap_s = self.last_arrival.replace(now).map_or(0.0, |last| now - last);
            let arrival = Arrival { gap_s, job, work_s: job.work_s, capacity: self.pool.capacity };
            self.learner.arrived(id, arrival, self.per_slot);
        }
        Ok(())
    }

    /// Its data is in storage. Like the events below, this is ignored if it comes too late to matter.
    pub fn staged(&mut self, now: f64, id: JobId) {
        self.pool.advance(now);
        if let Some(at) = self.place(id).filter(|&at| self.pool.jobs[at].phase == Phase::Staging) {
            self.pool.enter(at, Phase::Ready);
        }
    }

    /// A better estimate of the slot-seconds that it still needs, and of the most slots it can still use.
    pub fn revise(&mut self, now: f64, id: JobId, work_left_s: f64, max_width: u32) {
        self.pool.advance(now);
        let Some(at) = self.place(id).filter(|_| (0.0..=1e18).contains(&work_left_s)) else { return };
        let entry = &mut self.pool.jobs[at];
        entry.expected = entry.done + work_left_s;
        entry.job.max_width = max_width.max(1);
        entry.job.min_width = entry.job.min_width.min(entry.job.max_width);
        if entry.width > entry.job.max_width {
            self.pool.run(at, max_width.max(1));
        }
    }

    /// Frees its slots and storage, and returns what it earned.
    pub fn finished(&mut self, now: f64, id: JobId) -> Option<f64> {
        let entry = self.take(now, id)?;
        let earned = entry.value_at(self.pool.now);
        let totals = &mut self.pool.totals;
        totals.earned += earned;
        totals.missed += entry.job.value - earned;
        totals.finished += 1;
        self.learner.measured(id, entry.done);
        Some(earned)
    }

    /// Frees the slots and storage of a job that was cancelled or has failed.
    pub fn remove(&mut self, now: f64, id: JobId) {
        self.take(now, id);
    }

    /// Call this after each batch of events, and at [`Self::next_wakeup`].
    pub fn decide(&mut self, now: f64) -> Vec<Action> {
        let rule = self.rule();
        self.pool.advance(now);
        self.pool.give_up_on_hopeless_jobs();
        cpu::decide(&mut self.pool, rule);
        let preemptions = self.pool.totals.preemptions;
        storage::decide(&mut self.pool, rule);
        if self.pool.totals.preemptions > preemptions {
            cpu::decide(&mut self.pool, rule);
        }
        std::mem::take(&mut self.pool.actions)
    }

    /// When to decide again even if nothing happens.
    pub fn next_wakeup(&self) -> Option<f64> {
        self.pool.jobs.iter().map(Entry::last_chance).filter(|time| time.is_finite()).min_by(f64::total_cmp)
    }

    /// A job's phase and width.
    pub fn state(&self, id: JobId) -> Option<(Phase, u32)> {
        self.place(id).map(|at| (self.pool.jobs[at].phase, self.pool.jobs[at].width))
    }

    /// Every job and its width, the best first.
    pub fn ranking(&self) -> Vec<(JobId, u32)> {
        let order = self.rule().order(&self.pool).into_iter();
        order.map(|at| (self.pool.jobs[at].id, self.pool.jobs[at].width)).collect()
    }

    /// The policy that decides now; for `Policy::Learned` that may be a baseline.
    pub fn acting(&self) -> Policy {
        if self.policy == Policy::Learned { self.learner.acting() } else { self.policy }
    }

    /// What to keep across restarts. Its size is bounded.
    pub fn learner(&self) -> &Learner {
        &self.learner
    }

    pub fn totals(&self) -> Totals {
        self.pool.totals
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.pool
    }

    fn is_learning(&self) -> bool {
        self.policy == Policy::Learned && self.fixed.is_none()
    }

    fn rule(&self) -> Rule {
        self.fixed.unwrap_or_else(|| match self.acting() {
            Policy::Fcfs => Rule::Fcfs,
            Policy::NdpRuu => Rule::Density { preempts: false, per_slot: self.per_slot },
            Policy::BdpRuu => Rule::Density { preempts: true, per_slot: self.per_slot },
            Policy::Learned => Rule::Priced(self.learner.prices()),
        })
    }

    fn place(&self, id: JobId) -> Option<usize> {
        self.pool.jobs.iter().position(|entry| entry.id == id)
    }

    fn take(&mut self, now: f64, id: JobId) -> Option<Entry> {
        self.pool.advance(now);
        self.place(id).map(|at| self.pool.jobs.remove(at))
    }
}
