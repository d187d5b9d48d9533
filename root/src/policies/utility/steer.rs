//! Carrying out the scheduler's decisions.

use super::shape::expected_time;
use super::{Broker, Standing};
use crate::scheduler::Core;
use sapwood_protocol::{AttemptId, JobId, NodeId, Slots, Time};
use sapwood_schedulers::utility::Phase;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Tasks shorter than this are buffered for about this long, since a round trip for each would idle the slots.
const BUFFER_S: f64 = 0.02;
const DEPTH_MAX: f64 = 64.0;

impl Broker {
    /// A job that has slots may fill them and no more. What it leaves empty is lent to the jobs behind it, and
    /// boosts see to it that a lender is served first when it wants a slot back.
    pub(super) fn steer(&self, core: &mut Core) {
        let (mut spare, mut spare_bytes) = (f64::from(self.capacity.slots), self.capacity.storage);
        let (mut last_holder, mut least_priority) = (None, i32::MAX);
        let depth = |id: &JobId| (BUFFER_S / self.jobs[id].shape.task_s).clamp(1.0, DEPTH_MAX) as u32;
        for id in self.order.iter().take_while(|id| self.jobs[id].width > 0) {
            let (Some(job), valued) = (core.jobs.get(id), &self.jobs[id]) else { continue };
            let tasks = job.attempts.div_ceil(depth(id));
            spare -= (f64::from(tasks) * valued.shape.weight).min(valued.width.into());
            (last_holder, least_priority) = (Some(*id), least_priority.min(job.plan.settings.priority));
        }
        let is_contested = self.jobs.len() > 1 && last_holder.is_some();
        let mut excess: BTreeMap<JobId, u32> = BTreeMap::new();
        for (place, id) in self.order.iter().enumerate() {
            let (Some(job), valued) = (core.jobs.get_mut(id), &self.jobs[id]) else { continue };
            let shape = &valued.shape;
            let tasks = match valued.width {
                0 => {
                    let stored = match spare_bytes.checked_sub(shape.bytes_of(1)) {
                        _ if self.capacity.storage == u64::MAX => u64::MAX,
                        Some(left) => 1 + left / shape.bytes_of(1).max(1),
                        None => 0,
                    };
                    shape.tasks_in(spare).min(stored.try_into().unwrap_or(u32::MAX))
                }
                width if last_holder == Some(*id) => shape.tasks_in(f64::from(width) + spare.max(0.0)).max(1),
                width => shape.tasks_in(width.into()).max(1),
            };
            let quota = tasks.saturating_mul(depth(id));
            let is_free = !is_contested || job.plan.settings.priority > least_priority;
            job.quota = (!is_free).then_some(quota);
            job.on_demand = !is_free && depth(id) == 1 && valued.standing == Standing::Scheduled;
            job.boost = match valued.standing {
                Standing::Scheduled => (self.order.len() - place) as i32,
                Standing::GivenUp => -1,
                _ => 0,
            };
            spare_bytes =
                spare_bytes.saturating_sub(shape.bytes_of(job.attempts.min(quota.max(job.running))));
            let over = job.attempts.saturating_sub(quota.max(job.running));
            excess.extend((!is_free && over > 0).then_some((*id, over)));
        }
        if !excess.is_empty() {
            recall_newest(core, excess);
        }
    }

    /// On each node, the tasks that `--preemptible` jobs run beyond their widths. The last is the first to go:
    /// the worst job's, and the one with least to lose.
    fn stoppable(&self, core: &Core) -> BTreeMap<NodeId, Vec<(usize, Time, AttemptId)>> {
        let places: BTreeMap<JobId, usize> = self.order.iter().copied().zip(0..).collect();
        let mut runs = Vec::new();
        for (&id, attempt) in core.attempts.iter().filter(|(_, attempt)| !attempt.stopping) {
            if let (Some(run), Some(job), Some(&place)) =
                (attempt.run, core.jobs.get(&id.job), places.get(&id.job))
                && job.plan.settings.preemptible
            {
                runs.push((place, run.since, id, run.worker.node));
            }
        }
        runs.sort_unstable();
        let mut stoppable: BTreeMap<NodeId, Vec<_>> = BTreeMap::new();
        for runs in runs.chunk_by(|a, b| a.0 == b.0) {
            let valued = &self.jobs[&runs[0].2.job];
            for &(place, since, id, node) in
                runs.iter().skip(valued.shape.tasks_in(valued.width.into()) as usize)
            {
                let job = &core.jobs[&id.job];
                // Stopping a task in its second half throws away more time than it frees.
                let is_ending = expected_time(job, job.plan.step_of(id.task))
                    .is_some_and(|time| (time / 2..time).contains(&(core.now - since)));
                stoppable.entry(node).or_default().extend((!is_ending).then_some((place, since, id)));
            }
        }
        stoppable
    }

