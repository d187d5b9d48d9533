//! Turns noisy timings of chunks into one rate for a lane.

/// Two rates further apart than this factor are a change or a fluke, not noise.
const CLEAR_FACTOR: f64 = 1.25;
/// This many slow or fast batches in a row are a change. Fewer are a stall, or a token bucket's burst.
const SLOW_BATCHES: usize = 5;
const FAST_BATCHES: usize = 3;
const RISE: f64 = 1.15;
const LEVEL_BATCHES: u8 = 5;
const BLEND: f64 = 0.2;
const MARGIN_MAX: f64 = 0.5;
/// Bursts and bunches even out over this many batches.
const STRETCH_BATCHES: u8 = 8;
/// A token bucket's burst is a small part of this many bytes, and a stall of so many seconds.
const UNHINDERED: (f64, f64) = (250e3, 0.2);
/// Taking turns with another lane would cost more than this factor.
const OVERRATED_MAX: f64 = 1.5;

#[derive(Clone, Copy, Debug, Default)]
struct Batch {
    bytes: f64,
    seconds: f64,
    /// Its even share of those seconds.
    own_seconds: f64,
}

impl Batch {
    fn rate(self) -> Option<f64> {
        (self.bytes > 0.0).then(|| self.bytes / self.seconds.max(1e-7))
    }
}

/// The rate of a lane when it has the uplink to itself.
#[derive(Debug, Default)]
pub(super) struct RateEstimator {
    settled: Option<f64>,
    /// Whether a second batch has borne `settled` out.
    trusted: bool,
    /// The mean share by which batches miss the rate.
    spread: f64,
    alone: Batch,
    overlapped: Batch,
    /// Of the odd batches in a row, the one nearest to `settled`.
    odd: f64,
    odd_count: usize,
    was_odd_alone: bool,
    /// Batches since the last that was clearly faster than the rate.
    level_batches: u8,
    /// The part of `settled` that more than single overlapped batches speak for.
    firm: f64,
    /// Overlapped batches in a row that were not clearly faster than the rate, and how many.
    stretch: (Batch, u8),
    unhindered: Batch,
}

impl RateEstimator {
    /// Bytes a second. Until the first batch is full, it is what the samples so far give.
    pub fn rate(&self) -> Option<f64> {
        let early = || [self.alone, self.overlapped].into_iter().filter_map(Batch::rate).reduce(f64::max);
        self.settled.or_else(early)
    }

    pub fn is_trusted(&self) -> bool {
        self.trusted
    }

    /// A rate that the lane is very unlikely to beat, once it has been measured alone.
    pub fn ceiling(&self) -> Option<f64> {
        let margin = 1.0 + (2.0 * self.spread).min(MARGIN_MAX);
        self.settled.filter(|_| self.trusted).map(|rate| rate * margin)
    }

    pub fn set(&mut self, rate: f64) {
        *self = RateEstimator {
            settled: Some(rate),
            firm: rate,
            trusted: true,
            spread: self.spread,
            ..RateEstimator::default()
        };
    }

    /// Whether the last batch disagreed with a rate that had been borne out.
    pub fn suspects_change(&self) -> bool {
        self.odd_count > 0
    }

    /// Whether the rate is new, or has lately grown.
    pub fn is_rising(&self) -> bool {
        self.level_batches < LEVEL_BATCHES
    }

    /// `overlap` is the most lanes that were on the uplink with the sample, itself included.
    pub fn add(&mut self, bytes: u64, seconds: f64, overlap: u32) {
        let batch = if overlap <= 1 { &mut self.alone } else { &mut self.overlapped };
        batch.bytes += bytes as f64;
        batch.seconds += seconds;
        batch.own_seconds += seconds / f64::from(overlap.max(1));
    }

    /// An overlapped sample for which the uplink had room. A lane that always has company is seldom alone for longer
    /// than a burst, so only these show that it was rated too high.
    pub fn add_unhindered(&mut self, bytes: u64, seconds: f64) {
        let sum = &mut self.unhindered;
        (sum.bytes, sum.seconds) = (sum.bytes + bytes as f64, sum.seconds + seconds);
        if sum.bytes >= UNHINDERED.0
            && sum.seconds >= UNHINDERED.1
            && let Some((mean, rate)) = std::mem::take(sum).rate().zip(self.settled)
            && (rate / OVERRATED_MAX..rate).contains(&mean)
        {
            let lower = rate + (mean - rate) * BLEND;
            (self.settled, self.firm) = (Some(lower), self.firm.min(lower));
        }
    }

    /// Ends the batch for that `overlap` if it has lasted `batch_s`, and then says whether it bore the rate out.
    pub fn end_batch(&mut self, overlap: u32, batch_s: f64, may_trust: bool) -> Option<bool> {
        let alone = overlap <= 1;
        let batch = if alone { &mut self.alone } else { &mut self.overlapped };
        let batch = (batch.own_seconds >= batch_s).then(|| std::mem::take(batch))?;
        let is_borne_out = self.judge(batch, alone);
        self.trusted |= is_borne_out && may_trust;
        let rate = self.settled?;
        self.firm = if is_borne_out { rate } else { self.firm.min(rate) };
        if !alone {
            self.take_back_flukes(batch, rate);
        }
        Some(is_borne_out)
    }

