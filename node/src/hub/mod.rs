//! The actor that every node has, the root too: it carries out what the state machine decides.
//!
//! Its owner loops over [`Hub::next`], [`Hub::handle`], [`Hub::settle`] and [`Hub::flush`].

mod children;
mod results;

use crate::Clock;
use crate::runner::{self, Launch, Runner, RunnerConfig};
use crate::store::{Store, StoreError};
use crate::wire::Heard;
use children::Children;
use sapwood_protocol::node::{Action, Config, Event, Machine};
use sapwood_protocol::{Answer, Blob, Hello, LinkId, Time, Up};
use sapwood_transport::Peer;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;
use tokio::sync::mpsc;

const MAILBOX_MAX: usize = 64;
const RESULTS_MAX: usize = 4096;
/// The end of a running task's log that `log` shows.
const PEEK_MAX: usize = 1 << 20;
const PAUSE: Duration = Duration::from_secs(2);
/// A paused node goes on once this much disk is free.
const ROOM_MIN: u64 = 1 << 20;

pub struct HubConfig {
    pub machine: Config,
    /// Holds the blob store and the tasks' folders.
    pub folder: PathBuf,
    pub gpus: Vec<String>,
    /// The compute time of rehearsal tasks, in nanoseconds.
    pub rehearsal: Arc<AtomicU64>,
}

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot prepare {} for tasks: {cause}", path.display())]
    Scratch { path: PathBuf, cause: std::io::Error },
}

/// What stands above a hub: the link to a parent, or the root's scheduler.
pub trait Upstream {
    fn hear(&mut self, message: Up);
    /// The machine cannot stay below this parent.
    fn reject(&mut self, reason: String);
    /// Whether a blob must stay in the store although the machine has no more use for it.
    fn keeps(&mut self, blob: Blob) -> bool;
    /// A blob in the store cannot be read.
    fn unreadable(&mut self, blob: Blob, cause: &str);
}

pub struct HubEvent(Inner);

enum Inner {
    Greeted(Box<Peer>, Hello),
    /// The serial tells a link from an earlier one with the same id.
    Child {
        link: LinkId,
        serial: u64,
        heard: Heard<Up>,
    },
    Ended(Box<runner::Finished>),
    Machine(Box<Event>),
    Unreadable(Blob, String),
    Due,
}

pub struct Hub {
    pub machine: Machine,
    pub store: Store,
    pub clock: Clock,
    pub(crate) children: Children,
    runner: Runner,
    mailbox: mpsc::Sender<Inner>,
    inbox: mpsc::Receiver<Inner>,
    ended: mpsc::Receiver<runner::Finished>,
    /// Tasks that SIGTERM has ended, and until when they wait to see whether the node gets it too.
    terminated: VecDeque<(Time, runner::Finished)>,
    paused_until: Option<Time>,
    unreadable: Vec<(Blob, String)>,
}

impl Hub {
    /// Call it inside a tokio runtime.
    pub fn open(config: HubConfig) -> Result<Hub, HubError> {
        let store = Store::open(&config.folder.join("blobs"))?;
        let (finished, ended) = mpsc::channel(RESULTS_MAX);
        let scratch = config.folder.join("tasks");
        let runner = RunnerConfig {
            node_name: config.machine.member.name.clone(),
            scratch: scratch.clone(),
            gpus: config.gpus,
            rehearsal: config.rehearsal,
        };
        let runner = Runner::start(runner, store.clone(), finished)
            .map_err(|cause| HubError::Scratch { path: scratch, cause })?;
        let clock = Clock::start();
        let (mailbox, inbox) = mpsc::channel(MAILBOX_MAX);
        Ok(Hub {
            machine: Machine::new(clock.now(), config.machine),
            store,
            clock,
            children: Children::default(),
            runner,
            mailbox,
            inbox,
            ended,
            terminated: VecDeque::new(),
            paused_until: None,
            unreadable: Vec::new(),
        })
    }

    pub fn step(&mut self, event: Event) {
        self.machine.step(self.clock.now(), event);
    }

    /// Cancel-safe. Also returns at `also`, so that the owner needs no timer of its own.
    pub async fn next(&mut self, also: Option<Time>) -> HubEvent {
        let terminated = self.terminated.front().map(|(until, _)| *until);
        let deadline =
            [self.machine.next_deadline(), self.paused_until, terminated, also].into_iter().flatten().min();
        HubEvent(tokio::select! {
            biased;
            Some(finished) = self.ended.recv() => Inner::Ended(Box::new(finished)),
            Some(event) = self.inbox.recv() => event,
            () = self.clock.sleep_until(deadline) => Inner::Due,
        })
    }

