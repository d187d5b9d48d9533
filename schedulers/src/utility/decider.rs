//! What the scheduler shares with the learner's rehearsals: a pool, and the rule that decides in it.

use super::pool::{Entry, Phase, Pool};
use super::rule::Rule;
use super::{Action, Job, JobId, cpu, storage};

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

pub(super) trait Decider {
    fn pool(&mut self) -> &mut Pool;
    fn rule(&self) -> Rule;
    fn arrived(&mut self, _id: JobId, _job: Job, _age_s: f64) {}
    fn measured(&mut self, _id: JobId, _work_s: f64) {}

    fn admit(&mut self, now: f64, id: JobId, job: Job, age_s: f64) -> Result<(), Refused> {
        let pool = self.pool();
        if !job.is_valid() || !(0.0..f64::INFINITY).contains(&age_s) {
            return Err(Refused::Invalid);
        }
        if pool.place(id).is_some() {
            return Err(Refused::Duplicate(id));
        }
        if pool.jobs.len() >= JOBS_MAX {
            return Err(Refused::Full);
        }
        pool.advance(now);
        let now = pool.now;
        let phase = if job.data == 0 { Phase::Ready } else { Phase::Waiting };
        let (arrived, expected) = (now - age_s, job.work_s);
        pool.jobs.push(Entry { id, job, arrived, phase, since: now, width: 0, expected, done: 0.0 });
        self.arrived(id, job, age_s);
        Ok(())
    }

    fn finish(&mut self, now: f64, id: JobId) -> Option<f64> {
        let pool = self.pool();
        let entry = pool.take(now, id)?;
        let earned = entry.value_at(pool.now);
        let totals = &mut pool.totals;
        totals.earned += earned;
        totals.missed += entry.job.value - earned;
        totals.finished += 1;
        self.measured(id, entry.done);
        Some(earned)
    }

    fn actions(&mut self, now: f64) -> Vec<Action> {
        let (rule, pool) = (self.rule(), self.pool());
        pool.advance(now);
        pool.give_up_on_hopeless_jobs();
        cpu::decide(pool, rule);
        let preemptions = pool.totals.preemptions;
        storage::decide(pool, rule);
        if pool.totals.preemptions > preemptions {
            cpu::decide(pool, rule);
        }
        std::mem::take(&mut pool.actions)
    }
}

/// It decides by the rule that it is given, and learns nothing.
#[derive(Clone, Debug)]
pub(super) struct FixedRule {
    pub pool: Pool,
    pub rule: Rule,
}

impl Decider for FixedRule {
    fn pool(&mut self) -> &mut Pool {
        &mut self.pool
    }

    fn rule(&self) -> Rule {
        self.rule
    }
}
