//! The nodes whose links broke without a goodbye.

use crate::state::nodes::NodeState;
use sapwood_protocol::{Member, Time};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

const LISTED_FOR: Duration = Duration::from_secs(24 * 3600);
const LISTED_MAX: usize = 100;

pub struct Loss {
    pub member: Arc<Member>,
    pub name: Arc<str>,
    pub at: Time,
}

#[derive(Default)]
pub struct Lost(VecDeque<Loss>);

impl Lost {
    pub(super) fn add(&mut self, node: &NodeState, now: Time) {
        self.0.truncate(LISTED_MAX - 1);
        self.0.push_front(Loss { member: node.member.clone(), name: node.name.clone(), at: now });
    }

    /// A node is back, or one that was started in its place.
    pub(super) fn found(&mut self, member: &Member) {
        self.0.retain(|loss| loss.member.id() != member.id() && *loss.name != *member.name);
    }

    /// The latest first.
    pub fn listed(&self, now: Time) -> impl Iterator<Item = &Loss> {
        self.0.iter().take_while(move |loss| now < loss.at + LISTED_FOR)
    }
}
