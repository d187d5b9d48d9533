//! `sim workflows`: workflows arrive one after another at a few clusters.

use super::arrivals::{Costs, Workflow};
use crate::arguments::NameList;
use anyhow::Result;
use clap::{Args, value_parser};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;
use rayon::prelude::*;
use sapwood_protocol::units::{parse_duration, show_seconds};
use sapwood_report::table;
use sapwood_schedulers::dag::{
    Backfill, Candidate, Cluster, CriticalPathList, Sharing, TaskIndex, Waiting, dispatch,
};
use serde::Serialize;
use std::fmt;
use std::time::Duration;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sapwood sim workflows
  sapwood sim workflows --policy owm,rank-hybd --max-width 16 --interval 40min --backfill easy")]
pub struct WorkflowsOptions {
    /// A comma list of owm, rank-hybd and fairness, or all
    #[arg(long, default_value = "all", value_name = "POLICY")]
    policy: NameList<Sharing>,
    /// How many times to repeat the experiment
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// Workflows in each run
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=1000))]
    workflows: u32,
    /// The mean time between arrivals
    #[arg(long, value_name = "T", default_value = "200s", value_parser = parse_duration)]
    interval: Duration,
    /// Each has 30 to 50 processors
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..=32))]
    clusters: u32,
    /// A task takes from 1 to this many processors of one cluster
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=30))]
    max_width: u32,
    /// How the times of a workflow's tasks are spread
    #[arg(long, default_value = "uniform")]
    costs: Costs,
    /// When OWM lets a task pass others that cannot start
    #[arg(long, default_value = "conservative")]
    backfill: Backfill,
    /// For the clusters, the workflows and their arrivals
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Serialize)]
pub struct Report {
    workflows: usize,
    runs: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    policy: String,
    mean_makespan_s: f64,
    mean_slr: f64,
    /// The share of workflows that this policy ends soonest; a tie is divided.
    wins: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |run: &Outcome| {
            let (slr, wins) = (format!("{:.3}", run.mean_slr), format!("{:.1}%", 100.0 * run.wins));
            vec![run.policy.clone(), show_seconds(run.mean_makespan_s), slr, wins]
        };
        let rows: Vec<_> = self.runs.iter().map(row).collect();
        write!(
            f,
            "{} workflows\n\n{}",
            self.workflows,
            table(&["policy", "mean makespan", "mean SLR", "wins"], &rows)
        )
    }
}

pub fn run(options: &WorkflowsOptions) -> Result<Report> {
    let runs: Vec<_> =
        (0..options.runs).into_par_iter().map(|run| experiment(options, run)).collect::<Result<_>>()?;
    let results: Vec<(f64, Vec<f64>)> = runs.into_iter().flatten().collect();
    let outcome = |(at, policy): (usize, &Sharing)| {
        let mean = |of: &dyn Fn(f64, &[f64]) -> f64| {
            results.iter().map(|(path, makespans)| of(*path, makespans)).sum::<f64>() / results.len() as f64
        };
        let win = |_, makespans: &[f64]| match makespans.iter().any(|&other| other < makespans[at]) {
            true => 0.0,
            false => 1.0 / makespans.iter().filter(|&&other| other == makespans[at]).count() as f64,
        };
        Outcome {
            policy: policy.to_string(),
            mean_makespan_s: mean(&|_, makespans| makespans[at]),
            mean_slr: mean(&|path, makespans| makespans[at] / path),
            wins: mean(&win),
        }
    };
    Ok(Report { workflows: results.len(), runs: options.policy.0.iter().enumerate().map(outcome).collect() })
}

