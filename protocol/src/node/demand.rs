//! How many tasks to ask the parent for.

use super::Machine;
use super::link::RequestTimes;
use crate::{BUFFERS_MAX, KindId, Lookahead, Request, Time, Up};
use std::time::Duration;

/// The most tasks of a kind that a node asks for beyond its buffers.
pub const LOOKAHEAD_MAX: u64 = 8192;
/// Requests stop while this many results wait for the root.
const WAITING_RESULTS_MAX: usize = 65_536;
/// Asking for exactly rate × turnaround would only ever sustain the present rate.
const HEADROOM: f64 = 2.0;
const RATE_SPAN_MIN: f64 = 0.05;
const TURNAROUND_WEIGHT: f64 = 0.1;

pub struct Demand {
    /// As last sent.
    pub request: Request,
    pub received: u64,
    asked: RequestTimes,
    /// From request to arrival, less the time that the parent held the request.
    turnaround: Option<f64>,
    /// Tasks a second leaving the buffer.
    rate: f64,
    rate_at: Time,
    departures: u32,
    /// Buffers added by the paper's growth rules.
    pub grown: u64,
    /// For those rules: how many tasks were running, and how many were on their way to children.
    was_busy: (usize, usize),
}

impl Demand {
    pub fn new(kind: KindId, round: u32) -> Demand {
        Demand {
            request: Request { kind, round, ..Request::default() },
            received: 0,
            asked: RequestTimes::default(),
            turnaround: None,
            rate: 0.0,
            rate_at: Time::ZERO,
            departures: 0,
            grown: 0,
            was_busy: (0, 0),
        }
    }

    /// Counts an arrival, and says whether it had been asked for.
    pub fn receive(&mut self, now: Time, held: Duration) -> bool {
        self.received += 1;
        if let Some(asked) = self.asked.take(self.received) {
            let sample = (now - asked).saturating_sub(held).as_secs_f64();
            self.turnaround =
                Some(self.turnaround.map_or(sample, |mean| mean + TURNAROUND_WEIGHT * (sample - mean)));
        }
        self.received <= self.request.total
    }

    /// A task has started here, or started down to a child.
    pub fn depart(&mut self) {
        self.departures = self.departures.saturating_add(1);
    }

    /// Tasks that will be used up while a request is answered.
    fn in_turnaround(&mut self, now: Time) -> u64 {
        let turnaround = self.turnaround.unwrap_or(0.0);
        let span = (4.0 * turnaround).max(RATE_SPAN_MIN);
        let decay = (-(now - self.rate_at).as_secs_f64() / span).exp();
        self.rate = self.rate * decay + f64::from(std::mem::take(&mut self.departures)) / span;
        self.rate_at = now;
        (HEADROOM * self.rate * turnaround) as u64
    }
}

impl Machine {
    /// The most buffers that this node has for any kind.
    pub fn buffers(&self) -> u64 {
        u64::from(self.context.tuning.buffers)
            + self.kinds.iter().map(|kind| kind.demand.grown).max().unwrap_or(0)
    }

    /// The paper's three rules. With no whole task at hand, a node grows one buffer if a computation has just
    /// ended, or if a child is asking and the last task has just left or a transfer has just ended.
    fn grow(&mut self, at: usize) {
        let is_empty = !self.kinds[at].buffer.iter().any(|task| self.has_inputs(task));
        let is_asked = self.links.iter().any(|(_, link)| link.credit[at].is_open());
        let sending = self.links.iter().map(|(_, link)| link.shelves.len()).sum();
        let demand = &mut self.kinds[at].demand;
        let (was_running, was_sending) = std::mem::replace(&mut demand.was_busy, (self.own.running, sending));
        let has_left = std::mem::take(&mut demand.departures) > 0;
        if is_empty && (self.own.running < was_running || is_asked && (has_left || sending < was_sending)) {
            demand.grown = (demand.grown + 1).min(BUFFERS_MAX.into());
        }
    }

    pub(super) fn request(&mut self) {
        let (results, result_bytes) = self.waiting_results;
        let is_full = results >= WAITING_RESULTS_MAX
            || result_bytes >= self.config.results_limit
            || self.cache.pinned_bytes() >= self.config.storage;
        for at in 0..self.kinds.len() {
            if self.context.tuning.growing {
                self.grow(at);
            }
            let able = self.is_able(at);
            let below: i64 = self.links.iter().map(|(_, link)| link.credit[at].idle()).sum();
            let idle = below + self.own_room(at).min(u32::MAX.into()) as i64;
            let tuning = self.context.tuning;
            let state = &mut self.kinds[at];
            let (demand, buffered) = (&mut state.demand, state.buffer.len() as u64);
            let lookahead = match tuning.lookahead {
                Lookahead::Fixed(count) => count.into(),
                Lookahead::Auto => (idle.max(0) as u64).saturating_add(demand.in_turnaround(self.now)),
            };
            let wanted = u64::from(tuning.buffers) + demand.grown + lookahead.min(LOOKAHEAD_MAX);
            let total = if able && !is_full { demand.received + wanted.saturating_sub(buffered) } else { 0 };
            let idle = if is_full { idle.min(0) } else { idle };
            let request = Request {
                able,
                total: total.max(demand.request.total),
                idle: demand.received as i64 + idle - buffered as i64,
                ..demand.request
            };
            if request != demand.request {
                if request.total > demand.request.total {
                    demand.asked.note(request.total, self.now);
                }
                demand.request = request;
                self.tell_parent(Up::Request(request));
            }
        }
    }
}
