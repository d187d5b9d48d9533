//! The buffers: one set for each kind of task.

use super::attempts::{Recalled, State};
use super::demand::Demand;
use super::link::Credit;
use super::{Action, KINDS_MAX, Machine};
use crate::{Down, Kind, KindId, LinkId, Request, Supply, Task, Time, Up};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

pub struct KindState {
    pub id: KindId,
    pub kind: Arc<Kind>,
    pub supply: Supply,
    /// This node's round for its children. The parent's is in `demand`.
    round: u32,
    /// Most urgent first.
    pub buffer: VecDeque<Arc<Task>>,
    pub demand: Demand,
    /// Whether this node's slots and labels suit the kind.
    pub accepted: bool,
    /// `None` until the driver has looked.
    has_folder: Option<bool>,
    /// Whether a task that is ready waits for this node's own slots.
    pub blocked: bool,
    /// Tasks that this node has asked its children to give back.
    pub stealing: u32,
}

impl KindState {
    pub fn announcement(&self) -> Down {
        Down::Kind { id: self.id, round: self.round, kind: self.kind.clone(), supply: self.supply }
    }
}

/// Keeps a queue in order of priority, and among equals in the order that the root chose.
pub fn enqueue(queue: &mut VecDeque<Arc<Task>>, task: Arc<Task>) {
    let order = |task: &Task| (std::cmp::Reverse(task.priority.level), task.id.serial);
    let at = queue.partition_point(|queued| order(queued) <= order(&task));
    queue.insert(at, task);
}

impl Machine {
    pub(super) fn kind_index(&self, id: KindId) -> Option<usize> {
        self.kinds.iter().position(|kind| kind.id == id)
    }

    pub(super) fn add_kind(&mut self, id: KindId, round: u32, kind: Arc<Kind>, supply: Supply) {
        self.retire(id);
        if self.kinds.len() == KINDS_MAX {
            return;
        }
        if let Some(path) = kind.cwd.clone() {
            self.act(Action::CheckFolder { kind: id, path });
        }
        self.rounds = self.rounds.wrapping_add(1);
        let state = KindState {
            id,
            supply,
            round: self.rounds,
            buffer: VecDeque::new(),
            demand: Demand::new(id, round),
            accepted: self.me.accepts(&kind),
            has_folder: kind.cwd.is_none().then_some(true),
            blocked: false,
            stealing: 0,
            kind,
        };
        self.tell_children(state.announcement());
        self.links.iter_mut().for_each(|link| link.credit.push(Credit::default()));
        self.kinds.push(state);
    }

    pub(super) fn set_supply(&mut self, id: KindId, supply: Supply) {
        if let Some(at) = self.kind_index(id) {
            self.kinds[at].supply = supply;
            self.tell_children(Down::Supply(id, supply));
        }
    }

    pub(super) fn folder_checked(&mut self, id: KindId, exists: bool) {
        if let Some(at) = self.kind_index(id) {
            self.kinds[at].has_folder = Some(exists);
        }
    }

    pub(super) fn retire(&mut self, id: KindId) {
        let Some(at) = self.kind_index(id) else { return };
        self.hand_back_where(|task| task.kind == id);
        for held in self.attempts.values_mut() {
            if let State::Sent { task, recalled } = &mut held.state
                && task.kind == id
            {
                *recalled = Recalled::ByParent;
            }
        }
        self.kinds.remove(at);
        self.links.iter_mut().for_each(|link| drop(link.credit.remove(at)));
        self.tell_children(Down::Retire(id));
    }

    pub(super) fn requested(&mut self, link: LinkId, request: Request) {
        if let Some(at) = self.kind_index(request.kind)
            && self.kinds[at].round == request.round
        {
            self.links[link].credit[at].update(self.now, request);
        }
    }

    pub(super) fn receive(&mut self, task: Arc<Task>, held: Duration) {
        self.cache.pin(task.spec.blobs());
        let Some(at) = self.kind_index(task.kind) else { return self.hand_back(&task) };
        let is_new = !self.attempts.contains_key(&task.id);
        match task.route {
            None if self.kinds[at].demand.receive(self.now, held) && is_new => {
                enqueue(&mut self.kinds[at].buffer, task);
            }
            Some(node) if node == self.me.id() && is_new => enqueue(&mut self.own.placed, task),
            Some(node) if is_new => match self.members.get(&node).and_then(|route| route.paths.newest()) {
                Some(link) => enqueue(&mut self.links[link].placed, task),
                None => self.hand_back(&task),
            },
            _ => self.hand_back(&task),
        }
    }

    /// Whether this node's own slots can run the kind, now or once they are free.
    pub(super) fn runs_here(&self, at: usize) -> bool {
        let state = &self.kinds[at];
        state.accepted
            && state.has_folder == Some(true)
            && self.last_start(state).is_none_or(|last| self.now < last)
    }

    fn last_start(&self, state: &KindState) -> Option<Time> {
        let lasts = state.kind.lasts.unwrap_or_default();
        self.own.ends.map(|ends| Time(ends.0.saturating_sub((Time::ZERO + lasts).0)))
    }

    pub(super) fn ability_deadline(&self) -> Option<Time> {
        self.kinds.iter().filter_map(|state| self.last_start(state)).filter(|&last| last > self.now).min()
    }

    pub(super) fn is_able(&self, at: usize) -> bool {
        let relays = || self.links.iter().any(|(_, link)| link.credit[at].request.able);
        !self.leaving && self.me.trouble.is_none() && (self.runs_here(at) || relays())
    }

    pub(super) fn hand_back_unrunnable(&mut self) {
        for at in 0..self.kinds.len() {
            let id = self.kinds[at].id;
            if !self.kinds[at].buffer.is_empty() && !self.is_able(at) {
                self.hand_back_where(|task| task.kind == id);
            }
            if !self.own.placed.is_empty() && !self.runs_here(at) {
                let me = self.me.id();
                self.hand_back_where(|task| task.kind == id && task.route == Some(me));
            }
        }
    }

    /// Every task that waits at this node.
    pub(super) fn buffered(&self) -> impl Iterator<Item = &Arc<Task>> {
        let pulled = self.kinds.iter().flat_map(|kind| &kind.buffer);
        pulled.chain(&self.own.placed).chain(self.links.iter().flat_map(|(_, link)| &link.placed))
    }

    pub(super) fn take_buffered(&mut self, pick: impl Fn(&Task) -> bool) -> Vec<Arc<Task>> {
        let pulled = self.kinds.iter_mut().map(|kind| &mut kind.buffer);
        let queues =
            pulled.chain([&mut self.own.placed]).chain(self.links.iter_mut().map(|link| &mut link.placed));
        let mut taken = Vec::new();
        for queue in queues {
            queue.retain(|task| {
                let is_picked = pick(task);
                taken.extend(is_picked.then(|| task.clone()));
                !is_picked
            });
        }
        taken
    }

    pub(super) fn hand_back_where(&mut self, pick: impl Fn(&Task) -> bool) {
        self.take_buffered(pick).iter().for_each(|task| self.hand_back(task));
    }

    pub(super) fn hand_back(&mut self, task: &Task) {
        self.cache.unpin(self.now, task.spec.blobs());
        self.tell_parent(Up::Returned(task.id));
    }
}
