//! Jobs of a client in the root's own process, whose files are lent to the store and not copied.

use crate::actor::Actor;

use crate::record::TaskRecord;
use crate::scheduler::{NewJob, Unsendable};
use crate::service::{Service, refused};
use crate::{ClientError, Root};
use sapwood_plan::{LocalFile, Plan};
use sapwood_protocol::{Blob, JobId, TaskIndex};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

/// Hashes are handed over in lists, at least this often.
const HASH_SPACING: Duration = Duration::from_millis(5);

/// A job whose input files stay where they are, for a root in the client's own process.
#[derive(Default)]
pub struct InPlace {
    pub plan: Arc<Plan>,
    pub files: Vec<LocalFile>,
    /// Those of `files` that have been hashed. It fills while the job runs.
    pub hashes: Arc<RwLock<Vec<Blob>>>,
    /// What an earlier run has done, as in [`NewJob`], and the files that stand for its outputs.
    pub done: Vec<TaskIndex>,
    pub results: Vec<TaskRecord>,
    pub outputs: Vec<(Blob, LocalFile)>,
    /// Whether it takes more tasks, by `Client::append`, until it is closed.
    pub open: bool,
}

impl Root {
    /// Starts a job without copying its inputs. They are hashed in the background, in the order of their use.
    pub fn submit_in_place(&self, job: InPlace) -> Result<JobId, ClientError> {
        let InPlace { plan, files, hashes, done, results, outputs, open } = job;
        let known = hashes.read().unwrap_or_else(PoisonError::into_inner).clone();
        let mut loans: Vec<(Blob, LocalFile)> = known.iter().copied().zip(files.iter().cloned()).collect();
        loans.extend(outputs);
        let (service, first) = (self.service.clone(), known.len());
        let id = self.local().wait_for(async move {
            service
                .change(move |actor| {
                    let record = actor.scheduler().accept(&plan, None, rand::random(), open);
                    let record = record.map_err(refused)?;
                    let id = record.id;
                    actor.scheduler().keep_inputs(id, loans.iter().map(|(blob, _)| *blob).collect());
                    actor.driver.inputs_added();
                    loans
                        .into_iter()
                        .for_each(|(blob, file)| actor.hub.store.lend(blob, file.path, file.modified));
                    actor.plans.insert(id, plan.clone());
                    actor.scheduler().add_job(NewJob {
                        record,
                        plan,
                        files: known,
                        done,
                        results,
                        additions: Vec::new(),
                    });
                    Ok(id)
                })
                .await
        })?;
        let id = id.map_err(|reply| {
            reply.refusal().err().unwrap_or(ClientError::unable("root_stopping", "the root has stopped"))
        })?;
        if first < files.len() {
            let service = self.service.clone();
            std::thread::spawn(move || hash_and_lend(&service, id, files.into_iter().skip(first), &hashes));
        }
        Ok(id)
    }

    /// Lends more files to the store, ahead of the `Client::append` that names them.
    pub fn lend(&self, loans: Vec<(Blob, LocalFile)>) {
        let (done, wait) = std::sync::mpsc::channel();
        let lend = move |actor: &mut Actor| {
            loans.into_iter().for_each(|(blob, file)| actor.hub.store.lend(blob, file.path, file.modified));
            actor.driver.inputs_added();
            let _ = done.send(());
        };
        if self.service.calls.blocking_send(Box::new(lend)).is_ok() {
            let _ = wait.recv();
        }
    }

    /// These tasks' outputs and logs are with the user now, so the root may delete its copies.
    pub fn landed(&self, job: JobId, tasks: Vec<TaskIndex>) {
        let _ =
            self.service.calls.blocking_send(Box::new(move |actor| actor.scheduler().landed(job, &tasks)));
    }
}

fn hash_and_lend(
    service: &Service,
    job: JobId,
    files: impl Iterator<Item = LocalFile>,
    hashes: &RwLock<Vec<Blob>>,
) {
    let mut files = files.peekable();
    while files.peek().is_some() {
        let (began, mut hashed) = (Instant::now(), Vec::new());
        while let Some(file) = files.next_if(|_| hashed.is_empty() || began.elapsed() < HASH_SPACING) {
            hashed.push((file.hash().map_err(|error| Unsendable(error.to_string())), file));
        }
        let blobs = hashed.iter().map(|(blob, _)| blob.clone().unwrap_or_default());
        hashes.write().unwrap_or_else(PoisonError::into_inner).extend(blobs);
        let lend = move |actor: &mut Actor| {
            for (blob, file) in &hashed {
                blob.iter().for_each(|&blob| actor.hub.store.lend(blob, file.path.clone(), file.modified));
            }
            actor.driver.inputs_added();
            actor.scheduler().hashed(job, hashed.into_iter().map(|(blob, _)| blob).collect());
        };
        if service.calls.blocking_send(Box::new(lend)).is_err() {
            return;
        }
    }
}
