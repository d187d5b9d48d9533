//! The uplink scheduler, which is the parent's side of all its links: who has the sending turn, and how fast
//! each link is.
//!
//! Flow control is the parent's in both directions. Down, it writes a chunk and the child acknowledges it;
//! up, it asks for a chunk and the child sends it. After any event, and at
//! [`UplinkScheduler::next_deadline`], a driver calls [`UplinkScheduler::choose`] and then moves what
//! [`UplinkScheduler::allowance`] grants to each chosen lane.

mod choice;
mod jitter;
mod lane;
mod links;
mod loss;
mod overlap;
mod probe;
mod rate;
mod sharing;
#[cfg(test)]
mod star;
#[cfg(test)]
mod tests;
mod window;

pub use lane::{Direction, Lane, LinkEstimate, Rank, Turn};
pub use window::{CHUNK_BYTES_MAX, CHUNK_S, FLIGHT_BYTES_MAX, aligned};

use super::api::Violation;
use crate::{LinkId, Order, Ports, Time, Tuning};
use choice::Choice;
pub(super) use choice::LANES_OPEN_MAX;
pub(super) use lane::lanes_of;
use links::Links;
use overlap::InFlight;
use probe::Probe;
use sharing::Sharing;
use std::collections::BTreeSet;
use std::time::Duration;

/// A link keeps its rank until its measured cost has moved by this share.
const RANK_HYSTERESIS: f64 = 0.05;
/// The mix of inputs and outputs is taken over about this many bytes.
const MIX_BYTES: f64 = 1e9;
/// A parent on a busy machine wakes late, so its lanes queue for this many times its mean delay, within a limit.
const TARDINESS_GAIN: f64 = 3.0;
const TARDINESS_BLEND: f64 = 0.125;
const LATE_S_MAX: f64 = 0.2;
/// Turns beyond this many are not recorded until the others are taken.
const TURNS_MAX: usize = 2000;

#[derive(Debug, Default)]
pub struct UplinkScheduler {
    tuning: Tuning,
    links: Links,
    /// Links whose rank or rate has changed, until the machine asks.
    reranked: BTreeSet<LinkId>,
    chosen: Vec<Lane>,
    /// The choice before.
    former: Vec<Lane>,
    in_flight: InFlight,
    /// Bytes moved in each direction.
    mix: [f64; 2],
    sharing: Sharing,
    probe: Probe,
    /// Whether the driver moves chunks. One that times whole transfers has no use for probes.
    chunked: bool,
    /// The store is behind with what has come, so no more is asked for.
    is_backlogged: bool,
    changed: bool,
    deadline: Option<Time>,
    /// The mean time by which deadlines have been missed.
    late_s: f64,
    /// Kept only for a driver that asks for them.
    turns: Option<Vec<Turn>>,
}

impl UplinkScheduler {
    pub fn new(tuning: Tuning) -> UplinkScheduler {
        UplinkScheduler { tuning, ..UplinkScheduler::default() }
    }

    pub fn retune(&mut self, tuning: Tuning) {
        if tuning != self.tuning {
            self.tuning = tuning;
            self.sharing = Sharing::default();
            self.links.ranked().to_vec().into_iter().for_each(|link| self.rank_anew(link));
        }
    }

    pub fn add_link(&mut self, now: Time, link: LinkId, rtt: Duration) -> Rank {
        self.remove_link(link);
        self.links.add(now, link, rtt);
        self.links.rank_anew(link, self.tuning.order);
        self.links.rank(link)
    }

    pub fn remove_link(&mut self, link: LinkId) {
        self.links.remove(link);
        self.reranked.remove(&link);
        self.chosen.retain(|lane| lane.link != link);
        lanes_of(link).into_iter().for_each(|lane| self.in_flight.remove(lane));
        self.changed = true;
    }

    /// The lane has a transfer under way or shelved, or could start one.
    pub fn set_wanted(&mut self, lane: Lane, wanted: bool) {
        if self.links.set_wanted(lane, wanted) {
            self.probe.watch(&self.links, lane);
            self.changed = true;
        }
    }

    pub fn is_wanted(&self, lane: Lane) -> bool {
        self.links.window(lane).is_some_and(|window| window.wanted)
    }

    /// The child's time for one task, for [`Order::Compute`].
    pub fn set_compute(&mut self, id: LinkId, compute: Duration) {
        let Some(link) = self.links.get_mut(id).filter(|link| link.compute != compute) else { return };
        link.compute = compute;
        if self.tuning.order == Order::Compute {
            self.rank_anew(id);
        }
    }

    /// When the child's oldest unserved request came, for [`Order::Fifo`].
    pub fn set_asked(&mut self, id: LinkId, asked: Time) {
        let Some(link) = self.links.get_mut(id).filter(|link| link.asked != asked) else { return };
        link.asked = asked;
        if self.tuning.order == Order::Fifo {
            self.rank_anew(id);
        }
    }

    /// These links, and no others, get a fair share of the turn whatever their rank.
    pub fn favour(&mut self, links: BTreeSet<LinkId>) {
        self.links.favour(links);
        self.changed = true;
    }

