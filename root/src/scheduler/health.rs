//! Telling a broken node from a broken command.
//!
//! A node that has failed a job's first few tasks is set aside while one of them is tried on another node. If it
//! passes there, the node stays aside for this job and its failures are undone. If not, the node was not at fault.

use super::Core;
use super::job::{Job, Phase};
use crate::record::{Record, TaskRecord};
use sapwood_protocol::{AttemptId, JobId, Kind, KindId, NodeId, TaskIndex, Time, text};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Failures without a success that make a node suspect.
const SUSPECT_AFTER: usize = 3;

#[derive(Debug, PartialEq)]
enum Verdict {
    /// The tasks that it has failed, with no success so far.
    Unproven(Vec<TaskIndex>),
    Proven,
    Acquitted,
    Convicted(usize),
}

#[derive(Debug, Default)]
pub struct Health {
    verdicts: BTreeMap<NodeId, Verdict>,
    /// The suspect, and the task that is tried elsewhere.
    trial: Option<(NodeId, TaskIndex)>,
    has_failures: bool,
    /// Since when no node has been left for some task.
    stranded: Option<Time>,
}

impl Health {
    pub fn is_convicted(&self, node: NodeId) -> bool {
        matches!(self.verdicts.get(&node), Some(Verdict::Convicted(_)))
    }

    /// Each node that is set aside, and how many tasks it had failed.
    pub fn convicted(&self) -> impl Iterator<Item = (NodeId, usize)> {
        self.verdicts.iter().filter_map(|(&node, verdict)| match verdict {
            Verdict::Convicted(failures) => Some((node, *failures)),
            _ => None,
        })
    }

    fn unproven(&self) -> impl Iterator<Item = (NodeId, &[TaskIndex])> {
        self.verdicts.iter().filter_map(|(&node, verdict)| match verdict {
            Verdict::Unproven(failed) => Some((node, failed.as_slice())),
            _ => None,
        })
    }

    /// During a trial, every node without a success, so that the task goes to one that can tell.
    fn avoided(&self) -> Vec<NodeId> {
        let is_avoided = |verdict: &Verdict| match verdict {
            Verdict::Convicted(_) => true,
            Verdict::Unproven(_) => self.trial.is_some(),
            Verdict::Proven | Verdict::Acquitted => false,
        };
        self.verdicts.iter().filter(|(_, verdict)| is_avoided(verdict)).map(|(&node, _)| node).collect()
    }
}

impl Core {
    /// Takes note of how a task fared on a node, and halts the job if too many have failed.
    pub(super) fn judge(&mut self, attempt: AttemptId, node: Option<NodeId>, succeeded: bool) {
        let (id, task) = (attempt.job, attempt.task);
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if let Some(node) = node {
            match job.health.verdicts.entry(node).or_insert(Verdict::Unproven(Vec::new())) {
                verdict @ (Verdict::Unproven(_) | Verdict::Acquitted) if succeeded => {
                    *verdict = Verdict::Proven
                }
                Verdict::Unproven(failed) => failed.push(task),
                _ => {}
            }
        }
        job.health.has_failures |= !succeeded;
        if !job.health.has_failures {
            return;
        }
        if let Some((suspect, _)) = job.health.trial.take_if(|(_, tried)| *tried == task) {
            self.end_trial(id, suspect, succeeded && node != Some(suspect));
        }
        self.open_trial(id);
        let Some(job) = self.jobs.get(&id) else { return };
        let is_doubtful = |(_, failed): &(NodeId, &[TaskIndex])| {
            failed.first().is_some_and(|&task| self.has_witness(job, task))
        };
        let doubtful: usize = job.health.unproven().filter(is_doubtful).map(|(_, failed)| failed.len()).sum();
        let certain = (job.record.counts.failed as usize).saturating_sub(doubtful);
        if let Some(most) = job.plan.settings.max_failures.filter(|&most| certain >= most.max(1) as usize) {
            self.halt(id, &format!("stopped by --max-failures {most}"));
        }
    }

    /// Whether some node could run the task that has not failed this job's tasks throughout.
    fn has_witness(&self, job: &Job, task: TaskIndex) -> bool {
        let is_sound = |id: NodeId| matches!(job.health.verdicts.get(&id), None | Some(Verdict::Proven));
        job.settings_of(task).wide.is_none()
            && self
                .connected()
                .any(|node| is_sound(node.member.id()) && node.can_run(&job.step_state(task).kind, self.now))
    }

