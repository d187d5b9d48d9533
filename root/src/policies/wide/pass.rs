//! One pass over the queue: start what can start, and reserve for what starts next.

use super::floor::{Floor, NEVER, Plot};
use super::gang::Gang;
use super::holds::{Claim, Seat, width_of};
use super::queue::{StepQueue, Ticket};
use super::reservation::Reservation;
use super::{TaskKey, Wide, is_awaited, is_ready};
use crate::scheduler::Core;
use sapwood_protocol::{Slots, Time};
use sapwood_schedulers::batch::{Scheduler, Start};
use std::cmp::Reverse;
use std::collections::BTreeSet;

impl Wide {
    pub(super) fn pass(&mut self, core: &mut Core) {
        for (&key, gang) in &self.gangs {
            self.queue.adopt(core, &mut self.sites, key, gang);
        }
        if std::mem::take(&mut self.queue.is_stale) {
            self.queue.refresh(core, &self.sites);
        }
        self.queue.feed(core, &self.sites);
        let is_reserved_for_absent = self.reservations.values().any(|it| is_awaited(core, it.key()));
        if is_reserved_for_absent || self.queue.is_held_up(core) {
            return self.reservations.values_mut().for_each(|reservation| reservation.renew(core));
        }
        if !self.queue.has_waiting() && self.reservations.is_empty() {
            return;
        }
        let mut floor = Floor::survey(core, &self.sites, &self.gangs);
        let currencies: BTreeSet<String> =
            self.queue.markets.keys().chain(self.reservations.keys()).cloned().collect();
        for currency in currencies {
            self.queue.show(&currency, &floor, &self.sites, core.now);
            let has_unseated = self.start_all(core, &mut floor, &currency);
            self.reserve(core, &floor, &currency, has_unseated);
        }
    }

    fn scheduler(&mut self, currency: &str) -> Option<&mut Scheduler> {
        self.queue.markets.get_mut(currency).map(|market| &mut market.scheduler)
    }

    /// Returns whether the scheduler chose a task that no nodes could seat. Such a task keeps its place, and
    /// others may pass it.
    fn start_all(&mut self, core: &mut Core, floor: &mut Floor, currency: &str) -> bool {
        let now = core.now.as_secs_f64();
        let mut unseated = Vec::new();
        loop {
            let mut is_changed = false;
            for start in self.scheduler(currency).map_or(Vec::new(), |scheduler| scheduler.schedule(now)) {
                let Some(key) = self.queue.holder(start.job) else { continue };
                is_changed = true;
                if !is_ready(core, key) {
                    self.queue.remove(core.now, key);
                } else if self.launch(core, floor, key, &start).is_none() {
                    self.scheduler(currency).and_then(|it| it.relocate(now, start.job, Vec::new()));
                    unseated.push(key);
                }
            }
            if !(self.queue.feed(core, &self.sites) || is_changed) {
                break;
            }
        }
        unseated.iter().for_each(|&key| self.queue.put_back(core, key));
        !unseated.is_empty()
    }

    fn seat(
        &self,
        core: &Core,
        floor: &Floor,
        step: &StepQueue,
        start: &Start,
        free: impl Fn(&Plot) -> Slots,
    ) -> Vec<Seat> {
        let want = &step.want;
        let market =
            self.queue.markets.get(&want.currency).filter(|_| self.queue.choices.share.has_one_queue());
        let others = market.map_or(Vec::new(), |market| market.scheduler.sites_for(&want.shape));
        floor.seat(want, start, &others, |plot| {
            let id = plot.member.id();
            let is_fit = core.nodes.get(&id).is_some_and(|node| want.fits(node, core.now));
            if is_fit && !step.shuns(id, core.now) { free(plot) } else { Slots::default() }
        })
    }

