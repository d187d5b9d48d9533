//! Lanes, and what the scheduler tells about them.

use crate::{LinkId, Time};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    Down,
    Up,
}

/// One direction of the link to one child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane {
    pub link: LinkId,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LinkEstimate {
    /// With the uplink to itself; `None` until some bytes have moved.
    pub bytes_per_s: Option<f64>,
    /// The least round trip.
    pub rtt: Duration,
    /// The share of the parent's packets that were lately lost; `None` until enough were sent to tell.
    pub loss: Option<f64>,
}

/// A stretch in which a lane moved one transfer without a break.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    pub lane: Lane,
    pub from: Time,
    pub to: Time,
    /// It ended because the turn went to another lane.
    pub shelved: bool,
}

/// Results go before inputs, or a child would fill up with them.
pub fn lanes_of(link: LinkId) -> [Lane; 2] {
    [Direction::Up, Direction::Down].map(|direction| Lane { link, direction })
}

/// A link's place in the order of service. The least is the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub(super) key: u64,
    pub link: LinkId,
}
