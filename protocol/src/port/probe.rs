//! Gives one lane the port to itself for a moment, since a lane that is never fed alone is never measured.

use super::choice::lanes_of;
use super::pipe::Pipe;
use super::{Lane, Port};
use crate::Time;

/// A rate that nothing has borne out for this long is measured again.
const STALE_S: f64 = 4.0;
/// The share of the port for measuring again, and that for lanes that were never measured well.
const SHARES: [f64; 2] = [0.01, 0.05];
/// A lane counts as new for this many probes at most.
const FIRST_PROBES: u32 = 4;
/// Unused time is saved up over this long.
const SAVINGS_S: f64 = 20.0;
const LENGTH_S: f64 = 0.1;
/// For a probe that is finding another rate than was expected.
const LONG_LENGTH_S: f64 = 0.4;

#[derive(Debug)]
pub(super) struct Probe {
    pub lane: Option<Lane>,
    since: f64,
    /// Which of the shares pays for it.
    account: usize,
    /// The times up to which past probes have used the shares.
    spent_to: [f64; 2],
}

impl Default for Probe {
    fn default() -> Self {
        Probe { lane: None, since: 0.0, account: 0, spent_to: [f64::MIN; 2] }
    }
}

impl Probe {
    /// When it ends, as things stand.
    fn end(&self, pipe: &Pipe) -> Option<f64> {
        if pipe.checked.is_some_and(|at| at > self.since) {
            return None;
        }
        let limit = self.since + if pipe.gauge.suspects_change() { LONG_LENGTH_S } else { LENGTH_S };
        if pipe.wanted { Some(limit) } else { pipe.clears_at().map(|at| at.min(limit)) }
    }
}

impl Port {
    pub(super) fn review_probe(&mut self, time: Time) {
        let now = time.as_secs_f64();
        if let Some(lane) = self.probe.lane {
            if let Some(end) = self.pipe(lane).and_then(|pipe| self.probe.end(pipe)).filter(|&end| end > now)
            {
                return self.wake_at(time, end);
            }
            let Probe { since, account, .. } = self.probe;
            let spent_to = &mut self.probe.spent_to[account];
            *spent_to = spent_to.max(since - SAVINGS_S) + (now - since).min(LENGTH_S) / SHARES[account];
            self.probe.lane = None;
        }
        if self.wanted_count + self.flying.len() < 2 || self.holders().next().is_some() {
            return;
        }
        let candidate = |lane: Lane| {
            let pipe = self.pipe(lane).filter(|pipe| pipe.wanted && !pipe.is_stalled(now))?;
            let checked = pipe.checked.unwrap_or(f64::MIN);

            let is_new = !pipe.gauge.is_trusted() && pipe.probes < FIRST_PROBES;
            let account = usize::from(is_new);
            let is_due = (is_new || checked < now - STALE_S) && self.probe.spent_to[account] <= now;
            is_due.then_some((checked.max(pipe.probed), lane, account))
        };
        let candidates = self.ranked.iter().flat_map(|&link| lanes_of(link)).filter_map(candidate);
        if let Some((_, lane, account)) = candidates.min_by(|a, b| a.0.total_cmp(&b.0)) {
            self.probe = Probe { lane: Some(lane), since: now, account, ..self.probe };
            if let Some(pipe) = self.pipe_mut(lane) {
                (pipe.probes, pipe.probed) = (pipe.probes.saturating_add(1), now);
            }
            self.wake_at(time, now + LENGTH_S);
        }
    }
}
