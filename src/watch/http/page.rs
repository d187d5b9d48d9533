//! Fills the pages with what the root has told.

use super::failures::Failures;
use crate::commands::tree;
use crate::watch::snapshot::{Snapshot, remarks};
use sapwood_report::page::pool::{ErrorPage, JobPage, JobRow, Links, OverviewPage, RunningTask, TokenPage};
use sapwood_report::page::{Row, Table, Tone};
use sapwood_root::api::{JobView, LostNode, NodeView};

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
    let row = |node: &NodeView| Row {
        cells: tree::row(node),
        tone: (node.silent || node.trouble.is_some()).then_some(Tone::Failed),
    };
    let left = (0..tree::HEADER.len()).filter(|&at| NODE_COLUMNS_OF_WORDS.contains(&tree::HEADER[at]));
    Table { header: tree::HEADER.to_vec(), left: left.collect(), rows: nodes.iter().map(row).collect() }
}

fn lost_table(nodes: &[LostNode]) -> Table {
    let row = |node| Row { cells: tree::lost_row(node), tone: Some(Tone::Failed) };
    let left = (0..tree::LOST_HEADER.len()).collect();
    Table { header: tree::LOST_HEADER.to_vec(), left, rows: nodes.iter().map(row).collect() }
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
        lost: lost_table(&snapshot.tree.lost),
        version: env!("CARGO_PKG_VERSION"),
    };
    page.to_string()
}

pub fn job(
    Failures { job, found, stopped_at }: &Failures,
    running: &[RunningTask],
    token: Option<&str>,
) -> String {
    let links = Links { top: UP, token };
    JobPage { links, job: job_row(job), running, failed: found, more_after: *stopped_at }.to_string()
}

fn top_from(path: &str) -> String {
    UP.repeat(path.matches('/').count().saturating_sub(1))
}

/// In place of the page at `path`.
pub fn token_form(path: &str, file: &str, was_wrong: bool) -> String {
    TokenPage { links: Links { top: &top_from(path), token: None }, file, was_wrong }.to_string()
}

/// In place of the page at `path`.
pub fn error(path: &str, message: &str, token: Option<&str>) -> String {
    ErrorPage { links: Links { top: &top_from(path), token }, message }.to_string()
}
