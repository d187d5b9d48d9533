//! Answers clients, whether they come over QUIC or from within the process. Slow work happens here, beside the
//! actor and not in it.

mod description;
mod jobs;
mod pool;
mod refusal;
mod session;
mod tasks;

pub use description::load_job;
pub use pool::Tickets;

use crate::actor::{Actor, Call, Saved};
use crate::api::{PAGE_MAX, Reply, Request, TRANSFER_MAX};
use crate::journal::{JournalError, Reader};
use crate::scheduler::{CANCELLED, Core};
use refusal::{Answered, invalid, journal_failed, stopping, unable};
use sapwood_node::store::{Store, StoreError};
use sapwood_plan::Plan;
use sapwood_protocol::node::Event;
use sapwood_protocol::{Blob, JobId};
use std::sync::{Arc, Mutex, PoisonError};
use tokio::sync::{mpsc, oneshot, watch};

async fn durable(saved: Saved) -> Answered<()> {
    saved.await.map_err(stopping)?.map_err(|cause| {
        journal_failed(format!(
            "the root has taken the request, but cannot save it until its journal works again: {cause}"
        ))
    })
}

pub struct Service {
    pub calls: mpsc::Sender<Call>,
    pub store: Store,
    pub reader: Mutex<Reader>,
    /// Counts commits.
    pub commits: watch::Receiver<u64>,
    /// Absent where the root does not listen.
    pub tickets: Option<Tickets>,
    /// The plan of the ended job that was last asked about.
    pub last_plan: Mutex<Option<(JobId, Arc<Plan>)>>,
}

impl Service {
    pub async fn answer(self: &Arc<Self>, request: Request) -> Reply {
        self.route(request).await.unwrap_or_else(|refusal| *refusal)
    }

    async fn route(self: &Arc<Self>, request: Request) -> Answered {
        match request {
            Request::Held(blobs) => {
                Ok(Reply::Held(blobs.into_iter().map(|blob| self.store.held(blob)).collect()))
            }
            Request::Write(pieces) => self.blocking(move |service| write(&service.store, pieces)).await,
            Request::Read(pieces) => self.blocking(move |service| read(&service.store, pieces)).await,
            Request::Submit { submission, token } => self.submit(submission, token).await,
            Request::Jobs => {
                let all = |actor: &mut Actor| {
                    actor.scheduler.job_ids().filter_map(|id| actor.scheduler.status(id)).collect()
                };
                Ok(Reply::Jobs(self.with(all).await?))
            }
            Request::Status(job) => Ok(Reply::Status(self.status(job).await?)),
            Request::Submission(job) => Ok(Reply::Submission(self.record(job).await?.submission)),
            Request::Tasks { job, from } => self.tasks(job, from).await,
            Request::Watch { job, after, with_results } => self.watch(job, after, with_results).await,
            Request::Results { job, from, most } => {
                self.record(job).await?;
                Ok(Reply::Results(
                    self.read_journal(move |reader| reader.starting_at(job, from, most)).await?,
                ))
            }
            Request::Peek { job, task, stderr } => self.peek(job, task, stderr).await,
            Request::Verify(blob) => {
                let verified = self.blocking(move |service| Ok(service.store.verify(blob))).await?;
                if verified.is_err() {
                    self.with(move |actor| actor.hub.step(Event::BlobLost(blob))).await?;
                }
                Ok(Reply::Done)
            }
            Request::Fetched { job, done } => {
                // Unsaved, it costs no more than a `--force`.
                let _ = self
                    .change_regardless(move |core| {
                        core.fetched(job, done);
                        Ok(())
                    })
                    .await;
                Ok(Reply::Done)
            }
            Request::Cancel(job) => {
                self.record(job).await?;
                self.change_regardless(move |core| {
                    core.halt(job, CANCELLED);
                    Ok(())
                })
                .await
            }
            Request::Retry(job) => self.retry(job).await,
            Request::Forget { job, force } => {
                self.change_regardless(move |core| {
                    let code = match core.record(job) {
                        None => "no_such_job",
                        Some(record) if record.finished.is_none() => "job_not_ended",
                        Some(_) => "outputs_not_fetched",
                    };
                    core.forget(job, force).map_err(|cause| invalid(code, cause))
                })
                .await
            }
            Request::Tree => self.tree().await,
            Request::Demand => Ok(Reply::Demand(self.with(|actor| actor.scheduler.core.demand()).await?)),
            Request::Drain(label) => {
                Ok(Reply::Count(self.with(move |actor| actor.scheduler.core.drain(&label)).await?))
            }
            Request::Ticket { role, expires } => self.ticket(role, expires),
            Request::Revoke(ticket) => self.revoke(ticket).await,
            Request::Policy(topic) => {
                let ask =
                    move |actor: &mut Actor| actor.scheduler.ask_policy(&topic).map(|json| json.to_string());
                Ok(Reply::Text(self.with(ask).await?))
            }
        }
    }