    pub fn set_backlogged(&mut self, is_backlogged: bool) {
        self.is_backlogged = is_backlogged;
    }

    /// Best first.
    pub fn ranked(&self) -> &[LinkId] {
        self.links.ranked()
    }

    /// The rank of a link that was ranked or measured anew since this last told of it.
    pub(super) fn next_reranked(&mut self) -> Option<Rank> {
        self.reranked.pop_first().map(|link| self.links.rank(link))
    }

    /// The wanted lanes that may move bytes now, best first. One that drops out in mid-transfer is shelved.
    pub fn choose(&mut self, now: Time) -> &[Lane] {
        if let Some(at) = self.deadline.take_if(|at| *at <= now) {
            self.late_s += ((now - at).as_secs_f64().min(LATE_S_MAX) - self.late_s) * TARDINESS_BLEND;
            self.changed = true;
        }
        if std::mem::take(&mut self.changed) {
            self.choose_anew(now);
        }
        &self.chosen
    }

    /// The size of the next chunk for a chosen lane; 0 until a confirmation or the next deadline.
    pub fn allowance(&mut self, now: Time, lane: Lane) -> u64 {
        self.chunked = true;
        if self.is_backlogged && lane.direction == Direction::Up {
            return 0;
        }
        let share = self.sharing.fair_share(&self.chosen, lane.direction);
        let is_first = self.probe.lane() == Some(lane)
            || !self.sharing.is_open() && self.ranked().first() == Some(&lane.link);
        if let Some(window) = self.links.window_mut(lane) {
            // Every lane's usual queue covers a timer's tick.
            (window.is_first, window.tardiness) =
                (is_first, TARDINESS_GAIN * (self.late_s - CHUNK_S).max(0.0));
        }
        let Some(window) = self.links.window(lane).filter(|window| !window.is_full(share)) else { return 0 };
        let bytes = window.chunk_bytes(share) as u64;
        let start = window.next_send().max(self.choice().clear_for(now.as_secs_f64(), lane));
        if start <= now.as_secs_f64() {
            return bytes;
        }
        self.wake_at(now, start);
        0
    }

    /// Down, a chunk was written; up, one was asked for.
    pub fn sent(&mut self, now: Time, lane: Lane, bytes: u64, ends_transfer: bool) {
        let now = now.as_secs_f64();
        self.changed = true;
        let Some(window) = self.links.window_mut(lane) else { return };
        window.mid_transfer = !ends_transfer;
        if !self.chunked {
            return;
        }
        self.sharing.advance(now, self.in_flight.moving(&self.links, now));
        let overlap = self.in_flight.note_overlap(&mut self.links, now, lane, true);
        let shares = (self.links.favoured_count() + 1) as f64;
        let Some(link) = self.links.get_mut(lane.link) else { return };
        let window = &mut link.windows[lane.direction as usize];
        let was_empty = window.is_empty();
        window.send(now, bytes, overlap);
        link.next_share =
            link.next_share.clamp(now - 10.0 * CHUNK_S, now) + shares * bytes as f64 / window.rate();
        if was_empty {
            self.in_flight.add(lane);
        }
        if ends_transfer {
            self.end_turn(lane, false);
        }
    }

    /// The oldest chunk in flight arrived at `arrived`, on the receiver's clock. Returns its size, if there was one.
    pub fn confirmed(&mut self, now: Time, lane: Lane, _bytes: u64, arrived: Time) -> Option<u64> {
        let now = now.as_secs_f64();
        let moving = self.in_flight.moving(&self.links, now);
        self.sharing.advance(now, moving);
        let overlap = self.in_flight.note_overlap(&mut self.links, now, lane, false);
        let has_room = self.sharing.has_room(lane.direction, || self.in_flight.sum_of_rates(&self.links));
        let window = self.links.window_mut(lane)?;
        let was_trusted = window.estimator.is_trusted();
        let bytes = window.confirm(now, arrived, overlap, has_room)?;
        if window.estimator.is_trusted() && !was_trusted {
            self.sharing.measured_alone(window.rate());
        }
        let (ceiling, latency) = (window.estimator.ceiling(), window.latency());
        if window.is_empty() {
            self.in_flight.remove(lane);
        }
        if moving.0 > 1 {
            self.sharing.confirm(lane.direction, bytes, ceiling, latency);
        }
        self.count(lane, bytes, RANK_HYSTERESIS);
        Some(bytes)
    }

    /// For a driver that moves transfers as a fluid, and never asks for an allowance: a whole transfer has
    /// ended, after `took` with the uplink to itself.
    pub fn flowed(&mut self, lane: Lane, bytes: u64, took: Duration) {
        let Some(window) = self.links.window_mut(lane) else { return };
        window.estimator.set(bytes.max(1) as f64 / took.as_secs_f64().max(1e-9));
        self.count(lane, bytes, 1e-6);
    }

    pub fn observe_rtt(&mut self, link: LinkId, rtt: Duration) {
        for window in self.links.get_mut(link).into_iter().flat_map(|link| &mut link.windows) {
            window.least_rtt = window.least_rtt.min(rtt.as_secs_f64());
        }
    }

