//! The task that owns the scheduler and the root's own node, and feeds the journal.

use crate::journal::{Commit, JournalError, Writer};
use crate::record::Record;
use crate::scheduler::Scheduler;
use rustc_hash::FxHashMap;
use sapwood_node::store::Store;
use sapwood_node::{Hub, Upstream};
use sapwood_plan::Plan;
use sapwood_protocol::node::Event;
use sapwood_protocol::{Answer, Blob, Command, Down, JobId, NodeId, Time, Up};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{mpsc, oneshot, watch};

/// Results share a commit for up to this long.
const COMMIT_SPACING: Duration = Duration::from_millis(25);
const COMMIT_RETRY: Duration = Duration::from_secs(1);
/// Spare blobs looked up with one commit.
const SPARE_PER_COMMIT: usize = 20_000;
/// Exchanges between the scheduler and the node before other work gets a turn.
const ROUNDS_MAX: usize = 20_000;

pub type Call = Box<dyn FnOnce(&mut Actor) + Send>;
/// Fires once a commit is durable, or with why it is not yet.
pub type Saved = oneshot::Receiver<Result<(), String>>;
type Waiter = oneshot::Sender<Result<(), String>>;
type Committed = (Commit, Result<(), JournalError>);

pub struct Actor {
    pub hub: Hub,
    pub scheduler: Scheduler,
    /// The plans of jobs that have no stored submission.
    pub plans: FxHashMap<JobId, Arc<Plan>>,
    /// Who waits for nodes' answers, by token.
    listeners: FxHashMap<u64, mpsc::Sender<Answer>>,
    tokens: u64,
    pub is_stopping: bool,
    journal: Journal,
    messages: Vec<Down>,
}

struct Journal {
    commits: std::sync::mpsc::SyncSender<Commit>,
    results: mpsc::Receiver<Committed>,
    thread: std::thread::JoinHandle<()>,
    /// Who waits for the commit under way, if there is one, and for the next.
    committing: Option<Vec<Waiter>>,
    waiting: Vec<Waiter>,
    /// It is tried again together with all that has come since.
    failed: Option<Commit>,
    not_before: Time,
    spare: Vec<Blob>,
    /// Whether a job has come since the commit under way was taken; it may need blobs that that finds spare.
    has_new_inputs: bool,
    count: watch::Sender<u64>,
}

impl Journal {
    fn spawn(mut writer: Writer, store: Store, count: watch::Sender<u64>) -> std::io::Result<Journal> {
        let (commits, inbox) = std::sync::mpsc::sync_channel::<Commit>(1);
        let (done, results) = mpsc::channel(1);
        let spare = store.inventory().into_iter().map(|(blob, _)| blob).collect();
        let thread = std::thread::Builder::new().name("journal".into()).spawn(move || {
            for mut commit in inbox {
                let result = writer.commit(&mut commit, &store);
                let _ = done.blocking_send((commit, result));
            }
        })?;
        let (committing, waiting, failed, not_before) = (None, Vec::new(), None, Time::ZERO);
        Ok(Journal {
            commits,
            results,
            thread,
            committing,
            waiting,
            failed,
            not_before,
            spare,
            has_new_inputs: false,
            count,
        })
    }
}

/// The scheduler as the root's own node sees it.
struct Above<'a> {
    scheduler: &'a mut Scheduler,
    listeners: &'a FxHashMap<u64, mpsc::Sender<Answer>>,
    spare: &'a mut Vec<Blob>,
    now: Time,
}

impl Upstream for Above<'_> {
    fn hear(&mut self, message: Up) {
        if let Some(answer @ (Answer::Log { token, .. } | Answer::Survey { token, .. })) =
            self.scheduler.hear(self.now, message)
            && let Some(listener) = self.listeners.get(&token)
        {
            let _ = listener.try_send(answer);
        }
    }

    fn reject(&mut self, reason: String) {
        tracing::error!("the root's own node objects: {reason}");
    }

    /// Only the journal knows whether a job still refers to it.
    fn keeps(&mut self, blob: Blob) -> bool {
        self.spare.push(blob);
        true
    }

    fn unreadable(&mut self, blob: Blob, cause: &str) {
        self.scheduler.core.input_lost(blob, cause);
    }
}

impl Actor {
    pub fn new(
        mut hub: Hub,
        scheduler: Scheduler,
        writer: Writer,
        count: watch::Sender<u64>,
    ) -> std::io::Result<Actor> {
        hub.step(Event::Attached { addresses: Vec::new() });
        Ok(Actor {
            journal: Journal::spawn(writer, hub.store.clone(), count)?,
            hub,
            scheduler,
            plans: FxHashMap::default(),
            listeners: FxHashMap::default(),
            tokens: 0,
            is_stopping: false,
            messages: Vec::new(),
        })
    }

    /// For everything so far.
    pub fn when_durable(&mut self) -> Saved {
        let (sender, receiver) = oneshot::channel();
        self.journal.waiting.retain(|waiter| !waiter.is_closed());
        self.journal.waiting.push(sender);
        receiver
    }

    pub fn inputs_added(&mut self) {
        self.journal.has_new_inputs = true;
    }

    /// Sends a command, and returns where up to `most` answers arrive.
    pub fn ask_nodes(
        &mut self,
        to: Option<NodeId>,
        most: usize,
        command: impl FnOnce(u64) -> Command,
    ) -> mpsc::Receiver<Answer> {
        let (sender, receiver) = mpsc::channel(most.max(1));
        self.tokens += 1;
        self.listeners.retain(|_, listener| !listener.is_closed());
        self.listeners.insert(self.tokens, sender);
        self.scheduler.core.command(to, command(self.tokens));
        receiver
    }