/// For each workflow, its lower bound and its makespan under each policy.
fn experiment(options: &WorkflowsOptions, run: u32) -> Result<Vec<(f64, Vec<f64>)>> {
    let mut random = StdRng::seed_from_u64(options.seed.wrapping_add(u64::from(run) << 32));
    let sizes: Vec<u32> = (0..options.clusters).map(|_| random.random_range(30..=50)).collect();
    let (mut workflows, mut arrival) = (Vec::new(), 0.0);
    for _ in 0..options.workflows {
        workflows.push(Workflow::generate(
            &mut random,
            arrival,
            sizes.len(),
            options.max_width,
            options.costs,
        )?);
        arrival += options.interval.as_secs_f64() * random.sample::<f64, _>(Exp1);
    }
    let played: Vec<_> =
        options.policy.0.iter().map(|&policy| play(&workflows, &sizes, policy, options.backfill)).collect();
    let result = |(at, workflow): (usize, &Workflow)| {
        let end =
            |placements: &Vec<Vec<Placement>>| placements[at].iter().map(|task| task.end).fold(0.0, f64::max);
        (workflow.lower_bound, played.iter().map(|placements| end(placements) - workflow.arrival).collect())
    };
    Ok(workflows.iter().enumerate().map(result).collect())
}

/// A task holds its processors from `start`, while its inputs arrive too.
#[derive(Clone, Copy, Debug, Default)]
struct Placement {
    cluster: usize,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the check of capacity reads it"))]
    start: f64,
    end: f64,
}

/// One workflow that has arrived.
struct Progress {
    missing: Vec<usize>,
    list: CriticalPathList,
    /// Submitted and not started, by falling rank.
    waiting: Vec<TaskIndex>,
}

impl Progress {
    fn new(workflow: &Workflow) -> Progress {
        let graph = &workflow.graph;
        let missing = graph.tasks().map(|task| graph.parents(task).len()).collect();
        Progress {
            missing,
            list: CriticalPathList::new(graph.topological_order(), &workflow.ranks),
            waiting: Vec::new(),
        }
    }

    /// `freed` have just become ready.
    fn submit(&mut self, workflow: &Workflow, freed: impl Iterator<Item = TaskIndex>, policy: Sharing) {
        if policy == Sharing::Owm {
            self.waiting
                .extend(std::iter::from_fn(|| self.list.submit(|task| self.missing[task as usize] == 0)));
        } else {
            self.waiting.extend(freed.filter(|&task| self.missing[task as usize] == 0));
            self.waiting.sort_by(|&a, &b| workflow.ranks[b as usize].total_cmp(&workflow.ranks[a as usize]));
        }
    }
}

/// Where and when each task of each workflow runs.
fn play(workflows: &[Workflow], sizes: &[u32], policy: Sharing, backfill: Backfill) -> Vec<Vec<Placement>> {
    let mut placed: Vec<Vec<Placement>> =
        workflows.iter().map(|each| vec![Placement::default(); each.graph.len()]).collect();
    let mut arrived: Vec<Progress> = Vec::new();
    // By falling end, so the next to end is last.
    let mut running: Vec<(f64, usize, TaskIndex)> = Vec::new();
    loop {
        let next_arrival = workflows.get(arrived.len()).map(|workflow| workflow.arrival);
        let Some(now) = running.last().map(|task| task.0).into_iter().chain(next_arrival).reduce(f64::min)
        else {
            return placed;
        };
        while let Some((_, at, task)) = running.pop_if(|task| task.0 <= now) {
            let children = workflows[at].graph.children(task);
            children.iter().for_each(|&child| arrived[at].missing[child as usize] -= 1);
            arrived[at].submit(&workflows[at], children.iter().copied(), policy);
        }
        while let Some(workflow) = workflows.get(arrived.len()).filter(|workflow| workflow.arrival <= now) {
            let mut progress = Progress::new(workflow);
            progress.submit(workflow, workflow.graph.tasks(), policy);
            arrived.push(progress);
        }

        let mut clusters: Vec<Cluster> =
            sizes.iter().map(|&free| Cluster { free, running: Vec::new() }).collect();
        for &(end, at, task) in running.iter().rev() {
            let (cluster, width) =
                (&mut clusters[placed[at][task as usize].cluster], workflows[at].widths[task as usize]);
            cluster.free -= width;
            cluster.running.push((end, width));
        }
        let queue = queue(workflows, &arrived, now, policy);
        let offers = queue.iter().map(|&(at, task)| offer(&workflows[at], &placed[at], task));
        for start in dispatch(now, &clusters, offers, policy, backfill) {
            let (at, task) = queue[start.waiting];
            placed[at][task as usize] = Placement { cluster: start.cluster, start: now, end: start.end };
            arrived[at].waiting.retain(|&other| other != task);
            running.insert(running.partition_point(|other| other.0 > start.end), (start.end, at, task));
        }
    }
}

