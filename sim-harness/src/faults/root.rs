//! The root's process, its journal and its clients.

use super::host::Stored as StoredBlob;
use super::workload::Workload;
use super::world::{Happening, Local, ROOT, SILENCE, Verdict, World};
use rand::Rng;
use rand::seq::IteratorRandom;
use sapwood_protocol::node::Event;
use sapwood_protocol::{AttemptId, Blob, Down, JobId, Task, TaskIndex, Time, Tuning, Up, Worker};
use sapwood_root::memo::Memos;
use sapwood_root::record::{Batch, JobRecord, Record, State, TaskRecord};
use sapwood_root::scheduler::{CANCELLED, NewJob, Scheduler, Settings, Stored};
use std::collections::BTreeMap;
use std::time::Duration;

/// What the journal holds.
#[derive(Default)]
pub struct Disk {
    pub jobs: BTreeMap<JobId, JobRecord>,
    pub results: BTreeMap<(JobId, TaskIndex), TaskRecord>,
    pub last_result: Time,
    memos: Memos,
    /// The simulation's own notes: each job's workload by the epoch that took it, and how often a task started.
    workloads: BTreeMap<(JobId, u32), usize>,
    starts: BTreeMap<(JobId, TaskIndex), u32>,
}

pub struct RootProcess {
    pub scheduler: Scheduler,
    /// The scheduler's clock starts with its process.
    booted: Time,
    committing: Option<Batch>,
}

impl RootProcess {
    pub fn is_saved(&self) -> bool {
        self.committing.is_none() && !self.scheduler.core.has_batch()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.scheduler.next_deadline().map(|due| self.booted + (due - Time::ZERO))
    }

    fn clock(&self, now: Time) -> Time {
        Time::ZERO + (now - self.booted)
    }
}

impl World {
    pub fn workload_of(&self, id: AttemptId) -> Option<&Workload> {
        let (_, &workload) = self.disk.workloads.range((id.job, 0)..=(id.job, id.epoch)).next_back()?;
        self.workloads.get(workload)
    }

    /// Returns how long the attempt will take.
    pub fn note_start(&mut self, task: &Task) -> Verdict<Duration> {
        let id = task.id;
        let workload = self.workload_of(id).ok_or("a task of no job starts")?;
        let (takes, fails) = workload.tasks[id.task as usize];
        let settings = &workload.plan.steps[workload.plan.step_of(id.task)].settings;
        let may_repeat = fails || settings.speculate || workload.plan.settings.preemptible;
        if task.gang.as_ref().is_none_or(|(_, rank)| rank.rank == 0) {
            self.tally.attempts += 1;
            let starts = self.disk.starts.entry((id.job, id.task)).or_default();
            *starts += 1;
            if self.is_calm && *starts > 1 && !may_repeat {
                return Err(format!("{id:?} runs its task again, though nothing went wrong"));
            }
        }
        Ok(takes)
    }

    fn load(&self, record: JobRecord) -> NewJob {
        let workload = &self.workloads[record.token as usize];
        let results = self.disk.results.range((record.id, 0)..=(record.id, TaskIndex::MAX));
        let results = results.map(|(_, result)| result.clone()).collect();
        NewJob {
            record,
            plan: workload.plan.clone(),
            files: workload.files.clone(),
            done: Vec::new(),
            results,
        }
    }

    pub fn start_root(&mut self) -> Verdict {
        let Worker { node, incarnation } = self.hosts[ROOT].worker;
        let settings =
            Settings { tuning: Tuning::default(), silence: SILENCE, node, policies: Default::default() };
        let stored =
            Stored { jobs: self.disk.jobs.values().cloned().collect(), memos: self.disk.memos.clone() };
        let mut scheduler = Scheduler::new(settings, self.now.as_secs_f64(), incarnation, stored);
        for record in self.disk.jobs.values().filter(|record| record.finished.is_none()) {
            scheduler.add_job(self.load(record.clone()));
        }
        self.root = Some(RootProcess { scheduler, booted: self.now, committing: None });
        Ok(())
    }

    /// A commit that was under way may or may not have reached the disk.
    pub fn crash_root(&mut self) -> Verdict {
        let batch = self.root.take().and_then(|root| root.committing).filter(|_| self.rng.random());
        batch.map_or(Ok(()), |batch| self.write(&batch))
    }

    fn is_root_serving(&self) -> bool {
        self.root.is_some() && self.hosts[ROOT].frozen_until <= self.now
    }

