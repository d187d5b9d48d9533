//! What a driver remembers from one turn to the next.

use crate::executor::Finished;
use sapwood_protocol::{Blob, Time};
use std::collections::VecDeque;

#[derive(Default)]
pub struct Pending {
    /// When to look again whether the disk has room.
    pub(super) paused_until: Option<Time>,
    /// Tasks that SIGTERM has ended, and until when they wait to see whether the node gets it too.
    pub(super) terminated: VecDeque<(Time, Finished)>,
    /// Lost blobs that the upstream has not been told of, and why each is lost.
    pub(super) unreadable: Vec<(Blob, String)>,
}

impl Pending {
    /// When the driver must settle, whatever the machine's own deadline is.
    pub fn next_deadline(&self) -> Option<Time> {
        self.paused_until.into_iter().chain(self.terminated.front().map(|(until, _)| *until)).min()
    }
}
