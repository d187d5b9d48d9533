//! The window that takes what nobody else is using. Times are seconds.

use super::round::Round;

/// The most that a link is believed to lose by itself.
pub const LOSS_MAX: f64 = 0.05;
/// Until packets have been counted, it is taken to lose one in this many.
const PACKETS_ASSUMED: f64 = 100.0;
/// The weight that the counts keep when a round is added.
const KEPT: f64 = 0.95;
const DEVIATIONS: f64 = 3.0;
const PACKET_BYTES: f64 = 1400.0;
/// The queue that the window may make: this long, this share of the round trip, and this many packets.
const QUEUE_S: f64 = 0.001;
const QUEUE_SHARE: f64 = 0.02;
const QUEUE_PACKETS: f64 = 2.0;
/// Giving way a little too far empties the queue, which keeps the least round trip true.
const DRAIN: f64 = 0.98;
const JITTER_BLEND: f64 = 0.125;
/// A queue this many times the noise is believed at once.
const NOISE_MAX: f64 = 4.0;
const GROWTH_MAX: f64 = 0.5;
const BACKOFF: f64 = 0.9;
/// Factors for an overflow, and for each round.
const BOLDNESS_KEPT: f64 = 0.6;
const BOLDNESS_REGAINED: f64 = 1.02;
const BOLDNESS_MIN: f64 = 0.15;
/// A window that is not this full has shown nothing about a larger one.
const FULL: f64 = 0.8;

/// What the link loses by itself: the loss in the rounds that followed giving way.
#[derive(Clone, Copy, Default)]
struct ChanceLoss {
    lost: f64,
    sent: f64,
}

impl ChanceLoss {
    /// One round that overflowed a queue must not excuse the next.
    fn count(&mut self, lost: f64, sent: f64) {
        let lost = lost.min(self.most_of(sent));
        *self = ChanceLoss { lost: self.lost * KEPT + lost, sent: self.sent * KEPT + sent };
    }

    /// How many of so many packets chance may take.
    fn most_of(&self, sent: f64) -> f64 {
        let expected = sent * ((self.lost + 1.0) / (self.sent + PACKETS_ASSUMED)).min(LOSS_MAX);
        // A share that rests on few losses is itself uncertain.
        let variance = expected + expected.powi(2) / (self.lost + 1.0);
        expected + DEVIATIONS * variance.sqrt() + 0.5
    }
}

#[derive(Clone, Copy, Default)]
pub struct Spare {
    window: f64,
    /// The share by which it last grew. It doubles with each round that finds no queue.
    growth: f64,
    /// From 0 to 1. It scales the queue and the growth that are allowed, and falls when a queue overflows.
    boldness: f64,
    has_given_way: bool,
    /// The queue that the last round met, and the mean jitter.
    queue: f64,
    jitter: f64,
    chance_loss: ChanceLoss,
}

impl Spare {
    pub fn new(window: u64) -> Spare {
        Spare { window: window as f64, growth: GROWTH_MAX, boldness: 1.0, ..Spare::default() }
    }

    pub fn window(&self) -> u64 {
        self.window as u64
    }

    /// `delivered` is the share of the window that got through.
    pub fn back_off(&mut self, delivered: f64) {
        self.give_way(delivered * BACKOFF);
        self.boldness = (self.boldness * BOLDNESS_KEPT).max(BOLDNESS_MIN);
    }

    fn give_way(&mut self, factor: f64) {
        (self.window, self.growth, self.has_given_way) = (self.window * factor, 0.0, true);
    }

    /// `window` is the one that held in that round.
    pub fn review(&mut self, round: &Round, path_rtt: f64, window: f64) {
        let [lost, sent] = [round.lost, round.lost + round.acked].map(|bytes| bytes as f64 / PACKET_BYTES);
        let has_overflowed = lost > self.chance_loss.most_of(sent);
        if std::mem::take(&mut self.has_given_way) {
            self.chance_loss.count(lost, sent);
        }
        self.boldness = (self.boldness * BOLDNESS_REGAINED).min(1.0);
        // Delay that even the quickest packet met is a queue. The rest is jitter, which can hide a short one.
        let mean_rtt = round.mean_rtt();
        let (queue, spread) = (round.least_rtt - path_rtt, mean_rtt - round.least_rtt);
        self.jitter += (spread - self.jitter) * JITTER_BLEND;
        let own = QUEUE_S + (QUEUE_SHARE + QUEUE_PACKETS * PACKET_BYTES / window) * path_rtt;
        // Senders' own bursts explain some jitter. The rest is noise, which can pass for a queue.
        let noise = (self.jitter - own).max(0.0) * self.boldness;
        let jitter = spread + noise;
        // One pause of a host can delay a whole round, but seldom two in a row.
        let before = std::mem::replace(&mut self.queue, queue);
        let lasting = queue.min(before).max(queue - NOISE_MAX * noise);
        let (allowed, filled) = ((own + jitter) * self.boldness, round.most_in_flight as f64 / window);
        if has_overflowed {
            self.back_off(1.0 - lost / sent);
        } else if lasting > allowed {
            // A nearly idle sender sees only the peer's wait before it acknowledges.
            if filled > FULL / 2.0 {
                self.give_way(DRAIN * (1.0 - lasting / mean_rtt));
            }
        } else if queue <= allowed && filled > FULL {
            let doubled = if queue < allowed / 2.0 { 2.0 * self.growth } else { 0.0 };
            let least = self.boldness * (own + noise / 2.0) / 2.0 / mean_rtt;
            self.growth = doubled.max(least).min(GROWTH_MAX * self.boldness.powi(2));
            self.window = window * (1.0 + self.growth);
        }
    }
}
