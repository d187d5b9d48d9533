//! Which lanes get the port: by rank, but for probes and favoured links.

use super::{CHUNK_S, Direction, Lane, Port};
use crate::{LinkId, Order, Ports, Time};

/// Lanes are opened until their rates add up to this many times the best total seen. More than 1 keeps slow
/// links busy beside fast ones, and finds a higher total; much more would only make every transfer late.
const OVERBOOKING: f64 = 2.0;
const LANES_OPEN_MAX: usize = 256;

/// Results go before inputs, or a child would fill up with them.
pub(super) fn lanes_of(link: LinkId) -> [Lane; 2] {
    [Direction::Up, Direction::Down].map(|direction| Lane { link, direction })
}

impl Port {
    pub(super) fn choose_anew(&mut self, time: Time) {
        let now = time.as_secs_f64();
        std::mem::swap(&mut self.chosen, &mut self.spare);
        self.chosen.clear();
        if self.chunked {
            self.review_probe(time);
        }
        if let Some(lane) = self.probe.lane {
            self.chosen.extend(self.is_wanted(lane).then_some(lane));
        } else if self.wanted_count > 0 {
            if self.chunked && self.wanted_count > 1 && self.tuning.ports == Ports::Auto {
                self.sharing.try_if_due(now);
            }
            self.fill(time);
        }
        for at in 0..if self.spare == self.chosen { 0 } else { self.spare.len() } {
            let lane = self.spare[at];
            if self.is_mid_transfer(lane)
                && !self.chosen.contains(&lane)
                && let Some(link) = self.link_mut(lane.link)
            {
                link.interruptions += 1;
                self.end_stint(lane, true);
            }
        }
        if self.wanted_count > self.chosen.len() {
            let stalls = self.chosen.iter().filter_map(|&lane| self.pipe(lane)?.stalls_at());
            if let Some(at) = stalls.filter(|&at| at > now).reduce(f64::min) {
                self.wake_at(time, at);
            }
        }
    }

    fn is_wanted(&self, lane: Lane) -> bool {
        self.pipe(lane).is_some_and(|pipe| pipe.wanted)
    }

    fn is_mid_transfer(&self, lane: Lane) -> bool {
        self.pipe(lane).is_some_and(|pipe| pipe.wanted && pipe.mid_transfer)
    }

    /// The lanes that hold the port and may not be interrupted.
    pub(super) fn holders(&self) -> impl Iterator<Item = Lane> {
        let holds = self.tuning.no_interrupt || self.tuning.order == Order::Fifo;
        self.spare.iter().copied().filter(move |&lane| holds && self.is_mid_transfer(lane))
    }

    fn fill(&mut self, time: Time) {
        let now = time.as_secs_f64();
        let mut chosen = std::mem::take(&mut self.chosen);
        let favoured = &self.ranked[..if self.favoured_count > 0 { self.ranked.len() } else { 0 }];
        let has_turn = |id: &&LinkId| self.link(**id).is_some_and(|link| link.favoured && link.turn <= now);
        let by_rank = favoured.iter().filter(has_turn).chain(&self.ranked).flat_map(|&link| lanes_of(link));
        let mut booked = [0.0; 2];
        let mut fastest = [0.0f64; 2];
        let may_repeat = !favoured.is_empty() || self.holders().next().is_some();
        for lane in self.holders().chain(by_rank) {
            let Some(pipe) =
                self.pipe(lane).filter(|pipe| pipe.wanted && !(may_repeat && chosen.contains(&lane)))
            else {
                continue;
            };
            let side = lane.direction as usize;
            if pipe.is_waiting(now) {
                chosen.push(lane);
            } else if !self.sharing.is_open() {
                chosen.push(lane);
                break;
            } else {
                fastest[side] = fastest[side].max(pipe.rate());
                let room = OVERBOOKING * self.sharing.total(lane.direction).max(fastest[side]);
                if booked[side] + pipe.rate() <= room {
                    booked[side] += pipe.rate();
                    chosen.push(lane);
                }
            }
            if chosen.len() >= LANES_OPEN_MAX {
                break;
            }
        }
        self.chosen = chosen;
    }

    /// Bytes a second that one of the open lanes can count on. Windows sized by it keep a fast link from
    /// crowding slow ones out of the uplink's queue.
    pub(super) fn fair_share(&self, direction: Direction) -> f64 {
        let lanes = self.chosen.iter().filter(|lane| lane.direction == direction).count();
        match self.sharing.is_side_by_side() && lanes > 1 {
            true => OVERBOOKING * self.sharing.total(direction).max(1e5) / lanes as f64,
            false => f64::INFINITY,
        }
    }

    /// When the other lanes' chunks will have left `lane` enough of the port.
    pub(super) fn clear_for(&self, now: f64, lane: Lane) -> f64 {
        let others = self.flying.iter().filter(|&&other| other != lane);
        if self.probe.lane == Some(lane) {
            return others.filter_map(|&other| self.pipe(other)?.clears_at()).fold(0.0, f64::max);
        }
        if self.sharing.is_open() {
            return now;
        }
        // A better lane does not wait for a worse one's chunks.
        let cost = |lane: Lane| self.link(lane.link).map_or(0.0, |link| link.cost);
        let ahead =
            others.filter(|&&other| self.tuning.order != Order::Bandwidth || cost(other) <= cost(lane));
        now + ahead.filter_map(|&other| Some(self.pipe(other)?.backlog(now))).sum::<f64>() - CHUNK_S
    }
}
