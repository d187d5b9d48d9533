//! The parent's side of all its links: who may move bytes now, and how fast each link is.
//!
//! Flow control is the parent's in both directions. Down, it writes a chunk and the child acknowledges it;
//! up, it asks for a chunk and the child sends it. After any event, and at [`Port::next_deadline`], a driver
//! calls [`Port::choose`] and then moves what [`Port::allowance`] grants to each chosen lane.

mod choice;
mod company;
mod gauge;
mod pipe;
mod probe;
mod sharing;
#[cfg(test)]
mod tests;

use crate::{LinkId, Order, Time, Tuning};
use pipe::Pipe;
pub use pipe::{CHUNK_BYTES_MAX, CHUNK_S};
use probe::Probe;
use sharing::Sharing;
use std::time::Duration;

/// A link keeps its rank until its measured cost has moved by this share.
const RANK_HYSTERESIS: f64 = 0.05;
/// The mix of inputs and outputs is taken over about this many bytes.
const MIX_BYTES: f64 = 1e9;
/// Stints beyond this many are not recorded until the others are taken.
const STINTS_MAX: usize = 2000;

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
    /// With the port to itself; `None` until some bytes have moved.
    pub bytes_per_s: Option<f64>,
    /// The least round trip.
    pub rtt: Duration,
}

/// A stretch in which a lane moved one transfer without a break.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stint {
    pub lane: Lane,
    pub from: Time,
    pub to: Time,
    /// It ended because the port went to another lane.
    pub shelved: bool,
}

#[derive(Debug, Default)]
struct Link {
    pipes: [Pipe; 2],
    /// Seconds a byte, as last ranked. A new link has 0, so it is tried first.
    cost: f64,
    compute: Duration,
    asked: Time,
    favoured: bool,
    /// When a favoured link may next go ahead of its betters.
    turn: f64,
    interruptions: u64,
}

impl Link {
    /// Seconds for one byte of the given mix of directions.
    fn measured_cost(&self, mix: [f64; 2]) -> Option<f64> {
        let [down, up] = [0, 1].map(|at| self.pipes[at].gauge.rate());
        let (down, up) = (down.or(up)?, up.or(down)?);
        let share_up = mix[1] / (mix[0] + mix[1]).max(1.0);
        Some((1.0 - share_up) / down + share_up / up)
    }
}

#[derive(Debug, Default)]
pub struct Port {
    tuning: Tuning,
    links: Vec<Option<Link>>,
    ranked: Vec<LinkId>,
    chosen: Vec<Lane>,
    /// The former choice, kept for its memory.
    spare: Vec<Lane>,
    /// Lanes with chunks in flight.
    flying: Vec<Lane>,
    wanted_count: usize,
    favoured_count: usize,
    /// Bytes moved in each direction.
    mix: [f64; 2],
    sharing: Sharing,
    probe: Probe,
    /// Whether the driver moves chunks. One that times whole transfers has no use for probes.
    chunked: bool,
    changed: bool,
    deadline: Option<Time>,
    /// Kept only for a driver that asks for them.
    stints: Option<Vec<Stint>>,
}

impl Port {
    pub fn new(tuning: Tuning) -> Port {
        Port { tuning, ..Port::default() }
    }

    pub fn retune(&mut self, tuning: Tuning) {
        if tuning != self.tuning {
            self.tuning = tuning;
            self.sharing = Sharing::default();
            self.rank();
        }
    }

    pub fn add_link(&mut self, now: Time, link: LinkId, rtt: Duration) {
        self.remove_link(link);
        let at = link.0 as usize;
        if self.links.len() <= at {
            self.links.resize_with(at + 1, || None);
        }
        let mut new = Link { asked: now, ..Link::default() };
        new.pipes.iter_mut().for_each(|pipe| pipe.least_rtt = rtt.as_secs_f64());
        self.links[at] = Some(new);
        self.ranked.push(link);
        self.rank();
    }

    pub fn remove_link(&mut self, link: LinkId) {
        let Some(gone) = self.links.get_mut(link.0 as usize).and_then(Option::take) else { return };
        self.wanted_count -= gone.pipes.iter().filter(|pipe| pipe.wanted).count();
        self.favoured_count -= usize::from(gone.favoured);
        self.ranked.retain(|&other| other != link);
        self.chosen.retain(|lane| lane.link != link);
        self.flying.retain(|lane| lane.link != link);
        self.changed = true;
    }

