//! The state machine of one node: it asks its parent for tasks, runs what fits, and feeds the rest to its
//! children.
//!
//! A driver calls [`Machine::step`] for each event, [`Machine::settle`] once after a batch of events and
//! whenever [`Machine::next_deadline`] passes, and then carries out what [`Machine::next_action`] yields.
//! File bytes move apart from that: see [`Machine::transfer`].

mod attempts;
mod cache;
mod collect;
mod demand;
mod family;
mod feed;
mod holds;
mod kinds;
mod link;
mod own;
mod steal;
mod transfers;
mod validate;

pub use demand::LOOKAHEAD_MAX;
pub use transfers::{Rejection, Transfer};

use crate::port::Port;
use crate::{
    AttemptId, Blob, Context, Down, Hello, JobId, Kind, KindId, LinkId, Member, NodeId, Outcome, Task, Time,
    Tuning, Up, port,
};
use attempts::Held;
use cache::Cache;
use kinds::KindState;
use link::{Links, Route};
use own::Own;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// The most children that one node takes.
pub const CHILDREN_MAX: usize = 4096;
/// The most kinds in play at once. The root holds further ones back.
pub const KINDS_MAX: usize = 1024;

#[derive(Clone, Debug)]
pub struct Config {
    pub member: Member,
    /// Cached files are evicted, and requests stop, above this many bytes.
    pub storage: u64,
    /// Files that no task needs are kept up to this count.
    pub cached_files: usize,
    /// Requests stop while this many bytes of results wait for the root.
    pub results_limit: u64,
    /// A task whose transfer has stood still for this long is taken back.
    pub stall_limit: Option<Duration>,
}

impl Config {
    pub fn new(member: Member) -> Config {
        Config {
            member,
            storage: u64::MAX,
            cached_files: 2048,
            results_limit: 1 << 30,
            stall_limit: Some(Duration::from_secs(10)),
        }
    }
}

#[derive(Debug)]
pub enum Event {
    /// A parent was reached at these addresses and has been sent [`Machine::hello`].
    Attached {
        addresses: Vec<String>,
    },
    Detached,
    FromParent(Down),
    ChildJoined {
        link: LinkId,
        hello: Hello,
        rtt: Duration,
    },
    ChildLost(LinkId),
    FromChild(LinkId, Up),
    /// An attempt that ran here has ended, and its outputs are in the store.
    Ended(AttemptId, Outcome),
    /// An attempt could not start after all, through no fault of its own.
    Unstarted(AttemptId),
    /// The store now holds this many bytes of the blob.
    Stored {
        blob: Blob,
        held: u64,
    },
    /// A chunk from a child, or else from the parent, was not stored.
    Rejected {
        from: Option<LinkId>,
        blob: Blob,
        held: u64,
        why: Rejection,
    },
    /// The store has lost the blob, or found it damaged.
    BlobLost(Blob),
    FolderChecked {
        kind: KindId,
        exists: bool,
    },
    /// Why the node cannot store anything, or `None` once it can again.
    Trouble(Option<String>),
    /// Start nothing more. A node that is `leaving` also stops relaying.
    Drain {
        leaving: bool,
    },
    /// Stop the tasks that run here.
    StopAll,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Up(Up),
    Down(LinkId, Down),
    /// `copies` is how many persistent processes this task's job may have here.
    Start {
        task: Arc<Task>,
        kind: Arc<Kind>,
        copies: u32,
    },
    Stop(AttemptId),
    EndJob(JobId),
    /// Answer with [`Answer::Log`].
    Peek {
        token: u64,
        attempt: AttemptId,
        stderr: bool,
    },
    /// Answer with [`Event::FolderChecked`].
    CheckFolder {
        kind: KindId,
        path: String,
    },
    /// Hash the blob again, and report [`Event::BlobLost`] if it is damaged.
    Verify(Blob),
    Evict(Blob),
    /// Close the link to a child, or else to the parent, and report it lost.
    Refuse {
        link: Option<LinkId>,
        reason: String,
    },
}

pub struct Machine {
    config: Config,
    /// `config.member` as last announced, with what it inherits.
    me: Arc<Member>,
    /// Where the parent was dialled; `None` while there is none.
    parent: Option<Vec<String>>,
    context: Arc<Context>,
    /// Since when the way to the root has been cut, until the tasks that must not outlive that are stopped.
    cut_off: Option<Time>,
    leaving: bool,
    kinds: Vec<KindState>,
    rounds: u32,
    links: Links,
    port: Port,
    members: BTreeMap<NodeId, Route>,
    /// Every attempt in the subtree but those in this node's buffers.
    attempts: FxHashMap<AttemptId, Held>,
    /// Results that wait here for the root: how many, and their bytes.
    waiting_results: (usize, u64),
    own: Own,
    cache: Cache,
    bytes_in: u64,
    now: Time,
    actions: VecDeque<Action>,
    /// Scratch space, so that settling does not allocate.
    ranked: Vec<LinkId>,
    chosen: Vec<port::Lane>,
}

