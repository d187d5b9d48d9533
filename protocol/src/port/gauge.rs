//! Turns noisy timings of chunks into one rate for a lane.

/// Two rates further apart than this factor are a change or a fluke, not noise.
const CLEAR_FACTOR: f64 = 1.25;
/// This many odd batches in a row are a change. Fewer are a stall or a token bucket's burst.
const ODD_BATCHES: usize = 3;
const BLEND: f64 = 0.2;

#[derive(Clone, Copy, Debug, Default)]
struct Pool {
    bytes: f64,
    seconds: f64,
}

impl Pool {
    fn rate(self) -> Option<f64> {
        (self.bytes > 0.0).then(|| self.bytes / self.seconds.max(1e-7))
    }
}

/// The rate of a lane when it has the port to itself.
#[derive(Debug, Default)]
pub(super) struct Gauge {
    settled: Option<f64>,
    /// Whether a second batch has borne `settled` out.
    trusted: bool,
    alone: Pool,
    in_company: Pool,
    odd: [f64; ODD_BATCHES],
    odd_count: usize,
}

impl Gauge {
    /// Bytes a second. Until the first batch is full, it is what the samples so far give.
    pub fn rate(&self) -> Option<f64> {
        let early = || [self.alone, self.in_company].into_iter().filter_map(Pool::rate).reduce(f64::max);
        self.settled.or_else(early)
    }

    pub fn is_sure(&self) -> bool {
        self.trusted && self.odd_count == 0
    }

    pub fn set(&mut self, rate: f64) {
        *self = Gauge { settled: Some(rate), trusted: true, ..Gauge::default() };
    }

    /// Pools a sample into batches of `batch_s`. Returns whether a batch has just borne the rate out.
    pub fn add(&mut self, bytes: u64, seconds: f64, alone: bool, batch_s: f64) -> bool {
        let pool = if alone { &mut self.alone } else { &mut self.in_company };
        pool.bytes += bytes as f64;
        pool.seconds += seconds;
        if pool.seconds < batch_s {
            return false;
        }
        let Some(sample) = std::mem::take(pool).rate() else { return false };
        let Some(rate) = self.settled else {
            self.settled = Some(if alone { sample } else { sample.max(self.alone.rate().unwrap_or(0.0)) });
            return false;
        };
        if (rate / CLEAR_FACTOR..=rate * CLEAR_FACTOR).contains(&sample) {
            // Company can only have slowed a lane down.
            if alone || sample > rate {
                self.settled = Some(rate + (sample - rate) * BLEND);
            }
            if alone || self.odd_count == 0 {
                self.odd_count = 0;
                self.trusted |= alone;
                return self.trusted;
            }
        } else if alone || sample > rate {
            self.add_odd(sample, alone);
        }
        false
    }

    fn add_odd(&mut self, sample: f64, alone: bool) {
        if !self.trusted {
            self.settled = Some(sample);
            return;
        }
        self.odd[self.odd_count] = sample;
        self.odd_count += 1;
        if self.odd_count == ODD_BATCHES {
            self.odd.sort_by(f64::total_cmp);
            self.set(self.odd[ODD_BATCHES / 2]);
            self.trusted = alone;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(batches: &[(u64, bool)]) -> Option<f64> {
        let mut gauge = Gauge::default();
        for &(bytes, alone) in batches {
            gauge.add(bytes, 1.0, alone, 1.0);
        }
        gauge.rate()
    }

    #[test]
    fn a_burst_or_a_stall_is_ignored_and_a_lasting_change_is_not() {
        let alone = |rates: &[u64]| after(&rates.iter().map(|&rate| (rate, true)).collect::<Vec<_>>());
        assert_eq!(alone(&[700, 100, 100, 700, 100, 5, 100]), Some(100.0));
        assert_eq!(alone(&[100, 100, 10, 11, 12]), Some(11.0));
    }

    #[test]
    fn company_never_lowers_the_rate() {
        assert_eq!(after(&[(100, true), (100, true), (50, false), (50, false), (50, false)]), Some(100.0));
    }
}
