//! Slots kept for the wide task that starts next. Until it is due, nodes fill them with what will end in time.

use super::holds::{Claim, Seat, from_unix};
use super::occupancy::{NEVER, NodeUse, Occupancy, Occupant};
use super::task::TaskKey;
use crate::memo::{self, Memo, Memos};
use crate::policy::{Decisions, View};
use sapwood_protocol::{Command, NodeId, Slots, Time};
use std::collections::BTreeMap;
use std::time::Duration;

/// A reservation stays on its nodes for this long, and for twice as long after each move. Were it free to follow
/// whichever nodes look best, those that it left would fill up again and none might ever drain.
const STAY_MIN: Duration = Duration::from_millis(500);
/// Nodes are told of a new due time once it is off by this much, or by a tenth of the time left.
const DRIFT_MIN: Duration = Duration::from_millis(20);

struct Saved {
    slot: String,
    key: TaskKey,
    claim: Claim,
    /// A Unix time.
    due: Option<f64>,
}

pub struct Reservation {
    saved: Saved,
    /// [`NEVER`] while it waits for a wide task with no estimate. Nodes then hold nothing back.
    pub due: Time,
    /// As the nodes have it.
    told: Time,
    is_saved: bool,
    since: Time,
    stay: Duration,
    stays_until: Time,
    /// Whether its slots are all free.
    is_ripe: bool,
    /// Whether later wide tasks must keep off its slots too.
    pub binds_gangs: bool,
}

impl Reservation {
    pub fn new(
        view: &View,
        occupancy: &Occupancy,
        slot: &str,
        key: TaskKey,
        claim: Claim,
        moved: Option<&Reservation>,
    ) -> Reservation {
        let due = occupancy.clears(&claim, |occupant| occupant.ends).unwrap_or(NEVER);
        let stay = moved.map_or(STAY_MIN, |it| if it.is_ripe { it.stay } else { it.stay.saturating_mul(2) });
        let saved = Saved { slot: slot.to_owned(), key, claim, due: None };
        Reservation { stay, stays_until: view.now + stay, ..Reservation::of(saved, due, view.now) }
    }

    fn of(saved: Saved, due: Time, since: Time) -> Reservation {
        let (stay, stays_until) = (STAY_MIN, since + STAY_MIN);
        let (is_saved, is_ripe, binds_gangs) = (false, false, false);
        Reservation { saved, due, told: NEVER, is_saved, since, stay, stays_until, is_ripe, binds_gangs }
    }

    pub fn restore(view: &View, memos: &Memos) -> BTreeMap<String, Reservation> {
        let restore = |saved: Saved| {
            let due = saved.due.map_or(NEVER, |due| from_unix(view, due));
            // What ran before the restart has its start clipped to zero, and must count as older.
            let reservation =
                Reservation { told: due, is_saved: true, ..Reservation::of(saved, due, Time(1)) };
            (reservation.saved.slot.clone(), reservation)
        };
        let saved = memos.reservations.iter().map(|(slot, it)| Saved {
            slot: slot.clone(),
            key: it.task,
            claim: Claim::restore(&it.claim),
            due: it.due,
        });
        saved.map(restore).collect()
    }

    pub fn key(&self) -> TaskKey {
        self.saved.key
    }

    pub fn claim(&self) -> &Claim {
        &self.saved.claim
    }

    pub fn is_for(&self, key: TaskKey, seats: &[Seat]) -> bool {
        self.saved.key == key && self.saved.claim.seats == seats
    }

    pub fn may_move(&self, now: Time) -> bool {
        self.is_ripe || self.stays_until <= now
    }

    pub fn stay(&mut self, now: Time) {
        self.stays_until = now + self.stay;
    }

    pub fn node_changed(&mut self, node: NodeId) {
        if self.saved.claim.uses(node) {
            self.saved.claim.renew_at = Time::ZERO;
        }
    }

    /// Works out when it is due. False if one of its nodes is gone.
    pub fn update(&mut self, view: &View, occupancy: &Occupancy) -> bool {
        // Pulled tasks that came later cannot put it off, or those that overrun would let in more without end.
        let is_filler = |occupant: &Occupant| occupant.gang.is_none() && occupant.since >= self.since;
        let ends = |occupant: &Occupant| {
            if is_filler(occupant) { occupant.ends.min(self.due) } else { occupant.ends }
        };
        let Some(due) = occupancy.clears(&self.saved.claim, ends) else { return false };
        if self.due == NEVER {
            self.since = view.now;
        }
        self.due = due;
        self.is_ripe = occupancy.clears(&self.saved.claim, |occupant| occupant.ends) == Some(view.now);
        true
    }

    /// Takes from `free` what a task that lasts until `ends` must leave alone on this node.
    pub fn keep_back(&self, node: &NodeUse, ends: Time, free: &mut Slots) {
        let claim = &self.saved.claim;
        let seat = claim.seats.iter().find(|seat| seat.worker.node == node.member.id());
        if let Some(seat) = seat.filter(|_| ends > self.due || self.due == NEVER) {
            let mut spare = node.free_beside(|occupant| occupant.ends > self.due);
            // With no due time there is no telling what ends first, so only what is free now is sure.
            if self.due == NEVER {
                spare = free.clone();
            }
            spare.subtract(&claim.slots_of(seat));
            let mut excess = free.clone();
            excess.subtract(&spare);
            free.subtract(&excess);
        }
    }

    /// Tells the nodes, if they are out of date or their lease runs low.
    pub fn renew(&mut self, view: &View, out: &mut Decisions) {
        let (now, due, told) = (view.now, self.due.max(view.now), self.told.max(view.now));
        let has_drifted = (due - told).max(told - due) > DRIFT_MIN.max((due.min(told) - now) / 10);
        if due == NEVER && told != NEVER {
            self.saved.claim.tell(out, Command::Unhold);
        } else if due != NEVER && (has_drifted || self.saved.claim.renew_at <= now) {
            self.saved.claim.send(view, out, due, |_, seat| (seat.copies, None));
        } else if self.is_saved {
            return;
        }
        if !self.is_saved || (due == NEVER) != (told == NEVER) {
            self.saved.due = (due != NEVER).then(|| view.timing.unix_time(due));
            out.save(Memo::Reservation(self.saved.slot.clone(), Some(Box::new(self.memo()))));
        }
        (self.told, self.is_saved) = (due, true);
    }

    /// A successor takes over the memo.
    pub fn release(self, out: &mut Decisions, is_last: bool) {
        if self.told != NEVER {
            self.saved.claim.tell(out, Command::Unhold);
        }
        if is_last {
            out.save(Memo::Reservation(self.saved.slot.clone(), None));
        }
    }

    fn memo(&self) -> memo::Reservation {
        memo::Reservation { task: self.saved.key, claim: self.saved.claim.memo(), due: self.saved.due }
    }
}
