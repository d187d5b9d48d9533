//! The chunks on their way along one lane: how many may be, and how long each took.
//!
//! Times are seconds on the parent's clock.

use super::jitter::Jitter;
use super::loss::repair_s;
use super::rate::RateEstimator;
use crate::Time;
use std::collections::VecDeque;

/// A chunk cannot be called back, so its length is how late an interruption can be.
pub const CHUNK_S: f64 = 0.003;
/// What fits in one packet with its headers.
const CHUNK_BYTES_MIN: f64 = 1100.0;
/// The largest chunk that [`super::UplinkScheduler::allowance`] grants.
pub const CHUNK_BYTES_MAX: u64 = 256 << 10;
/// Headers take 5 to 8% of a small chunk, so it is made longer where that holds nobody up.
const STRETCH: f64 = 4.0;
const STRETCHED_BYTES_MAX: f64 = 11_000.0;
const CHUNKS_QUEUED: f64 = 2.0;
const FIRST_QUEUE_S: f64 = 0.012;
const FLIGHT_CHUNKS_MAX: usize = 1024;
/// The most that a lane has in flight. It fills 3.5 Gbit/s over a round trip of 150 ms.
pub const FLIGHT_BYTES_MAX: u32 = 64 << 20;
/// Only a link's length takes a window beyond this; a receiver's pauses do not.
const NEAR_FLIGHT_BYTES_MAX: f64 = (16 << 20) as f64;
const UNMEASURED_BYTES_PER_S: f64 = 1e6;
/// A token bucket lets about this much through at once. A window sized by that would take a slow link long to empty.
const BURST_BYTES: u64 = 48 << 10;
/// Sending a little faster than the measured rate is how a higher one is found.
const PACING_GAIN: f64 = 1.25;
/// Chunks that come in bunches show only the rate that they were sent at, so a higher one takes longer steps.
const SEARCH_GAIN: f64 = 2.0;
const WINDOW_GAIN: f64 = 1.5;
/// Up to this many times the usual jitter, a chunk that is late on an idle link is put down to the hosts.
const JITTERS_EXCUSED: f64 = 2.0;
const BATCH_S: f64 = 0.02;
/// A batch ends up to one repair early or late, so it has to span several.
const REPAIRS_IN_BATCH: f64 = 3.0;
/// A chunk this late no longer holds the turn: the child may be frozen.
const STALL_S: f64 = 0.1;
/// A chunk this much later than its bytes explain, with the next ones right behind it, shows a pause.
const PAUSE_S_MIN: f64 = 0.015;
const PAUSE_S_MAX: f64 = 1.0;
const PAUSE_MEMORY_S: f64 = 2.0;
/// On a long link the pauses are repairs of lost packets, which come every so many round trips.
const PAUSE_MEMORY_RTTS: f64 = 20.0;
/// Chunks are right behind each other if they come in this share of the time that they should take.
const BUNCHED: f64 = 0.25;
/// Beyond this latency, a full window means that the uplink is idle rather than busy.
const FAR_S: f64 = 0.02;

/// Chunks of the largest size end at its multiples, where hashing and writing them is quickest.
pub fn aligned(offset: u64, allowance: u64) -> u64 {
    if allowance == CHUNK_BYTES_MAX { allowance - offset % allowance } else { allowance }
}

#[derive(Clone, Copy, Debug)]
struct Chunk {
    bytes: u64,
    sent: f64,
    /// When it is through the uplink if the lane is as fast as it is paced, and if it is as fast as measured.
    due: f64,
    through: f64,
    /// Nothing was queued before it, so its delay is latency.
    leads: bool,
    /// The most lanes on the uplink with it, its own included.
    overlap: u32,
}

