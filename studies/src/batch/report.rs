//! The results of a study, as JSON and as a table.

use super::log::Skipped;
use super::replay::{Metrics, Outcome, SimJob, sorted_waits};
use crate::arguments::name_of;
use sapwood_protocol::text::printable;
use sapwood_protocol::units::show_number;
use sapwood_report::{page, table};
use sapwood_schedulers::batch::{Choices, Site};
use serde::Serialize;

pub(super) const CHOICES: [&str; 5] = ["policy", "share", "fit", "split", "mold"];
const FIGURES: [&str; 7] =
    ["mean wait s", "max wait s", "mean ratio", "max ratio", "turnaround s", "utilization", "fragmentation"];
/// Where waits are counted into bands, in seconds.
pub(super) const WAIT_BANDS: [f64; page::WAIT_BANDS - 1] = [0.0, 600.0, 3600.0, 86_400.0];

#[derive(Clone, Debug, Serialize)]
pub struct Study {
    pub log: String,
    pub jobs: usize,
    pub skipped: usize,
    pub skipped_reasons: Skipped,
    pub queues: Vec<String>,
    pub sites: Vec<Site>,
    pub load: Vec<f64>,
    pub slowdown: f64,
    pub estimates: String,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Run {
    pub policy: String,
    pub share: String,
    pub fit: String,
    pub split: String,
    pub mold: String,
    #[serde(flatten)]
    pub metrics: Metrics,
    /// How many jobs waited no longer than each of [`WAIT_BANDS`].
    #[serde(skip)]
    pub(super) started_within: [usize; WAIT_BANDS.len()],
}

impl Run {
    pub(super) fn new(choices: &Choices, metrics: Metrics, jobs: &[SimJob], outcomes: &[Outcome]) -> Run {
        let waits = sorted_waits(jobs, outcomes);
        Run {
            policy: name_of(&choices.policy),
            share: name_of(&choices.share),
            fit: name_of(&choices.fit),
            split: name_of(&choices.split),
            mold: name_of(&choices.mold),
            metrics,
            started_within: WAIT_BANDS.map(|band| waits.partition_point(|&wait| wait <= band)),
        }
    }

    pub(super) fn choices(&self) -> [&str; 5] {
        [&self.policy, &self.share, &self.fit, &self.split, &self.mold]
    }

    fn figures(&self) -> [String; 7] {
        let metrics = &self.metrics;
        [
            format!("{:.2}", metrics.mean_wait_s),
            show_number(metrics.max_wait_s),
            format!("{:.2}", metrics.mean_wait_ratio),
            format!("{:.2}", metrics.max_wait_ratio),
            format!("{:.2}", metrics.mean_turnaround_s),
            format!("{:.1}%", 100.0 * metrics.utilization),
            metrics.fragmentation.to_string(),
        ]
    }
}

fn list(values: impl Iterator<Item = impl ToString>) -> String {
    values.map(|value| value.to_string()).collect::<Vec<_>>().join(", ")
}

impl Study {
    /// The policy, and whichever other choices differ between runs.
    pub(super) fn varied(&self) -> Vec<usize> {
        let differs =
            |at: usize| self.runs.windows(2).any(|pair| pair[0].choices()[at] != pair[1].choices()[at]);
        (0..CHOICES.len()).filter(|&at| at == 0 || differs(at)).collect()
    }

    pub(super) fn setting(&self) -> String {
        let sizes = list(self.sites.iter().map(|site| site.size));
        let mut parts = vec![format!("{} jobs on {sizes} processors", self.jobs)];
        if self.sites.iter().any(|site| site.speed != 1.0) {
            parts.push(format!("speeds {}", list(self.sites.iter().map(|site| site.speed))));
        }
        if self.load.iter().any(|&load| load != 1.0) {
            parts.push(format!("load {}", list(self.load.iter())));
        }
        if let Some(run) = self.runs.first().filter(|_| self.sites.len() > 1) {
            let fixed = (0..CHOICES.len()).filter(|at| !self.varied().contains(at));
            parts.extend(fixed.map(|at| format!("{} {}", CHOICES[at], run.choices()[at])));
            parts.push(format!("slowdown {}", self.slowdown));
        }
        if self.sites.len() > 1 && !self.queues.is_empty() {
            let home = |(at, name)| format!("{name} on site {}", at % self.sites.len() + 1);
            parts.push(list(self.queues.iter().enumerate().map(home)));
        }
        parts.push(format!("{} estimates", self.estimates));
        parts.join("; ")
    }

    pub(super) fn cells(&self) -> (Vec<&'static str>, Vec<Vec<String>>) {
        let varied = self.varied();
        let row =
            |run: &Run| varied.iter().map(|&at| run.choices()[at].to_owned()).chain(run.figures()).collect();
        (varied.iter().map(|&at| CHOICES[at]).chain(FIGURES).collect(), self.runs.iter().map(row).collect())
    }

    pub fn text(&self) -> String {
        let (header, rows) = self.cells();
        let skipped = match self.skipped {
            0 => String::new(),
            count => format!("Records skipped: {count}{}\n", self.skipped_reasons.lines()),
        };
        format!("{}\n{skipped}\n{}", printable(&self.setting()), table(&header, &rows))
    }
}
