//! Which of several workflows goes next.
//!
//! After Kuo-Chan Huang's lecture "Workload Model, Job Scheduling, and Resource Allocation".

use super::TaskIndex;
use super::policy::named_as_flags;
use clap::ValueEnum;
use std::cmp::Ordering;

named_as_flags!(Sharing);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Sharing {
    /// RANK_HYBD with critical path lists, backfilling and adaptive allocation
    #[default]
    Owm,
    /// The task with the least path ahead of it; within a lone workflow, the most
    RankHybd,
    /// The workflow that has been slowed most
    #[value(alias = "fairness-dynamic")]
    Fairness,
}

/// A ready task that a workflow puts forward.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    /// Earlier workflows have lower numbers, and win ties.
    pub workflow: u64,
    /// The task's entry in [`Graph::bottom_levels`](super::Graph::bottom_levels).
    pub rank: f64,
    /// The workflow's age plus its longest path left, over its critical path. Only Fairness reads it.
    pub slowdown: f64,
}

impl Sharing {
    fn compare(self, a: &Candidate, b: &Candidate, several_workflows: bool) -> Ordering {
        let earlier = a.workflow.cmp(&b.workflow);
        match self {
            Sharing::Fairness => {
                b.slowdown.total_cmp(&a.slowdown).then(earlier).then(b.rank.total_cmp(&a.rank))
            }
            _ if several_workflows => a.rank.total_cmp(&b.rank).then(earlier),
            _ => b.rank.total_cmp(&a.rank),
        }
    }

    /// The index of the candidate that goes first.
    pub fn choose(self, candidates: &[Candidate]) -> Option<usize> {
        let several = candidates.iter().any(|other| other.workflow != candidates[0].workflow);
        (0..candidates.len()).min_by(|&a, &b| self.compare(&candidates[a], &candidates[b], several))
    }

    /// The indexes that repeated [`Sharing::choose`] would give, each leaving in turn.
    pub fn order(self, candidates: &[Candidate]) -> Vec<usize> {
        let mut order: Vec<usize> = (0..candidates.len()).collect();
        order.sort_by(|&a, &b| self.compare(&candidates[a], &candidates[b], true));
        let last = order.last().map(|&at| candidates[at].workflow);
        let alone =
            order.iter().rposition(|&at| Some(candidates[at].workflow) != last).map_or(0, |at| at + 1);
        order[alone..].sort_by(|&a, &b| self.compare(&candidates[a], &candidates[b], false));
        order
    }
}

/// OWM's first step: a workflow submits tasks by falling rank, and stops at one that is not ready.
#[derive(Clone, Debug)]
pub struct CriticalPathList {
    /// The next task is last.
    rest: Vec<TaskIndex>,
}

impl CriticalPathList {
    /// `tasks` has parents before children, which settles equal ranks. `ranks` is by task.
    pub fn new(tasks: &[TaskIndex], ranks: &[f64]) -> CriticalPathList {
        let mut rest = tasks.to_vec();
        rest.sort_by(|&a, &b| ranks[b as usize].total_cmp(&ranks[a as usize]));
        rest.reverse();
        CriticalPathList { rest }
    }

    pub fn submit(&mut self, is_ready: impl Fn(TaskIndex) -> bool) -> Option<TaskIndex> {
        self.rest.pop_if(|task| is_ready(*task))
    }
}