    /// An overlapped batch can raise the rate but hardly lower it, so noise alone would lift it for good.
    fn take_back_flukes(&mut self, batch: Batch, rate: f64) {
        let (sum, count) = &mut self.stretch;
        (sum.bytes, sum.seconds, *count) = (sum.bytes + batch.bytes, sum.seconds + batch.seconds, *count + 1);
        if self.level_batches == 0 {
            self.stretch = Default::default();
        } else if *count == STRETCH_BATCHES {
            let mean = std::mem::take(&mut self.stretch).0.rate().unwrap_or(rate);
            self.firm = self.firm.max(mean).min(rate);
            self.settled = Some(self.firm);
        }
    }

    fn judge(&mut self, batch: Batch, alone: bool) -> bool {
        // With overlap, the lane had anything from its even share of the time to all of it.
        let (least, most) = (batch.bytes.max(1.0) / batch.seconds, batch.bytes.max(1.0) / batch.own_seconds);
        let Some(rate) = self.settled else {
            self.settled = Some(if alone { least } else { least.max(self.alone.rate().unwrap_or(0.0)) });
            return false;
        };
        let nearest = rate.clamp(least, most.max(least));
        self.level_batches = if nearest > rate * RISE { 0 } else { self.level_batches.saturating_add(1) };
        if alone {
            self.spread += ((nearest / rate).ln().abs().min(MARGIN_MAX) - self.spread) * BLEND;
        }
        if !(rate / CLEAR_FACTOR..=rate * CLEAR_FACTOR).contains(&nearest) {
            self.add_odd(rate, nearest, alone);
            return false;
        }
        // On a shared uplink no overlapped batch raises the rate, so noise alone would wear it down.
        if alone || nearest > rate {
            self.settled = Some(rate + (nearest - rate) * BLEND);
        }
        // Overlap can hide a slower rate that was seen alone, but not a faster one.
        if alone || self.odd > rate || !self.was_odd_alone {
            self.odd_count = 0;
        }
        alone
    }

    fn add_odd(&mut self, rate: f64, sample: f64, alone: bool) {
        let is_fast = sample > rate;
        // What one overlapped batch takes from a rate that has any support, the next ones may not give back.
        if !self.trusted && (alone || is_fast || self.firm == 0.0) {
            (self.settled, self.odd_count) = (Some(sample), 0);
            return;
        }
        if self.odd_count == 0 || is_fast != (self.odd > rate) {
            (self.odd, self.odd_count, self.was_odd_alone) = (sample, 0, false);
        }
        self.was_odd_alone |= alone;
        self.odd = if is_fast { self.odd.min(sample) } else { self.odd.max(sample) };
        self.odd_count += 1;
        if self.odd_count == if is_fast { FAST_BATCHES } else { SLOW_BATCHES } {
            let firm = if alone { self.odd } else { self.firm };
            self.set(self.odd);
            (self.trusted, self.firm) = (alone, firm);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(batches: &[(u64, u32)]) -> Option<f64> {
        rate_after(batches, true)
    }

    fn rate_after(batches: &[(u64, u32)], may_trust: bool) -> Option<f64> {
        let mut estimator = RateEstimator::default();
        for &(bytes, overlap) in batches {
            estimator.add(bytes, 1.0, overlap);
            estimator.end_batch(overlap, 0.1, may_trust);
        }
        estimator.rate()
    }

    #[test]
    fn a_burst_or_a_stall_is_ignored_and_a_lasting_change_is_not() {
        let alone = |rates: &[u64]| after(&rates.iter().map(|&rate| (rate, 1)).collect::<Vec<_>>());
        assert_eq!(alone(&[700, 100, 100, 700, 100, 5, 100]), Some(100.0));
        assert_eq!(alone(&[100, 100, 10, 11, 12, 2, 11]), Some(12.0));
    }

    #[test]
    fn overlap_lowers_the_rate_only_by_what_sharing_cannot_explain() {
        assert_eq!(after(&[(100, 1), (100, 1), (50, 2), (50, 2), (50, 2), (50, 2), (50, 2)]), Some(100.0));
        assert_eq!(after(&[(100, 1), (100, 1), (5, 2), (5, 2), (5, 2), (5, 2), (5, 2)]), Some(10.0));
    }

    #[test]
    fn noise_on_a_shared_uplink_does_not_wear_the_rate_down() {
        let noisy = [(45, 2), (55, 2), (30, 2), (70, 2)].repeat(20);
        for may_trust in [true, false] {
            assert_eq!(rate_after(&[&[(100, 1), (100, 1)], &noisy[..]].concat(), may_trust), Some(100.0));
        }
    }

    #[test]
    fn chunks_for_which_the_uplink_had_room_lower_a_rate_that_is_a_little_too_high() {
        for (bytes, expected) in [(800_000, 800_000.0), (500_000, 1_000_000.0)] {
            let mut estimator = RateEstimator::default();
            estimator.set(1e6);
            (0..30).for_each(|_| estimator.add_unhindered(bytes, 1.0));
            assert!((estimator.rate().unwrap() / expected - 1.0).abs() < 0.01, "{estimator:?}");
        }
    }

    #[test]
    fn slow_probes_add_up_across_the_overlapped_batches_between_them() {
        let probed = [(60, 1), (60, 2)].repeat(SLOW_BATCHES);
        assert_eq!(after(&[&[(100, 1), (100, 1)], &probed[..]].concat()), Some(60.0));
    }
}