#[derive(Debug, Default)]
pub(super) struct Window {
    pub wanted: bool,
    pub mid_transfer: bool,
    /// Nothing will interrupt it soon, so it can queue enough to ride out a busy host.
    pub is_first: bool,
    /// How much later than asked the parent itself may get to send the next chunk.
    pub tardiness: f64,
    /// The start and the expected end of what was sent since the last break.
    pub turn: Option<(f64, f64)>,
    pub estimator: RateEstimator,
    /// When the rate was last borne out.
    pub checked: Option<f64>,
    /// How often it has been probed, and when last.
    pub probes: u32,
    pub probed: f64,
    pub least_rtt: f64,
    pub loss: f64,
    jitter: Jitter,
    /// How long the receiver has lately stopped taking chunks that had reached it, as when its cores are all busy.
    /// A window that does not cover this is measured as a slower link, which shrinks the window again.
    pause: f64,
    /// By how much the last chunk was late.
    lateness: f64,
    /// When the last chunk that was not in a bunch was confirmed. One sent after that has not waited with it.
    bunch_began: f64,
    batch_began: f64,
    flight: VecDeque<Chunk>,
    flight_bytes: u64,
    confirmed_bytes: u64,
    last_arrival: Option<Time>,
}

impl Window {
    pub fn rate(&self) -> f64 {
        self.estimator.rate().unwrap_or(UNMEASURED_BYTES_PER_S)
    }

    pub fn latency(&self) -> f64 {
        self.least_rtt + self.jitter.usual_s() + self.repair_s()
    }

    fn repair_s(&self) -> f64 {
        repair_s(self.loss, self.rate(), self.least_rtt)
    }

    pub fn is_far(&self) -> bool {
        self.least_rtt > FAR_S
    }

    pub fn is_empty(&self) -> bool {
        self.flight.is_empty()
    }

    pub fn is_untried(&self) -> bool {
        self.is_empty() && self.confirmed_bytes == 0
    }

    /// The rate to send at, if the lane can expect no more than `share`. A first burst through a token
    /// bucket looks like a fast link, so the rate may only grow with the bytes that bear it out.
    fn pace(&self, share: f64) -> f64 {
        let telling = self.confirmed_bytes.saturating_sub(BURST_BYTES);
        let proven = UNMEASURED_BYTES_PER_S + telling as f64 / (CHUNKS_QUEUED * CHUNK_S);
        self.rate().min(share).min(proven)
    }

    pub fn chunk_bytes(&self, share: f64) -> f64 {
        let bytes = (self.pace(share) * CHUNK_S).clamp(CHUNK_BYTES_MIN, CHUNK_BYTES_MAX as f64);
        // Only a lane that works side by side with others has a share, and no better lane waits for its chunks.
        if share.is_finite() { bytes.max((bytes * STRETCH).min(STRETCHED_BYTES_MAX)) } else { bytes }
    }

    pub fn is_full(&self, share: f64) -> bool {
        let queued = (self.pace(share) * CHUNK_S).max(self.chunk_bytes(share)) * CHUNKS_QUEUED;
        let size =
            self.pace(share) * ((self.latency() + self.pause) * WINDOW_GAIN + self.reserve_s()) + queued;
        // One round trip to arrive, and one to repair a loss.
        let most = (2.0 * WINDOW_GAIN * self.pace(share) * self.least_rtt)
            .clamp(NEAR_FLIGHT_BYTES_MAX, FLIGHT_BYTES_MAX.into());
        self.flight.len() >= FLIGHT_CHUNKS_MAX
            || self.flight_bytes as f64 + CHUNK_BYTES_MIN / 2.0 > size.min(most)
    }

    /// When the next chunk may follow, if the window has room.
    pub fn next_send(&self) -> f64 {
        let lead = CHUNKS_QUEUED * CHUNK_S.max(CHUNK_BYTES_MIN / self.rate());
        self.flight.back().map_or(0.0, |last| last.due - lead - self.reserve_s())
    }

    fn reserve_s(&self) -> f64 {
        self.tardiness + if self.is_first && self.confirmed_bytes > BURST_BYTES { FIRST_QUEUE_S } else { 0.0 }
    }

