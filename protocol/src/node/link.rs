//! What a parent remembers about each child.

use super::collect::Collection;
use crate::{AttemptId, Blob, Hello, KindId, LinkId, Member, NodeId, Request, Task, Time};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

/// Requests whose times are remembered. Later ones are merged into the last.
const REQUEST_TIMES_MAX: usize = 256;

pub struct Link {
    pub node: NodeId,
    /// In the order of `Machine::kinds`.
    pub credit: Vec<Credit>,
    /// What the child's cache holds or has been sent.
    pub blobs: FxHashMap<Blob, Delivery>,
    /// Inputs still to send: at most one shelf for each kind, served in turn.
    pub shelves: VecDeque<Shelf>,
    /// Placed tasks that wait for the port.
    pub placed: VecDeque<Arc<Task>>,
    /// Results whose outputs are still with the child.
    pub collections: VecDeque<Collection>,
    /// Outputs still to ask for, and from which byte.
    pub uploads: VecDeque<(Blob, u64)>,
}

impl Link {
    pub fn new(hello: Hello, kinds: usize) -> Link {
        let delivery = |(blob, sent): (Blob, u64)| (blob, Delivery { sent: sent.min(blob.size), users: 0 });
        Link {
            node: hello.node,
            credit: vec![Credit::default(); kinds],
            blobs: hello.blobs.into_iter().map(delivery).collect(),
            shelves: VecDeque::new(),
            placed: VecDeque::new(),
            collections: VecDeque::new(),
            uploads: VecDeque::new(),
        }
    }

    pub fn sent(&self, blob: Blob) -> u64 {
        self.blobs.get(&blob).map_or(0, |delivery| delivery.sent)
    }

    /// Bytes of this task's inputs that have yet to go down the link.
    pub fn unsent_bytes(&self, task: &Task) -> u64 {
        task.spec.blobs().fold(0, |sum, blob| sum.saturating_add(blob.size - self.sent(blob)))
    }

    /// Whether the task needs nothing but what is there or on its way for another task.
    pub fn needs_no_transfer(&self, task: &Task) -> bool {
        let is_covered =
            |blob: Blob| self.blobs.get(&blob).is_some_and(|it| it.users > 0 || it.sent == blob.size);
        task.spec.blobs().all(|blob| blob.size == 0 || is_covered(blob))
    }

    pub fn has_shelf(&self, kind: KindId) -> bool {
        self.shelves.iter().any(|shelf| shelf.kind == kind)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Delivery {
    pub sent: u64,
    /// Tasks beyond the link that need it and have not started.
    pub users: u32,
}

pub struct Shelf {
    pub kind: KindId,
    /// The task that it was opened for.
    pub task: Option<AttemptId>,
    /// Sent from the back.
    pub blobs: Vec<Blob>,
    pub moved: Time,
}

/// A child's request for one kind, and how far it has been served.
#[derive(Clone, Debug, Default)]
pub struct Credit {
    pub request: Request,
    pub sent: u64,
    pub asked: RequestTimes,
}

impl Credit {
    pub fn update(&mut self, now: Time, request: Request) {
        if request.total > self.request.total {
            self.asked.note(request.total, now);
        }
        self.request = request;
    }

    pub fn is_open(&self) -> bool {
        self.request.able && self.request.total > self.sent
    }

    /// Idle slots beyond the link that no task is heading for; below 0, tasks there that wait for a slot.
    pub fn idle(&self) -> i64 {
        let idle = self.request.idle.saturating_sub_unsigned(self.sent);
        if self.request.able { idle.clamp(i32::MIN.into(), i32::MAX.into()) } else { 0 }
    }

    /// Uses up one request, and says how long it had waited.
    pub fn serve(&mut self, now: Time) -> Duration {
        self.sent += 1;
        self.asked.take(self.sent).map_or(Duration::ZERO, |asked| now - asked)
    }
}

/// When each cumulative count was reached.
#[derive(Clone, Debug, Default)]
pub struct RequestTimes(VecDeque<(u64, Time)>);

impl RequestTimes {
    pub fn note(&mut self, total: u64, now: Time) {
        if self.0.len() == REQUEST_TIMES_MAX {
            self.0.pop_back();
        }
        self.0.push_back((total, now));
    }

    pub fn oldest(&self) -> Option<Time> {
        self.0.front().map(|&(_, at)| at)
    }

    /// When the `nth` task was asked for. Calls must count upward.
    pub fn take(&mut self, nth: u64) -> Option<Time> {
        let asked = self.oldest();
        while self.0.front().is_some_and(|&(total, _)| total <= nth) {
            self.0.pop_front();
        }
        asked
    }
}

#[derive(Default)]
pub struct Links(Vec<Option<Link>>);

impl Links {
    pub fn get(&self, id: LinkId) -> Option<&Link> {
        self.0.get(id.0 as usize)?.as_ref()
    }

    pub fn insert(&mut self, id: LinkId, link: Link) {
        let at = id.0 as usize;
        if self.0.len() <= at {
            self.0.resize_with(at + 1, || None);
        }
        self.0[at] = Some(link);
    }

    pub fn remove(&mut self, id: LinkId) -> Option<Link> {
        self.0.get_mut(id.0 as usize)?.take()
    }

    /// Every id that may be in use, without borrowing the links.
    pub fn ids(&self) -> impl Iterator<Item = LinkId> + use<> {
        (0..self.0.len() as u32).map(LinkId)
    }

    pub fn iter(&self) -> impl Iterator<Item = (LinkId, &Link)> {
        self.ids().zip(&self.0).filter_map(|(id, link)| Some((id, link.as_ref()?)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.0.iter_mut().flatten()
    }
}

impl Index<LinkId> for Links {
    type Output = Link;
    fn index(&self, id: LinkId) -> &Link {
        self.get(id).expect("a lost link is removed from everything that names it")
    }
}

impl IndexMut<LinkId> for Links {
    fn index_mut(&mut self, id: LinkId) -> &mut Link {
        self.0[id.0 as usize].as_mut().expect("a lost link is removed from everything that names it")
    }
}

/// The links behind which something was last seen. There are several only while a subtree that has moved is
/// not yet missed on its old path.
#[derive(Clone, Debug, Default)]
pub struct Paths {
    newest: Option<LinkId>,
    older: Vec<LinkId>,
}

impl Paths {
    pub fn one(link: LinkId) -> Paths {
        Paths { newest: Some(link), older: Vec::new() }
    }

    pub fn newest(&self) -> Option<LinkId> {
        self.newest
    }

    pub fn iter(&self) -> impl Iterator<Item = LinkId> {
        self.newest.into_iter().chain(self.older.iter().copied())
    }

    pub fn add(&mut self, link: LinkId) {
        if self.newest != Some(link) {
            self.older.retain(|&older| older != link);
            self.older.extend(self.newest.replace(link));
        }
    }

    /// Whether it was there.
    pub fn remove(&mut self, link: LinkId) -> bool {
        let was_there = self.iter().any(|known| known == link);
        self.older.retain(|&older| older != link);
        if self.newest == Some(link) {
            self.newest = self.older.pop();
        }
        was_there
    }
}

/// A node of the subtree, and the way to it.
pub struct Route {
    pub member: Arc<Member>,
    pub heard: Time,
    pub paths: Paths,
}
