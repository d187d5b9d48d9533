//! How many bytes a connection may have in flight: the larger of two windows.
//!
//! Cubic's window is our share beside other traffic, but it takes every lost packet for congestion. The *spare*
//! window goes by delay instead. It grows while packets meet no queue and gives way as soon as they do, so it
//! takes only what nobody else is using.

mod round;
mod spare;

pub use spare::LOSS_MAX;

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;

use round::{LeastRtt, Round};
use spare::Spare;

/// The application paces itself, and slow start would distort what it measures.
const INITIAL_WINDOW: u64 = 256 << 10;

pub struct Factory;

impl ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let mut cubic = CubicConfig::default();
        cubic.initial_window(INITIAL_WINDOW);
        Box::new(Windows {
            cubic: Arc::new(cubic).build(now, mtu),
            spare: Spare::new(INITIAL_WINDOW),
            least_rtt: LeastRtt::new(now),
            round: Round::new(now),
        })
    }
}

struct Windows {
    cubic: Box<dyn Controller>,
    spare: Spare,
    least_rtt: LeastRtt,
    round: Round,
}

impl Controller for Windows {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, app_limited: bool, rtt: &RttEstimator) {
        self.cubic.on_ack(now, sent, bytes, app_limited, rtt);
        self.least_rtt.note(now, now.duration_since(sent).as_secs_f64());
        self.round.note_ack(now, sent, bytes, self.least_rtt.seconds());
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, app_limited: bool, largest_acked: Option<u64>) {
        self.cubic.on_end_acks(now, in_flight, app_limited, largest_acked);
        self.round.note_flight(in_flight);
        if self.round.is_over() {
            let (window, round) = (self.window(), std::mem::replace(&mut self.round, Round::new(now)));
            self.spare.review(&round, self.least_rtt.seconds(), window as f64);
        }
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, is_persistent: bool, lost_bytes: u64) {
        self.cubic.on_congestion_event(now, sent, is_persistent, lost_bytes);
        // With nothing lost, a router has marked a packet to say that it is congested.
        if is_persistent || lost_bytes == 0 && self.round.has(sent) {
            self.spare.back_off(if is_persistent { 0.0 } else { 1.0 });
            self.round = Round::new(now);
        } else {
            self.round.note_loss(sent, lost_bytes);
        }
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        self.cubic.window().max(self.spare.window())
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Windows { cubic: self.cubic.clone_box(), ..*self })
    }

    fn initial_window(&self) -> u64 {
        INITIAL_WINDOW
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
