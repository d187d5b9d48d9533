//! Turns the package's orders into additions to an open job.

use super::answer;
use super::messages::{CallId, Input, Kind, Options, Order, Parcel, lock};
use super::session::{Destination, Job, Pool, Session, Unanswered};
use anyhow::{Context, Result, ensure};
use sapwood_client::{Client, Source};
use sapwood_plan::{JobSettings, LocalFile, Plan, Prepared};
use sapwood_protocol::{Blob, JobId};
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

/// Past either, calls go into a new job, so that the root can forget this one.
const JOB_TASKS_MAX: u32 = 100_000;
const JOB_BYTES_MAX: u64 = 1 << 30;
/// Orders that have queued up become one addition, until it has this many bytes of requests.
const BATCH_BYTES: usize = 128 << 10;
/// A cache that is full is emptied.
const KINDS_MAX: usize = 64;
const PARCELS_MAX: usize = 4096;

/// One of a plan's files, which the root must hold already if it is not here.
type File = (Blob, Option<Rc<LocalFile>>);

pub struct Appender {
    session: Arc<Session>,
    client: Client,
    name: String,
    priority: i32,
    open: Option<JobId>,
    kinds: HashMap<Kind, (Plan, Vec<File>)>,
    parcels: HashMap<Parcel, File>,
    /// Of the files that were hashed for the next addition.
    new_bytes: u64,
}

impl Appender {
    pub fn new(session: Arc<Session>, client: Client, name: String, priority: i32) -> Appender {
        let (kinds, parcels) = Default::default();
        Appender { session, client, name, priority, open: None, kinds, parcels, new_bytes: 0 }
    }

    pub fn run(mut self, orders: Receiver<(Order, Vec<u8>)>) {
        let mut next = None;
        while let Some((order, mut bytes)) = next.take().or_else(|| orders.recv().ok()) {
            match order {
                Order::Calls { kind, mut calls } => {
                    while next.is_none() && bytes.len() < BATCH_BYTES {
                        match orders.try_recv() {
                            Ok((Order::Calls { kind: same, calls: more }, requests)) if same == kind => {
                                calls.extend(more);
                                bytes.extend(requests);
                            }
                            Ok(other) => next = Some(other),
                            Err(_) => break,
                        }
                    }
                    if let Err(error) = self.calls(kind, &calls, &bytes) {
                        self.session.outbox.fail(calls.iter().map(|call| call.0), &format!("{error:#}"));
                    }
                }
                Order::Command { id, options, keep_failed } => {
                    if let Err(error) = self.command(id, &options, keep_failed) {
                        self.session.outbox.fail([id], &format!("{error:#}"));
                    }
                }
                Order::Release(job) => {
                    self.session.with_job(job, |job| job.stored = job.stored.saturating_sub(1));
                    self.session.forget_if_spent(&self.client, job);
                }
                Order::Finish => {
                    self.close();
                    if let Pool::Own { nodes, .. } = &self.session.pool {
                        lock(nodes).take();
                    }
                }
            }
        }
    }

    fn hash(&mut self, file: LocalFile) -> Result<File> {
        self.new_bytes += file.size;
        Ok((file.hash()?, Some(Rc::new(file))))
    }

    fn parcel(&mut self, parcel: Parcel) -> Result<File> {
        if let Some(known) = self.parcels.get(&parcel) {
            return Ok(known.clone());
        }
        let path = self.session.folder.join(parcel.to_string());
        let found = path.metadata().with_context(|| path.display().to_string())?;
        let file = self.hash(LocalFile { path, size: found.len(), modified: found.modified()? })?;
        if self.parcels.len() == PARCELS_MAX {
            self.parcels.clear();
        }
        self.parcels.insert(parcel, file.clone());
        Ok(file)
    }

    /// The plan of the process that answers this kind of call.
    fn model(&mut self, kind: Kind) -> Result<(Plan, Vec<File>)> {
        if let Some(known) = self.kinds.get(&kind) {
            return Ok(known.clone());
        }
        let Prepared { mut plan, files } = self.session.plan(&kind.options)?.0;
        let mut files = files.into_iter().map(|file| self.hash(file)).collect::<Result<Vec<_>>>()?;
        for (path, parcel) in &kind.files {
            let file = self.parcel(*parcel)?;
            let number = plan.add_file(file.0.size);
            plan.share_file(path, number);
            files.push(file);
        }
        if self.kinds.len() == KINDS_MAX {
            self.kinds.clear();
        }
        self.kinds.insert(kind, (plan.clone(), files.clone()));
        Ok((plan, files))
    }