    /// The counts are of the packets that the parent has sent since the link was made.
    pub fn observe_loss(&mut self, link: LinkId, lost: u64, sent: u64) {
        let Some(link) = self.links.get_mut(link) else { return };
        link.loss.observe(lost, sent);
        link.windows.iter_mut().for_each(|window| window.loss = link.loss.share().unwrap_or(0.0));
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadline
    }

    pub fn estimate(&self, link: LinkId) -> LinkEstimate {
        self.links.get(link).map_or_else(LinkEstimate::default, |link| LinkEstimate {
            bytes_per_s: link.measured_cost(self.mix).map(f64::recip),
            rtt: Duration::from_secs_f64(link.windows[0].least_rtt.min(link.windows[1].least_rtt)),
            loss: link.loss.share(),
        })
    }

    /// Bytes a second over all links, where they were seen to work side by side.
    pub fn total_rate(&self) -> Option<f64> {
        let rates = self.ranked().iter().filter_map(|&link| self.estimate(link).bytes_per_s);

        self.sharing.is_side_by_side().then(|| rates.fold(self.sharing.sustained, f64::max))
    }

    /// How often a transfer on this link was shelved.
    pub fn interruptions(&self, link: LinkId) -> u64 {
        self.links.get(link).map_or(0, |link| link.interruptions)
    }

    /// The turns since the last call. The first call starts the record.
    pub fn take_turns(&mut self) -> Vec<Turn> {
        self.turns.replace(Vec::new()).unwrap_or_default()
    }

    fn end_turn(&mut self, lane: Lane, shelved: bool) {
        if let Some((from, to)) = self.links.window_mut(lane).and_then(|window| window.turn.take())
            && let Some(turns) = self.turns.as_mut().filter(|turns| turns.len() < TURNS_MAX)
        {
            turns.push(Turn { lane, from: Time::from_secs_f64(from), to: Time::from_secs_f64(to), shelved });
        }
    }

    fn choice(&self) -> Choice<'_> {
        let UplinkScheduler { tuning, links, sharing, in_flight, former, .. } = self;
        Choice { tuning, links, sharing, in_flight, former, probed: self.probe.lane() }
    }

    fn choose_anew(&mut self, time: Time) {
        let (now, wanted) = (time.as_secs_f64(), self.links.wanted().len());
        std::mem::swap(&mut self.chosen, &mut self.former);
        let mut chosen = std::mem::take(&mut self.chosen);
        chosen.clear();
        if self.chunked {
            let may_begin =
                wanted + self.in_flight.lanes().len() > 1 && self.choice().holders().next().is_none();
            self.probe
                .review(now, &mut self.links, may_begin)
                .into_iter()
                .for_each(|end| self.wake_at(time, end));
        }
        if let Some(lane) = self.probe.lane() {
            chosen.extend(self.is_wanted(lane).then_some(lane));
        } else if wanted > 0 {
            if self.chunked && wanted > 1 && self.tuning.ports == Ports::Auto {
                self.sharing.try_if_due(now);
            }
            self.choice().fill(now, &mut chosen);
        }
        for at in 0..if self.former == chosen { 0 } else { self.former.len() } {
            let lane = self.former[at];
            if self.choice().is_mid_transfer(lane)
                && !chosen.contains(&lane)
                && let Some(link) = self.links.get_mut(lane.link)
            {
                link.interruptions += 1;
                self.end_turn(lane, true);
            }
        }
        if wanted > chosen.len() {
            let stalls = chosen.iter().filter_map(|&lane| self.links.window(lane)?.stalls_at());
            if let Some(at) = stalls.filter(|&at| at > now).reduce(f64::min) {
                self.wake_at(time, at);
            }
        }
        self.chosen = chosen;
    }

    fn wake_at(&mut self, now: Time, at: f64) {
        let at = Time::from_secs_f64(at).max(now) + Duration::from_micros(1);
        self.deadline = Some(self.deadline.map_or(at, |earlier| earlier.min(at)));
    }

    /// Notes bytes moved, and ranks their link anew if its cost has changed by more than `tolerance`.
    fn count(&mut self, lane: Lane, bytes: u64, tolerance: f64) {
        self.changed = true;
        self.probe.watch(&self.links, lane);
        self.mix[lane.direction as usize] += bytes as f64;
        if self.mix[0] + self.mix[1] > MIX_BYTES {
            self.mix = self.mix.map(|bytes| bytes / 2.0);
        }
        let mix = self.mix;
        let Some(link) = self.links.get_mut(lane.link) else { return };
        let Some(cost) = link.measured_cost(mix) else { return };
        if (cost - link.cost).abs() > link.cost * tolerance {
            link.cost = cost;
            self.rank_anew(lane.link);
        }
    }

    fn rank_anew(&mut self, link: LinkId) {
        self.links.rank_anew(link, self.tuning.order);
        self.reranked.insert(link);
        self.changed = true;
    }

    pub(super) fn validate(&self) -> Result<(), Violation> {
        self.links.validate()
    }
}