    fn open_trial(&mut self, id: JobId) {
        let Some(job) =
            self.jobs.get(&id).filter(|job| job.health.trial.is_none() && job.record.halted.is_none())
        else {
            return;
        };
        let suspect = job.health.unproven().filter(|(_, failed)| failed.len() >= SUSPECT_AFTER).find_map(
            |(node, failed)| {
                let passed = failed.iter().find(|&&task| job.phase(task) == Phase::Done);
                let task = *passed.unwrap_or(&failed[0]);
                self.has_witness(job, task).then_some((node, task, passed.is_some()))
            },
        );
        match (suspect, self.jobs.get_mut(&id)) {
            (Some((node, _, true)), _) => self.end_trial(id, node, true),
            (Some((node, task, false)), Some(job)) => {
                job.health.trial = Some((node, task));
                let avoided = job.health.avoided();
                self.set_avoided(id, avoided);
                self.refund(id, task);
            }
            _ => {}
        }
    }

    fn end_trial(&mut self, id: JobId, suspect: NodeId, is_guilty: bool) {
        let Some(health) = self.jobs.get_mut(&id).map(|job| &mut job.health) else { return };
        let mut failed = Vec::new();
        if let Some(verdict) = health.verdicts.get_mut(&suspect)
            && let Verdict::Unproven(tasks) = verdict
        {
            failed = if is_guilty { std::mem::take(tasks) } else { Vec::new() };
            *verdict = if is_guilty { Verdict::Convicted(failed.len()) } else { Verdict::Acquitted };
        }
        let avoided = health.avoided();
        self.set_avoided(id, avoided);
        if !failed.is_empty() {
            let name = self.node_name(suspect);
            tracing::warn!(
                "job {id}: node {} fails tasks that pass elsewhere, and is set aside",
                text::printable(&name)
            );
        }
        failed.into_iter().for_each(|task| self.refund(id, task));
    }

    /// Undoes one failure of a task.
    fn refund(&mut self, id: JobId, task: TaskIndex) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.record.halted.is_none()) else { return };
        let was_failed = job.phase(task) == Phase::Failed;
        let Some(tries) = job.tries.get_mut(&task) else { return };
        tries.failures = tries.failures.saturating_sub(1);
        if was_failed {
            let waiting = TaskRecord { task, tries: tries.clone(), ..TaskRecord::default() };
            self.batch.records.push(Record::Task(id, waiting));
            job.revive(task, &mut self.notices);
            self.reopen(id);
        }
    }

    pub(super) fn set_avoided(&mut self, id: JobId, avoid: Vec<NodeId>) {
        let Some(job) =
            self.jobs.get_mut(&id).filter(|job| job.steps.iter().any(|step| step.kind.avoid != avoid))
        else {
            return;
        };
        for step in &mut job.steps {
            step.kind = Arc::new(Kind { avoid: avoid.clone(), ..Kind::clone(&step.kind) });
        }
        self.kinds_changed = true;
        self.recall_where(|_, attempt| attempt.job == id);
    }

    /// A job that has no other node left gets back those that it set aside.
    pub(super) fn lift_needless_bans(&mut self) {
        let (now, grace) = (self.now, self.grace());
        let mut stranded = Vec::new();
        for (&id, job) in &mut self.jobs {
            let is_asked =
                |id: Option<KindId>| self.kinds.iter().any(|kind| Some(kind.id) == id && kind.request.able);
            let mut waiting = job.steps.iter().filter(|step| step.ready > 0 && !step.kind.avoid.is_empty());
            let health = &mut job.health;
            health.stranded =
                waiting.any(|step| !is_asked(step.kind_id)).then(|| health.stranded.unwrap_or(now));
            if health.stranded.is_some_and(|since| since + grace <= now) {
                health
                    .avoided()
                    .into_iter()
                    .for_each(|node| drop(health.verdicts.insert(node, Verdict::Acquitted)));
                health.trial = None;
                stranded.push(id);
            }
        }
        stranded.into_iter().for_each(|id| self.set_avoided(id, Vec::new()));
    }
}
