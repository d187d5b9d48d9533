//! One direction of a bottleneck. Times are seconds.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::collections::VecDeque;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub mbit_s: f64,
    pub rtt_ms: f64,
    /// Packets that would wait longer are dropped.
    pub queue_ms: f64,
    pub loss: f64,
    /// Half of the time the receiver takes nothing, for up to this long at once, as a radio or a busy host does.
    pub jitter_ms: f64,
}

impl Shape {
    pub fn bytes_per_s(self) -> f64 {
        self.mbit_s * 1e6 / 8.0
    }
}

pub struct Path {
    random: StdRng,
    free_at: f64,
    wakes_at: f64,
    pauses_at: f64,
    /// When each packet arrives, and for which flow.
    packets: VecDeque<(f64, usize, Vec<u8>)>,
}

impl Path {
    pub fn new(seed: u64) -> Path {
        Path {
            random: StdRng::seed_from_u64(seed),
            free_at: 0.0,
            wakes_at: 0.0,
            pauses_at: 0.0,
            packets: VecDeque::new(),
        }
    }

    pub fn send(&mut self, now: f64, shape: Shape, flow: usize, packet: &[u8]) {
        if !self.random.random_bool(shape.loss) && self.free_at - now <= shape.queue_ms / 1e3 {
            self.free_at = self.free_at.max(now) + packet.len() as f64 / shape.bytes_per_s();
            self.packets.push_back((self.free_at + shape.rtt_ms / 2e3, flow, packet.to_vec()));
        }
    }

    pub fn arrivals(&mut self, now: f64, shape: Shape) -> Vec<(f64, usize, Vec<u8>)> {
        if now >= self.pauses_at {
            self.wakes_at = now + self.random.random::<f64>() * shape.jitter_ms / 1e3;
            self.pauses_at = self.wakes_at + self.random.random::<f64>() * shape.jitter_ms / 1e3;
        }
        if now < self.wakes_at {
            return Vec::new();
        }
        std::iter::from_fn(|| self.packets.pop_front_if(|packet| packet.0 <= now)).collect()
    }
}
