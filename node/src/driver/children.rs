//! Which child is on which link.

use sapwood_protocol::node::CHILDREN_MAX;
use sapwood_protocol::{LinkId, NodeId};

/// By link. A link's id is used again once its child has gone.
pub struct ChildTable<C>(Vec<Option<(NodeId, C)>>);

impl<C> Default for ChildTable<C> {
    fn default() -> Self {
        ChildTable(Vec::new())
    }
}

impl<C> ChildTable<C> {
    pub fn get(&self, link: LinkId) -> Option<&C> {
        self.0.get(link.0 as usize)?.as_ref().map(|(_, child)| child)
    }

    pub fn get_mut(&mut self, link: LinkId) -> Option<&mut C> {
        self.0.get_mut(link.0 as usize)?.as_mut().map(|(_, child)| child)
    }

    pub fn find(&self, pick: impl Fn(NodeId, &C) -> bool) -> Option<LinkId> {
        let at = self.0.iter().position(|slot| slot.as_ref().is_some_and(|(node, child)| pick(*node, child)));
        at.map(|at| LinkId(at as u32))
    }

    /// The lowest id not in use, or `None` with [`CHILDREN_MAX`] children.
    pub fn free_link(&self) -> Option<LinkId> {
        let at = self.0.iter().position(Option::is_none).unwrap_or(self.0.len());
        (at < CHILDREN_MAX).then_some(LinkId(at as u32))
    }

    pub fn insert(&mut self, link: LinkId, node: NodeId, child: C) {
        self.0.resize_with(self.0.len().max(link.0 as usize + 1), || None);
        self.0[link.0 as usize] = Some((node, child));
    }

    pub fn remove(&mut self, link: LinkId) -> Option<(NodeId, C)> {
        self.0.get_mut(link.0 as usize)?.take()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut C> {
        self.0.iter_mut().flatten().map(|(_, child)| child)
    }

    pub fn into_values(self) -> impl Iterator<Item = C> {
        self.0.into_iter().flatten().map(|(_, child)| child)
    }
}
