//! The actor that every node has, the root too: a driver with a real store, real links and an executor.
//!
//! Its owner loops over [`Hub::next`], [`Hub::handle`], [`Hub::settle`] and [`Hub::flush`].

mod children;
mod disk;
mod event;
mod work;

use crate::clock::Clock;
use crate::driver::{Driver, Pending, Upstream};
use crate::executor::{Executor, Finished};
use crate::runner::{Runner, RunnerConfig};
use crate::shape::Gate;
use crate::store::{Store, StoreError};
use crate::wire::Heard;
use bytes::Bytes;
use children::Children;
use disk::Disk;
use event::Arrival;
use sapwood_protocol::node::{Config, Event, Machine};
use sapwood_protocol::{Blob, Data, Hello, LinkId, MEMORY, Time, Up, WHOLE};
use sapwood_transport::{self as net, Peer};
use std::path::PathBuf;
use std::time::Duration;
use tokio::sync::mpsc;
use work::LiveWork;

const MAILBOX_MAX: usize = 64;
const RESULTS_MAX: usize = 4096;
/// How often the statistics of a busy link are read.
const OBSERVE_EVERY: Duration = Duration::from_millis(20);
const REVOKED: &str = "the ticket has been revoked";

pub struct HubConfig {
    pub machine: Config,
    /// Holds the blob store and the tasks' folders.
    pub folder: PathBuf,
    pub gpus: Vec<String>,
    pub hooks: Hooks,
}

type StartExecutor = Box<dyn FnOnce(Store, mpsc::Sender<Finished>) -> Box<dyn Executor> + Send>;
type Observer = Box<dyn FnMut(Time, &mut Machine) + Send + Sync>;

/// What the program that hosts a hub may put into it.
#[derive(Default)]
pub struct Hooks {
    /// In place of the runner. It is given the store, and where to send its results.
    pub executor: Option<StartExecutor>,
    /// Sees the machine each time that it has settled.
    pub observer: Option<Observer>,
}

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot prepare {} for tasks: {cause}", path.display())]
    Scratch { path: PathBuf, cause: std::io::Error },
}

pub struct HubEvent(Arrival);

pub struct Hub {
    pub machine: Machine,
    pub store: Store,
    pub clock: Clock,
    pub(crate) gate: Gate,
    pending: Pending,
    disk: Disk,
    children: Children,
    work: LiveWork,
    observer: Option<Observer>,
    inbox: mpsc::Receiver<Arrival>,
    ended: mpsc::Receiver<Finished>,
}

impl Hub {
    /// Call it inside a tokio runtime.
    pub fn open(config: HubConfig) -> Result<Hub, HubError> {
        let HubConfig { mut machine, folder, gpus, hooks } = config;
        let store = Store::open(&folder.join("blobs"))?;
        let (finished, ended) = mpsc::channel(RESULTS_MAX);
        let executor = match hooks.executor {
            Some(start) => start(store.clone(), finished),
            None => {
                let path = folder.join("tasks");
                let member = &mut machine.member;
                let memory = Some(member.slots.get(MEMORY) / WHOLE).filter(|bytes| *bytes > 0);
                let config =
                    RunnerConfig { node_name: member.name.clone(), scratch: path.clone(), gpus, memory };
                let runner = Runner::start(config, store.clone(), finished);
                let runner = runner.map_err(|cause| HubError::Scratch { path, cause })?;
                member.runs_containers = runner.runs_containers();
                Box::new(runner)
            }
        };
        let clock = Clock::start();
        let (mailbox, inbox) = mpsc::channel(MAILBOX_MAX);
        Ok(Hub {
            machine: Machine::new(clock.now(), machine),
            gate: Default::default(),
            pending: Pending::default(),
            disk: Disk::start(store.clone(), &mailbox).map_err(StoreError::at(&folder))?,
            children: Children::new(mailbox.clone()),
            work: LiveWork { executor, store: store.clone(), mailbox },
            observer: hooks.observer,
            store,
            clock,
            inbox,
            ended,
        })
    }

    fn driver_and_work(&mut self) -> (Driver<'_, Disk, Children>, &mut LiveWork) {
        let Hub { machine, pending, disk: blobs, children: links, work, clock, .. } = self;
        (Driver { now: clock.now(), machine, pending, blobs, links }, work)
    }

