//! `--value` and `--deadline`: when not everything can be done, do what earns most.
//!
//! The jobs stay pulled. The scheduler of `sapwood-schedulers` says which of them have the slots, and that is
//! carried out through their quotas and boosts.

mod accounts;
mod report;
mod shape;
mod steer;

pub use crate::memo::Totals;
pub use report::{OpenJob, VALUE_TOPIC, ValueView};

use crate::memo::Memos;
use crate::scheduler::{Core, Notice, Policy, Wait};
use accounts::{Accounts, Terms};
use sapwood_plan::Plan;
use sapwood_protocol::{JobId, Time};
use sapwood_schedulers::utility::{Action, Capacity, JOBS_MAX, Policy as Rule, Scheduler};
use shape::Shape;
use std::collections::BTreeMap;
use std::time::Duration;

/// Estimates are revised this often, even if no task ends.
const REVIEW_EVERY: Duration = Duration::from_millis(250);
/// A job that was given up comes back if it could end this many times over before it is worthless.
const COMEBACK_MARGIN: f64 = 1.25;
/// The rest after a review, for each task, job or node that it looked at; a policy has no clock to time it by.
const REST_PER_ITEM: Duration = Duration::from_nanos(500);
const REST_MIN: Duration = Duration::from_millis(2);

#[derive(clap::Args, Clone, Debug)]
#[group(id = "utility-choices")]
pub struct Choices {
    /// How jobs with --value share the pool
    #[arg(long, value_name = "POLICY", default_value_t = Choices::default().utility_policy, ignore_case = true)]
    pub utility_policy: Rule,
}

impl Default for Choices {
    fn default() -> Choices {
        Choices { utility_policy: Rule::Learned }
    }
}

pub(super) fn open(core: &Core, memos: &Memos) -> Option<Box<dyn Policy>> {
    let (accounts, learner) = Accounts::restore(memos);
    Some(Box::new(Broker {
        scheduler: Scheduler::new(core.settings.policies.utility.utility_policy, learner).steady(),
        accounts,
        jobs: BTreeMap::new(),
        order: Vec::new(),
        capacity: Capacity::default(),
        is_stale: false,
        rested: Time::ZERO,
        review: Time::ZERO,
    }))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// It has just been submitted.
    New,
    /// It was restored or retried, no node can run it, or the scheduler is full.
    Outside,
    Scheduled,
    GivenUp,
    /// Its wide tasks are another policy's to start, so its value is only counted.
    Wide,
}

struct Valued {
    terms: Terms,
    standing: Standing,
    shape: Shape,
    /// The slots that the scheduler has given it.
    width: u32,
}

struct Broker {
    scheduler: Scheduler,
    accounts: Accounts,
    jobs: BTreeMap<JobId, Valued>,
    /// The jobs to steer: those that have slots, those that wait, then those given up; the best first in each.
    order: Vec<JobId>,
    capacity: Capacity,
    is_stale: bool,
    rested: Time,
    review: Time,
}

impl Broker {
    fn add_job(&mut self, core: &mut Core, id: JobId) {
        let Some(terms) = core.jobs.get(&id).and_then(Terms::of) else { return };
        let is_retried = self.accounts.reopen(core, id);
        let Some(job) = core.jobs.get_mut(&id).filter(|_| !self.jobs.contains_key(&id)) else { return };
        let standing = match job.plan.steps.iter().any(|step| step.settings.wide.is_some()) {
            true => Standing::Wide,
            false if is_retried || job.record.epoch < core.epoch => Standing::Outside,
            false => Standing::New,
        };
        // Until the next review has found its place.
        job.quota = (standing != Standing::Wide).then_some(0);
        self.jobs.insert(id, Valued { terms, standing, shape: Shape::default(), width: 0 });
        self.is_stale = true;
    }

    fn end_job(&mut self, core: &mut Core, id: JobId) {
        let Some(valued) = self.jobs.remove(&id) else { return };
        let now = core.now.as_secs_f64();
        if core.record(id).is_some_and(|record| record.counts.done == record.total) {
            self.scheduler.finished(now, id.into());
        } else {
            self.scheduler.remove(now, id.into());
        }
        self.accounts.close(core, id, valued.terms, self.scheduler.learner());
        self.order.retain(|&other| other != id);
        self.is_stale = true;
    }

