//! Recording how attempts ended. The first success of a task is its result.

use super::Core;
use super::job::Phase;
use super::policy::Notice;
use crate::record::{Record, State, TaskRecord};
use sapwood_protocol::{
    AttemptId, Content, End, FileEntry, Finished, JobId, Outcome, TaskIndex, Time, is_safe_path, units,
};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A task that fills the disk of this many nodes in turn is taken to be the cause.
const NODE_FAULTS_MAX: u32 = 20;
const SPENT_MAX: usize = 16;
const ERROR_MAX: usize = 2000;

impl Core {
    pub(super) fn finished(&mut self, finished: Arc<Finished>) {
        let id = finished.id;
        let (Some(attempt), Some(job)) = (self.attempts.get(&id), self.jobs.get(&id.job)) else {
            return self.batch.releases.push(id);
        };
        if attempt.result.is_some() {
            return;
        }
        self.notices.push(Notice::Finished(finished.clone()));
        if job.settings_of(id.task).wide.is_none() || job.phase(id.task) != Phase::Out {
            return self.conclude(&[finished], 1);
        }
        let attempt = attempt.clone();
        self.vacate(&attempt);
        self.attempts.insert(id, super::Attempt { result: Some(finished), lost_until: None, ..attempt });
    }

    /// Ends one attempt of a task with its result: for a wide task, the results of all its copies in order of rank.
    /// `width` is more than their number where only the leader ran.
    pub fn conclude(&mut self, copies: &[Arc<Finished>], width: u32) {
        let Some(id) = copies.first().map(|first| first.id) else { return };
        let mut since = self.now;
        for copy in copies {
            self.batch.releases.push(copy.id);
            let run = self.untrack(copy.id).and_then(|attempt| attempt.run);
            since = since.min(run.map_or(self.now, |run| run.since));
        }
        if self.jobs.get(&id.job).is_none_or(|job| job.phase(id.task) != Phase::Out) {
            return;
        }
        let (mut record, end) = self.merge(copies, since);
        record.width = width;
        let Some(job) = self.jobs.get_mut(&id.job) else { return };
        let end = match job.plan.check_outputs(id.task, &record.outputs) {
            Err(error) if end == End::Exited(0) => End::Failed(error.to_string()),
            _ => end,
        };
        if end == End::Exited(0) {
            return self.succeed(id.job, record, copies);
        }
        record.outputs.retain(|file| is_safe_path(&file.path));
        (record.exit_code, record.error) = describe(&end, job.settings_of(id.task).timeout);
        let (retries, mut delay) = (job.settings_of(id.task).retries, job.settings_of(id.task).retry_delay);
        let node = copies[0].worker.node;
        let has_rival = !job.attempts_of(id.task).is_empty();
        let tries = job.tries.entry(id.task).or_default();
        tries.spent.drain(..tries.spent.len().saturating_sub(SPENT_MAX));
        tries.spent.extend(copies.iter().map(|copy| copy.id));
        let is_own_fault = !matches!(end, End::Stopped | End::NodeFault(_)) && !job.health.is_convicted(node);
        tries.failures += u32::from(is_own_fault);
        tries.node_faults += u32::from(matches!(end, End::NodeFault(_)));
        if !is_own_fault {
            delay = Duration::ZERO;
        }
        if !has_rival && (tries.failures > retries || tries.node_faults >= NODE_FAULTS_MAX) {
            self.fail(id.job, record);
        } else {
            record.tries = tries.clone();
            self.batch.records.push(Record::Task(id.job, record));
            self.requeue(id.job, id.task, delay);
        }
        if is_own_fault {
            self.judge(id, (copies.len() == 1).then_some(node), false);
        }
    }

    fn merge(&self, copies: &[Arc<Finished>], since: Time) -> (TaskRecord, End) {
        let outcomes = || copies.iter().map(|copy| &copy.outcome);
        let logs =
            |log: fn(&Outcome) -> &Content| outcomes().map(log).filter(|it| it.size() > 0).cloned().collect();
        let elapsed = outcomes().map(|outcome| outcome.elapsed).max().unwrap_or_default();
        let mut names: Vec<Arc<str>> = copies.iter().map(|copy| self.node_name(copy.worker.node)).collect();
        names.dedup();
        let record = TaskRecord {
            task: copies[0].id.task,
            node: if names.len() == 1 { names.pop() } else { Some(names.join(",").into()) },
            exit_code: Some(0),
            started: Some(self.unix_time(since)),
            // An attempt that began before this root did has its start clipped, so its end is not reckoned from it.
            finished: Some(self.unix_time(if since == Time::ZERO {
                self.now
            } else {
                self.now.min(since + elapsed)
            })),
            cpu: outcomes().fold(Duration::ZERO, |sum, outcome| sum.saturating_add(outcome.cpu)),
            peak_memory: outcomes().map(|outcome| outcome.peak_memory).max().unwrap_or(0),
            stdout: logs(|outcome| &outcome.stdout),
            stderr: logs(|outcome| &outcome.stderr),
            outputs: merge_outputs(copies),
            ..TaskRecord::default()
        };
        // When one copy fails the others are stopped, and its end is the one that tells.
        let telling = |end: &&End| !matches!(end, End::Exited(0) | End::Stopped);
        let ends = || outcomes().map(|outcome| &outcome.end);
        let end = ends().find(telling).or_else(|| ends().find(|end| **end == End::Stopped));
        (record, end.cloned().unwrap_or_default())
    }

