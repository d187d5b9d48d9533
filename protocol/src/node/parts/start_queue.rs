//! The order in which kinds get the node's own slots.
//!
//! Kinds that need the same things, in whatever amounts, form a group. Once a task holds slots back, nothing
//! behind it in its group can fit, so the rest of the group is passed over in one step.

use super::changes::Marks;
use crate::node::api::{Violation, ensure};
use crate::{KindId, Slots, Task};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The least goes first.
pub type Urgency = ((Reverse<i64>, u64), u64);

pub fn urgency(task: &Task) -> Urgency {
    (task.priority.key(), task.id.serial)
}

#[derive(Default)]
struct Group {
    names: Vec<String>,
    /// Kinds with a task that is ready, by that task.
    waiting: BTreeSet<(Urgency, KindId)>,
    /// The other kinds, whose requests tell of the free slots.
    asking: BTreeSet<KindId>,
    is_closed: bool,
}

impl Group {
    fn insert(&mut self, kind: KindId, ready: Option<Urgency>) {
        match ready {
            Some(ready) => self.waiting.insert((ready, kind)),
            None => self.asking.insert(kind),
        };
    }

    fn remove(&mut self, kind: KindId, ready: Option<Urgency>) {
        match ready {
            Some(ready) => self.waiting.remove(&(ready, kind)),
            None => self.asking.remove(&kind),
        };
    }

    fn len(&self) -> usize {
        self.waiting.len() + self.asking.len()
    }
}

/// Holds the kinds that can run here.
#[derive(Default)]
pub struct StartQueue {
    groups: Vec<Group>,
    /// Each kind's group, and its first task that is ready.
    kinds: FxHashMap<KindId, (usize, Option<Urgency>)>,
    skipped: Vec<(usize, Urgency, KindId)>,
    /// The free slots that the requests tell of.
    reported: Slots,
}

impl StartQueue {
    pub fn set(&mut self, kind: KindId, needs: &Slots, ready: Option<Urgency>) {
        let group = match self.kinds.get(&kind) {
            Some(&(_, old)) if old == ready => return,
            Some(&(group, old)) => {
                self.groups[group].remove(kind, old);
                group
            }
            None => self.group_for(needs),
        };
        self.groups[group].insert(kind, ready);
        self.kinds.insert(kind, (group, ready));
    }

    fn group_for(&mut self, needs: &Slots) -> usize {
        let names = || needs.iter().filter(|&(_, need)| need > 0).map(|(name, _)| name);
        self.groups.iter().position(|group| group.names.iter().eq(names())).unwrap_or_else(|| {
            let at = self.groups.iter().position(|group| group.len() == 0).unwrap_or(self.groups.len());
            self.groups.resize_with(self.groups.len().max(at + 1), Group::default);
            self.groups[at].names = names().map(String::from).collect();
            at
        })
    }

    pub fn remove(&mut self, kind: KindId) {
        if let Some((group, ready)) = self.kinds.remove(&kind) {
            self.groups[group].remove(kind, ready);
        }
    }

    /// The kind's first task that is ready and waits for a slot.
    pub fn waiting(&self, kind: KindId) -> Option<Urgency> {
        self.kinds.get(&kind)?.1
    }

    /// The most urgent kind that has not been passed over since [`StartQueue::rewind`].
    pub fn first(&self) -> Option<KindId> {
        let open = self.groups.iter().filter(|group| !group.is_closed);
        open.filter_map(|group| group.waiting.first()).min().map(|&(_, kind)| kind)
    }

    pub fn skip_kind(&mut self, kind: KindId) {
        if let Some(&(group, Some(ready))) = self.kinds.get(&kind) {
            self.groups[group].waiting.remove(&(ready, kind));
            self.skipped.push((group, ready, kind));
        }
    }

    pub fn skip_group(&mut self, kind: KindId) {
        if let Some(&(group, _)) = self.kinds.get(&kind) {
            self.groups[group].is_closed = true;
        }
    }

    pub fn rewind(&mut self) {
        self.groups.iter_mut().for_each(|group| group.is_closed = false);
        self.skipped.drain(..).for_each(|(group, ready, kind)| self.groups[group].insert(kind, Some(ready)));
    }

    pub fn has_reported(&self, free: &Slots) -> bool {
        self.reported == *free
    }

    /// Marks the kinds whose room may differ from what it was at the last call.
    pub fn report(&mut self, free: &Slots, is_reserved: bool, changed: &mut Marks<KindId>) {
        if !is_reserved && self.has_reported(free) {
            return;
        }
        for group in &self.groups {
            let amounts = || group.names.iter().map(|name| (self.reported.get(name), free.get(name)));
            let has_room = amounts().all(|(old, _)| old > 0) || amounts().all(|(_, new)| new > 0);
            if has_room && (is_reserved || amounts().any(|(old, new)| old != new)) {
                changed.mark_all(group.asking.iter().copied());
            }
        }
        free.iter().for_each(|(name, amount)| self.reported.set(name, amount));
    }

    pub fn validate(&self) -> Result<(), Violation> {
        let is_queued = |(&kind, &(group, ready)): (&KindId, &(usize, Option<Urgency>))| match ready {
            Some(ready) => self.groups[group].waiting.contains(&(ready, kind)),
            None => self.groups[group].asking.contains(&kind),
        };
        let is_exact = self.groups.iter().map(Group::len).sum::<usize>() == self.kinds.len();
        ensure(is_exact && self.kinds.iter().all(is_queued), "start queue", "a kind is not in its group")
    }
}
