//! Taking back tasks that have not started, for slots that would start them sooner.

use super::attempts::{Recalled, State};
use super::{Action, Machine};
use crate::{AttemptId, Down, LinkId, Supply, Task, Time};

/// A half-sent task is moved only if that saves at least this share of its remaining transfer time.
pub const SAVING_MIN: f64 = 0.3;

impl Machine {
    pub(super) fn steal(&mut self) {
        for kind in 0..self.kinds.len() {
            let state = &self.kinds[kind];
            if self.ranked.is_empty() || state.supply == Supply::Plenty || state.stealing > 0 {
                continue;
            }
            let room = self.own_room(kind).min(u32::MAX.into()) as i64;
            let unmet = room + self.idle_below(kind) - state.buffer.len() as i64;
            // While a task is at hand, idle slots wait for the port and not for one more.
            if unmet > 0 && !self.steal_surplus(kind, unmet) && self.kinds[kind].buffer.is_empty() {
                self.steal_slow_transfer(kind, room > 0);
            }
        }
    }

    /// Recalls tasks that wait for a busy slot, the latest first. Returns whether there were any.
    fn steal_surplus(&mut self, kind: usize, mut unmet: i64) -> bool {
        let surplus = |link: LinkId| -self.links[link].credit[kind].idle();
        if self.links.iter().all(|(id, _)| surplus(id) <= 0) {
            return false;
        }
        let mut waiting: Vec<(LinkId, AttemptId)> = Vec::new();
        for (&id, held) in &self.attempts {
            if let (State::Sent { task, recalled: Recalled::No }, Some(link)) =
                (&held.state, held.paths.newest())
                && task.kind == self.kinds[kind].id
                && task.route.is_none()
                && surplus(link) > 0
            {
                waiting.push((link, id));
            }
        }
        waiting.sort_unstable_by_key(|&(link, id)| (-surplus(link), link, std::cmp::Reverse(id.serial)));
        let mut victims = Vec::new();
        for of_link in waiting.chunk_by(|a, b| a.0 == b.0) {
            // Half, so that tiny tasks are evened out in a few rounds, and the victim is not left idle.
            let surplus = surplus(of_link[0].0);
            let count = unmet.max(surplus / 2).min(surplus).min(of_link.len() as i64);
            victims.extend(of_link[..count as usize].iter().map(|&(_, id)| id));
            unmet -= count;
            if unmet <= 0 {
                break;
            }
        }
        victims.iter().for_each(|&id| self.take_back(id));
        !victims.is_empty()
    }

    fn steal_slow_transfer(&mut self, kind: usize, is_idle_here: bool) {
        let is_idle = |id: &&LinkId| {
            let credit = &self.links[**id].credit[kind];
            credit.is_open() && credit.idle() > 0
        };
        let Some(rank) =
            (if is_idle_here { Some(0) } else { self.ranked.iter().position(|id| is_idle(&id)) })
        else {
            return;
        };
        let is_worth_moving = |from: LinkId, task: &Task| {
            let elsewhere = if is_idle_here { Some(0.0) } else { self.delivery_s(self.ranked[rank], task) };
            matches!((elsewhere, self.delivery_s(from, task)), (Some(new), Some(old)) if new < old * (1.0 - SAVING_MIN))
        };
        // Only from worse links, so that a task cannot go back and forth.
        let worse = &self.ranked[if is_idle_here { 0 } else { rank + 1 }..];
        let victim = worse.iter().rev().find_map(|&link| {
            let shelf = self.links[link].shelves.iter().find(|shelf| shelf.kind == self.kinds[kind].id)?;
            let task = self.recallable(shelf.task?)?;
            is_worth_moving(link, task).then_some(task.id)
        });
        victim.into_iter().for_each(|id| self.take_back(id));
    }

    fn recallable(&self, id: AttemptId) -> Option<&Task> {
        match &self.attempts.get(&id)?.state {
            State::Sent { task, recalled: Recalled::No } if task.route.is_none() => Some(task),
            _ => None,
        }
    }

    fn take_back(&mut self, id: AttemptId) {
        if let Some(held) = self.attempts.get_mut(&id)
            && let State::Sent { task, recalled: recalled @ Recalled::No } = &mut held.state
            && let Some(kind) = self.kinds.iter_mut().find(|kind| kind.id == task.kind)
        {
            *recalled = Recalled::ByUs;
            kind.stealing += 1;
            self.actions.extend(held.paths.iter().map(|link| Action::Down(link, Down::Recall(id))));
        }
    }

    /// A link that better ones keep off the port must not hold up the end of its task's job.
    pub(super) fn take_back_stalled(&mut self) {
        let (Some(limit), now) = (self.config.stall_limit, self.now) else { return };
        let mut stalled = Vec::new();
        for shelf in self.links.iter_mut().flat_map(|link| &mut link.shelves) {
            if shelf.moved + limit <= now {
                shelf.moved = now;
                stalled.extend(shelf.task);
            }
        }
        for id in stalled {
            // One that waits for its own inputs here would fare no better elsewhere.
            if self.recallable(id).is_some_and(|task| task.spec.blobs().all(|blob| self.cache.is_whole(blob)))
            {
                self.take_back(id);
            }
        }
    }

    pub(super) fn stall_deadline(&self) -> Option<Time> {
        let limit = self.config.stall_limit?;
        self.links.iter().flat_map(|(_, link)| &link.shelves).map(|shelf| shelf.moved + limit).min()
    }
}
