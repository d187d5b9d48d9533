//! Jobs coming and going: submit, cancel, retry, forget.

use super::job::{Job, Phase};
use super::policy::Notice;
use super::{Core, Scheduler};
use crate::memo::Memo;
use crate::record::{JobRecord, Record, State, TaskRecord, Tries};
use sapwood_plan::Plan;
use sapwood_protocol::{AttemptId, Blob, Command, Down, JobId, TaskIndex};
use std::sync::Arc;

/// The most jobs with work left.
const ACTIVE_JOBS_MAX: usize = 100_000;

/// A job to add, new or from the journal.
pub struct NewJob {
    pub record: JobRecord,
    pub plan: Arc<Plan>,
    /// May be only the first of the plan's files; see [`Core::hashed`].
    pub files: Vec<Blob>,
    /// Tasks that have succeeded and that nothing depends on.
    pub done: Vec<TaskIndex>,
    /// What is known of other tasks.
    pub results: Vec<TaskRecord>,
}

impl Scheduler {
    /// Checks a plan and gives it a number. Pass the record on to [`Scheduler::add_job`].
    pub fn accept(&mut self, plan: &Plan, submission: Option<Blob>, token: u64) -> Result<JobRecord, String> {
        self.policies.iter().try_for_each(|policy| policy.check(plan))?;
        let core = &mut self.core;
        if core.jobs.len() >= ACTIVE_JOBS_MAX || core.next_job == JobId::MAX {
            return Err(format!(
                "a root takes at most {ACTIVE_JOBS_MAX} unfinished jobs; put more tasks in each"
            ));
        }
        core.next_job += 1;
        core.save(Memo::NextJob(core.next_job));
        Ok(JobRecord {
            id: core.next_job - 1,
            name: plan.name.clone(),
            epoch: core.epoch,
            submission,
            token,
            total: plan.len(),
            submitted: core.unix_time(core.now),
            ..JobRecord::default()
        })
    }

    pub fn add_job(&mut self, new: NewJob) {
        let NewJob { record, plan, files, done, results } = new;
        let (core, id) = (&mut self.core, record.id);
        if core.ended.remove(&id).is_none() {
            let inputs = files.iter().copied().chain(record.submission).collect();
            core.keep_inputs(id, inputs);
        }
        if core.jobs.is_empty() {
            core.restart_measuring();
        }
        let mut job = Job::new(record, plan.clone(), files);
        job.restored = job.record.epoch < core.epoch;
        for (state, step) in job.steps.iter_mut().zip(&plan.steps) {
            state.claimed = self.policies.iter().any(|policy| policy.claims(&plan, step));
        }
        core.notices.push(Notice::JobAdded(id));
        let notices = &mut core.notices;
        done.into_iter().filter(|&task| task < plan.len()).for_each(|task| job.succeed(task, &[], notices));
        for result in results.into_iter().filter(|result| result.task < plan.len()) {
            match result.state {
                State::Done => job.succeed(result.task, &result.outputs, notices),
                State::Failed => job.fail(result.task, notices),
                _ => {}
            }
            if result.state != State::Done {
                job.tries.insert(result.task, result.tries);
            }
        }
        if job.record.halted.is_some() {
            job.cancel_rest(notices);
        }
        job.advance_prepared(notices);
        job.usage = core.starting_usage(&job);
        core.jobs.insert(id, job);
        core.reopen(id);
    }
}

impl Job {
    fn cancel_rest(&mut self, notices: &mut Vec<Notice>) {
        for task in 0..self.plan.len() {
            if !self.phase(task).is_final() {
                self.enter(task, Phase::Cancelled, notices);
            }
        }
    }
}

impl Core {
    /// As last changed, committed or not.
    pub fn record(&self, id: JobId) -> Option<&JobRecord> {
        self.jobs.get(&id).map(|job| &job.record).or_else(|| self.ended.get(&id))
    }

    pub fn job_with_token(&self, token: u64) -> Option<JobId> {
        let records = self.jobs.values().map(|job| &job.record).chain(self.ended.values());
        records.filter(|record| record.token == token).map(|record| record.id).next()
    }

    /// The root keeps these blobs until the job is forgotten.
    pub fn keep_inputs(&mut self, id: JobId, blobs: Vec<Blob>) {
        self.batch.records.push(Record::Inputs(id, blobs));
    }

    /// Ends an unfinished job of the journal that cannot be read back. Its results stay.
    pub fn write_off(&mut self, id: JobId, cause: &str) {
        let now = self.unix_time(self.now);
        if let Some(record) = self.ended.get_mut(&id) {
            record.counts.cancelled += record.total.saturating_sub(record.counts.ended());
            (record.halted, record.finished) = (Some(cause.to_owned()), Some(now));
            self.changed_jobs.insert(id);
        }
    }

