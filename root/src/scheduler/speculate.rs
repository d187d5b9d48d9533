//! `--speculate`: a second copy of a straggler, on a slot that has nothing else to do.

use super::Core;
use sapwood_protocol::{AttemptId, NodeId, Slots, Time};
use std::time::Duration;

/// A task straggles once it has run this many times as long as its step's mean.
const STRAGGLE_FACTOR: f64 = 1.5;
const STRAGGLE_MIN: Duration = Duration::from_millis(250);

impl Core {
    pub(super) fn speculate(&mut self) {
        if !self.jobs.values().any(|job| job.plan.steps.iter().any(|step| step.settings.speculate)) {
            return;
        }
        let mut stragglers: Vec<(Time, AttemptId, NodeId)> = Vec::new();
        for (&id, attempt) in &self.attempts {
            let (Some(job), Some(run)) = (self.jobs.get(&id.job), attempt.run) else { continue };
            let (settings, step) = (job.settings_of(id.task), job.step_state(id.task));
            // Copies of a task that fails would keep each other from being its last.
            let has_failed = job.tries.get(&id.task).is_some_and(|tries| tries.failures > 0);
            let may_copy =
                settings.speculate && settings.cwd.is_none() && settings.wide.is_none() && !has_failed;
            let usual =
                step.mean_time().or(settings.estimate).map(|usual| usual.as_secs_f64() * STRAGGLE_FACTOR);
            let ran = self.now - run.since;
            let is_late = ran >= STRAGGLE_MIN && usual.is_some_and(|usual| ran.as_secs_f64() > usual);
            if may_copy
                && is_late
                && step.ready == 0
                && !attempt.stopping
                && job.attempts_of(id.task).len() == 1
            {
                stragglers.push((run.since, id, run.worker.node));
            }
        }
        stragglers.sort_unstable();
        let mut free: Vec<(NodeId, Slots)> =
            self.connected().map(|node| (node.member.id(), node.free())).collect();
        for (_, id, slow) in stragglers {
            let Some(kind) = self.attempts.get(&id).map(|attempt| attempt.kind.clone()) else { continue };
            let cost =
                |node: NodeId| (node == slow, self.nodes[&node].task_cost.map_or(u64::MAX, f64::to_bits));
            let open = free
                .iter_mut()
                .filter(|(node, free)| free.fits(&kind.needs) && self.nodes[node].can_run(&kind, self.now));
            if let Some((node, free)) = open.min_by_key(|(node, _)| cost(*node)) {
                free.subtract(&kind.needs);
                self.place(id.job, id.task, *node, None);
            }
        }
    }
}
