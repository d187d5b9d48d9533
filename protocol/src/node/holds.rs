//! Slots that the root has claimed for a wide task.

use super::Machine;
use super::attempts::State;
use crate::{Answer, Hold, HoldId, Slots, Task, Time, Up};
use std::time::Duration;

const HOLDS_MAX: usize = 4096;

pub struct HoldState {
    hold: Hold,
    due: Time,
    lapses: Time,
    /// What it has taken from the free slots, less what its copies now use.
    pub locked: Option<Slots>,
    granted: bool,
    gone: bool,
}

fn waits_for(task: &Task, hold: HoldId) -> bool {
    task.gang.as_ref().is_some_and(|(id, _)| *id == hold)
}

impl Machine {
    pub(super) fn hold(&mut self, hold: Hold) {
        let (due, lapses) = (self.now + hold.due_in, self.now + hold.lease);
        let is_full = self.own.holds.len() == HOLDS_MAX;
        match self.own.holds.iter_mut().find(|state| state.hold.id == hold.id) {
            // The grant is repeated, in case a broken link swallowed it.
            Some(state) => (state.hold, state.due, state.lapses, state.granted) = (hold, due, lapses, false),
            None if is_full => {}
            None => self.own.holds.push(HoldState {
                hold,
                due,
                lapses,
                locked: None,
                granted: false,
                gone: false,
            }),
        }
    }

    pub(super) fn unhold(&mut self, id: HoldId) {
        if let Some(at) = self.own.holds.iter().position(|state| state.hold.id == id) {
            self.own.holds.remove(at).locked.iter().for_each(|locked| self.own.free.add(locked));
        }
        let me = self.me.id();
        self.hand_back_where(|task| waits_for(task, id) && task.route == Some(me));
    }

    pub(super) fn go(&mut self, id: HoldId) {
        let Some(at) = self.own.holds.iter().position(|state| state.hold.id == id) else { return };
        let Some(locked) = self.own.holds[at].locked.take() else { return };
        let mut left = locked.clone();
        self.own.free.add(&locked);
        let me = self.me.id();
        for task in self.take_buffered(|task| waits_for(task, id) && task.route == Some(me)) {
            match self.kind_index(task.kind).map(|kind| self.kinds[kind].kind.clone()) {
                Some(kind) if left.fits(&kind.needs) && self.has_inputs(&task) => {
                    left.subtract(&kind.needs);
                    self.start(task, kind, true);
                }
                _ => self.hand_back(&task),
            }
        }
        self.own.free.subtract(&left);
        self.own.holds[at].locked = Some(left);
        self.own.holds[at].gone = true;
    }

    /// A root that was away gets a full lease to claim its holds again. But it has given up the tasks that had yet
    /// to start, and their locks would only keep the next try waiting.
    pub(super) fn renew_holds(&mut self) {
        while let Some(unused) =
            self.own.holds.iter().find(|it| it.hold.ranks.is_some_and(|n| n > 0) && !it.gone)
        {
            self.unhold(unused.hold.id);
        }
        self.own.holds.iter_mut().for_each(|state| state.lapses = self.now + state.hold.lease);
    }

    pub(super) fn hold_deadline(&self) -> Option<Time> {
        self.own.holds.iter().map(|state| state.lapses).min().filter(|_| self.context.rooted)
    }

    pub(super) fn tend_holds(&mut self) {
        while self.context.rooted
            && let Some(lapsed) = self.own.holds.iter().find(|state| state.lapses <= self.now)
        {
            self.unhold(lapsed.hold.id);
        }
        for at in 0..self.own.holds.len() {
            let state = &mut self.own.holds[at];
            let (id, Some(ranks)) = (state.hold.id, state.hold.ranks) else { continue };
            if state.locked.is_none() && self.own.free.fits(&state.hold.slots) {
                self.own.free.subtract(&state.hold.slots);
                state.locked = Some(state.hold.slots.clone());
            }
            if state.locked.is_none() || state.granted || state.gone {
                continue;
            }
            let ready = self.own.placed.iter().filter(|task| waits_for(task, id) && self.has_inputs(task));
            if ready.count() >= ranks as usize {
                self.own.holds[at].granted = true;
                self.tell_parent(Up::Answer(Answer::Granted { hold: id, node: self.me.id() }));
            }
        }
    }

    /// How many such tasks can start without keeping any hold waiting past its time.
    pub(super) fn room_beside_holds(&self, needs: &Slots, estimate: Option<Duration>) -> u64 {
        let pending = || self.own.holds.iter().filter(|state| state.locked.is_none());
        let ends = estimate.map(|estimate| self.now + estimate);
        let overrun = pending().filter(|state| ends.is_none_or(|ends| ends > state.due));
        let room = overrun.map(|state| {
            let mut spare = self.own.free.clone();
            for held in self.attempts.values() {
                if let State::Running { task, kind, since, .. } = &held.state
                    && task.estimate.is_some_and(|it| (self.now..=state.due).contains(&(*since + it)))
                {
                    spare.add(&kind.needs);
                }
            }
            pending()
                .filter(|other| other.due <= state.due)
                .for_each(|other| spare.subtract(&other.hold.slots));
            spare.room_for(needs)
        });
        room.min().unwrap_or(u64::MAX)
    }
}