    /// Stops as few tasks as the `widened` jobs need. Returns how many.
    pub(super) fn make_room(&self, core: &mut Core, widened: &[JobId]) -> u64 {
        let mut free: BTreeMap<NodeId, Slots> =
            core.connected().map(|it| (it.member.id(), it.free())).collect();
        for attempt in core.attempts.values().filter(|attempt| attempt.stopping) {
            if let Some(run) = attempt.run {
                free.entry(run.worker.node).and_modify(|free| free.add(&attempt.kind.needs));
            }
        }
        let mut victims = self.stoppable(core);
        let mut stopped = Vec::new();
        let widened: BTreeSet<JobId> = widened.iter().copied().collect();
        for id in self.order.iter().filter(|id| widened.contains(id) && self.jobs[id].width > 0) {
            let (Some(job), valued) = (core.jobs.get(id), &self.jobs[id]) else { continue };
            let Some(at) = job.steps.iter().position(|step| step.ready > 0) else { continue };
            let (kind, ready) = (&job.steps[at].kind, job.steps[at].ready);
            let wanted = valued.shape.tasks_in(valued.width.into()).saturating_sub(job.attempts).min(ready);
            let mut wanted = if core.may_hand_out(*id, at) { u64::from(wanted) } else { 0 };
            let mut able: Vec<_> =
                free.iter_mut().filter(|(it, _)| core.nodes[it].can_run(kind, core.now)).collect();
            for (_, free) in &mut able {
                let taken = free.room_for(&kind.needs).min(wanted);
                free.subtract(&kind.needs.times(taken));
                wanted -= taken;
            }
            able.sort_by_key(|(node, _)| Reverse(victims.get(node).and_then(|tasks| tasks.last().copied())));
            for (node, free) in able {
                let Some(tasks) = victims.get_mut(node) else { continue };
                let (mut freed, mut chosen) = (free.clone(), Vec::new());
                for &(.., victim) in tasks.iter().rev() {
                    let needs = &core.attempts[&victim].kind.needs;
                    let helps =
                        kind.needs.iter().any(|(name, need)| freed.get(name) < need && needs.get(name) > 0);
                    if wanted == 0
                        || !helps
                        || core.jobs[&victim.job].plan.settings.priority > job.plan.settings.priority
                    {
                        continue;
                    }
                    freed.add(needs);
                    chosen.push(victim);
                    let taken = freed.room_for(&kind.needs).min(wanted);
                    if taken > 0 {
                        freed.subtract(&kind.needs.times(taken));
                        wanted -= taken;
                        free.clone_from(&freed);
                        stopped.append(&mut chosen);
                    }
                }
                tasks.retain(|(.., victim)| !stopped.contains(victim));
            }
        }
        stopped.iter().for_each(|&id| core.stop(id));
        stopped.len() as u64
    }

    pub(super) fn phase(&self, id: JobId) -> Option<Phase> {
        self.scheduler.state(id.into()).map(|(phase, _)| phase)
    }
}

/// Takes back so many of each job's tasks that have not started, counting those already on their way back.
fn recall_newest(core: &mut Core, mut excess: BTreeMap<JobId, u32>) {
    let waiting = core.attempts.iter().filter(|(id, it)| it.run.is_none() && excess.contains_key(&id.job));
    let mut waiting: Vec<_> = waiting.map(|(&id, it)| (!it.recalled, Reverse(id.serial), id)).collect();
    waiting.sort_unstable();
    for (.., id) in waiting {
        if let Some(left) = excess.get_mut(&id.job).filter(|left| **left > 0) {
            *left -= 1;
            core.recall(id);
        }
    }
}
