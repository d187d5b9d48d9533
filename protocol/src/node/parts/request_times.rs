//! When tasks were asked for.

use crate::Time;
use std::collections::VecDeque;

/// Requests whose times are remembered. Later ones are merged into the last.
const REQUEST_TIMES_MAX: usize = 256;

/// When each cumulative count was reached.
#[derive(Clone, Debug, Default)]
pub struct RequestTimes(VecDeque<(u64, Time)>);

impl RequestTimes {
    pub fn note(&mut self, total: u64, now: Time) {
        let merged = (self.0.len() == REQUEST_TIMES_MAX).then(|| self.0.pop_back()).flatten();
        self.0.push_back((total, merged.map_or(now, |(_, asked)| asked)));
    }

    pub fn oldest(&self) -> Option<Time> {
        self.0.front().map(|&(_, at)| at)
    }

    /// When the `nth` task was asked for. Calls must count upward.
    pub fn take(&mut self, nth: u64) -> Option<Time> {
        let asked = self.oldest();
        while self.0.front().is_some_and(|&(total, _)| total <= nth) {
            self.0.pop_front();
        }
        asked
    }
}
