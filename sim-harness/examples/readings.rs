//! The paper's growing buffers, under each reading of what its rules leave open.
//!
//! This is a model of those rules alone, apart from the nodes' state machine. It meets the trees of `sim ensemble`, so
//! its first row also checks that command.

use clap::Parser;
use rayon::prelude::*;
use sapwood_sim_harness::sim::ensemble::{Ensemble, onset};
use sapwood_sim_harness::topology::Topology;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::convert::Infallible;
use std::time::Duration;

const TASKS: usize = 10_000;
/// The paper counts the buffers in use after so many tasks.
const COUNTED_AT: usize = 4000;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 200)]
    trees: u32,
    /// The longest computation, where transfers take 1 to 100
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    slowest: u32,
}

/// Each reading includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Reading {
    Ours,
    /// A task goes to a waiting child rather than to the node's own idle processor.
    ChildFirst,
    /// The request that a departing task answers still counts as outstanding.
    AnsweredCounts,
    /// The first rule also holds when a request reaches a node whose buffers are empty already.
    RequestsGrow,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Transfer { to: usize },
    Computation,
}

#[derive(Default)]
struct Node {
    /// Fastest link first.
    children: Vec<usize>,
    tasks: usize,
    most_tasks: usize,
    requests: u64,
    is_computing: bool,
    is_sending: bool,
}

struct Model<'a> {
    tree: &'a Topology,
    reading: Reading,
    nodes: Vec<Node>,
    now: Duration,
    agenda: BinaryHeap<Reverse<(Duration, Ending, usize)>>,
    unsettled: Vec<usize>,
}

impl Model<'_> {
    fn new(tree: &Topology, reading: Reading) -> Model<'_> {
        let node = |mut children: Vec<usize>| {
            children.sort_by(|&a, &b| tree.transfer_s(a).total_cmp(&tree.transfer_s(b)));
            Node { children, requests: 1, ..Node::default() }
        };
        let mut nodes: Vec<Node> = tree.children().into_iter().map(node).collect();
        nodes[tree.root()].tasks = TASKS;
        let unsettled = vec![tree.root()];
        Model { tree, reading, nodes, now: Duration::ZERO, agenda: BinaryHeap::new(), unsettled }
    }

    fn asking_child(&self, at: usize) -> Option<usize> {
        self.nodes[at].children.iter().copied().find(|&child| self.nodes[child].requests > 0)
    }

    fn ask(&mut self, at: usize) {
        let Some(parent) = self.tree.nodes[at].parent else { return };
        self.nodes[at].requests += 1;
        self.unsettled.push(parent);
        if self.reading >= Reading::RequestsGrow {
            self.grow_if_empty(parent);
        }
    }

    /// A new buffer is empty, so all that it shows is one more request.
    fn grow_if_empty(&mut self, at: usize) {
        if self.nodes[at].tasks == 0 {
            self.ask(at);
        }
    }

    fn depart(&mut self, at: usize, ending: Ending, takes: Duration) {
        self.agenda.push(Reverse((self.now + takes, ending, at)));
        self.nodes[at].tasks -= 1;
        self.ask(at);
        let has_answered = ending != Ending::Computation && self.reading >= Reading::AnsweredCounts;
        if has_answered || self.asking_child(at).is_some() {
            self.grow_if_empty(at);
        }
    }

    fn compute(&mut self, at: usize) {
        if self.nodes[at].tasks > 0 && !std::mem::replace(&mut self.nodes[at].is_computing, true) {
            self.depart(at, Ending::Computation, self.tree.nodes[at].compute.unwrap_or_default());
        }
    }

    fn send(&mut self, at: usize) {
        if self.nodes[at].tasks > 0
            && !self.nodes[at].is_sending
            && let Some(to) = self.asking_child(at)
        {
            self.nodes[at].is_sending = true;
            self.nodes[to].requests -= 1;
            self.depart(at, Ending::Transfer { to }, Duration::from_secs_f64(self.tree.transfer_s(to)));
        }
    }

    /// Runs until a computation ends, and returns when that is.
    fn next_result(&mut self) -> Option<f64> {
        loop {
            while let Some(at) = self.unsettled.pop() {
                if self.reading >= Reading::ChildFirst {
                    self.send(at);
                }
                self.compute(at);
                self.send(at);
            }
            let Reverse((now, ending, at)) = self.agenda.pop()?;
            self.now = now;
            self.unsettled.push(at);
            let Ending::Transfer { to } = ending else {
                self.nodes[at].is_computing = false;
                self.grow_if_empty(at);
                return Some(now.as_secs_f64());
            };
            let child = &mut self.nodes[to];
            child.tasks += 1;
            child.most_tasks = child.most_tasks.max(child.tasks);
            self.unsettled.push(to);
            self.nodes[at].is_sending = false;
            if self.asking_child(at).is_some() {
                self.grow_if_empty(at);
            }
        }
    }
}

/// The tasks done at the onset of the optimal rate, and the most that waited at one node.
fn run(tree: &Topology, reading: Reading) -> (Option<usize>, usize) {
    let mut model = Model::new(tree, reading);
    let mut times: Vec<f64> = std::iter::from_fn(|| model.next_result()).take(COUNTED_AT).collect();
    let most_tasks = model.nodes.iter().map(|node| node.most_tasks).max().unwrap_or(0);
    times.extend(std::iter::from_fn(|| model.next_result()));
    let Ok(onset) = onset::<Infallible>(tree, TASKS, |done| Ok(times[done - 1]));
    (onset, most_tasks)
}

fn median(mut values: Vec<usize>) -> usize {
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or(0)
}

fn main() {
    let Args { trees, slowest } = Args::parse();
    let ensemble = Ensemble { trees, tasks: TASKS as u32, slowest, seed: 1, buffers: None };
    println!("reading         reached  median onset  median of the fullest node");
    for reading in [Reading::Ours, Reading::ChildFirst, Reading::AnsweredCounts, Reading::RequestsGrow] {
        let (onsets, fullest): (Vec<_>, Vec<_>) =
            (0..trees).into_par_iter().map(|number| run(&ensemble.tree(number), reading)).unzip();
        let onsets: Vec<usize> = onsets.into_iter().flatten().collect();
        let reached = 100.0 * onsets.len() as f64 / f64::from(trees);
        println!("{:14} {reached:7.2}% {:13} {:27}", format!("{reading:?}"), median(onsets), median(fullest));
    }
}