/// Every waiting task with its workflow, in the policy's order.
fn queue(workflows: &[Workflow], arrived: &[Progress], now: f64, policy: Sharing) -> Vec<(usize, TaskIndex)> {
    let (mut tasks, mut candidates) = (Vec::new(), Vec::new());
    for (at, (workflow, progress)) in workflows.iter().zip(arrived).enumerate() {
        let rank = |task: TaskIndex| workflow.ranks[task as usize];
        for &task in &progress.waiting {
            let slowdown = (now - workflow.arrival + rank(progress.waiting[0])) / workflow.critical_path;
            tasks.push((at, task));
            candidates.push(Candidate { workflow: at as u64, rank: rank(task), slowdown });
        }
    }
    policy.order(&candidates).into_iter().map(|at| tasks[at]).collect()
}

fn offer(workflow: &Workflow, placed: &[Placement], task: TaskIndex) -> Waiting {
    let option = |(cluster, &seconds): (usize, &f64)| {
        let arrival = |&parent: &TaskIndex| {
            let from = placed[parent as usize];
            from.end + if from.cluster == cluster { 0.0 } else { workflow.transfers[&(parent, task)] }
        };
        (workflow.graph.parents(task).iter().map(arrival).fold(0.0, f64::max), seconds)
    };
    let options = workflow.seconds[task as usize].iter().enumerate().map(option).collect();
    Waiting { width: workflow.widths[task as usize], options }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_policy_keeps_order_transfers_and_capacity() {
        let mut random = StdRng::seed_from_u64(3);
        let generate =
            |at| Workflow::generate(&mut random, f64::from(at) * 300.0, 2, 8, Costs::Exponential).unwrap();
        let workflows: Vec<Workflow> = (0..5).map(generate).collect();
        let sizes = [9, 14];
        for (policy, backfill) in [
            (Sharing::Owm, Backfill::FirstFit),
            (Sharing::Owm, Backfill::Easy),
            (Sharing::Owm, Backfill::Conservative),
            (Sharing::RankHybd, Backfill::FirstFit),
            (Sharing::Fairness, Backfill::FirstFit),
        ] {
            let mut changes = Vec::new();
            for (workflow, placed) in workflows.iter().zip(play(&workflows, &sizes, policy, backfill)) {
                for (task, run) in placed.iter().enumerate() {
                    let computes_from = run.end - workflow.seconds[task][run.cluster] + 1e-6;
                    assert!(run.start >= workflow.arrival && computes_from >= run.start);
                    for &parent in workflow.graph.parents(task as u32) {
                        let from = placed[parent as usize];
                        assert!(run.start >= from.end);
                        let arrives = from.end + workflow.transfers[&(parent, task as u32)];
                        assert!(from.cluster == run.cluster || computes_from >= arrives);
                    }
                    let width = i64::from(workflow.widths[task]);
                    changes.extend([(run.start, width, run.cluster), (run.end, -width, run.cluster)]);
                }
            }
            changes.sort_by(|a, b| a.partial_cmp(b).unwrap());
            let mut used = [0; 2];
            for (_, change, cluster) in changes {
                used[cluster] += change;
                assert!(used[cluster] <= i64::from(sizes[cluster]), "{policy} {backfill}");
            }
        }
    }
}
