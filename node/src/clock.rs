//! The monotonic clock that the state machines are told. Setting the wall clock does not move it.

use sapwood_protocol::Time;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Clock {
        Clock(Instant::now())
    }

    pub fn now(self) -> Time {
        Time::ZERO + self.0.elapsed()
    }

    /// Never ends for `None`.
    pub async fn sleep_until(self, deadline: Option<Time>) {
        match deadline.and_then(|at| self.0.checked_add(Duration::from_nanos(at.0))) {
            Some(at) => tokio::time::sleep_until(at.into()).await,
            None => std::future::pending().await,
        }
    }
}