    /// Also takes whatever else is waiting, so that decisions are made once for the batch.
    pub fn handle(&mut self, event: HubEvent) {
        self.handle_one(event.0);
        for _ in 0..self.ended.len() {
            self.ended.try_recv().into_iter().for_each(|finished| self.task_ended(finished));
        }
        for _ in 0..self.inbox.len() {
            self.inbox.try_recv().into_iter().for_each(|event| self.handle_one(event));
        }
    }

    fn handle_one(&mut self, event: Inner) {
        match event {
            Inner::Greeted(peer, hello) => self.adopt_child(*peer, hello),
            Inner::Child { link, serial, heard } => self.hear_child(link, serial, heard),
            Inner::Ended(finished) => self.task_ended(*finished),
            Inner::Machine(event) => self.step(*event),
            Inner::Unreadable(blob, cause) => self.lose_blob(blob, cause),
            Inner::Due => {}
        }
    }

    /// Lets the machine decide, and carries its decisions out. Messages to children wait for [`Hub::flush`].
    pub fn settle(&mut self, upstream: &mut impl Upstream) {
        self.resume_if_due();
        self.judge_terminated();
        self.unreadable.drain(..).for_each(|(blob, cause)| upstream.unreadable(blob, &cause));
        loop {
            let now = self.clock.now();
            self.machine.settle(now);
            let mut has_changed = false;
            while let Some(action) = self.machine.next_action() {
                has_changed |= matches!(action, Action::Refuse { .. });
                self.act(action, upstream);
            }
            if !self.pump(now) && !has_changed {
                return;
            }
        }
    }

    fn act(&mut self, action: Action, upstream: &mut impl Upstream) {
        match action {
            Action::Up(message) => upstream.hear(message),
            Action::Down(link, message) => self.children.send(link, message),
            Action::Start { task, kind, copies } => self.runner.run(Launch {
                id: task.id,
                attempt: task.attempt,
                spec: task.spec.clone(),
                needs: kind.needs.clone(),
                rank: task.gang.as_ref().map(|(_, rank)| rank.clone()),
                copies,
            }),
            Action::Stop(id) => self.runner.stop(id),
            Action::EndJob(job) => self.runner.end_job(job),
            Action::Peek { token, attempt, stderr } => {
                upstream.hear(Up::Answer(Answer::Log {
                    token,
                    tail: self.runner.peek(attempt, stderr, PEEK_MAX),
                }));
            }
            Action::CheckFolder { kind, path } => self.in_background(move || {
                let exists = std::path::Path::new(&path).is_dir();
                Inner::Machine(Box::new(Event::FolderChecked { kind, exists }))
            }),
            Action::Verify(blob) => {
                let store = self.store.clone();
                self.in_background(move || match store.verify(blob) {
                    Ok(()) => Inner::Due,
                    Err(error) => Inner::Unreadable(blob, error.to_string()),
                });
            }
            Action::Evict(blob) if upstream.keeps(blob) => {}
            Action::Evict(blob) => self.store.remove(blob.id),
            Action::Refuse { link: Some(link), reason } => self.refuse_child(link, &reason),
            Action::Refuse { link: None, reason } => upstream.reject(reason),
        }
    }

    fn in_background(&self, work: impl FnOnce() -> Inner + Send + 'static) {
        let mailbox = self.mailbox.clone();
        tokio::task::spawn_blocking(move || drop(mailbox.blocking_send(work())));
    }

    pub(crate) fn lose_blob(&mut self, blob: Blob, cause: String) {
        tracing::debug!("{cause}");
        self.step(Event::BlobLost(blob));
        self.unreadable.push((blob, cause));
    }

    /// Takes no tasks and no files until the disk has room again.
    pub fn pause(&mut self, cause: String) {
        if self.paused_until.replace(self.clock.now() + PAUSE).is_none() {
            tracing::warn!("paused until there is room: {cause}");
            self.step(Event::Trouble(Some(cause)));
        }
    }

    fn resume_if_due(&mut self) {
        let now = self.clock.now();
        if self.paused_until.is_some_and(|until| until <= now) {
            self.paused_until = (self.store.free_space() < ROOM_MIN).then_some(now + PAUSE);
            if self.paused_until.is_none() {
                tracing::info!("trying again");
                self.step(Event::Trouble(None));
            }
        }
    }

    /// Stops every task, and tells the children that this node is gone.
    pub async fn shut_down(self) {
        drop(self.ended);
        tokio::join!(self.runner.shutdown(), self.children.close());
    }
}