    fn launch(&mut self, core: &mut Core, floor: &mut Floor, key: TaskKey, start: &Start) -> Option<()> {
        let (ticket, step) = self.queue.find(key)?;
        let turn = |ticket: Ticket, step: &StepQueue| (Reverse(step.want.priority), ticket);
        let ends = step.want.length(start.stretch).map_or(NEVER, |length| core.now + length);
        let is_ahead = |reservation: &&Reservation| {
            self.queue.find(reservation.key()).is_some_and(|(other, its)| {
                its.waiting.contains(&other)
                    && turn(other, its) < turn(ticket, step)
                    && (reservation.binds_gangs || its.want.currency != step.want.currency)
            })
        };
        let ahead: Vec<&Reservation> = self.reservations.values().filter(is_ahead).collect();
        let seats = self.seat(core, floor, step, start, |plot| {
            let mut free = plot.free_at(core.now);
            ahead.iter().for_each(|reservation| reservation.keep_back(plot, ends, &mut free));
            free
        });
        if seats.is_empty() {
            return None;
        }
        let want = step.want.clone();
        let pieces = want.pieces(&mut self.sites, &seats);
        let stretch = match pieces == start.pieces {
            true => start.stretch,
            false => self.scheduler(&want.currency)?.relocate(core.now.as_secs_f64(), ticket, pieces)?,
        };
        let claim = Claim::new(self.hold_ids.next(), want.kind.needs.clone(), seats);
        let gang = Gang::gather(core, key, claim, want.leader_only, want.length(stretch))?;
        floor.add(key, &gang);
        self.gangs.insert(key, gang);
        self.queue.started(key);
        Some(())
    }

    fn reserve(&mut self, core: &mut Core, floor: &Floor, currency: &str, has_unseated: bool) {
        let is_waiting = |key| self.queue.find(key).is_some_and(|(it, step)| step.waiting.contains(&it));
        let mut current = self.reservations.remove(currency);
        let mut old = current.take_if(|it| !is_waiting(it.key()) || !it.update(core, floor));
        if current.as_ref().is_none_or(|reservation| reservation.may_move(core.now)) {
            match (self.next_start(core, floor, currency), &mut current) {
                (Some((key, _, seats)), Some(it)) if it.is_for(key, &seats) => it.stay(core.now),
                (next, _) => {
                    let moved = current.take();
                    current = next.map(|(key, needs, seats)| {
                        let claim = Claim::new(self.hold_ids.next(), needs, seats);
                        Reservation::new(core, floor, currency, key, claim, moved.as_ref())
                    });
                    old = old.or(moved);
                }
            }
        }
        // The old holds go last, so that slots that are in both never lie open.
        current.iter_mut().for_each(|reservation| reservation.renew(core));
        old.into_iter().for_each(|reservation| reservation.release(core, current.is_none()));
        if let Some(mut reservation) = current {
            // Where the scheduler sees all that there is, its own policy says who may pass.
            let has_strangers = self.queue.markets.get(currency).is_some_and(|it| it.has_strangers());
            reservation.binds_gangs |= has_unseated || has_strangers;
            self.reservations.insert(currency.to_owned(), reservation);
        }
    }

    /// The task that should start next, what a copy needs, and the nodes that will have room for it first.
    fn next_start(&self, core: &Core, floor: &Floor, currency: &str) -> Option<(TaskKey, Slots, Vec<Seat>)> {
        let scheduler = &self.queue.markets.get(currency).filter(|it| it.scheduler.waiting() > 0)?.scheduler;
        let start = scheduler.forecast(core.now.as_secs_f64(), 1).pop()?;
        let key = self.queue.holder(start.job)?;
        let step = self.queue.find(key)?.1;
        let seats_at = |at| self.seat(core, floor, step, &start, |plot| plot.free_at(at));
        let width = Some(width_of(&seats_at(NEVER))).filter(|&width| width > 0)?;
        let mut moments = floor.moments();
        // Before the scheduler's own time, the only room is what its policy has passed over.
        let earliest = Time::from_secs_f64(start.at);
        moments.iter_mut().for_each(|at| *at = earliest.max(*at));
        let first = moments.partition_point(|&at| width_of(&seats_at(at)) < width);
        Some((key, step.want.kind.needs.clone(), seats_at(*moments.get(first)?)))
    }
}
