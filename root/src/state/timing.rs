//! The scheduler's clock, and the waits that follow from `--silence`.

use sapwood_protocol::Time;
use std::time::Duration;

/// More than a stopped task takes to end.
const STOP_TIME: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub now: Time,
    /// The Unix time at [`Time::ZERO`].
    pub began: f64,
    pub silence: Duration,
}

impl Timing {
    pub fn unix_time(&self, at: Time) -> f64 {
        self.began + at.as_secs_f64()
    }

    pub fn unix_now(&self) -> f64 {
        self.unix_time(self.now)
    }

    /// How long the running tasks of a lost node are waited for, so that its children can find a new parent.
    pub fn grace(&self) -> Duration {
        self.silence / 2
    }

    /// After this, a node that is cut off has noticed, waited, and stopped its tasks in shared folders.
    pub fn fence_time(&self) -> Duration {
        self.silence * 3 + STOP_TIME
    }
}