    pub fn stalls_at(&self) -> Option<f64> {
        self.flight.front().map(|first| first.due + 2.0 * self.latency() + STALL_S)
    }

    pub fn is_stalled(&self, now: f64) -> bool {
        self.stalls_at().is_some_and(|at| now >= at)
    }

    /// Whether it only waits for confirmations, so that the uplink is free for another lane.
    pub fn is_waiting(&self, now: f64) -> bool {
        self.is_stalled(now) || (self.is_far() && self.is_full(f64::INFINITY))
    }

    fn is_overdue(&self, now: f64) -> bool {
        self.flight.front().is_some_and(|first| now > first.due + self.latency() + CHUNK_S)
    }

    /// Seconds of the uplink that the chunks in flight still need.
    pub fn backlog(&self, now: f64) -> f64 {
        match self.flight.back() {
            Some(_) if self.is_stalled(now) => 0.0,
            Some(_) if self.is_overdue(now) && !self.is_far() => self.flight_bytes as f64 / self.rate(),
            Some(last) => (if self.is_far() { last.through } else { last.due } - now).max(0.0),
            None => 0.0,
        }
    }

    /// Whether its chunks may still be on the uplink, where they would spoil another lane's timings.
    pub fn is_on_uplink(&self, now: f64) -> bool {
        self.clears_at().is_some_and(|at| now < at)
    }

    pub fn clears_at(&self) -> Option<f64> {
        match self.is_far() {
            true => self.flight.back().map(|last| last.through + CHUNK_S),
            false => self.stalls_at(),
        }
    }

    /// Whether it is now known to have been on the uplink at `then`, whatever was expected.
    pub fn was_on_uplink(&self, then: f64, now: f64) -> bool {
        let is_held_up = |first: &Chunk| first.sent < then && then < now - self.least_rtt + CHUNK_S;
        self.flight.front().is_some_and(is_held_up) && !self.is_stalled(now)
    }

    /// Another lane has entered the uplink.
    pub fn overlap_with(&mut self, now: f64, overlap: u32) {
        let gone = if self.is_far() { now - CHUNK_S } else { f64::MIN };
        self.flight
            .iter_mut()
            .rev()
            .take_while(|chunk| chunk.through > gone)
            .for_each(|chunk| chunk.overlap = chunk.overlap.max(overlap));
    }

    fn has_pauses(&self) -> bool {
        self.pause > PAUSE_S_MIN
    }

    fn expected_s(&self, bytes: u64) -> f64 {
        let gain = if self.has_pauses() && self.estimator.is_rising() { SEARCH_GAIN } else { PACING_GAIN };
        bytes as f64 / (self.rate() * gain)
    }

    pub fn send(&mut self, now: f64, bytes: u64, overlap: u32) {
        let start = self.flight.back().map_or(now, |last| last.due.max(now));
        let due = start + self.expected_s(bytes);
        let through =
            self.flight.back().map_or(now, |last| last.through.max(now)) + bytes as f64 / self.rate();
        self.flight.push_back(Chunk {
            bytes,
            sent: now,
            due,
            through,
            leads: self.flight.is_empty(),
            overlap,
        });
        self.flight_bytes += bytes;
        self.turn = Some((self.turn.map_or(start, |(from, _)| from), through));
    }

    /// How much of the link's time a batch of timings needs. While the rate is far too low the link is mostly
    /// idle, so a round trip by the clock has to do.
    fn batch_s(&self, now: f64) -> f64 {
        let span = self.least_rtt + REPAIRS_IN_BATCH * self.repair_s();
        if self.estimator.is_rising() && now - self.batch_began >= span { BATCH_S } else { BATCH_S.max(span) }
    }