    fn driver(&mut self) -> Driver<'_, Disk, Children> {
        self.driver_and_work().0
    }

    pub fn step(&mut self, event: Event) {
        if matches!(event, Event::Attached { .. } | Event::Detached) {
            self.pending.forget_parent();
        }
        self.machine.step(self.clock.now(), event);
    }

    /// Cancel-safe. Also returns at `also`, so that the owner needs no timer of its own.
    pub async fn next(&mut self, also: Option<Time>) -> HubEvent {
        let deadlines = [self.machine.next_deadline(), self.pending.next_deadline(), also];
        HubEvent(tokio::select! {
            biased;
            Some(finished) = self.ended.recv() => Arrival::Ended(Box::new(finished)),
            Some(arrival) = self.inbox.recv() => arrival,
            () = self.clock.sleep_until(deadlines.into_iter().flatten().min()) => Arrival::Due,
        })
    }

    /// Also takes whatever else is waiting, so that decisions are made once for the batch.
    pub fn handle(&mut self, event: HubEvent) {
        self.take(event.0);
        for _ in 0..self.ended.len() {
            self.ended.try_recv().into_iter().for_each(|finished| self.driver().task_ended(finished));
        }
        for _ in 0..self.inbox.len() {
            self.inbox.try_recv().into_iter().for_each(|arrival| self.take(arrival));
        }
    }

    fn take(&mut self, arrival: Arrival) {
        match arrival {
            Arrival::Greeted(peer, hello) => self.adopt_child(*peer, hello),
            Arrival::Child { link, serial, heard } => self.hear_child(link, serial, heard),
            Arrival::Ended(finished) => self.driver().task_ended(*finished),
            Arrival::Chores(done) => done.into_iter().for_each(|done| self.driver().chore_done(done)),
            Arrival::Machine(event) => self.step(*event),
            Arrival::Unreadable(blob, cause) => self.lose_blob(blob, cause),
            Arrival::Due => {}
        }
    }

    /// Lets the machine decide, and carries its decisions out. Messages to children wait for [`Hub::flush`].
    pub fn settle(&mut self, upstream: &mut impl Upstream) {
        let mut is_busy = true;
        while is_busy {
            let (mut driver, work) = self.driver_and_work();
            is_busy = driver.settle(upstream, work);
        }
        if let Some(observe) = &mut self.observer {
            observe(self.clock.now(), &mut self.machine);
        }
    }

    /// Sends each child what has gathered for it, as one list.
    pub fn flush(&mut self) {
        self.children.table.values_mut().for_each(|child| child.wire.flush());
    }

    /// Returns the reply, unless that has to wait for [`Hub::due_acks`].
    pub(crate) fn data_from_parent(&mut self, data: Data, bytes: Bytes, arrived: Time) -> Option<Data> {
        self.driver().data_from_parent(data, bytes, arrived)
    }

    pub(crate) fn due_acks(&mut self) -> impl Iterator<Item = Data> {
        self.pending.due_acks().into_iter()
    }

    /// For a blob that the machine has let go of, and that [`Upstream::keeps`] has kept.
    pub fn remove_blob(&mut self, blob: Blob) {
        self.driver().remove_blob(blob);
    }

    pub(crate) fn lose_blob(&mut self, blob: Blob, cause: String) {
        self.driver().lose_blob(blob, cause);
    }

    /// Takes a peer that has dialled this node as a child, if its ticket allows that.
    pub fn admit(&mut self, peer: Peer) {
        self.gate.serve(&peer);
        self.children.greet(peer);
    }

    fn adopt_child(&mut self, peer: Peer, hello: Hello) {
        let context = self.machine.context();
        if context.revoked.contains(&peer.ticket) {
            return net::refuse(&peer.connection, REVOKED);
        }
        if let Some(reason) = self.gate.objection(&peer, &hello) {
            return net::refuse(&peer.connection, reason);
        }
        if hello.node == self.machine.member().id() {
            let reason = "the parent has this node's identity; give each its own --state";
            return net::refuse(&peer.connection, reason);
        }
        if context.has_ancestor(hello.node) {
            return;
        }
        if let Some(old) = self.children.table.find(|node, _| node == hello.node) {
            let reason = "another process has joined with this node's identity; give each its own --state";
            self.driver().refuse_child(old, reason);
        }
        let rtt = peer.connection.min_rtt();
        if let Some(link) = self.children.connect(peer, hello.node, self.store.clone(), self.clock) {
            self.gate.add_child(link, hello.node);
            self.step(Event::ChildJoined { link, hello, rtt });
        }
    }

    fn hear_child(&mut self, link: LinkId, serial: u64, heard: Heard<Up>) {
        let Some(child) = self.children.table.get_mut(link).filter(|child| child.serial == serial) else {
            return;
        };
        let now = self.clock.now();
        if child.observes_at <= now {
            child.observes_at = now + OBSERVE_EVERY;
            let path = child.wire.connection.stats().path;
            self.machine.uplink_mut().observe_rtt(link, path.min_rtt);
            self.machine.uplink_mut().observe_loss(link, path.lost_packets, path.sent_packets);
        }
        match heard {
            Heard::Messages(messages) => {
                for message in messages.into_iter().filter_map(|message| self.gate.vet(link, message)) {
                    self.machine.step(now, Event::FromChild(link, message));
                }
            }
            Heard::Data { data, bytes, arrived } => self.driver().data_from_child(link, data, bytes, arrived),
            Heard::Unreadable(blob, error) => self.lose_blob(blob, error.to_string()),
            Heard::Lost(error) => {
                if let Some((node, _)) = self.children.table.remove(link) {
                    tracing::debug!("link to child {:016x}: {error}", node.0);
                }
                self.step(Event::ChildLost(link));
            }
        }
    }

    /// Call it when the list of revoked tickets may have changed.
    pub fn expel_revoked(&mut self) {
        while let Some(link) =
            self.children.table.find(|_, child| self.machine.context().revoked.contains(&child.wire.ticket))
        {
            self.driver().refuse_child(link, REVOKED);
        }
    }

    pub fn has_children(&self) -> bool {
        self.children.table.find(|_, _| true).is_some()
    }

    /// Stops every task, and tells the children that this node is gone.
    pub async fn shut_down(self) {
        drop((self.ended, self.inbox));
        tokio::join!(self.work.executor.shut_down(), self.children.close(), self.disk.finish());
    }
}
