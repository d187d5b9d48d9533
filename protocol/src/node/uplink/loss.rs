//! The share of a link's packets that were lately lost, and what that does to its chunks.

const PACKETS_MIN: f64 = 100.0;
/// Older packets fade out over about this many. It takes that to tell one loss in a thousand from two.
const PACKETS_REMEMBERED: f64 = 20_000.0;
const PACKET_BYTES: f64 = 1400.0;
/// Allows a second round trip in full once a packet is lost twice in every fourth.
const LOST_AGAIN_GAIN: f64 = 4.0;

#[derive(Debug, Default)]
pub(super) struct Loss {
    /// The counts of lost and of sent packets when last observed.
    counted: (u64, u64),
    lost: f64,
    sent: f64,
}

impl Loss {
    pub fn observe(&mut self, lost: u64, sent: u64) {
        let (lost_before, sent_before) = std::mem::replace(&mut self.counted, (lost, sent));
        let newly_sent = sent.saturating_sub(sent_before) as f64;
        let kept = (-newly_sent / PACKETS_REMEMBERED).exp();
        self.lost = self.lost * kept + lost.saturating_sub(lost_before) as f64;
        self.sent = self.sent * kept + newly_sent;
    }

    pub fn share(&self) -> Option<f64> {
        (self.sent >= PACKETS_MIN).then(|| (self.lost / self.sent).min(1.0))
    }
}

/// How long even the luckiest chunks wait behind lost packets. Each loss holds its stream up for a round trip,
/// so with more than one in a round trip the waits overlap, and no longer show as pauses.
pub(super) fn repair_s(loss: f64, bytes_per_s: f64, rtt: f64) -> f64 {
    let losses = loss * bytes_per_s * rtt / PACKET_BYTES;
    let lost_again = (LOST_AGAIN_GAIN * losses * loss).min(1.0);
    if losses > 1.0 { rtt * (1.0 - 1.0 / losses + lost_again) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loss_is_unknown_at_first_and_fades_once_it_stops() {
        let mut loss = Loss::default();
        loss.observe(1, 10);
        assert_eq!(loss.share(), None);
        (1..=100).for_each(|step| loss.observe(10 * step, 1000 * step));
        assert!((loss.share().unwrap() - 0.01).abs() < 1e-4);
        (101..=200).for_each(|step| loss.observe(1000, 1000 * step));
        assert!(loss.share().unwrap() < 1e-4);
    }
}
