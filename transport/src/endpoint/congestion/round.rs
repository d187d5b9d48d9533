//! What acknowledgements tell about a path. Times are seconds.

use std::time::{Duration, Instant};

/// Acknowledgements that come together count once, since one pause has delayed them all.
const ARRIVALS_MIN: u32 = 6;
/// A route may get longer, so a round trip is forgotten after one to two times this.
const RTT_MEMORY: Duration = Duration::from_secs(5);
const TOGETHER: Duration = Duration::from_micros(200);

/// The least round trip that two arrivals in a row bear out.
///
/// quinn notes the time before it reads its socket. If the process loses its core in between, what arrives meanwhile
/// seems quicker than the path allows. Against such a round trip, every later one would look like a queue.
#[derive(Clone, Copy)]
pub struct LeastRtt {
    since: Instant,
    newer: f64,
    older: f64,
    /// When packets were last read, and the least round trip of those and of the ones read before.
    arrival: Instant,
    latest: f64,
    former: f64,
}

impl LeastRtt {
    pub fn new(since: Instant) -> LeastRtt {
        let none = f64::INFINITY;
        LeastRtt { since, newer: none, older: none, arrival: since, latest: none, former: none }
    }

    pub fn note(&mut self, now: Instant, rtt: f64) {
        if now.duration_since(self.since) > RTT_MEMORY {
            (self.since, self.older, self.newer) = (now, self.newer, f64::INFINITY);
        }
        if now != self.arrival {
            (self.arrival, self.former, self.latest) = (now, self.latest, rtt);
        }
        self.latest = self.latest.min(rtt);
        self.newer = self.newer.min(self.latest.max(self.former));
    }

    pub fn seconds(&self) -> f64 {
        self.newer.min(self.older)
    }
}

/// What came of one setting of the spare window. It lasts about two round trips.
#[derive(Clone, Copy)]
pub struct Round {
    began: Instant,
    pub most_in_flight: u64,
    /// Bytes acknowledged since quinn last said how many are in flight.
    just_acked: u64,
    /// Bytes of the packets sent in this round.
    pub acked: u64,
    pub lost: u64,
    /// Round trips of the packets that were sent once the setting had taken effect.
    samples: f64,
    rtt_sum: f64,
    pub least_rtt: f64,
    arrivals: u32,
    last_arrival: Instant,
    is_long_enough: bool,
}

impl Round {
    pub fn new(began: Instant) -> Round {
        Round {
            began,
            most_in_flight: 0,
            just_acked: 0,
            acked: 0,
            lost: 0,
            samples: 0.0,
            rtt_sum: 0.0,
            least_rtt: f64::INFINITY,
            arrivals: 0,
            last_arrival: began,
            is_long_enough: false,
        }
    }

    pub fn has(&self, sent: Instant) -> bool {
        sent >= self.began
    }

    pub fn note_ack(&mut self, now: Instant, sent: Instant, bytes: u64, path_rtt: f64) {
        self.just_acked += bytes;
        if !self.has(sent) {
            return;
        }
        self.acked += bytes;
        let [age, rtt] = [sent - self.began, now - sent].map(|time| time.as_secs_f64());
        if age >= path_rtt / 2.0 {
            (self.samples, self.rtt_sum) = (self.samples + 1.0, self.rtt_sum + rtt);
            self.least_rtt = self.least_rtt.min(rtt);
            self.is_long_enough |= age >= path_rtt;
            if now - self.last_arrival >= TOGETHER {
                (self.arrivals, self.last_arrival) = (self.arrivals + 1, now);
            }
        }
    }

    pub fn note_loss(&mut self, sent: Instant, bytes: u64) {
        self.lost += if self.has(sent) { bytes } else { 0 };
    }

    pub fn note_flight(&mut self, after_acks: u64) {
        self.most_in_flight = self.most_in_flight.max(after_acks + std::mem::take(&mut self.just_acked));
    }

    pub fn is_over(&self) -> bool {
        self.is_long_enough && self.arrivals >= ARRIVALS_MIN
    }

    pub fn mean_rtt(&self) -> f64 {
        (self.rtt_sum / self.samples).max(1e-6)
    }
}