    fn succeed(&mut self, id: JobId, mut record: TaskRecord, copies: &[Arc<Finished>]) {
        let (Some(job), task) = (self.jobs.get_mut(&id), record.task) else { return };
        let elapsed = copies[0].outcome.elapsed;
        job.succeed(task, &record.outputs, &mut self.notices);
        job.record.has_unfetched_outputs |= !record.outputs.is_empty();
        job.usage.note_task_time(elapsed.as_secs_f64());
        let step = &mut job.steps[job.plan.step_of(task)];
        step.successes += 1;
        step.success_time = step.success_time.saturating_add(elapsed);
        record.state = State::Done;
        let has_started = |id: &&AttemptId| self.attempts.get(id).is_some_and(|rival| rival.run.is_some());
        let rivals = job.attempts_of(task).iter().filter(has_started).count() as u32;
        record.tries.started = job.tries.remove(&task).map_or(1, |tries| tries.started.max(1)) + rivals;
        self.batch.records.push(Record::Task(id, record));
        self.changed_jobs.insert(id);
        self.stop_rivals(id, task);
        self.measure(&copies[0]);
        self.judge(copies[0].id, Some(copies[0].worker.node), true);
        metrics::counter!("sapwood_tasks_done_total").increment(1);
    }

    fn fail(&mut self, id: JobId, record: TaskRecord) {
        let (Some(job), task) = (self.jobs.get_mut(&id), record.task) else { return };
        job.fail(task, &mut self.notices);
        let tries = job.tries.get(&task).cloned().unwrap_or_default();
        self.batch.records.push(Record::Task(id, TaskRecord { state: State::Failed, tries, ..record }));
        self.changed_jobs.insert(id);
        self.stop_rivals(id, task);
        metrics::counter!("sapwood_tasks_failed_total").increment(1);
    }

    /// Fails a task for a cause that no retry will cure.
    pub fn fail_unrun(&mut self, id: JobId, task: TaskIndex, error: String) {
        if self.jobs.get(&id).is_some_and(|job| !job.phase(task).is_final()) {
            let finished = Some(self.unix_time(self.now));
            self.fail(id, TaskRecord { task, error: Some(error), finished, ..TaskRecord::default() });
            self.judge(AttemptId { job: id, task, ..AttemptId::default() }, None, false);
        }
    }

    fn stop_rivals(&mut self, id: JobId, task: TaskIndex) {
        let rivals = self.jobs.get(&id).map_or(Vec::new(), |job| job.attempts_of(task).to_vec());
        rivals.into_iter().for_each(|rival| self.stop(rival));
    }
}

/// Where copies of a wide task leave one path with different content, the lowest rank's counts.
fn merge_outputs(copies: &[Arc<Finished>]) -> Vec<FileEntry> {
    if let [only] = copies {
        return only.outcome.outputs.clone();
    }
    let files = copies.iter().rev().flat_map(|copy| &copy.outcome.outputs);
    files.map(|file| (&file.path, file)).collect::<BTreeMap<_, _>>().into_values().cloned().collect()
}

/// The exit code as a shell would give it, and the cause in words.
fn describe(end: &End, timeout: Option<Duration>) -> (Option<i32>, Option<String>) {
    let (code, error) = match end {
        End::Exited(code) => (Some(*code), format!("exit code {code}")),
        End::Signalled(signal) => (Some(signal.saturating_add(128)), format!("killed by signal {signal}")),
        End::TimedOut => (
            None,
            format!("timed out after {}", units::show_seconds(timeout.unwrap_or_default().as_secs_f64())),
        ),
        End::Stopped => (None, "stopped, to run again".to_owned()),
        End::Failed(cause) | End::NodeFault(cause) => (None, cause.chars().take(ERROR_MAX).collect()),
    };
    (code, Some(error))
}
