//! The root's side of leased holds.

use crate::memo;
pub use crate::memo::Seat;
use crate::policy::{Decision, Decisions, View};
use sapwood_protocol::{Command, Hold, HoldId, NodeId, Slots, Time};
use std::time::Duration;

/// Ids begin with the root's epoch, as nodes keep holds across its restarts.
pub struct HoldIds(HoldId);

impl HoldIds {
    pub fn new(epoch: u32) -> HoldIds {
        HoldIds(u64::from(epoch) << 40)
    }

    pub fn next(&mut self) -> HoldId {
        self.0 += 1;
        self.0
    }
}

pub fn width_of(seats: &[Seat]) -> u32 {
    seats.iter().map(|seat| seat.copies).sum()
}

/// Slots on several nodes, held under one id.
#[derive(Clone, Debug)]
pub struct Claim {
    pub id: HoldId,
    /// Of one copy.
    pub needs: Slots,
    pub seats: Vec<Seat>,
    pub renew_at: Time,
}

impl Claim {
    pub fn new(id: HoldId, needs: Slots, seats: Vec<Seat>) -> Claim {
        Claim { id, needs, seats, renew_at: Time::ZERO }
    }

    pub fn restore(saved: &memo::Claim) -> Claim {
        Claim::new(saved.id, saved.needs.clone(), saved.seats.clone())
    }

    pub fn memo(&self) -> memo::Claim {
        memo::Claim { id: self.id, needs: self.needs.clone(), seats: self.seats.clone() }
    }

    pub fn uses(&self, node: NodeId) -> bool {
        self.seats.iter().any(|seat| seat.worker.node == node)
    }

    pub fn slots_of(&self, seat: &Seat) -> Slots {
        self.needs.times(seat.copies.into())
    }

    /// `terms` gives, for a seat and its number, how many copies' slots to hold and [`Hold::ranks`].
    pub fn send(
        &mut self,
        view: &View,
        out: &mut Decisions,
        due: Time,
        terms: impl Fn(usize, &Seat) -> (u32, Option<u32>),
    ) {
        let lease = (2 * view.timing.silence).max(Duration::from_secs(2));
        self.renew_at = view.now + lease / 4;
        for (at, seat) in self.seats.iter().enumerate() {
            let (copies, ranks) = terms(at, seat);
            let slots = self.needs.times(copies.into());
            if copies > 0 {
                let hold = Hold { id: self.id, slots, due_in: due - view.now, lease, ranks };
                out.push(Decision::Command(seat.worker.node, Command::Hold(hold)));
            }
        }
    }

    pub fn tell(&self, out: &mut Decisions, command: fn(HoldId) -> Command) {
        self.seats.iter().for_each(|seat| out.push(Decision::Command(seat.worker.node, command(self.id))));
    }
}

/// A saved Unix time on this root's clock, or its start if that is later.
pub fn from_unix(view: &View, unix: f64) -> Time {
    Time::from_secs_f64((unix - view.timing.unix_time(Time::ZERO)).max(0.0))
}
