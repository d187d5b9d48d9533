//! The pool at one moment, as every way of watching shows it.

use crate::commands::tree;
use crate::output::count;
use sapwood_protocol::units::show_seconds;
use sapwood_root::api::{JobView, NodeView, TreeView};
use sapwood_root::{Client, ClientError};
use std::cmp::Reverse;

/// A root that has run for months has more jobs than anyone wants to watch.
const JOBS_MAX: usize = 200;

#[derive(Default, serde::Serialize)]
pub struct Snapshot {
    #[serde(flatten)]
    pub tree: TreeView,
    /// Those that have not ended, oldest first, and then the latest of the others.
    pub jobs: Vec<JobView>,
    pub jobs_left_out: usize,
    /// Of all jobs, those left out too.
    pub waiting: u64,
    pub running: u64,
}

impl Snapshot {
    pub fn take(client: &Client) -> Result<Snapshot, ClientError> {
        Ok(Snapshot::new(client.tree()?, client.jobs()?))
    }

    pub fn new(tree: TreeView, mut jobs: Vec<JobView>) -> Snapshot {
        let waiting = jobs.iter().map(|job| u64::from(job.waiting)).sum();
        let running = jobs.iter().map(|job| u64::from(job.running)).sum();
        jobs.sort_by_key(|job| (job.state.is_final().then_some(Reverse(job.job)), job.job));
        let jobs_left_out = jobs.len().saturating_sub(JOBS_MAX);
        jobs.truncate(JOBS_MAX);
        Snapshot { tree, jobs, jobs_left_out, waiting, running }
    }

    pub fn slots(&self) -> u64 {
        self.tree.nodes.iter().fold(0, |sum, node| sum.saturating_add(node.slots))
    }

    /// The rate as a share of the bound, from 0 to 1.
    pub fn share_of_bound(&self) -> Option<f64> {
        let share = self.tree.rate / self.tree.bound?;
        (share.is_finite() && !self.tree.idle).then(|| share.clamp(0.0, 1.0))
    }

    /// Slots and running tasks come from one look at the tree, so they always agree.
    pub fn totals(&self) -> String {
        let TreeView { nodes, lost, out_of_reach, .. } = &self.tree;
        let sum = |of: fn(&NodeView) -> u32| nodes.iter().map(|node| u64::from(of(node))).sum::<u64>();
        let if_any =
            |number: u64, what: &str| if number > 0 { format!(", {number} {what}") } else { String::new() };
        [
            format!("{} below the root", count(nodes.len().saturating_sub(1) as u64, "node")),
            if_any(sum(|node| node.silent.into()), "of them silent"),
            if_any(lost.len() as u64, "lost"),
            format!(", {}; {} running", count(self.slots(), "slot"), count(sum(tree::running), "task")),
            if_any(sum(|node| node.returning), "sending results"),
            if_any(u64::from(*out_of_reach), "on lost nodes"),
            format!(", {} waiting", self.waiting),
        ]
        .concat()
    }
}

/// Why a job's tasks wait, and whatever else `status` would say of it.
pub fn remarks(job: &JobView) -> String {
    let starts = job.starts_in_s.map(|seconds| format!("the next should start in {}", show_seconds(seconds)));
    job.reason.iter().chain(&starts).chain(&job.notes).map(String::as_str).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use sapwood_root::record::State;

    #[test]
    fn an_old_job_that_still_runs_is_never_left_out() {
        let job = |job| match job {
            3 | 7 => JobView { job, state: State::Running, waiting: 5, ..JobView::default() },
            _ => JobView { job, state: State::Done, ..JobView::default() },
        };
        let snapshot = Snapshot::new(TreeView::default(), (1..=1000).map(job).collect());
        assert_eq!(snapshot.jobs[..4].iter().map(|job| job.job).collect::<Vec<_>>(), [3, 7, 1000, 999]);
        assert_eq!((snapshot.jobs_left_out, snapshot.waiting), (1000 - JOBS_MAX, 10));
    }
}