    /// As a client does, it asks again until the job is on record.
    pub fn submit(&mut self, at: usize) -> Verdict {
        if self.disk.jobs.values().any(|job| job.token == at as u64) {
            return Ok(());
        }
        self.schedule(Duration::from_secs(1), Happening::Submit(at));
        let is_serving = self.is_root_serving();
        let Some(root) = self.root.as_mut().filter(|_| is_serving) else { return Ok(()) };
        if root.scheduler.core.job_with_token(at as u64).is_some() {
            return Ok(());
        }
        root.scheduler.core.now = root.clock(self.now);
        let Workload { plan, files, .. } = &self.workloads[at];
        self.hosts[ROOT]
            .blobs
            .extend(files.iter().map(|&blob| (blob, StoredBlob { held: blob.size, is_damaged: false })));
        let record = root.scheduler.accept(plan, None, at as u64)?;
        self.disk.workloads.insert((record.id, record.epoch), at);
        let job = NewJob {
            record,
            plan: plan.clone(),
            files: files.clone(),
            done: Vec::new(),
            results: Vec::new(),
        };
        root.scheduler.add_job(job);
        self.settle(ROOT)
    }

    pub fn meddle(&mut self) -> Verdict {
        let record = self.disk.jobs.values().choose(&mut self.rng).cloned();
        let Some(job) = record.filter(|_| self.is_root_serving()).map(|record| self.load(record)) else {
            return Ok(());
        };
        let (id, Some(root)) = (job.record.id, &mut self.root) else { return Ok(()) };
        root.scheduler.core.now = root.clock(self.now);
        if job.record.halted.is_none() && self.rng.random() {
            root.scheduler.core.halt(id, CANCELLED);
            let soon = Duration::from_millis(self.rng.random_range(0..3000));
            self.schedule(soon, Happening::Meddle);
        } else if root.is_saved() {
            if !root.scheduler.core.jobs.contains_key(&id) {
                root.scheduler.add_job(job);
            }
            root.scheduler.core.retry(id);
        }
        self.settle(ROOT)
    }

    pub fn tell_scheduler(&mut self, message: Up) {
        if let Some(root) = &mut self.root {
            root.scheduler.hear(root.clock(self.now), message);
        }
    }

    /// Returns whether the scheduler had anything to say to its node.
    pub fn settle_root(&mut self) -> Verdict<bool> {
        let Some(root) = &mut self.root else { return Ok(false) };
        let mut messages = Vec::new();
        root.scheduler.settle(root.clock(self.now));
        root.scheduler.core.validate()?;
        root.scheduler.take_messages(&mut messages);
        if root.committing.is_none() && root.scheduler.core.has_batch() {
            root.committing = Some(root.scheduler.core.take_batch());
            let takes = self.up_to(Duration::from_millis(40)) + (self.hosts[ROOT].full_until - self.now);
            self.tell(ROOT, takes, Local::Commit);
        }
        let has_spoken = !messages.is_empty();
        for message in messages {
            if self.trace {
                eprintln!("           the root says {message:?}");
            }
            if let Down::Task { task, .. } = &message {
                if self
                    .disk
                    .results
                    .get(&(task.id.job, task.id.task))
                    .is_some_and(|it| it.state == State::Done)
                {
                    return Err(format!("{:?} is handed out, though its task is on record as done", task.id));
                }
                task.spec.blobs().for_each(|blob| self.step(ROOT, Event::Stored { blob, held: blob.size }));
            }
            self.step(ROOT, Event::FromParent(message));
        }
        Ok(has_spoken)
    }

    pub fn commit(&mut self) -> Verdict {
        let Some(batch) = self.root.as_mut().and_then(|root| root.committing.take()) else { return Ok(()) };
        self.write(&batch)?;
        let Some(root) = &mut self.root else { return Ok(()) };
        root.scheduler.core.committed(batch);
        for (&id, job) in &self.disk.jobs {
            let done =
                self.disk.results.range((id, 0)..=(id, job.total)).filter(|(_, it)| it.state == State::Done);
            if root.scheduler.status(id).map(|status| status.done as usize) != Some(done.count()) {
                return Err(format!("clients are told of other successes in job {id} than the journal has"));
            }
        }
        Ok(())
    }

    fn write(&mut self, batch: &Batch) -> Verdict {
        for record in &batch.records {
            match record {
                Record::Job(job) => drop(self.disk.jobs.insert(job.id, job.clone())),
                Record::Task(job, result) => {
                    let is_whole =
                        |blob: Blob| self.hosts[ROOT].blobs.get(&blob).is_some_and(|it| it.held == blob.size);
                    if !result.blobs().all(is_whole) {
                        return Err(format!(
                            "task {} of job {job} is recorded without its outputs",
                            result.task
                        ));
                    }
                    if result.state.is_final() {
                        self.disk.last_result = self.now;
                    }
                    let before = self.disk.results.insert((*job, result.task), result.clone());
                    if before.is_some_and(|before| before.state == State::Done) {
                        return Err(format!(
                            "task {} of job {job} is recorded again after its success",
                            result.task
                        ));
                    }
                }
                Record::Memo(memo) => self.disk.memos.apply(memo.clone()),
                Record::Addition(..) | Record::Inputs(..) | Record::Landed(..) | Record::Forget(_) => {}
            }
        }
        Ok(())
    }
}