    /// The next of a job's files, or why they cannot be read.
    pub fn hashed(&mut self, id: JobId, files: Vec<Result<Blob, String>>) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        self.batch.records.push(Record::Inputs(id, files.iter().flatten().copied().collect()));
        for file in files {
            let number = job.files.len() as u32;
            job.files.push(file.unwrap_or_else(|cause| {
                job.bad_files.insert(number, cause);
                Blob::default()
            }));
        }
        job.advance_prepared(&mut self.notices);
    }

    /// Cancels every task of the job that has not ended.
    pub fn halt(&mut self, id: JobId, reason: &str) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.record.counts.ended() < job.record.total)
        else {
            return;
        };
        job.record.halted = Some(reason.to_owned());
        job.cancel_rest(&mut self.notices);
        let mut live: Vec<AttemptId> = job.live.values().flatten().copied().collect();
        live.sort_unstable();
        live.into_iter().for_each(|attempt| self.stop(attempt));
        self.changed_jobs.insert(id);
    }

    /// Runs the failed and cancelled tasks of an active job again. Returns how many.
    pub fn retry(&mut self, id: JobId) -> u32 {
        let Some(job) = self.jobs.get_mut(&id) else { return 0 };
        let counts = job.record.counts;
        job.record.halted = None;
        job.health = Default::default();
        for task in 0..job.plan.len() {
            if job.phase(task) == Phase::Failed {
                let tries = job.tries.entry(task).or_default();
                *tries = Tries {
                    started: tries.started,
                    spent: std::mem::take(&mut tries.spent),
                    ..Tries::default()
                };
                let waiting = TaskRecord { task, tries: tries.clone(), ..TaskRecord::default() };
                self.batch.records.push(Record::Task(id, waiting));
            }
        }
        (0..job.plan.len()).for_each(|task| job.revive(task, &mut self.notices));
        self.set_avoided(id, Vec::new());
        self.reopen(id);
        counts.failed + counts.cancelled
    }

    pub(super) fn reopen(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get_mut(&id)
            && job.record.counts.ended() < job.record.total
        {
            job.record.finished = None;
            job.is_newcomer = true;
            if std::mem::take(&mut job.has_ended) {
                self.notices.push(Notice::JobAdded(id));
            }
        }
        self.changed_jobs.insert(id);
        self.kinds_changed = true;
    }

    /// Ends the jobs that have no task left, and lets go of those whose attempts have all ended too.
    pub(super) fn close_jobs(&mut self) {
        let now = self.unix_time(self.now);
        let mut gone = Vec::new();
        for &id in &self.changed_jobs {
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            if job.record.counts.ended() < job.record.total {
                continue;
            }
            if !std::mem::replace(&mut job.has_ended, true) {
                job.record.finished.get_or_insert(now);
                self.notices.push(Notice::JobEnded(id));
                if job.plan.steps.iter().any(|step| step.settings.persistent) {
                    self.downs.push(Down::Command(None, Command::EndJob(id)));
                }
                (self.kinds_changed, self.urgent) = (true, true);
            }
            gone.extend((job.attempts == 0).then_some(id));
        }
        for id in gone {
            let Some(job) = self.jobs.remove(&id) else { continue };
            self.ended.insert(id, JobRecord { notes: self.set_aside_notes(&job), ..job.record });
        }
        if self.jobs.is_empty() {
            self.unreadable.clear();
        }
    }

    pub fn fetched(&mut self, id: JobId, done: u32) {
        let record = self.jobs.get_mut(&id).map(|job| &mut job.record).or(self.ended.get_mut(&id));
        if let Some(record) =
            record.filter(|record| record.counts.done == done && record.has_unfetched_outputs)
        {
            record.has_unfetched_outputs = false;
            self.changed_jobs.insert(id);
        }
    }

    /// The blobs of these tasks are safe with the user, so the root need not keep them.
    pub fn landed(&mut self, id: JobId, tasks: &[TaskIndex]) {
        self.batch.records.extend(tasks.iter().map(|&task| Record::Landed(id, task)));
    }

    pub fn forget(&mut self, id: JobId, force: bool) -> Result<(), String> {
        let record = self.record(id).ok_or_else(|| format!("there is no job {id}"))?;
        if !force && record.finished.is_none() {
            return Err(format!("job {id} has not ended; cancel it first, or add --force"));
        }
        if !force && record.has_unfetched_outputs {
            return Err(format!("job {id} has outputs that were never fetched; fetch them, or add --force"));
        }
        self.halt(id, "forgotten");
        self.close_jobs();
        let mut live: Vec<AttemptId> =
            self.attempts.keys().copied().filter(|attempt| attempt.job == id).collect();
        live.sort_unstable();
        live.into_iter().for_each(|attempt| self.abandon(attempt));
        self.jobs.remove(&id);
        self.ended.remove(&id);
        self.changed_jobs.remove(&id);
        self.batch.records.push(Record::Forget(id));
        Ok(())
    }
}