    /// The lane has a transfer under way or shelved, or could start one.
    pub fn set_wanted(&mut self, _now: Time, lane: Lane, wanted: bool) {
        let Some(pipe) = self.pipe_mut(lane).filter(|pipe| pipe.wanted != wanted) else { return };
        pipe.wanted = wanted;
        pipe.stint = None;
        pipe.mid_transfer = false;
        self.wanted_count = if wanted { self.wanted_count + 1 } else { self.wanted_count - 1 };
        self.changed = true;
    }

    /// The child's time for one task, for [`Order::Compute`].
    pub fn set_compute(&mut self, link: LinkId, compute: Duration) {
        let Some(link) = self.link_mut(link).filter(|link| link.compute != compute) else { return };
        link.compute = compute;
        if self.tuning.order == Order::Compute {
            self.rank();
        }
    }

    /// When the child's oldest unserved request came, for [`Order::Fifo`].
    pub fn set_asked(&mut self, link: LinkId, asked: Time) {
        let Some(link) = self.link_mut(link).filter(|link| link.asked != asked) else { return };
        link.asked = asked;
        if self.tuning.order == Order::Fifo {
            self.rank();
        }
    }

    /// A favoured link gets a fair share of the port whatever its rank.
    pub fn set_favoured(&mut self, link: LinkId, favoured: bool) {
        let Some(link) = self.link_mut(link).filter(|link| link.favoured != favoured) else { return };
        link.favoured = favoured;
        self.favoured_count = if favoured { self.favoured_count + 1 } else { self.favoured_count - 1 };
        self.changed = true;
    }

    /// Best first.
    pub fn ranked(&self) -> &[LinkId] {
        &self.ranked
    }

