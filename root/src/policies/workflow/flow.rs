//! One running workflow: what is known of its steps, and how its tasks are handed out.

use super::Turns;
use super::model::step_seconds;
use super::order::{Live, PolicyOrder};
use super::pace::Pace;
use super::planner::{Brief, Planned};
use super::rivals::Rivalry;
use super::times::Times;
use crate::scheduler::{Core, InOrder, Job};
use sapwood_plan::Plan;
use sapwood_protocol::{AttemptId, JobId, KindId, Slots, TaskIndex, Time};
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A plan is out of date once a step's time or a kind's slots have changed by this factor.
const DRIFT_MAX: f64 = 1.3;
/// An earlier run counts as this many tasks of the present one.
const EARLIER_WEIGHT: f64 = 1.0;
/// Differences between shorter times than this are noise.
const SECONDS_MIN: f64 = 0.05;

pub struct Flow {
    plan: Arc<Plan>,
    /// For each step: its time in an earlier run, and the count and seconds of its successes in this one.
    earlier: Vec<Option<f64>>,
    measured: Vec<(u32, f64)>,
    pub has_learned: bool,
    /// The pool and the steps' seconds that the latest plan was made for.
    basis: Option<(Slots, Vec<f64>)>,
    mean_seconds: f64,
    pub is_outdated: bool,
    /// Whether it waits for its first plan.
    pub is_held: bool,
    /// Why it has no plan.
    pub trouble: Option<String>,
    pub rivalry: Rivalry,
    pace: Pace,
    most_running: u32,
    /// Since when its tasks have gone to idle slots only.
    on_demand_since: Option<Time>,
}

fn order_of(job: &mut Job) -> Option<&mut PolicyOrder> {
    (job.order_mut() as &mut dyn Any).downcast_mut()
}

fn has_drifted(before: f64, now: f64) -> bool {
    before.max(now) > DRIFT_MAX * before.min(now)
}

impl Flow {
    pub fn new(plan: Arc<Plan>, times: &Times) -> Flow {
        Flow {
            earlier: times.of(&plan.steps),
            measured: vec![(0, 0.0); plan.steps.len()],
            has_learned: false,
            basis: None,
            mean_seconds: 0.0,
            is_outdated: false,
            is_held: false,
            trouble: None,
            rivalry: Rivalry::default(),
            pace: Pace::default(),
            most_running: 1,
            on_demand_since: None,
            plan,
        }
    }

    pub fn succeeded(&mut self, task: TaskIndex, took: Duration) {
        let step = self.plan.step_of(task);
        let (count, seconds) = &mut self.measured[step];
        (*count, *seconds) = (count.saturating_add(1), *seconds + took.as_secs_f64());
        self.has_learned |= self.plan.steps[step].settings.estimate.is_none();
        self.pace.ran(took.as_secs_f64());
    }

    fn learned(&self, step: usize) -> Option<f64> {
        let (count, seconds) = self.measured[step];
        match self.earlier[step] {
            Some(earlier) => Some((seconds + EARLIER_WEIGHT * earlier) / (f64::from(count) + EARLIER_WEIGHT)),
            None => (count > 0).then(|| seconds / f64::from(count)),
        }
    }

    /// The times of the steps that have run and have no `estimate`, for [`Times::learn`].
    pub fn lessons(&self) -> impl Iterator<Item = (u64, f64)> {
        let steps = self.plan.steps.iter().enumerate();
        let taught = steps.filter(|(at, step)| self.measured[*at].0 > 0 && step.settings.estimate.is_none());
        taught.filter_map(|(at, step)| Some((Times::key(step), self.learned(at)?)))
    }

    pub fn is_planned(&self) -> bool {
        self.basis.is_some()
    }

    pub fn brief(&mut self, job: &Job, pool: Slots) -> Brief {
        let seconds = step_seconds(&self.plan, |step| self.learned(step));
        let work: f64 =
            self.plan.steps.iter().zip(&seconds).map(|(step, each)| f64::from(step.count) * each).sum();
        self.mean_seconds = work / f64::from(self.plan.len().max(1));
        (self.basis, self.is_outdated) = (Some((pool.clone(), seconds.clone())), false);
        Brief::new(job, pool, seconds)
    }

    pub fn install(&mut self, core: &mut Core, id: JobId, planned: Planned) {
        (self.is_held, self.trouble) = (false, planned.as_ref().err().cloned());
        match planned {
            Ok(order) => core.set_order(id, Box::new(order)),
            Err(_) => core.set_order(id, Box::new(InOrder::new(&self.plan))),
        }
        // The new order has heard of every running task as if it had just started.
        core.jobs.get_mut(&id).and_then(order_of).into_iter().for_each(|order| order.starts.clear());
        self.on_demand_since = None;
    }

