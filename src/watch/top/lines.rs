//! A snapshot as lines of text.

use crate::commands::{jobs::jobs_table, tree};
use crate::watch::snapshot::{Snapshot, remarks};
use sapwood_protocol::text::printable;
use sapwood_root::api::JobView;

/// Longer names would push a job's state and counts off the screen.
const NAME_CHARS_MAX: usize = 48;

/// Names often differ only at the end, so it is the middle that goes.
fn shortened(name: &str) -> String {
    let letters: Vec<char> = name.chars().collect();
    if letters.len() <= NAME_CHARS_MAX {
        return name.to_owned();
    }
    let (start, end) = (&letters[..NAME_CHARS_MAX / 2], &letters[letters.len() + 1 - NAME_CHARS_MAX / 2..]);
    start.iter().chain(&['…']).chain(end).collect()
}

/// A header, and then a line for each job.
pub fn job_lines(snapshot: &Snapshot) -> Vec<String> {
    let remarks = std::iter::once(String::new()).chain(snapshot.jobs.iter().map(remarks));
    let join = |(line, remarks): (&str, String)| format!("{line}  {}", printable(&remarks)).trim_end().into();
    let brief = |job: &JobView| JobView { name: shortened(&job.name), ..job.clone() };
    jobs_table(&snapshot.jobs.iter().map(brief).collect::<Vec<_>>()).lines().zip(remarks).map(join).collect()
}

pub fn plain(snapshot: &Snapshot) -> String {
    let nodes = tree::tables(&snapshot.tree);
    let (summary, jobs) = (tree::summary(&snapshot.tree), job_lines(snapshot).join("\n"));
    format!("{summary}\n{}\n\n{jobs}\n\n{nodes}", snapshot.totals())
}