    /// The wanted lanes that may move bytes now, best first. One that drops out in mid-transfer is shelved.
    pub fn choose(&mut self, now: Time) -> &[Lane] {
        if self.deadline.is_some_and(|at| at <= now) {
            self.deadline = None;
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
        let share = self.fair_share(lane.direction);
        let is_first = self.probe.lane == Some(lane)
            || !self.sharing.is_open() && self.ranked.first() == Some(&lane.link);
        self.pipe_mut(lane).into_iter().for_each(|pipe| pipe.is_first = is_first);
        let Some(pipe) = self.pipe(lane).filter(|pipe| !pipe.is_full(share)) else { return 0 };
        let bytes = pipe.chunk_bytes(share) as u64;
        let start = pipe.next_send().max(self.clear_for(now.as_secs_f64(), lane));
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
        let Some(pipe) = self.pipe_mut(lane) else { return };
        pipe.mid_transfer = !ends_transfer;
        if !self.chunked {
            return;
        }
        self.sharing.advance(now, self.lanes_moving(now));
        let crowd = self.meet(now, lane, true);
        let turns = (self.favoured_count + 1) as f64;
        let Some(link) = self.link_mut(lane.link) else { return };
        let pipe = &mut link.pipes[lane.direction as usize];
        let was_empty = pipe.is_empty();
        pipe.send(now, bytes, crowd);
        link.turn = link.turn.clamp(now - 10.0 * CHUNK_S, now) + turns * bytes as f64 / pipe.rate();
        if was_empty {
            self.flying.push(lane);
        }
        if ends_transfer {
            self.end_stint(lane, false);
        }
    }

    /// The oldest chunk in flight arrived at `arrived`, on the receiver's clock.
    pub fn confirmed(&mut self, now: Time, lane: Lane, _bytes: u64, arrived: Time) {
        let now = now.as_secs_f64();
        let moving = self.lanes_moving(now);
        self.sharing.advance(now, moving);
        let crowd = self.meet(now, lane, false);
        let Some(pipe) = self.pipe_mut(lane) else { return };
        let Some(bytes) = pipe.confirm(now, arrived, crowd) else { return };
        let (ceiling, latency) = (pipe.gauge.ceiling(), pipe.latency());
        if pipe.is_empty() {
            self.flying.retain(|&other| other != lane);
        }
        if moving.0 > 1 {
            self.sharing.confirm(lane.direction, bytes, ceiling, latency);
        }
        self.count(lane, bytes, RANK_HYSTERESIS);
    }

    /// For a driver that moves transfers as a fluid, and never asks for an allowance: a whole transfer has
    /// ended, after `took` with the port to itself.
    pub fn flowed(&mut self, lane: Lane, bytes: u64, took: Duration) {
        let Some(pipe) = self.pipe_mut(lane) else { return };
        pipe.gauge.set(bytes.max(1) as f64 / took.as_secs_f64().max(1e-9));
        self.count(lane, bytes, 1e-6);
    }

    pub fn observe_rtt(&mut self, link: LinkId, rtt: Duration) {
        for pipe in self.link_mut(link).into_iter().flat_map(|link| &mut link.pipes) {
            pipe.least_rtt = pipe.least_rtt.min(rtt.as_secs_f64());
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadline
    }

    pub fn estimate(&self, link: LinkId) -> LinkEstimate {
        self.link(link).map_or_else(LinkEstimate::default, |link| LinkEstimate {
            bytes_per_s: link.measured_cost(self.mix).map(f64::recip),
            rtt: Duration::from_secs_f64(link.pipes[0].least_rtt.min(link.pipes[1].least_rtt)),
        })
    }

    /// Bytes a second over all links, where they were seen to work side by side.
    pub fn uplink(&self) -> Option<f64> {
        let rates = self.ranked.iter().filter_map(|&link| self.estimate(link).bytes_per_s);

        self.sharing.is_side_by_side().then(|| rates.fold(self.sharing.sustained, f64::max))
    }

    /// How often a transfer on this link was shelved.
    pub fn interruptions(&self, link: LinkId) -> u64 {
        self.link(link).map_or(0, |link| link.interruptions)
    }

    /// The stints since the last call. The first call starts the record.
    pub fn take_stints(&mut self) -> Vec<Stint> {
        self.stints.replace(Vec::new()).unwrap_or_default()
    }

    fn end_stint(&mut self, lane: Lane, shelved: bool) {
        if let Some((from, to)) = self.pipe_mut(lane).and_then(|pipe| pipe.stint.take())
            && let Some(stints) = self.stints.as_mut().filter(|stints| stints.len() < STINTS_MAX)
        {
            stints.push(Stint {
                lane,
                from: Time::from_secs_f64(from),
                to: Time::from_secs_f64(to),
                shelved,
            });
        }
    }

    fn link(&self, link: LinkId) -> Option<&Link> {
        self.links.get(link.0 as usize)?.as_ref()
    }

    fn link_mut(&mut self, link: LinkId) -> Option<&mut Link> {
        self.links.get_mut(link.0 as usize)?.as_mut()
    }

    fn pipe(&self, lane: Lane) -> Option<&Pipe> {
        Some(&self.link(lane.link)?.pipes[lane.direction as usize])
    }

    fn pipe_mut(&mut self, lane: Lane) -> Option<&mut Pipe> {
        Some(&mut self.link_mut(lane.link)?.pipes[lane.direction as usize])
    }

    fn wake_at(&mut self, now: Time, at: f64) {
        let at = Time::from_secs_f64(at).max(now) + Duration::from_micros(1);
        self.deadline = Some(self.deadline.map_or(at, |earlier| earlier.min(at)));
    }

    /// Notes bytes moved, and ranks their link anew if its cost has changed by more than `tolerance`.
    fn count(&mut self, lane: Lane, bytes: u64, tolerance: f64) {
        self.changed = true;
        self.mix[lane.direction as usize] += bytes as f64;
        if self.mix[0] + self.mix[1] > MIX_BYTES {
            self.mix = self.mix.map(|bytes| bytes / 2.0);
        }
        let mix = self.mix;
        let Some(link) = self.link_mut(lane.link) else { return };
        let Some(cost) = link.measured_cost(mix) else { return };
        if (cost - link.cost).abs() > link.cost * tolerance {
            link.cost = cost;
            self.rank();
        }
    }

    fn rank(&mut self) {
        let (links, order) = (&self.links, self.tuning.order);
        self.ranked.sort_unstable_by_key(|&id| {
            let key = links[id.0 as usize].as_ref().map(|link| match order {
                // Floats that are not negative sort as their bits do.
                Order::Bandwidth => link.cost.to_bits(),
                Order::Compute => link.compute.as_nanos() as u64,
                Order::Fifo => link.asked.0,
            });
            (key, id)
        });
        self.changed = true;
    }
}
