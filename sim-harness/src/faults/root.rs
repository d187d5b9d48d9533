//! The root's process, its journal and its clients.

use super::fan_out;
use super::host::ROOT;
use super::root_process::RootProcess;
use super::store::Stored as StoredBlob;
use super::upgrade::new_field;
use super::violation::{Verdict, Violation, violate};
use super::workload::{Fate, Workload};
use super::world::{Happening, Local, SILENCE, World};
use rand::Rng;
use rand::seq::IteratorRandom;
use sapwood_plan::stored;
use sapwood_protocol::node::Event;
use sapwood_protocol::{AttemptId, Blob, Content, Down, Task, TaskIndex, Tuning, Worker};
use sapwood_root::driver::Driver;
use sapwood_root::record::{Batch, JobRecord, Record, State};
use sapwood_root::scheduler::{CANCELLED, NewJob, NewPart, Offloaded, Scheduler, Settings, Stored};
use std::sync::Arc;
use std::time::Duration;

impl World {
    pub fn workload_of(&self, id: AttemptId) -> Option<&Workload> {
        let (_, &workload) = self.disk.workloads.range((id.job, 0)..=(id.job, id.epoch)).next_back()?;
        self.workloads.get(workload)
    }

    /// Returns how long the attempt will take.
    pub fn note_start(&mut self, task: &Task) -> Verdict<Duration> {
        let id = task.id;
        let workload = self.workload_of(id).ok_or(Violation::of("a task of no job starts"))?;
        let Fate { takes, fails, .. } = workload.tasks[id.task as usize];
        let settings = &workload.plan.steps[workload.plan.step_of(id.task)].settings;
        // A node that moves hands back a copy that has not started, and that ends the other copies.
        let may_lose_a_copy = task.gang.is_some() && self.has_moves;
        let may_repeat = fails || settings.speculate || workload.plan.settings.preemptible || may_lose_a_copy;
        if task.gang.as_ref().is_none_or(|(_, rank)| rank.rank == 0) {
            self.tally.attempts += 1;
            let starts = self.disk.starts.entry((id.job, id.task)).or_default();
            *starts += 1;
            if self.is_calm && *starts > 1 && !may_repeat {
                violate!("{id:?} runs its task again, though nothing went wrong");
            }
        }
        Ok(takes)
    }

    fn load(&self, record: JobRecord) -> Verdict<NewJob> {
        let parts = &self.workloads[record.token as usize].parts;
        let results = self.disk.results.range((record.id, 0)..=(record.id, TaskIndex::MAX));
        let results = results.map(|(_, result)| result.clone()).collect();
        let additions = parts[1..].iter().filter(|part| part.first < record.total).cloned().collect();
        let NewPart { mut plan, files, .. } = parts[0].clone();
        while plan.uncounted().len() > 0 && plan.len() < record.total {
            let Some(Content::Inline(bytes)) = self.disk.additions.get(&(record.id, plan.len())) else {
                violate!("the journal lacks what job {} has fanned out to", record.id);
            };
            Arc::make_mut(&mut plan).append(stored::read(&mut &bytes[..]).map_err(Violation::of)?.0);
        }
        Ok(NewJob { record, plan, files, additions, results, done: Vec::new() })
    }

    pub fn start_root(&mut self) -> Verdict {
        let Worker { node, incarnation } = self.hosts[ROOT].worker;
        let settings =
            Settings { tuning: Tuning::default(), silence: SILENCE, node, policies: Default::default() };
        let stored =
            Stored { jobs: self.disk.jobs.values().cloned().collect(), memos: self.disk.memos.clone() };
        let mut scheduler = Scheduler::new(settings, self.now.as_secs_f64(), incarnation, stored);
        for record in self.disk.jobs.values().filter(|record| record.finished.is_none()) {
            scheduler.add_job(self.load(record.clone())?);
        }
        let driver = Driver::new(scheduler, self.hosts[ROOT].blobs.keys().copied().collect());
        let (offloaded, counting) = Default::default();
        self.root = Some(RootProcess { driver, booted: self.now, committing: None, offloaded, counting });
        Ok(())
    }

    /// A commit that was under way may or may not have reached the disk.
    pub fn crash_root(&mut self) -> Verdict {
        let commit = self.root.take().and_then(|root| root.committing).filter(|_| self.rng.random());
        commit.map_or(Ok(()), |commit| self.write(&commit.batch))
    }

    fn is_root_serving(&self) -> bool {
        self.root.is_some() && self.hosts[ROOT].frozen_until <= self.now
    }

