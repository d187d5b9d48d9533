//! Fills the pages with what the root has told.

use super::failures::Failures;
use crate::commands::tree;
use crate::watch::snapshot::{Snapshot, remarks};
use sapwood_report::page::pool::{JobPage, JobRow, Links, OverviewPage, TokenPage};
use sapwood_report::page::{Row, Table, Tone};
use sapwood_root::api::{JobView, NodeView};

/// From a job's page to the first.
const UP: &str = "../";
const NODE_COLUMNS_OF_WORDS: [&str; 5] = ["node", "site", "slots", "limit", "note"];

fn job_row(job: &JobView) -> JobRow<'_> {
    let JobView { total, waiting, running, done, failed, cancelled, elapsed_s, .. } = *job;
    JobRow {
        id: job.job.into(),
        name: &job.name,
        state: job.state.name(),
        total,
        waiting,
        running,
        done,
        failed,
        cancelled,
        elapsed_s,
        remarks: remarks(job),
        is_stuck: job.stuck,
    }
}

fn node_table(nodes: &[NodeView]) -> Table {
    let row =
        |node: &NodeView| Row { cells: tree::row(node), tone: node.trouble.as_ref().map(|_| Tone::Failed) };
    let left = (0..tree::HEADER.len()).filter(|&at| NODE_COLUMNS_OF_WORDS.contains(&tree::HEADER[at]));
    Table { header: tree::HEADER.to_vec(), left: left.collect(), rows: nodes.iter().map(row).collect() }
}

pub fn overview(snapshot: &Snapshot, token: Option<&str>) -> String {
    let page = OverviewPage {
        links: Links { top: "", token },
        summary: tree::summary(&snapshot.tree),
        share_of_bound: snapshot.share_of_bound(),
        totals: snapshot.totals(),
        jobs: snapshot.jobs.iter().map(job_row).collect(),
        jobs_left_out: snapshot.jobs_left_out,
        nodes: node_table(&snapshot.tree.nodes),
        version: env!("CARGO_PKG_VERSION"),
    };
    page.to_string()
}

pub fn job(Failures { job, found, stopped_at }: &Failures, token: Option<&str>) -> String {
    JobPage { links: Links { top: UP, token }, job: job_row(job), failed: found, more_after: *stopped_at }
        .to_string()
}

/// In place of the page at `path`.
pub fn token_form(path: &str, file: &str) -> String {
    let top = if path.starts_with("/job/") { UP } else { "" };
    TokenPage { links: Links { top, token: None }, file }.to_string()
}