    /// Notes whether the pool, or the time of a step with tasks left, is far from what was planned for.
    pub fn compare(&mut self, job: &Job, pool: &Slots) {
        let Some((planned_pool, planned)) = self.basis.as_ref().filter(|_| self.trouble.is_none()) else {
            return;
        };
        let seconds = step_seconds(&self.plan, |step| self.learned(step));
        let mut steps = job.steps.iter().enumerate().filter(|(_, step)| step.unfinished > 0);
        self.is_outdated = steps.any(|(at, step)| {
            let has_changed = |(name, _)| has_drifted(planned_pool.get(name) as f64, pool.get(name) as f64);
            has_drifted(planned[at].max(SECONDS_MIN), seconds[at].max(SECONDS_MIN))
                || step.kind.needs.iter().any(has_changed)
        });
    }

    /// Steps with different estimates are different kinds, with buffers of their own, so that no policy can choose
    /// between them. An estimate up to `harmless` is therefore left out of the kind. Returns whether any changed.
    pub fn merge_kinds(&mut self, core: &mut Core, id: JobId, harmless: Duration) -> bool {
        let Some(job) = core.jobs.get(&id) else { return false };
        let lasts = job.steps.iter().zip(&self.plan.steps).map(|(state, step)| {
            step.settings.estimate.filter(|&estimate| state.claimed || estimate > harmless)
        });
        let lasts: Vec<Option<Duration>> = lasts.collect();
        if job.steps.iter().map(|step| &step.kind.lasts).eq(&lasts) {
            return false;
        }
        core.set_lasts(id, &lasts);
        // The queues of the present plan no longer match the kinds.
        core.set_order(id, Box::new(InOrder::new(&self.plan)));
        (self.basis, self.is_held) = (None, false);
        true
    }

    /// Keeps buffers from undoing the order. Returns whether to be called again once tasks have been handed out.
    pub fn steer(&mut self, core: &mut Core, id: JobId, turns: Turns) -> bool {
        let (now, unix_time) = (core.now, core.unix_time(core.now));
        let Some(job) = core.jobs.get_mut(&id) else { return false };
        let age = unix_time - job.record.submitted;
        let left = job.record.total.saturating_sub(job.record.counts.ended());
        self.most_running = self.most_running.max(job.running);
        let per_slot = f64::from(left) / f64::from(self.most_running);
        // The policy for jobs with a value decides how those are handed out.
        let is_valued = job.plan.settings.value.is_some();
        let Some(order) = order_of(job) else {
            job.on_demand = is_valued && job.on_demand;
            return false;
        };
        order.live = Live { now, age, turns, is_alone: !self.rivalry.is_shared };
        for handed in order.starts.drain(..) {
            if self.on_demand_since.is_some_and(|since| since <= handed) {
                self.pace.waited((now - handed).as_secs_f64());
            }
        }
        let on_demand = !is_valued
            && !self.rivalry.needs_buffers
            && !self.pace.wants_buffers(self.mean_seconds, per_slot, order.levels);
        self.on_demand_since = on_demand.then(|| self.on_demand_since.unwrap_or(now));
        let passed_over = order.take_passed_over();
        // A task that was sent to an idle slot is about to start.
        let is_waiting = |since: Time| self.on_demand_since.is_none_or(|on_demand| since < on_demand);
        let may_overtake = self.pace.is_worth_recalling();
        let (comes_again, mut urgent) = (may_overtake && order.has_arrivals(), passed_over.peekable());
        let mut buffered = Vec::new();
        if may_overtake && urgent.peek().is_some() {
            let waiting = order.buffered.iter().filter(|(_, since)| is_waiting(**since));
            buffered.extend(waiting.map(|(&task, _)| (order.urgency(task), task)));
        }
        job.on_demand = on_demand || is_valued && job.on_demand;
        if !buffered.is_empty() {
            overtake(core, id, urgent, buffered);
        }
        comes_again
    }
}

/// Makes room for each urgent task by recalling the least urgent one that waits in a buffer of its kind.
fn overtake(
    core: &mut Core,
    id: JobId,
    urgent: impl Iterator<Item = (i32, TaskIndex)>,
    mut buffered: Vec<(i32, TaskIndex)>,
) {
    let Some(job) = core.jobs.get(&id) else { return };
    buffered.sort_unstable_by_key(|&(urgency, task)| (std::cmp::Reverse(urgency), task));
    let mut by_kind: BTreeMap<Option<KindId>, Vec<(i32, AttemptId)>> = BTreeMap::new();
    for (urgency, task) in buffered {
        let is_open = |id: &&AttemptId| core.attempts.get(id).is_some_and(|attempt| !attempt.recalled);
        let attempts = job.attempts_of(task).iter().filter(is_open);
        by_kind.entry(job.step_state(task).kind_id).or_default().extend(attempts.map(|&id| (urgency, id)));
    }
    let victim =
        |(urgency, task)| by_kind.get_mut(&job.step_state(task).kind_id)?.pop_if(|last| last.0 < urgency);
    let victims: Vec<(i32, AttemptId)> = urgent.filter_map(victim).collect();
    victims.into_iter().for_each(|(_, attempt)| core.recall(attempt));
}