    pub async fn run(mut self, mut calls: mpsc::Receiver<Call>) {
        while !self.is_stopping {
            // Nothing may be handed out under an epoch that a later start could use again.
            let is_epoch_saved = *self.journal.count.borrow() > 0;
            let is_settled = !is_epoch_saved || self.settle();
            self.commit_if_due();
            let deadline = if is_settled { self.next_deadline(is_epoch_saved) } else { Some(Time::ZERO) };
            tokio::select! {
                event = self.hub.next(deadline) => self.hub.handle(event),
                Some(committed) = self.journal.results.recv() => self.committed(committed),
                Some(call) = calls.recv() => {
                    self.scheduler.core.now = self.hub.clock.now();
                    call(&mut self);
                }
            }
        }
        self.finish().await;
    }

    fn next_deadline(&self, is_scheduling: bool) -> Option<Time> {
        let commit =
            (self.journal.committing.is_none() && self.has_commit()).then_some(self.journal.not_before);
        commit.into_iter().chain(self.scheduler.next_deadline().filter(|_| is_scheduling)).min()
    }

    /// Lets the scheduler and the root's own node talk until neither has more to say. False if cut short.
    fn settle(&mut self) -> bool {
        for _ in 0..ROUNDS_MAX {
            let now = self.hub.clock.now();
            let (scheduler, spare) = (&mut self.scheduler, &mut self.journal.spare);
            self.hub.settle(&mut Above { scheduler, listeners: &self.listeners, spare, now });
            self.scheduler.settle(now);
            self.scheduler.take_messages(&mut self.messages);
            if self.messages.is_empty() {
                self.hub.flush();
                return true;
            }
            for message in self.messages.drain(..) {
                if let Down::Task { task, .. } = &message {
                    for blob in task.spec.blobs() {
                        let held = self.hub.store.held(blob);
                        self.hub.machine.step(now, Event::Stored { blob, held });
                        if held < blob.size {
                            self.scheduler.core.input_lost(blob, "the root's copy is gone");
                        }
                    }
                }
                let is_context = matches!(message, Down::Context(_));
                self.hub.machine.step(now, Event::FromParent(message));
                if is_context {
                    self.hub.expel_revoked();
                }
            }
        }
        self.hub.flush();
        false
    }

    fn has_commit(&self) -> bool {
        self.scheduler.core.has_batch()
            || self.journal.failed.is_some()
            || !self.journal.spare.is_empty()
            || !self.journal.waiting.is_empty()
    }

    fn commit_if_due(&mut self) {
        let now = self.hub.clock.now();
        let is_due = self.journal.not_before <= now;
        let is_urgent = self.scheduler.core.is_batch_urgent() && self.journal.failed.is_none()
            || !self.journal.waiting.is_empty();
        if self.journal.committing.is_some() || !self.has_commit() || !(is_due || is_urgent) {
            return;
        }
        let journal = &mut self.journal;
        let (mut commit, fresh) =
            (journal.failed.take().unwrap_or_default(), self.scheduler.core.take_batch());
        if commit.batch.records.is_empty() {
            commit.batch.records = fresh.records;
        } else {
            commit.batch.records.extend(fresh.records);
        }
        commit.batch.releases.extend(fresh.releases);
        if commit.spare.is_empty() {
            commit.spare = journal.spare.split_off(journal.spare.len().saturating_sub(SPARE_PER_COMMIT));
        }
        journal.committing = Some(std::mem::take(&mut journal.waiting));
        (journal.not_before, journal.has_new_inputs) = (now + COMMIT_SPACING, false);
        let _ = journal.commits.send(commit);
    }

    fn committed(&mut self, (commit, result): Committed) {
        let (core, journal) = (&mut self.scheduler.core, &mut self.journal);
        let waiters = journal.committing.take().into_iter().flatten();
        if let Err(error) = result {
            waiters.for_each(|waiter| _ = waiter.send(Err(error.to_string())));
            if core.journal_trouble.replace(error.to_string()).is_none() {
                tracing::error!(
                    "cannot write the journal; nodes keep their results until it works again: {error}"
                );
            }
            (journal.failed, journal.not_before) = (Some(commit), self.hub.clock.now() + COMMIT_RETRY);
            return;
        }
        if core.journal_trouble.take().is_some() {
            tracing::info!("the journal can be written again");
        }
        if journal.has_new_inputs {
            journal.spare.extend(commit.spare);
        } else {
            let unused = commit.spare.into_iter().filter(|&blob| !self.hub.machine.knows(blob));
            unused.for_each(|blob| self.hub.store.remove(blob.id));
        }
        for record in &commit.batch.records {
            if let Record::Forget(job) = record {
                self.plans.remove(job);
            }
        }
        core.committed(commit.batch);
        waiters.for_each(|waiter| _ = waiter.send(Ok(())));
        journal.count.send_modify(|count| *count += 1);
        metrics::counter!("sapwood_journal_commits_total").increment(1);
    }

    /// Saves what has come in, and stops the root's own tasks. Other nodes go on with theirs.
    async fn finish(mut self) {
        let mut saved = self.when_durable();
        while saved.try_recv().is_err() {
            self.commit_if_due();
            let Some(committed) = self.journal.results.recv().await else { break };
            self.committed(committed);
        }
        drop((self.journal.commits, self.journal.results));
        self.hub.shut_down().await;
        let _ = self.journal.thread.join();
    }
}
