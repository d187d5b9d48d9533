//! Admitting children, and the wires to them.

use super::{Hub, Inner};
use crate::wire::{Heard, Wire};
use sapwood_protocol::node::{CHILDREN_MAX, Event};
use sapwood_protocol::{Down, Hello, LinkId, NodeId, Up};
use sapwood_transport::{self as net, Peer, Role};
use std::time::Duration;
use tokio::task::JoinSet;

const HELLO_PATIENCE: Duration = Duration::from_secs(60);

pub struct Child {
    pub wire: Wire<Down>,
    node: NodeId,
    serial: u64,
}

#[derive(Default)]
pub struct Children {
    slots: Vec<Option<Child>>,
    serials: u64,
    greetings: JoinSet<()>,
}

impl Children {
    pub fn get(&self, link: LinkId) -> Option<&Child> {
        self.slots.get(link.0 as usize)?.as_ref()
    }

    pub fn send(&mut self, link: LinkId, message: Down) {
        if let Some(Some(child)) = self.slots.get_mut(link.0 as usize) {
            child.wire.send(message);
        }
    }

    fn find(&self, pick: impl Fn(&Child) -> bool) -> Option<LinkId> {
        self.slots.iter().position(|slot| slot.as_ref().is_some_and(&pick)).map(|at| LinkId(at as u32))
    }

    pub async fn close(self) {
        let closing: JoinSet<()> =
            self.slots.into_iter().flatten().map(|child| child.wire.finish()).collect();
        closing.join_all().await;
    }
}

impl Hub {
    /// Takes a peer that has dialled this node as a child, if its ticket allows that.
    pub fn admit(&mut self, mut peer: Peer) {
        if peer.role != Role::Node {
            return net::refuse(
                &peer.connection,
                "only a node ticket can join here; clients talk to the root",
            );
        }
        while self.children.greetings.try_join_next().is_some() {}
        if self.children.greetings.len() >= CHILDREN_MAX {
            return;
        }
        let mailbox = self.mailbox.clone();
        self.children.greetings.spawn(async move {
            match tokio::time::timeout(HELLO_PATIENCE, peer.reader.next()).await {
                Ok(Ok(hello)) => drop(mailbox.send(Inner::Greeted(Box::new(peer), hello)).await),
                Ok(Err(error)) => {
                    let reason = format!("a node ticket can only join the pool, and {error}");
                    net::refuse(&peer.connection, &reason);
                }
                Err(_) => {}
            }
        });
    }

    pub(super) fn adopt_child(&mut self, peer: Peer, hello: Hello) {
        let context = self.machine.context();
        if context.revoked.contains(&peer.ticket) {
            return net::refuse(&peer.connection, "the ticket has been revoked");
        }
        if hello.node == self.machine.member().id() {
            return net::refuse(
                &peer.connection,
                "the parent has this node's identity; give each its own --state",
            );
        }
        if context.ancestors.iter().any(|ancestor| ancestor.node == hello.node) {
            return;
        }
        if let Some(old) = self.children.find(|child| child.node == hello.node) {
            self.refuse_child(
                old,
                "another process has joined with this node's identity; give each its own --state",
            );
        }
        let slots = &mut self.children.slots;
        let at = slots.iter().position(Option::is_none).unwrap_or(slots.len());
        if at >= CHILDREN_MAX {
            return net::refuse(&peer.connection, &format!("a node takes at most {CHILDREN_MAX} children"));
        }
        slots.resize_with(slots.len().max(at + 1), || None);
        self.children.serials += 1;
        let (link, serial, rtt) = (LinkId(at as u32), self.children.serials, peer.connection.min_rtt());
        let wrap = move |heard| Inner::Child { link, serial, heard };
        let wire = Wire::spawn(peer, self.store.clone(), self.clock, self.mailbox.clone(), wrap);
        self.children.slots[at] = Some(Child { wire, node: hello.node, serial });
        self.step(Event::ChildJoined { link, hello, rtt });
    }

    pub(super) fn hear_child(&mut self, link: LinkId, serial: u64, heard: Heard<Up>) {
        let Some(child) = self.children.get(link).filter(|child| child.serial == serial) else { return };
        match heard {
            Heard::Messages(messages) => {
                let (now, rtt) = (self.clock.now(), child.wire.connection.min_rtt());
                self.machine.port_mut().observe_rtt(link, rtt);
                messages
                    .into_iter()
                    .for_each(|message| self.machine.step(now, Event::FromChild(link, message)));
            }
            Heard::Data { data, bytes, arrived } => self.data_from_child(link, data, &bytes, arrived),
            Heard::Unreadable(blob, error) => self.lose_blob(blob, error.to_string()),
            Heard::Lost(error) => {
                tracing::debug!("link to child {:016x}: {error}", child.node.0);
                self.drop_child(link);
            }
        }
    }

    pub(super) fn refuse_child(&mut self, link: LinkId, reason: &str) {
        if let Some(child) = self.children.get(link) {
            net::refuse(&child.wire.connection, reason);
            self.drop_child(link);
        }
    }

    fn drop_child(&mut self, link: LinkId) {
        self.children.slots[link.0 as usize] = None;
        self.step(Event::ChildLost(link));
    }

    /// Call it when the list of revoked tickets may have changed.
    pub fn expel_revoked(&mut self) {
        while let Some(link) =
            self.children.find(|child| self.machine.context().revoked.contains(&child.wire.ticket))
        {
            self.refuse_child(link, "the ticket has been revoked");
        }
    }

    pub fn has_children(&self) -> bool {
        self.children.find(|_| true).is_some()
    }

    /// Sends each child what has gathered for it, as one list.
    pub fn flush(&mut self) {
        self.children.slots.iter_mut().flatten().for_each(|child| child.wire.flush());
    }
}
