//! What the machine has decided, until the driver takes it.

use crate::node::api::Action;
use crate::{Down, LinkId, Up};
use std::collections::VecDeque;

#[derive(Default)]
pub struct Outbox {
    actions: VecDeque<Action>,
    has_parent: bool,
}

impl Outbox {
    pub fn set_has_parent(&mut self, has_parent: bool) {
        self.has_parent = has_parent;
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    /// Dropped while there is no parent: attaching repeats all that still matters.
    pub fn up(&mut self, message: Up) {
        if self.has_parent {
            self.act(Action::Up(message));
        }
    }

    pub fn down(&mut self, links: impl IntoIterator<Item = LinkId>, message: Down) {
        self.actions.extend(links.into_iter().map(|link| Action::Down(link, message.clone())));
    }

    pub fn pop(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn is_empty(&self) -> bool {
        self.actions.is_empty()
    }
}