    /// As a client does, it asks again until each part is on record, and then closes the job.
    pub fn submit(&mut self, at: usize) -> Verdict {
        let on_record = self.disk.jobs.values().find(|job| job.token == at as u64).cloned();
        if on_record.as_ref().is_some_and(|job| !job.open) {
            return Ok(());
        }
        self.schedule(Duration::from_secs(1), Happening::Submit(at));
        let (is_serving, parts) = (self.is_root_serving(), &self.workloads[at].parts);
        let Some(driver) = self.root.as_mut().filter(|_| is_serving).map(|root| root.at(self.now)) else {
            return Ok(());
        };
        let jobs = driver.scheduler.view().jobs;
        let latest = jobs.with_token(at as u64).and_then(|id| jobs.record(id));
        if latest.as_ref().map(|it| (it.total, it.open)) != on_record.as_ref().map(|it| (it.total, it.open)) {
            return Ok(());
        }
        let next =
            parts.iter().find(|part| part.first == latest.as_ref().map_or(0, |job| job.total)).cloned();
        let files = next.iter().flat_map(|part| &part.files);
        self.hosts[ROOT]
            .blobs
            .extend(files.map(|&blob| (blob, StoredBlob { held: blob.size, is_damaged: false })));
        driver.inputs_added();
        match (latest, next) {
            (Some(job), None) => driver.scheduler.close(job.id),
            (Some(job), Some(part)) => {
                _ = driver.scheduler.append(job.id, part.plan, part.files, None).map_err(Violation::of)?
            }
            (None, next) => {
                let NewPart { plan, files, .. } = next.unwrap_or_default();
                let record = driver
                    .scheduler
                    .accept(&plan, None, at as u64, parts.len() > 1)
                    .map_err(Violation::of)?;
                self.disk.workloads.insert((record.id, record.epoch), at);
                driver.scheduler.add_job(NewJob { record, plan, files, ..NewJob::default() });
            }
        }
        self.settle(ROOT)
    }

    pub fn meddle(&mut self) -> Verdict {
        let record = self.disk.jobs.values().choose(&mut self.rng).cloned();
        let Some(record) = record.filter(|_| self.is_root_serving()) else { return Ok(()) };
        let job = self.load(record)?;
        let (id, Some(driver)) = (job.record.id, self.root.as_mut().map(|root| root.at(self.now))) else {
            return Ok(());
        };
        if job.record.halted.is_none() && self.rng.random() {
            driver.scheduler.halt(id, CANCELLED);
            let soon = Duration::from_millis(self.rng.random_range(0..3000));
            self.schedule(soon, Happening::Meddle);
        } else if driver.is_saved() {
            match driver.scheduler.job(id) {
                Some(_) => driver.scheduler.retry(id),
                None => driver.scheduler.retry_ended(job),
            };
        }
        self.settle(ROOT)
    }

    /// One round of the root's node and its scheduler. Returns whether they need another.
    pub fn settle_root(&mut self) -> Verdict<bool> {
        let Some(mut root) = self.root.take() else { return Ok(false) };
        let is_busy = self.settle_with(&mut root);
        self.root = Some(root);
        is_busy
    }

    fn settle_with(&mut self, root: &mut RootProcess) -> Verdict<bool> {
        let driver = root.at(self.now);
        if driver.may_schedule() && self.settle_node(ROOT, driver)? {
            return Ok(true);
        }
        let (blobs, mut events) = (&self.hosts[ROOT].blobs, Vec::new());
        let has_spoken =
            driver.schedule(|blob| blobs.get(&blob).map_or(0, |it| it.held), |event| events.push(event));
        driver.scheduler.validate().map_err(Violation::of)?;
        for mut event in events {
            if let Event::FromParent(message) = &mut event {
                self.check_message(message)?;
            }
            self.step(ROOT, event);
        }
        for work in root.driver.scheduler.take_work() {
            root.offloaded.push(work);
            let takes = self.up_to(Duration::from_secs(2));
            self.tell(ROOT, takes, Local::Offloaded);
        }
        for due in root.driver.scheduler.take_fan_outs() {
            root.counting.push(due);
            let takes = self.up_to(Duration::from_secs(1));
            self.tell(ROOT, takes, Local::Counted);
        }
        if !has_spoken && let Some(commit) = root.driver.take_commit(false) {
            root.committing = Some(commit);
            let takes = self.up_to(Duration::from_millis(40)) + (self.hosts[ROOT].full_until - self.now);
            self.tell(ROOT, takes, Local::Commit);
        }
        Ok(has_spoken)
    }

