//! What one run of the simulator is asked to do.

use sapwood_protocol::Tuning;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub tasks: u32,
    pub tuning: Tuning,
    /// Each message and chunk is late by a random time up to this.
    pub jitter: Duration,
    pub seed: u64,
    /// Check every machine's invariants after every step.
    pub validate: bool,
}