    fn review(&mut self, core: &mut Core) {
        let now = core.now.as_secs_f64();
        self.capacity = shape::capacity(core);
        self.scheduler.set_capacity(now, self.capacity);
        let progress = shape::progress(core, |id| self.jobs.contains_key(&id));
        for (&id, valued) in self.jobs.iter_mut().filter(|(_, valued)| valued.standing != Standing::Wide) {
            let Some(job) = core.jobs.get(&id) else { continue };
            valued.shape = valued.shape.revised(core, job, valued.terms, &progress);
            let (shape, age_s) = (&valued.shape, valued.terms.age_s(core));
            let has_a_chance = age_s + COMEBACK_MARGIN * shape.least_time_s() < 2.0 * valued.terms.deadline_s;
            match valued.standing {
                _ if shape.nodes == 0 => {
                    self.scheduler.remove(now, id.into());
                    valued.standing = Standing::Outside;
                }
                Standing::Scheduled => self.scheduler.revise(now, id.into(), shape.work_s, shape.max_width),
                Standing::GivenUp if !has_a_chance => {}
                standing => {
                    let age_s = if standing == Standing::New { 0.0 } else { age_s.max(f64::MIN_POSITIVE) };
                    let described = shape.describe(job, valued.terms, self.capacity);
                    let is_in = self.scheduler.arrive(now, id.into(), described, age_s).is_ok();
                    valued.standing = if is_in { Standing::Scheduled } else { Standing::Outside };
                }
            }
        }
        let widened = self.decide(now);
        self.rank();
        if matches!(self.scheduler.acting(), Rule::BdpRuu | Rule::Learned) && !widened.is_empty() {
            self.accounts.totals.tasks_stopped += self.make_room(core, &widened);
        }
        let scheduled = self.jobs.len().min(JOBS_MAX);
        let items =
            core.attempts.len() + self.jobs.len() * (core.nodes.len() + 8) + scheduled * scheduled / 16;
        self.rested = core.now + REST_MIN + REST_PER_ITEM * items.try_into().unwrap_or(u32::MAX);
        let wakeup = self.scheduler.next_wakeup().map_or(Time(u64::MAX), Time::from_secs_f64);
        self.review = wakeup.min(core.now + REVIEW_EVERY);
        self.is_stale = false;
    }

    /// Returns the jobs that were given more slots.
    fn decide(&mut self, now: f64) -> Vec<JobId> {
        let mut widened = Vec::new();
        // Tasks bring their inputs with them, so a job is staged as soon as there is room for its data. The
        // second round starts those, and the third refills what an eviction freed.
        for _ in 0..3 {
            let mut has_staged = false;
            for action in self.scheduler.decide(now) {
                let id = action.job() as JobId;
                let Some(valued) = self.jobs.get_mut(&id) else { continue };
                match action {
                    Action::Stage(job) => {
                        self.scheduler.staged(now, job);
                        has_staged = true;
                    }
                    Action::Run { width, .. } if width > valued.width => widened.push(id),
                    Action::GiveUp(_) => valued.standing = Standing::GivenUp,
                    Action::Run { .. } | Action::Preempt(_) | Action::Evict(_) => {}
                }
            }
            if !has_staged {
                break;
            }
        }
        widened
    }

    fn rank(&mut self) {
        self.jobs.values_mut().for_each(|valued| valued.width = 0);
        self.order.clear();
        for (id, width) in self.scheduler.ranking() {
            self.jobs.entry(id as JobId).and_modify(|valued| valued.width = width);
            self.order.push(id as JobId);
        }
        self.order.sort_by_key(|id| self.jobs[id].width == 0);
        for standing in [Standing::Outside, Standing::GivenUp] {
            self.order.extend(self.jobs.iter().filter(|(_, it)| it.standing == standing).map(|(&id, _)| id));
        }
    }
}

impl Policy for Broker {
    fn check(&self, plan: &Plan) -> Result<(), String> {
        match (&plan.settings.value, &plan.settings.map) {
            (Some(_), Some(_)) => Err("--value and --map cannot be combined; choose one".to_owned()),
            _ => Ok(()),
        }
    }

    fn notice(&mut self, core: &mut Core, notice: &Notice) {
        match notice {
            Notice::JobAdded(id) => self.add_job(core, *id),
            Notice::JobEnded(id) => self.end_job(core, *id),
            Notice::Finished(finished) => self.is_stale |= self.jobs.contains_key(&finished.id.job),
            Notice::Node(_) => self.is_stale = true,
            _ => {}
        }
    }

    fn act(&mut self, core: &mut Core) {
        if self.jobs.is_empty() {
            self.is_stale = false;
            return;
        }
        if (self.is_stale || core.now >= self.review) && core.now >= self.rested {
            self.review(core);
        }
        self.steer(core);
    }

    fn next_deadline(&self) -> Option<Time> {
        (!self.jobs.is_empty())
            .then(|| if self.is_stale { self.rested } else { self.review.max(self.rested) })
    }

    fn explain(&self, _: &Core, job: JobId) -> Option<Wait> {
        Some(Wait { reason: self.why_waiting(job)?.to_owned(), ..Wait::default() })
    }

    fn notes(&self, core: &Core, job: JobId) -> Vec<String> {
        self.note(core, job).into_iter().collect()
    }

    fn answer(&self, core: &Core, topic: &str) -> Option<serde_json::Value> {
        (topic == VALUE_TOPIC).then(|| serde_json::to_value(self.view(core)).ok())?
    }
}