    fn check_message(&mut self, message: &mut Down) -> Verdict {
        if self.trace {
            eprintln!("           the root says {message:?}");
        }
        let Down::Task { task, .. } = message else { return Ok(()) };
        if self.is_later(self.hosts[ROOT].worker) {
            Arc::make_mut(task).later = new_field()?;
        }
        let (id, followers) = (task.id, task.spec.followers.iter().filter(|&&byte| byte == b'\n').count());
        let mut results = self.disk.results.range((id.job, id.task)..=(id.job, id.task + followers as u32));
        if results.any(|(_, it)| it.state == State::Done) {
            if task.spec.temporary.is_empty() {
                violate!("{:?} is handed out, though its task is on record as done", task.id);
            }
            self.tally.remade += 1;
        }
        self.tally.early += u64::from(task.basis != 0);
        Ok(())
    }

    pub fn finish_offloaded(&mut self) {
        if let Some(root) = &mut self.root
            && let Some(Offloaded { policy, work }) = root.offloaded.pop()
        {
            root.at(self.now).scheduler.work_done(policy, Some(work()));
        }
    }

    pub fn finish_counting(&mut self) {
        if let Some(root) = &mut self.root
            && let Some(due) = root.counting.pop()
        {
            root.at(self.now).scheduler.fan_out(due.job, fan_out::count(due));
            self.tally.fan_outs += 1;
        }
    }

    pub fn commit(&mut self) -> Verdict {
        let Some(mut commit) = self.root.as_mut().and_then(|root| root.committing.take()) else {
            return Ok(());
        };
        self.write(&commit.batch)?;
        commit.spare.retain(|blob| !self.disk.referred.contains(blob));
        let (Some(root), Some(process)) = (&mut self.root, &self.hosts[ROOT].process) else { return Ok(()) };
        let unused = root.at(self.now).committed(commit, &process.machine).unused_blobs;
        self.drive(ROOT, |driver| unused.into_iter().for_each(|blob| driver.remove_blob(blob)))?;
        let Some(root) = &self.root else { return Ok(()) };
        for (&id, job) in &self.disk.jobs {
            let done =
                self.disk.results.range((id, 0)..=(id, job.total)).filter(|(_, it)| it.state == State::Done);
            if root.driver.scheduler.status(id).map(|status| status.done as usize) != Some(done.count()) {
                violate!("clients are told of other successes in job {id} than the journal has");
            }
        }
        Ok(())
    }

    fn write(&mut self, batch: &Batch) -> Verdict {
        for record in &batch.records {
            match record {
                Record::Job(job) => drop(self.disk.jobs.insert(job.id, job.clone())),
                Record::Task(job, result) => {
                    self.refer(result.blobs(), || format!("task {} of job {job}", result.task))?;
                    let before = self.disk.results.insert((*job, result.task), result.clone());
                    let failures = before.as_ref().map_or(0, |before| before.tries.failures);
                    if result.state.is_final() || result.tries.failures > failures {
                        self.disk.last_result = self.now;
                    }
                    if before.is_some_and(|before| before.state == State::Done) {
                        violate!("task {} of job {job} is recorded again after its success", result.task);
                    }
                }
                Record::Inputs(job, blobs) => self.refer(blobs.iter().copied(), || format!("job {job}"))?,
                Record::Memo(memo) => self.disk.memos.apply(memo.clone()),
                Record::Addition(job, addition) => {
                    self.disk.additions.insert((*job, addition.first), addition.submission.clone());
                }
                Record::Block { .. } | Record::Landed(..) | Record::Forget(_) => {}
            }
        }
        Ok(())
    }

    fn refer(&mut self, blobs: impl Iterator<Item = Blob>, owner: impl Fn() -> String) -> Verdict {
        for blob in blobs {
            if self.hosts[ROOT].blobs.get(&blob).is_none_or(|it| it.held < blob.size) {
                violate!("{} is recorded without its files", owner());
            }
            self.disk.origins.check(blob, &self.disk.referred)?;
            self.disk.referred.insert(blob);
        }
        Ok(())
    }

    /// At the end, the root must have all that its journal refers to. Without faults, no host has a temporary file that it made.
    pub fn check_root_store(&self) -> Verdict {
        // A copy below a relay that has evicted its own is not told to go, and stays as any cached file does.
        let has_room = self.hosts.iter().all(|host| host.config.storage == u64::MAX);
        let has_rested = self.is_calm && has_room && self.now > self.disk.last_result + SILENCE;
        let is_left = |(blob, at): &(Blob, usize)| has_rested && self.hosts[*at].blobs.contains_key(blob);
        if let Some((blob, at)) = self.disk.origins.temporary().find(is_left) {
            violate!("host {at} still has its temporary file {blob:?}");
        }
        match self.disk.referred.iter().find(|blob| !self.hosts[ROOT].blobs.contains_key(blob)) {
            Some(blob) => violate!("the root has deleted {blob:?}, which its journal refers to"),
            None => Ok(()),
        }
    }
}
