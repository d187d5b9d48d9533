//! What lost packets cost a stream.

use crate::topology::Node;
use rand::Rng;
use sapwood_transport::LinkSettings;

pub const PACKET_BYTES: u64 = 1400;
/// Fitted to the real controller at 8 to 10% loss.
const HIDING: f64 = 2.5;
const PACKETS_MIN: f64 = 3.0;

/// What it took to get some packets across.
#[derive(Clone, Copy, Default)]
pub struct Repair {
    /// How many were sent in vain.
    pub lost: u64,
    /// How long they held up all that is behind them: a round trip for each time that some were sent again.
    pub seconds: f64,
}

pub fn repair(random: &mut impl Rng, link: &Node, mut packets: u64) -> Repair {
    let mut repair = Repair::default();
    while link.loss > 0.0 && packets > 0 {
        packets = (0..packets).filter(|_| random.random_bool(link.loss)).count() as u64;
        repair.lost += packets;
        repair.seconds += if packets > 0 { 2.0 * link.delay.as_secs_f64() } else { 0.0 };
    }
    repair
}

/// Past the loss that a sender puts down to chance, it keeps no more packets in flight than hide the excess
/// in the noise of a round.
pub fn least_s_per_byte(link: &Node) -> f64 {
    let excess = (link.loss - LinkSettings::LOSS_MAX).max(0.0);
    let packets = (HIDING * LinkSettings::LOSS_MAX / excess.powi(2)).max(PACKETS_MIN);
    2.0 * link.delay.as_secs_f64() / (packets * PACKET_BYTES as f64)
}
