//! A study as one page.

use super::log::Skip;
use super::report::{Run, Study, WAIT_BANDS};
use sapwood_protocol::units::show_seconds;
use sapwood_report::page::{ReplayPage, ReplayRun, Table};
use std::array;

fn band_name(band: usize) -> String {
    match WAIT_BANDS.get(band) {
        Some(0.0) => "no wait".to_owned(),
        Some(&seconds) => format!("up to {}", show_seconds(seconds)),
        None => "longer".to_owned(),
    }
}

impl Study {
    pub(super) fn html(&self) -> String {
        let (varied, (header, rows)) = (self.varied(), self.cells());
        let run = |run: &Run| {
            let within = |band: usize| run.started_within.get(band).copied().unwrap_or(self.jobs);
            let jobs_in = |band: usize| within(band) - band.checked_sub(1).map_or(0, within);
            ReplayRun {
                name: varied.iter().map(|&at| run.choices()[at]).collect::<Vec<_>>().join(", "),
                mean_turnaround_s: run.metrics.mean_turnaround_s,
                max_wait_s: run.metrics.max_wait_s,
                waits_percent: array::from_fn(|band| 100.0 * jobs_in(band) as f64 / self.jobs as f64),
            }
        };
        let reason =
            |skip: &Skip| vec![skip.reason.clone(), skip.count.to_string(), skip.first_line.to_string()];
        let reasons = self.skipped_reasons.0.iter().map(reason);
        let page = ReplayPage {
            log: &self.log,
            setting: self.setting(),
            figures: Table::new(&header, varied.len(), rows),
            runs: self.runs.iter().map(run).collect(),
            wait_bands: array::from_fn(band_name),
            skipped: self.skipped,
            skip_reasons: Table::new(&["reason", "records", "first on line"], 1, reasons),
        };
        page.to_string()
    }
}
