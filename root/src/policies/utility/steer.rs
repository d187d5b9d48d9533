//! Carrying out the scheduler's decisions.

use super::ranking::{Ranking, Standing, Valued};
use crate::policy::{Decision, Decisions, View};
use crate::state::Steering;
use sapwood_protocol::{AttemptId, JobId, NodeId, Slots, Time};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Tasks shorter than this are buffered for about this long, since a round trip for each would idle the slots.
const BUFFER_S: f64 = 0.02;
const DEPTH_MAX: f64 = 64.0;

/// What was last asked for each job, so that only changes are sent.
#[derive(Default)]
pub struct Steerer(BTreeMap<JobId, Steering>);

impl Steerer {
    fn set(&mut self, out: &mut Decisions, id: JobId, steering: Steering) {
        if self.0.insert(id, steering) != Some(steering) {
            out.push(Decision::Steer(id, steering));
        }
    }

    /// Until the next review has found the job's place.
    pub fn hold(&mut self, out: &mut Decisions, id: JobId) {
        self.set(out, id, Steering { quota: Some(0), ..Steering::default() });
    }

    /// How many attempts the job may have.
    pub fn quota(&self, id: JobId) -> u32 {
        self.0.get(&id).map_or(0, |steering| steering.quota.unwrap_or(u32::MAX))
    }

    pub fn forget(&mut self, id: JobId) {
        self.0.remove(&id);
    }

    /// A job that has slots may fill them and no more. What it leaves empty is lent to the jobs behind it, and
    /// boosts see to it that a lender is served first when it wants a slot back.
    pub fn steer(&mut self, view: &View, out: &mut Decisions, ranking: &Ranking) {
        let (capacity, count) = (ranking.capacity(), ranking.in_order().count());
        let (mut spare, mut spare_bytes) = (f64::from(capacity.slots), capacity.storage);
        let (mut last_holder, mut least_priority) = (None, i32::MAX);
        // A quota that fell as its own job filled it would have tasks handed out and recalled without end.
        let mut left_to_last = spare;
        let depth = |valued: &Valued| (BUFFER_S / valued.shape.task_s).clamp(1.0, DEPTH_MAX) as u32;
        for (id, valued) in ranking.in_order().take_while(|(_, valued)| valued.width > 0) {
            let Some(job) = view.jobs.get(&id) else { continue };
            let tasks = job.attempts().div_ceil(depth(valued));
            left_to_last = spare;
            spare -= (f64::from(tasks) * valued.shape.weight).min(valued.width.into());
            (last_holder, least_priority) = (Some(id), least_priority.min(job.plan.settings.priority));
        }
        let is_contested = ranking.jobs().len() > 1 && last_holder.is_some();
        let mut excess: BTreeMap<JobId, u32> = BTreeMap::new();
        for (place, (id, valued)) in ranking.in_order().enumerate() {
            let Some(job) = view.jobs.get(&id) else { continue };
            let shape = &valued.shape;
            let tasks = match valued.width {
                0 => {
                    let stored = match spare_bytes.checked_sub(shape.bytes_of(1)) {
                        _ if capacity.storage == u64::MAX => u64::MAX,
                        Some(left) => 1 + left / shape.bytes_of(1).max(1),
                        None => 0,
                    };
                    shape.tasks_in(spare).min(stored.try_into().unwrap_or(u32::MAX))
                }
                width if last_holder == Some(id) => shape.tasks_in(left_to_last.max(width.into())).max(1),
                width => shape.tasks_in(width.into()).max(1),
            };
            let quota = tasks.saturating_mul(depth(valued));
            let is_free = !is_contested || job.plan.settings.priority > least_priority;
            let on_demand = !is_free && depth(valued) == 1 && valued.standing == Standing::Scheduled;
            let boost = match valued.standing {
                Standing::Scheduled => (count - place) as i32,
                Standing::GivenUp => -1,
                _ => 0,
            };
            self.set(
                out,
                id,
                Steering { quota: (!is_free).then_some(quota), on_demand, boost, ..Steering::default() },
            );
            spare_bytes =
                spare_bytes.saturating_sub(shape.bytes_of(job.attempts().min(quota.max(job.running()))));
            let over = job.attempts().saturating_sub(quota.max(job.running()));
            excess.extend((!is_free && over > 0).then_some((id, over)));
        }
        if !excess.is_empty() {
            recall_newest(view, out, excess);
        }
    }
}