    /// Runs a quick function in the actor.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Actor) -> T + Send + 'static,
    ) -> Answered<T> {
        let (sender, receiver) = oneshot::channel();
        self.calls.send(Box::new(move |actor| drop(sender.send(work(actor))))).await.map_err(stopping)?;
        receiver.await.map_err(stopping)
    }

    /// The same for a change, which is answered only once it is durable.
    pub async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Actor) -> Answered<T> + Send + 'static,
    ) -> Answered<T> {
        let changed = self.with(|actor| match &actor.scheduler.core.journal_trouble {
            Some(cause) => Err(journal_failed(format!("the root cannot write its journal: {cause}"))),
            None => Ok((work(actor)?, actor.when_durable())),
        });
        let (value, saved) = changed.await??;
        durable(saved).await.map(|()| value)
    }

    /// A change that is made even while the journal cannot be written: this is how a full disk gets room again.
    async fn change_regardless(
        &self,
        work: impl FnOnce(&mut Core) -> Answered<()> + Send + 'static,
    ) -> Answered {
        let saved =
            self.with(|actor| work(&mut actor.scheduler.core).map(|()| actor.when_durable())).await??;
        durable(saved).await.map(|()| Reply::Done)
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Service) -> Answered<T> + Send + 'static,
    ) -> Answered<T> {
        let service = self.clone();
        tokio::task::spawn_blocking(move || work(&service)).await.map_err(stopping)?
    }

    async fn read_journal<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Reader) -> Result<T, JournalError> + Send + 'static,
    ) -> Answered<T> {
        self.blocking(|service| {
            read(&service.reader.lock().unwrap_or_else(PoisonError::into_inner)).map_err(journal_failed)
        })
        .await
    }
}

fn write(store: &Store, pieces: Vec<(Blob, u64, Vec<u8>)>) -> Answered {
    for (blob, offset, bytes) in pieces {
        match store.append(blob, offset, &bytes) {
            Ok(_) => {}
            Err(StoreError::Damaged(_)) => {
                return Err(invalid("input_changed", "an input changed while it was being sent"));
            }
            Err(error @ (StoreError::Full { .. } | StoreError::Io { .. })) => {
                return Err(unable("root_storage", error));
            }
            Err(_) => return Ok(Reply::Missing),
        }
    }
    Ok(Reply::Done)
}

fn read(store: &Store, pieces: Vec<(Blob, u64, u32)>) -> Answered {
    let bytes: u64 = pieces.iter().map(|&(.., length)| u64::from(length)).sum();
    if bytes > TRANSFER_MAX || pieces.len() > PAGE_MAX as usize {
        return Err(invalid(
            "over_limit",
            format!("one read takes at most {PAGE_MAX} pieces and {TRANSFER_MAX} bytes"),
        ));
    }
    let read = |(blob, offset, length): (Blob, u64, u32)| store.read(blob, offset, length as usize);
    pieces
        .into_iter()
        .map(read)
        .collect::<Result<_, _>>()
        .map(Reply::Bytes)
        .map_err(|error| unable("root_storage", error))
}
