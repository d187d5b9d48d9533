//! The nodes of the pool, as they describe themselves.

use sapwood_protocol::{Kind, Member, NodeId, Time};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;

pub struct NodeState {
    pub member: Arc<Member>,
    /// Its own, with a suffix if another node had that first.
    pub name: Arc<str>,
    /// When it must have finished its tasks.
    pub ends: Option<Time>,
    /// When its link broke. It is remembered for a while, as its results may still come.
    pub left: Option<Time>,
}

impl NodeState {
    pub fn id(&self) -> NodeId {
        self.member.id()
    }

    pub fn has_slots(&self) -> bool {
        self.member.slots.slot_total() > 0
    }

    pub fn can_run(&self, kind: &Kind, now: Time) -> bool {
        let has_time = self.ends.is_none_or(|ends| now + kind.lasts.unwrap_or_default() < ends);
        self.left.is_none() && has_time && self.member.accepts(kind)
    }
}

#[derive(Default)]
pub struct Nodes {
    all: BTreeMap<NodeId, NodeState>,
    /// Of those that are connected.
    names: BTreeSet<(Arc<str>, NodeId)>,
    paused: BTreeSet<NodeId>,
}

impl Index<&NodeId> for Nodes {
    type Output = NodeState;

    fn index(&self, id: &NodeId) -> &NodeState {
        &self.all[id]
    }
}

impl Nodes {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn get(&self, id: &NodeId) -> Option<&NodeState> {
        self.all.get(id)
    }

    pub fn contains(&self, id: &NodeId) -> bool {
        self.all.contains_key(id)
    }

    /// In order of id, with those that left a short while ago.
    pub fn iter(&self) -> impl Iterator<Item = &NodeState> {
        self.all.values()
    }

    pub fn connected(&self) -> impl Iterator<Item = &NodeState> {
        self.iter().filter(|node| node.left.is_none())
    }

    /// The name of each connected node that takes no tasks for now, and why.
    pub fn paused(&self) -> impl Iterator<Item = (&str, &str)> {
        self.paused
            .iter()
            .filter_map(|id| self.get(id))
            .filter_map(|it| Some((&*it.name, it.member.trouble.as_deref()?)))
    }

    pub fn has_absent(&self) -> bool {
        self.names.len() < self.all.len()
    }

    pub fn name_of(&self, id: NodeId) -> Arc<str> {
        self.get(&id).map_or_else(|| format!("{:016x}", id.0).into(), |node| node.name.clone())
    }

    /// Returns whether it has joined, and not only changed.
    pub fn seen(&mut self, member: Arc<Member>, now: Time) -> bool {
        let (id, own_name) = (member.id(), Arc::<str>::from(member.name.as_str()));
        let known = self.all.remove(&id);
        known.iter().for_each(|known| _ = self.names.remove(&(known.name.clone(), id)));
        let mut namesakes =
            self.names.range((own_name.clone(), NodeId(0))..=(own_name.clone(), NodeId(u64::MAX)));
        let name = match &known {
            Some(known) if known.member.name == member.name => known.name.clone(),
            _ if namesakes.next().is_some() => format!("{own_name}~{:04x}", id.0 & 0xffff).into(),
            _ => own_name,
        };
        let has_joined = known.is_none_or(|node| node.left.is_some() || node.member.worker != member.worker);
        self.names.insert((name.clone(), id));
        _ = if member.trouble.is_some() { self.paused.insert(id) } else { self.paused.remove(&id) };
        self.all
            .insert(id, NodeState { ends: member.ends_in.map(|left| now + left), member, name, left: None });
        has_joined
    }

    pub fn leave(&mut self, id: NodeId, now: Time) {
        if let Some(node) = self.all.get_mut(&id) {
            node.left = Some(now);
            self.paused.remove(&id);
            self.names.remove(&(node.name.clone(), id));
        }
    }

    /// Forgets the nodes that left at a time that `is_long_ago` accepts.
    pub fn forget(&mut self, is_long_ago: impl Fn(Time) -> bool) {
        self.all.retain(|_, node| !node.left.is_some_and(&is_long_ago));
    }

    /// Whether the node went because its parent did, or by its own choice. Its tasks are not to blame for that.
    pub fn was_cut_off(&self, id: NodeId) -> bool {
        let Some(node) = self.get(&id).filter(|node| node.left.is_some()) else { return false };
        let parent = node.member.parent.and_then(|parent| self.get(&parent));
        node.member.draining || parent.is_some_and(|parent| parent.left.is_some())
    }
}