/// On each node, the tasks that `--preemptible` jobs run beyond their widths. The last is the first to go:
/// the worst job's, and the one with least to lose.
fn stoppable(view: &View, ranking: &Ranking) -> BTreeMap<NodeId, Vec<(usize, Time, AttemptId)>> {
    let places: BTreeMap<JobId, usize> = ranking.in_order().map(|(id, _)| id).zip(0..).collect();
    let mut runs = Vec::new();
    for (&id, attempt) in view.attempts.iter().filter(|(_, attempt)| !attempt.stopping) {
        if let (Some(run), Some(job), Some(&place)) =
            (attempt.run, view.jobs.get(&id.job), places.get(&id.job))
            && job.plan.settings.preemptible
        {
            runs.push((place, run.since, id, run.worker.node));
        }
    }
    runs.sort_unstable();
    let mut stoppable: BTreeMap<NodeId, Vec<_>> = BTreeMap::new();
    for runs in runs.chunk_by(|a, b| a.0 == b.0) {
        let valued = &ranking.jobs()[&runs[0].2.job];
        for &(place, since, id, node) in runs.iter().skip(valued.shape.tasks_in(valued.width.into()) as usize)
        {
            let job = &view.jobs[&id.job];
            // Stopping a task in its second half throws away more time than it frees.
            let is_ending = job
                .tasks
                .step_of(id.task)
                .and_then(|step| step.time.expected())
                .is_some_and(|time| (time / 2..time).contains(&(view.now - since)));
            stoppable.entry(node).or_default().extend((!is_ending).then_some((place, since, id)));
        }
    }
    stoppable
}

/// Stops as few tasks as the `widened` jobs need. Returns how many.
pub fn make_room(view: &View, out: &mut Decisions, ranking: &Ranking, widened: &[JobId]) -> u64 {
    let mut free: BTreeMap<NodeId, Slots> =
        view.nodes.connected().map(|it| (it.id(), view.free(it))).collect();
    for (_, attempt) in view.attempts.iter().filter(|(_, attempt)| attempt.stopping) {
        if let Some(run) = attempt.run {
            free.entry(run.worker.node).and_modify(|free| free.add(&attempt.class.needs));
        }
    }
    let mut victims = stoppable(view, ranking);
    let mut stopped = Vec::new();
    let widened: BTreeSet<JobId> = widened.iter().copied().collect();
    for (id, valued) in ranking.in_order().filter(|(id, valued)| widened.contains(id) && valued.width > 0) {
        let Some(job) = view.jobs.get(&id) else { continue };
        let Some(at) = job.steps().iter().position(|step| step.ready > 0) else { continue };
        let (class, ready) = (&job.steps()[at].class, job.steps()[at].ready);
        let wanted = valued.shape.tasks_in(valued.width.into()).saturating_sub(job.attempts()).min(ready);
        let mut wanted = if view.may_hand_out(job, &job.steps()[at]) { u64::from(wanted) } else { 0 };
        let mut able: Vec<_> =
            free.iter_mut().filter(|(it, _)| view.nodes[it].can_run(class, view.now)).collect();
        for (_, free) in &mut able {
            let taken = free.room_for(&class.needs).min(wanted);
            free.subtract(&class.needs.times(taken));
            wanted -= taken;
        }
        able.sort_by_key(|(node, _)| Reverse(victims.get(node).and_then(|tasks| tasks.last().copied())));
        for (node, free) in able {
            let Some(tasks) = victims.get_mut(node) else { continue };
            let (mut freed, mut chosen) = (free.clone(), Vec::new());
            for &(.., victim) in tasks.iter().rev() {
                let needs = &view.attempts[&victim].class.needs;
                let helps =
                    class.needs.iter().any(|(name, need)| freed.get(name) < need && needs.get(name) > 0);
                if wanted == 0
                    || !helps
                    || view.jobs[&victim.job].plan.settings.priority > job.plan.settings.priority
                {
                    continue;
                }
                freed.add(needs);
                chosen.push(victim);
                let taken = freed.room_for(&class.needs).min(wanted);
                if taken > 0 {
                    freed.subtract(&class.needs.times(taken));
                    wanted -= taken;
                    free.clone_from(&freed);
                    stopped.append(&mut chosen);
                }
            }
            tasks.retain(|(.., victim)| !stopped.contains(victim));
        }
    }
    stopped.iter().for_each(|&id| out.push(Decision::Stop(id)));
    stopped.len() as u64
}

/// Takes back so many of each job's tasks that have not started, counting those already on their way back.
fn recall_newest(view: &View, out: &mut Decisions, mut excess: BTreeMap<JobId, u32>) {
    let waiting = view.attempts.iter().filter(|(id, it)| it.run.is_none() && excess.contains_key(&id.job));
    let mut waiting: Vec<_> = waiting.map(|(&id, it)| (!it.recalled, Reverse(id.serial), id)).collect();
    waiting.sort_unstable();
    for (.., id) in waiting {
        if let Some(left) = excess.get_mut(&id.job).filter(|left| **left > 0) {
            *left -= 1;
            out.push(Decision::Recall(id));
        }
    }
}
