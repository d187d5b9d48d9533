//! Replays of one job log, side by side.

use super::table::Table;
use crate::filters;
use askama::Template;

/// The style sheet has a colour for each.
pub const WAIT_BANDS: usize = 5;

#[derive(Template)]
#[template(path = "replay.html")]
pub struct ReplayPage<'a> {
    pub log: &'a str,
    pub setting: String,
    pub figures: Table,
    pub runs: Vec<ReplayRun>,
    /// Their names, from no wait to the longest.
    pub wait_bands: [String; WAIT_BANDS],
    pub skipped: usize,
    pub skip_reasons: Table,
}

pub struct ReplayRun {
    pub name: String,
    pub mean_turnaround_s: f64,
    pub max_wait_s: f64,
    /// The jobs in each band.
    pub waits_percent: [f64; WAIT_BANDS],
}

struct Ranked<'a> {
    name: &'a str,
    seconds: f64,
    /// Of the longest.
    percent: f64,
}

impl ReplayPage<'_> {
    fn by_turnaround(&self) -> Vec<Ranked<'_>> {
        self.ranking(|run| run.mean_turnaround_s)
    }

    fn by_longest_wait(&self) -> Vec<Ranked<'_>> {
        self.ranking(|run| run.max_wait_s)
    }

    fn ranking(&self, seconds: fn(&ReplayRun) -> f64) -> Vec<Ranked<'_>> {
        let most = self.runs.iter().map(seconds).fold(f64::MIN_POSITIVE, f64::max);
        let mut runs: Vec<_> = self.runs.iter().map(|run| (&run.name, seconds(run))).collect();
        runs.sort_by(|a, b| a.1.total_cmp(&b.1));
        runs.into_iter()
            .map(|(name, seconds)| Ranked { name, seconds, percent: seconds / most * 100.0 })
            .collect()
    }
}
