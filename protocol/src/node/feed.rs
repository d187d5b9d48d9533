//! Handing buffered tasks to children, best link first.

use super::attempts::{Held, Recalled, State};
use super::link::Paths;
use super::steal::SAVING_MIN;
use super::{Action, Machine, Transfer};
use crate::port::{Direction, Lane};
use crate::{Down, LinkId, Supply, Task, Time};
use std::sync::Arc;
use std::time::Duration;

/// An input of this size is passed on while it still arrives. A smaller one would hold the port for little gain.
const CUT_THROUGH_MIN: u64 = 4 << 20;
/// How far into a buffer to look for a task whose inputs have come.
pub const SEARCH_DEPTH: usize = 16;

impl Machine {
    pub(super) fn feed(&mut self) {
        self.chosen.clear();
        self.ranked.clear();
        self.ranked.extend_from_slice(self.port.ranked());
        if self.ranked.is_empty() {
            // The port may have a deadline left from its last link, which only a choice clears.
            self.port.choose(self.now);
            return;
        }
        self.favour_sole_takers();
        loop {
            self.feed_without_port();
            self.tell_port_wants();
            self.chosen.clear();
            self.chosen.extend_from_slice(self.port.choose(self.now));
            let mut has_fed = false;
            for at in 0..self.chosen.len() {
                let lane = self.chosen[at];
                has_fed |= lane.direction == Direction::Down && self.feed_through_port(lane.link);
            }
            if !has_fed {
                return;
            }
        }
    }

    /// The next chunk that the port allows, which the driver must now send (down) or ask for (up). Call it
    /// after [`Machine::settle`] until it yields none. It may leave further actions.
    pub fn next_chunk(&mut self, now: Time) -> Option<(Lane, Transfer)> {
        for at in 0..self.chosen.len() {
            let lane = self.chosen[at];
            let Some(rest) = self.transfer(lane) else { continue };
            let allowance = self.port.allowance(now, lane);
            if allowance > 0 {
                let bytes = rest.bytes.min(allowance);
                if self.moved(now, lane, bytes) || self.port.choose(now) != self.chosen {
                    self.settle(now);
                }
                return Some((lane, Transfer { bytes, ..rest }));
            }
        }
        None
    }

    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    /// Tasks with no bytes to move need not wait for the port.
    fn feed_without_port(&mut self) {
        for rank in 0..self.ranked.len() {
            let id = self.ranked[rank];
            while self.links[id].placed.front().is_some_and(|task| self.links[id].needs_no_transfer(task)) {
                self.send_placed(id);
            }
            for kind in 0..self.kinds.len() {
                while let Some(at) = self.task_for(id, kind)
                    && self.links[id].needs_no_transfer(&self.kinds[kind].buffer[at])
                {
                    self.send_buffered(id, kind, at);
                }
            }
        }
    }

    fn tell_port_wants(&mut self) {
        for rank in 0..self.ranked.len() {
            let link = self.ranked[rank];
            let [down, up] = [Direction::Down, Direction::Up].map(|direction| Lane { link, direction });
            let is_wanted =
                self.transfer(down).is_some() || self.can_send_placed(link) || self.next_for(link).is_some();
            if let Some(asked) =
                self.links[link].credit.iter().filter_map(|credit| credit.asked.oldest()).min()
            {
                self.port.set_asked(link, asked);
            }
            self.port.set_wanted(self.now, down, is_wanted);
            self.port.set_wanted(self.now, up, self.transfer(up).is_some());
        }
    }

    /// The port is shared between kinds first: each kind's best link gets a part, however it ranks overall.
    fn favour_sole_takers(&mut self) {
        let best =
            |kind: usize| self.ranked.iter().copied().find(|&id| self.links[id].credit[kind].request.able);
        let mut favoured = Vec::new();
        if self.kinds.len() > 1 {
            favoured.extend((0..self.kinds.len()).filter_map(best));
            favoured.sort_unstable();
            favoured.dedup();
        }
        for &id in &self.ranked {
            self.port.set_favoured(id, favoured.len() > 1 && favoured.contains(&id));
        }
    }

    fn feed_through_port(&mut self, id: LinkId) -> bool {
        if self.can_send_placed(id) {
            self.send_placed(id);
            return true;
        }
        self.next_for(id).map(|(kind, at)| self.send_buffered(id, kind, at)).is_some()
    }