impl Machine {
    pub fn new(now: Time, config: Config) -> Machine {
        Machine {
            me: Arc::new(config.member.clone()),
            own: Own::new(now, &config.member),
            cache: Cache::default(),
            config,
            parent: None,
            context: Arc::default(),
            cut_off: None,
            leaving: false,
            kinds: Vec::new(),
            rounds: 0,
            links: Links::default(),
            port: Port::new(Tuning::default()),
            members: BTreeMap::new(),
            attempts: FxHashMap::default(),
            waiting_results: (0, 0),
            bytes_in: 0,
            now,
            actions: VecDeque::new(),
            ranked: Vec::new(),
            chosen: Vec::new(),
        }
    }

    pub fn step(&mut self, now: Time, event: Event) {
        self.now = now;
        match event {
            Event::Attached { addresses } => self.attached(addresses),
            Event::Detached => self.detached(),
            Event::FromParent(message) if self.parent.is_some() => self.hear_parent(message),
            Event::ChildJoined { link, hello, rtt } => self.child_joined(link, hello, rtt),
            Event::ChildLost(link) => self.child_lost(link),
            Event::FromChild(link, message) if self.links.get(link).is_some() => {
                self.hear_child(link, message)
            }
            Event::FromParent(_) | Event::FromChild(..) => {}
            Event::Ended(id, outcome) => self.ended(id, Some(outcome)),
            Event::Unstarted(id) => self.ended(id, None),
            Event::Stored { blob, held } => self.cache.set_held(now, blob, held),
            Event::Rejected { from, blob, held, why } => self.rejected(from, blob, held, why),
            Event::BlobLost(blob) => self.blob_lost(blob),
            Event::FolderChecked { kind, exists } => self.folder_checked(kind, exists),
            Event::Trouble(trouble) => {
                self.config.member.trouble = trouble;
                self.announce_change();
            }
            Event::Drain { leaving } => self.drain(leaving),
            Event::StopAll => self.stop_running(|_| true),
        }
    }

    fn hear_parent(&mut self, message: Down) {
        match message {
            Down::Context(context) => self.inherit(context),
            Down::Kind { id, round, kind, supply } => self.add_kind(id, round, kind, supply),
            Down::Supply(id, supply) => self.set_supply(id, supply),
            Down::Retire(id) => self.retire(id),
            Down::Task { task, held } => self.receive(task, held),
            Down::Recall(id) => self.recall(id, false),
            Down::Stop(id) => self.recall(id, true),
            Down::Release(id) => self.release(id),
            Down::Verify(blob) => self.act(Action::Verify(blob)),
            Down::Command(to, command) => self.route_command(to, command),
        }
    }

    fn hear_child(&mut self, link: LinkId, message: Up) {
        match message {
            Up::Request(request) => self.requested(link, request),
            Up::Member(member) => self.member_seen(link, member),
            Up::Left(node) => self.member_left(link, node),
            Up::Started { id, worker, ran } => self.started_below(link, id, worker, ran),
            Up::Finished(finished) => self.finished_below(link, finished),
            Up::Returned(id) => self.returned(link, id),
            Up::Lost(id) => self.lost_below(link, id),
            Up::Lacks { blob, held, damaged } => self.child_lacks(link, blob, held, damaged),
            Up::Answer(_) => self.tell_parent(message),
        }
    }

    /// Makes every decision that the events so far allow.
    pub fn settle(&mut self, now: Time) {
        self.now = now;
        self.fence();
        self.complete_results();
        self.hand_back_unrunnable();
        self.tend_holds();
        self.start_own();
        self.take_back_stalled();
        self.feed();
        self.steal();
        self.request();
        self.evict();
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.port.next_deadline(),
            self.fence_deadline(),
            self.hold_deadline(),
            self.ability_deadline(),
            self.stall_deadline(),
            self.cache.next_sweep(),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn member(&self) -> &Member {
        &self.me
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn port(&self) -> &Port {
        &self.port
    }

    /// For the driver to pace chunks and report their confirmations.
    pub fn port_mut(&mut self) -> &mut Port {
        &mut self.port
    }

    /// Tasks that run on this node's own slots.
    pub fn running(&self) -> usize {
        self.own.running
    }

    /// Results that the root has not yet committed.
    pub fn results_waiting(&self) -> usize {
        self.waiting_results.0
    }

    /// Whether the subtree holds no task and no result.
    pub fn is_empty(&self) -> bool {
        self.attempts.is_empty() && self.buffered().next().is_none()
    }

    /// Whether the cache accounts for this blob, and so will evict it in its own time.
    pub fn knows(&self, blob: Blob) -> bool {
        self.cache.knows(blob)
    }

    /// The inputs of an attempt that runs here.
    pub fn inputs_of(&self, id: AttemptId) -> impl Iterator<Item = Blob> {
        let task = self.attempts.get(&id).and_then(|held| match &held.state {
            attempts::State::Running { task, .. } => Some(task),
            _ => None,
        });
        task.into_iter().flat_map(|task| task.spec.blobs())
    }

    pub fn set_storage(&mut self, bytes: u64) {
        self.config.storage = bytes.max(1);
        self.config.member.storage = Some(bytes);
    }

    fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    /// Dropped while there is no parent: attaching repeats all that still matters.
    fn tell_parent(&mut self, message: Up) {
        if self.parent.is_some() {
            self.act(Action::Up(message));
        }
    }

    fn tell_children(&mut self, message: Down) {
        self.actions.extend(self.links.iter().map(|(id, _)| Action::Down(id, message.clone())));
    }
}
