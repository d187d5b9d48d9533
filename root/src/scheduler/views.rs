//! Jobs and tasks as clients see them. A task counts as running until its result is durable.

use super::job::{Job, Phase};
use super::{Core, Scheduler};
use crate::api::{Demand, JobView, TaskView};
use crate::record::State;
use sapwood_protocol::{AttemptId, JobId, Kind, NodeId, TaskIndex};
use std::ops::Range;

impl Scheduler {
    pub fn job_ids(&self) -> impl Iterator<Item = JobId> {
        self.core.shown.keys().copied()
    }

    pub fn status(&self, id: JobId) -> Option<JobView> {
        let core = &self.core;
        let shown = core.shown.get(&id)?;
        let (counts, left) = (shown.counts, shown.total.saturating_sub(shown.counts.ended()));
        let job = core.jobs.get(&id);
        let unsaved =
            core.record(id).map_or(0, |latest| latest.counts.ended().saturating_sub(counts.ended()));
        let running = (job.map_or(0, |job| core.running_tasks(job)) + unsaved).min(left);
        let wait = job.filter(|_| running < left).and_then(|job| self.why_job_waits(job));
        let mut notes = job.map_or_else(|| shown.notes.clone(), |job| core.set_aside_notes(job));
        if shown.finished.is_none() {
            notes.extend(core.troubles());
        }
        notes.extend(self.policies.iter().flat_map(|policy| policy.notes(core, id)));
        Some(JobView {
            job: id,
            name: shown.name.clone(),
            state: match shown.finished {
                None if running == 0 && counts.ended() == 0 => State::Waiting,
                None => State::Running,
                Some(_) if counts.done == shown.total => State::Done,
                Some(_) if counts.failed == 0 || shown.halted.as_deref() == Some(CANCELLED) => {
                    State::Cancelled
                }
                Some(_) => State::Failed,
            },
            total: shown.total,
            waiting: left - running,
            running,
            done: counts.done,
            failed: counts.failed,
            cancelled: counts.cancelled,
            elapsed_s: (shown.finished.unwrap_or(core.unix_time(core.now)) - shown.submitted).max(0.0),
            submitted_s: shown.submitted,
            stuck: wait.as_ref().is_some_and(|wait| wait.stuck),
            starts_in_s: wait.as_ref().and_then(|wait| wait.starts_in).map(|span| span.as_secs_f64()),
            reason: wait.map(|wait| wait.reason).or(shown.halted.clone()),
            notes,
        })
    }

    /// What the scheduler knows of these tasks, to be completed from the journal. `None` once the job has ended.
    pub fn live_tasks(&self, id: JobId, tasks: Range<TaskIndex>) -> Option<Vec<TaskView>> {
        let (core, job) = (&self.core, self.core.jobs.get(&id)?);
        let mut reasons: Vec<Option<String>> = vec![None; job.steps.len()];
        let view = |task: TaskIndex| {
            let run = job.attempts_of(task).iter().find_map(|id| core.attempts.get(id)?.run);
            let state = match job.phase(task) {
                Phase::Done => State::Done,
                Phase::Failed => State::Failed,
                Phase::Cancelled => State::Cancelled,
                _ if run.is_some() => State::Running,
                _ => State::Waiting,
            };
            let step = job.plan.step_of(task);
            let of_step =
                || reasons[step].get_or_insert_with(|| self.why_step_waits(job, step).reason).clone();
            TaskView {
                task: task + 1,
                state,
                node: run.map(|run| core.node_name(run.worker.node).to_string()),
                attempts: job.tries.get(&task).map_or(0, |tries| tries.started) + u32::from(run.is_some()),
                started_s: run.map(|run| core.unix_time(run.since)),
                reason: (state == State::Waiting).then(|| job.why_not_ready(task).unwrap_or_else(of_step)),
                ..TaskView::default()
            }
        };
        Some((tasks.start..tasks.end.min(job.plan.len())).map(view).collect())
    }
}

/// The reason that a job has when its user cancelled it.
pub const CANCELLED: &str = "cancelled by the user";

impl Core {
    fn running_tasks(&self, job: &Job) -> u32 {
        let has_started = |id: &AttemptId| self.attempts.get(id).is_some_and(|attempt| attempt.run.is_some());
        let out = job.live.iter().filter(|&(&task, _)| job.phase(task) == Phase::Out);
        out.filter(|(_, attempts)| attempts.iter().any(has_started)).count() as u32
    }

    pub fn running_attempt(&self, id: JobId, task: TaskIndex) -> Option<(AttemptId, NodeId)> {
        let attempts = self.jobs.get(&id)?.attempts_of(task);
        attempts.iter().find_map(|id| Some((*id, self.attempts.get(id)?.run?.worker.node)))
    }

    pub fn demand(&self) -> Vec<Demand> {
        let mut demand = Vec::new();
        for job in self.jobs.values() {
            let mut buffered = vec![0; job.steps.len()];
            for id in job.live.values().flatten().filter(|id| self.attempts[id].run.is_none()) {
                buffered[job.plan.step_of(id.task)] += 1;
            }
            for ((state, step), buffered) in job.steps.iter().zip(&job.plan.steps).zip(buffered) {
                let width = step.settings.wide.as_ref().map_or(1, |wide| wide.width);
                let tasks = state.ready.saturating_mul(width).saturating_add(buffered);
                let (Kind { needs, on, .. }, estimate) = (Kind::clone(&state.kind), step.settings.estimate);
                demand.extend((tasks > 0).then_some(Demand { needs, on, estimate, tasks }));
            }
        }
        demand
    }
}
