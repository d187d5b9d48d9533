//! Slots kept for the wide task that starts next. Until it is due, nodes fill them with what will end in time.

use super::TaskKey;
use super::floor::{Floor, NEVER, Plot, Tenant};
use super::holds::{Claim, Seat, from_unix};
use crate::memo::{self, Memo, Memos};
use crate::scheduler::Core;
use sapwood_protocol::{Command, NodeId, Slots, Time};
use std::collections::BTreeMap;
use std::time::Duration;

/// A reservation stays on its nodes for this long, and for twice as long after each move. Were it free to follow
/// whichever nodes look best, those that it left would fill up again and none might ever drain.
const STAY_MIN: Duration = Duration::from_millis(500);
/// Nodes are told of a new due time once it is off by this much, or by a tenth of the time left.
const DRIFT_MIN: Duration = Duration::from_millis(20);

struct Saved {
    currency: String,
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
        core: &Core,
        floor: &Floor,
        currency: &str,
        key: TaskKey,
        claim: Claim,
        moved: Option<&Reservation>,
    ) -> Reservation {
        let due = floor.clears(&claim, |tenant| tenant.ends).unwrap_or(NEVER);
        let stay = moved.map_or(STAY_MIN, |it| if it.is_ripe { it.stay } else { it.stay.saturating_mul(2) });
        let saved = Saved { currency: currency.to_owned(), key, claim, due: None };
        Reservation { stay, stays_until: core.now + stay, ..Reservation::of(saved, due, core.now) }
    }

    fn of(saved: Saved, due: Time, since: Time) -> Reservation {
        let (stay, stays_until) = (STAY_MIN, since + STAY_MIN);
        let (is_saved, is_ripe, binds_gangs) = (false, false, false);
        Reservation { saved, due, told: NEVER, is_saved, since, stay, stays_until, is_ripe, binds_gangs }
    }

    pub fn restore(core: &Core, memos: &Memos) -> BTreeMap<String, Reservation> {
        let restore = |saved: Saved| {
            let due = saved.due.map_or(NEVER, |due| from_unix(core, due));
            // What ran before the restart has its start clipped to zero, and must count as older.
            let reservation =
                Reservation { told: due, is_saved: true, ..Reservation::of(saved, due, Time(1)) };
            (reservation.saved.currency.clone(), reservation)
        };
        let saved = memos.reservations.iter().map(|(currency, it)| Saved {
            currency: currency.clone(),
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
    pub fn update(&mut self, core: &Core, floor: &Floor) -> bool {
        // Pulled tasks that came later cannot put it off, or those that overrun would let in more without end.
        let is_filler = |tenant: &Tenant| tenant.gang.is_none() && tenant.since >= self.since;
        let ends = |tenant: &Tenant| if is_filler(tenant) { tenant.ends.min(self.due) } else { tenant.ends };
        let Some(due) = floor.clears(&self.saved.claim, ends) else { return false };
        if self.due == NEVER {
            self.since = core.now;
        }
        self.due = due;
        self.is_ripe = floor.clears(&self.saved.claim, |tenant| tenant.ends) == Some(core.now);
        true
    }

    /// Takes from `free` what a task that lasts until `ends` must leave alone on this node.
    pub fn keep_back(&self, plot: &Plot, ends: Time, free: &mut Slots) {
        let claim = &self.saved.claim;
        let seat = claim.seats.iter().find(|seat| seat.worker.node == plot.member.id());
        if let Some(seat) = seat.filter(|_| ends > self.due || self.due == NEVER) {
            let mut spare = plot.free_beside(|tenant| tenant.ends > self.due);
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
    pub fn renew(&mut self, core: &mut Core) {
        let (now, due, told) = (core.now, self.due.max(core.now), self.told.max(core.now));
        let has_drifted = (due - told).max(told - due) > DRIFT_MIN.max((due.min(told) - now) / 10);
        if due == NEVER && told != NEVER {
            self.saved.claim.tell(core, Command::Unhold);
        } else if due != NEVER && (has_drifted || self.saved.claim.renew_at <= now) {
            self.saved.claim.send(core, due, |_, seat| (seat.copies, None));
        } else if self.is_saved {
            return;
        }
        if !self.is_saved || (due == NEVER) != (told == NEVER) {
            self.saved.due = (due != NEVER).then(|| core.unix_time(due));
            core.save(Memo::Reservation(self.saved.currency.clone(), Some(Box::new(self.memo()))));
        }
        (self.told, self.is_saved) = (due, true);
    }

    /// A successor takes over the memo.
    pub fn release(self, core: &mut Core, is_last: bool) {
        if self.told != NEVER {
            self.saved.claim.tell(core, Command::Unhold);
        }
        if is_last {
            core.save(Memo::Reservation(self.saved.currency.clone(), None));
        }
    }

    fn memo(&self) -> memo::Reservation {
        memo::Reservation { task: self.saved.key, claim: self.saved.claim.memo(), due: self.saved.due }
    }
}