    fn calls(
        &mut self,
        kind: Kind,
        calls: &[(CallId, usize, Vec<Input>)],
        mut requests: &[u8],
    ) -> Result<()> {
        let (mut plan, mut files) = self.model(kind)?;
        let (mut numbers, mut planned) = (HashMap::new(), Vec::with_capacity(calls.len()));
        for (_, length, inputs) in calls {
            let mut own = Vec::with_capacity(inputs.len());
            for input in inputs {
                let file = match input {
                    Input::Parcel(parcel) => self.parcel(*parcel)?,
                    Input::Stored(stored) => (stored.blob, None),
                };
                own.push(*numbers.entry(file.0).or_insert_with_key(|blob| {
                    files.push(file);
                    plan.add_file(blob.size)
                }));
            }
            planned.push((requests.split_off(..*length).context("a request is cut short")?.to_vec(), own));
        }
        plan.set_calls(planned);
        self.append(&plan, &files, calls.iter().map(|call| Unanswered { id: call.0, command: None }))
    }

    fn command(&mut self, id: CallId, options: &Options, keep_failed: Option<PathBuf>) -> Result<()> {
        let (Prepared { plan, files }, job) = self.session.plan(options)?;
        let (plan, out) = (Arc::new(plan), options.folder.join(job.out));
        sapwood_client::Landing::new(plan.clone(), &out, job.overwrite).check(&|_| false)?;
        let files = files.into_iter().map(|file| self.hash(file)).collect::<Result<Vec<_>>>()?;
        let destination = Destination { plan: plan.clone(), out, overwrite: job.overwrite, keep_failed };
        self.append(&plan, &files, [Unanswered { id, command: Some(Box::new(destination)) }])
    }

    /// On an error, none of the calls has been answered.
    fn append(
        &mut self,
        plan: &Plan,
        files: &[File],
        calls: impl IntoIterator<Item = Unanswered>,
    ) -> Result<()> {
        let (id, bytes) = (self.job()?, std::mem::take(&mut self.new_bytes));
        // A result can come before the reply that numbers its task, but nobody else adds to this job.
        let expect = |job: &mut Job| {
            let first = job.tasks;
            job.unanswered.extend((first..).zip(calls));
            (job.tasks, job.bytes) = (first + plan.len(), job.bytes + bytes);
            first..job.tasks
        };
        let expected = self.session.with_job(id, expect).context("the job has ended")?;
        let sources =
            files.iter().map(|(blob, file)| (*blob, file.as_deref().map_or(Source::Root, Source::Input)));
        let appended = || {
            let tasks = self.client.append_from(id, plan, sources.collect(), &|_| {})?;
            ensure!(tasks == expected, "someone else has added tasks to job {id}");
            Ok(())
        };
        appended().inspect_err(|_| {
            self.session.with_job(id, |job| job.unanswered.retain(|task, _| !expected.contains(task)));
            self.close();
        })
    }

    fn job(&mut self) -> Result<JobId> {
        let has_room =
            |job: &mut Job| !job.has_ended && job.tasks < JOB_TASKS_MAX && job.bytes < JOB_BYTES_MAX;
        if let Some(job) = self.open.filter(|&job| self.session.with_job(job, has_room) == Some(true)) {
            return Ok(job);
        }
        self.close();
        let plan =
            Plan::empty(self.name.clone(), JobSettings { priority: self.priority, ..JobSettings::default() });
        let job = self.client.open(Arc::new(plan), &[], &|_| {})?;
        lock(&self.session.jobs).insert(job, Job::default());
        self.open = Some(job);
        let (session, client) =
            (self.session.clone(), self.session.pool.connect().inspect_err(|_| self.close())?);
        std::thread::spawn(move || answer::follow(&session, &client, job));
        Ok(job)
    }

    fn close(&mut self) {
        if let Some(job) = self.open.take() {
            // It may have been cancelled and forgotten.
            let _ = self.client.close(job);
        }
    }
}
