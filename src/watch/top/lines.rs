//! A snapshot as lines of text.

use crate::commands::{jobs::jobs_table, tree};
use crate::watch::snapshot::{Snapshot, remarks};
use sapwood_protocol::text::printable;
use sapwood_report::table;

/// A header, and then a line for each job.
pub fn job_lines(snapshot: &Snapshot) -> Vec<String> {
    let remarks = std::iter::once(String::new()).chain(snapshot.jobs.iter().map(remarks));
    let join = |(line, remarks): (&str, String)| format!("{line}  {}", printable(&remarks)).trim_end().into();
    jobs_table(&snapshot.jobs).lines().zip(remarks).map(join).collect()
}

pub fn plain(snapshot: &Snapshot) -> String {
    let nodes = table(&tree::HEADER, &snapshot.tree.nodes.iter().map(tree::row).collect::<Vec<_>>());
    let (summary, jobs) = (tree::summary(&snapshot.tree), job_lines(snapshot).join("\n"));
    format!("{summary}\n{}\n\n{jobs}\n\n{nodes}", snapshot.totals())
}
