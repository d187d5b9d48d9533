//! How busy this machine's cores were during a run.

/// The clock ticks of all cores since the machine started.
#[derive(Clone, Copy)]
pub struct CoreTime {
    idle: u64,
    all: u64,
}

impl CoreTime {
    /// `None` where the system does not tell.
    pub fn now() -> Option<CoreTime> {
        CoreTime::parse(&std::fs::read_to_string("/proc/stat").ok()?)
    }

    fn parse(stat: &str) -> Option<CoreTime> {
        // Later columns count time again that is in the first eight.
        let ticks: Vec<u64> =
            stat.split_whitespace().skip(1).take(8).map_while(|it| it.parse().ok()).collect();
        Some(CoreTime { idle: ticks.get(3..5)?.iter().sum(), all: ticks.iter().sum() })
    }

    pub fn busy_share_since(self, earlier: CoreTime) -> Option<f64> {
        let all = self.all.checked_sub(earlier.all).filter(|&all| all > 0)?;
        Some(1.0 - self.idle.saturating_sub(earlier.idle) as f64 / all as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_for_the_disk_is_idle_and_stolen_time_is_not() {
        let [before, after] = ["cpu  5 0 5 90 0 0 0 0 0 0\ncpu0 1", "cpu  45 0 30 105 10 0 5 5 40 0\ncpu0 1"]
            .map(|stat| CoreTime::parse(stat).unwrap());
        assert_eq!(after.busy_share_since(before), Some(0.75));
        assert_eq!(after.busy_share_since(after), None);
    }
}
