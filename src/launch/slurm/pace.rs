//! When to ask `squeue`, which burdens a controller that the whole cluster shares.

use std::time::{Duration, Instant};

/// With the usual `--poll` this is a minute, well within the five for which Slurm lists a job that has ended.
const POLLS_MAX: u32 = 12;

/// Soon after something has changed, and then ever more rarely.
pub struct Pace {
    poll: Duration,
    pause: Duration,
    asked: Option<Instant>,
}

impl Pace {
    pub fn new(poll: Duration) -> Pace {
        Pace { poll, pause: poll, asked: None }
    }

    /// There is reason to think that the queue has changed.
    pub fn stir(&mut self) {
        *self = Pace::new(self.poll);
    }

    /// If so, the caller asks.
    pub fn is_due(&mut self, now: Instant) -> bool {
        if let Some(asked) = self.asked {
            if now.duration_since(asked) < self.pause {
                return false;
            }
            let longest = self.poll.saturating_mul(POLLS_MAX).min(Duration::from_secs(60));
            self.pause = self.pause.saturating_mul(2).min(longest);
        }
        self.asked = Some(now);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_queue_is_asked_once_a_minute() {
        let (start, mut pace) = (Instant::now(), Pace::new(Duration::from_secs(5)));
        let at = |seconds| start + Duration::from_secs(seconds);
        let asked: Vec<u64> = (0..200).step_by(5).filter(|seconds| pace.is_due(at(*seconds))).collect();
        assert_eq!(asked, [0, 5, 15, 35, 75, 135, 195]);
        pace.stir();
        assert!(pace.is_due(at(200)));
    }
}
