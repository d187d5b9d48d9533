//! The delays on a lane that are not its link's: busy hosts, radio links. Times are seconds.

const MOST_S: f64 = 0.025;
/// Two hosts' clocks part by less than this share.
const CLOCK_DRIFT: f64 = 1e-3;
const BLEND: f64 = 0.05;
const RISE_BLEND: f64 = 0.3;
/// Jitter beyond this is known only after so many confirmations.
const SLIGHT_S: f64 = 0.001;
const RETURNS_TO_KNOW: u32 = 64;

#[derive(Debug, Default)]
pub(super) struct Jitter {
    /// What a lone chunk's confirmation usually takes beyond the least round trip.
    round_trip: f64,
    /// The least of our clock at a confirmation less the receiver's at the arrival, and the mean excess. This
    /// shows jitter even while other lanes share the uplink.
    least_return: Option<f64>,
    mean_return: f64,
    returns: u32,
}

impl Jitter {
    /// What a window has to cover.
    pub fn usual_s(&self) -> f64 {
        self.round_trip.max(3.0 * self.mean_return)
    }

    /// Until it is, the window may be too small, and batches can agree on a rate that is not the link's.
    pub fn is_known(&self) -> bool {
        self.mean_return <= SLIGHT_S || self.returns >= RETURNS_TO_KNOW
    }

    /// Returns how much of a confirmation's round trip was jitter: how much longer than the quickest one it took to
    /// come back, and the mean of that for the way out. More than [`MOST_S`] is a receiver that holds confirmations
    /// back because its disk is behind, and that does limit the lane.
    pub fn note_return(&mut self, back: f64, gap: f64) -> f64 {
        let least = self.least_return.map_or(back, |least| back.min(least + gap * CLOCK_DRIFT));
        (self.least_return, self.returns) = (Some(least), self.returns.saturating_add(1));
        let late = (back - least).min(MOST_S);
        self.mean_return += (late - self.mean_return) * BLEND.max(f64::from(self.returns).recip());
        late + self.mean_return
    }

    /// A chunk that had the uplink to itself, and none queued before it, took `extra` longer than expected.
    pub fn note_round_trip(&mut self, extra: f64) {
        let extra = extra.clamp(0.0, 2.0 * MOST_S);
        self.round_trip +=
            (extra - self.round_trip) * if extra > self.round_trip { RISE_BLEND } else { BLEND };
    }
}