    fn end_batch(&mut self, now: f64, overlap: u32) {
        let (batch_s, may_trust) = (self.batch_s(now), self.jitter.is_known());
        let Some(is_borne_out) = self.estimator.end_batch(overlap, batch_s, may_trust) else { return };
        self.batch_began = now;
        if is_borne_out {
            self.checked = Some(now);
        }
    }

    fn measure(&mut self, now: f64, chunk: Chunk, gap: f64, took: f64) {
        let expected = chunk.bytes as f64 / self.rate();
        let is_bunched = gap < expected * BUNCHED && chunk.sent <= self.bunch_began;
        if !is_bunched {
            self.bunch_began = now;
        }
        self.pause *= (-gap / PAUSE_MEMORY_S.max(PAUSE_MEMORY_RTTS * self.least_rtt)).exp();
        if self.lateness > PAUSE_S_MIN && is_bunched {
            self.pause = self.pause.max((self.lateness + expected).min(PAUSE_S_MAX));
        }
        self.lateness = took - expected;
        // A pause and the bunch after it go into one batch. Apart, one would look slow and the other fast.
        let is_late = self.lateness > PAUSE_S_MIN;
        if is_late {
            self.end_batch(now, chunk.overlap);
        }
        self.estimator.add(chunk.bytes, took, chunk.overlap);
        if !(is_late || is_bunched && self.has_pauses()) {
            self.end_batch(now, chunk.overlap);
        }
    }

    /// The link's time for a chunk that found it idle. The way out can have far more jitter than the way back, as the
    /// sender first reads the chunk. Chunks right behind it do not add that, so it is left to them to lower the rate.
    fn time_of_first(&self, chunk: Chunk, since_sent: f64) -> f64 {
        let is_followed = 2 * self.flight_bytes >= chunk.bytes
            && self.flight.front().is_some_and(|next| next.sent <= chunk.through);
        let excused =
            if is_followed && chunk.overlap == 1 { JITTERS_EXCUSED * self.jitter.usual_s() } else { 0.0 };
        since_sent.min(chunk.bytes as f64 / self.rate()).max(since_sent - excused)
    }

    /// Returns the size of the oldest chunk, which is the one confirmed.
    pub fn confirm(&mut self, now: f64, arrived: Time, overlap: u32, has_room: bool) -> Option<u64> {
        let mut chunk = self.flight.pop_front()?;
        chunk.overlap = chunk.overlap.max(overlap);
        self.flight_bytes -= chunk.bytes;
        self.confirmed_bytes += chunk.bytes;
        let round_trip = now - chunk.sent;
        self.least_rtt = self.least_rtt.min(round_trip);
        // The link worked on it since it was sent or since the one before arrived, whichever is later.
        let gap = self.last_arrival.replace(arrived).map_or(f64::MAX, |last| (arrived - last).as_secs_f64());
        // Counted as the link's time, jitter would lower the rate until the chunks are paced so far apart that they
        // time nothing else.
        let since_sent =
            round_trip - self.least_rtt - self.jitter.note_return(now - arrived.as_secs_f64(), gap);
        let took = if since_sent < gap { self.time_of_first(chunk, since_sent) } else { gap };
        let took = took.max(chunk.bytes as f64 * 1e-10);
        self.measure(now, chunk, gap, took);
        if has_room && chunk.overlap > 1 {
            self.estimator.add_unhindered(chunk.bytes, took);
        }
        // With overlap the delay may be the other lanes' doing.
        if chunk.leads && chunk.overlap == 1 {
            self.jitter.note_round_trip(round_trip - self.least_rtt - chunk.bytes as f64 / self.rate());
        }
        let (seconds_per_byte, rate) = (self.expected_s(1), self.rate());
        let (mut free, mut through) = (now - self.latency(), now - self.latency());
        for later in &mut self.flight {
            free = free.max(later.sent) + later.bytes as f64 * seconds_per_byte;
            through = through.max(later.sent) + later.bytes as f64 / rate;
            (later.due, later.through) = (free, through);
        }
        Some(chunk.bytes)
    }
}