    fn can_send_placed(&self, id: LinkId) -> bool {
        let link = &self.links[id];
        link.placed.front().is_some_and(|task| !link.has_shelf(task.kind) && self.can_pass_on(task))
    }

    /// The most urgent task for a free shelf of this child, as (kind, place in its buffer).
    fn next_for(&self, id: LinkId) -> Option<(usize, usize)> {
        (0..self.kinds.len())
            .filter(|&kind| !self.links[id].has_shelf(self.kinds[kind].id))
            .filter_map(|kind| Some((kind, self.task_for(id, kind)?)))
            .min_by_key(|&(kind, at)| self.kinds[kind].buffer[at].priority.key())
    }

    fn task_for(&self, id: LinkId, kind: usize) -> Option<usize> {
        let (state, credit) = (&self.kinds[kind], &self.links[id].credit[kind]);
        if state.buffer.is_empty() || !credit.is_open() {
            return None;
        }
        // Free slots here come first, even for tasks whose inputs are still arriving.
        let kept = usize::try_from(self.own_room(kind)).unwrap_or(usize::MAX);
        let spare = state.buffer.len().checked_sub(kept)?;
        let is_kept_for_idle = || match state.supply {
            Supply::Plenty => false,
            Supply::Scarce => spare as i64 <= self.idle_below(kind),
            Supply::OnDemand => true,
        };
        if credit.idle() <= 0 && is_kept_for_idle() {
            return None;
        }
        let at =
            (kept..state.buffer.len()).take(SEARCH_DEPTH).find(|&at| self.can_pass_on(&state.buffer[at]))?;
        (state.supply == Supply::Plenty || !self.is_too_slow(id, kind, &state.buffer[at], spare))
            .then_some(at)
    }

    /// Seconds until the task could start beyond a link, if that has been measured.
    pub(super) fn delivery_s(&self, id: LinkId, task: &Task) -> Option<f64> {
        let estimate = self.port.estimate(id);
        Some(self.links[id].unsent_bytes(task) as f64 / estimate.bytes_per_s? + estimate.rtt.as_secs_f64())
    }

    /// Whether idle slots behind better links can have all the `spare` tasks before this link delivers one.
    fn is_too_slow(&self, id: LinkId, kind: usize, task: &Task, spare: usize) -> bool {
        if self.links[id].needs_no_transfer(task) {
            return false;
        }
        let Some(here) = self.delivery_s(id, task) else { return false };
        let sooner = self.ranked.iter().take_while(|&&better| better != id).filter_map(|&better| {
            let credit = Some(&self.links[better].credit[kind]).filter(|credit| credit.is_open())?;
            let there = self.delivery_s(better, task).filter(|&there| there < here * (1.0 - SAVING_MIN))?;
            Some((credit.idle().max(0) as f64).min((here / there).floor()))
        });
        sooner.sum::<f64>() >= spare as f64
    }

    /// Idle slots among the children that have asked for a task.
    pub(super) fn idle_below(&self, kind: usize) -> i64 {
        let credits = self.links.iter().map(|(_, link)| &link.credit[kind]);
        credits.filter(|credit| credit.is_open()).map(|credit| credit.idle().max(0)).sum()
    }

    fn can_pass_on(&self, task: &Task) -> bool {
        let missing = task.spec.blobs().map(|blob| blob.size.saturating_sub(self.cache.held(blob)));
        let missing = missing.fold(0, u64::saturating_add);
        missing == 0 || missing >= CUT_THROUGH_MIN
    }

    fn send_placed(&mut self, id: LinkId) {
        if let Some(task) = self.links[id].placed.pop_front() {
            self.send(id, task, Duration::ZERO);
        }
    }

    fn send_buffered(&mut self, id: LinkId, kind: usize, at: usize) {
        if let Some(task) = self.kinds[kind].buffer.remove(at) {
            self.kinds[kind].demand.depart();
            let held = self.links[id].credit[kind].serve(self.now);
            self.send(id, task, held);
        }
    }

    fn send(&mut self, id: LinkId, task: Arc<Task>, held: Duration) {
        if self.attempts.contains_key(&task.id) {
            return self.cache.unpin(self.now, task.spec.blobs());
        }
        self.start_delivering(id, &task);
        let state = State::Sent { task: task.clone(), recalled: Recalled::No };
        self.attempts.insert(task.id, Held { state, paths: Paths::one(id) });
        self.act(Action::Down(id, Down::Task { task, held }));
    }
}
