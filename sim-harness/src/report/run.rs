//! What a run of a topology did, and the measures that set it against the bound.

use crate::topology::{Change, Node, Topology};
use sapwood_protocol::bound::Share;
use sapwood_protocol::node::uplink::{Direction, LinkEstimate};
use std::time::Duration;

/// The steady rate is taken between these shares of the tasks done.
const STEADY: (f64, f64) = (0.4, 0.8);
/// After a change, the rate counts as settled once it is this near the new bound.
const SETTLED_RATIO: f64 = 0.9;
/// With fewer tasks in the steady stretch, one more or less moves the rate by a tenth.
const STEADY_TASKS_MIN: usize = 10;
const SETTLING_TASKS: usize = 50;

/// A stretch in which a parent moved one transfer without a break, on the link above `node`.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub node: usize,
    pub direction: Direction,
    pub from_s: f64,
    pub to_s: f64,
    pub shelved: bool,
}

#[derive(Clone, Debug, Default)]
pub struct NodeRecord {
    /// Of transfers on the link above it.
    pub interruptions: u64,
    /// That link, as its parent measured it.
    pub link: Option<LinkEstimate>,
    /// The uplink, if it found its links to work side by side.
    pub uplink: Option<f64>,
    /// The usual time of its tasks.
    pub compute_s: Option<f64>,
}

/// The pool has given a node another parent.
#[derive(Clone, Debug)]
pub struct Moved {
    pub at_s: f64,
    pub node: usize,
    pub parent: usize,
    pub why: String,
}

/// Beyond this, processes wait for a core about as long as a chunk takes.
const CORES_BUSY_MAX: f64 = 0.8;

/// What only a run of real processes has.
#[derive(Clone, Debug, Default)]
pub struct Processes {
    pub count: usize,
    pub timers: u64,
    pub late_timers: u64,
    /// The share of all cores' time that was in use during the steady stretch, where the system tells.
    pub cores_busy: Option<f64>,
    /// The largest peak of resident memory below the root, and the root's, where the system tells.
    pub memory_max: Option<u64>,
    pub root_memory: Option<u64>,
    /// As `memory_max`, without the program's own pages, which all processes share.
    pub own_memory_max: Option<u64>,
}

impl Processes {
    pub(super) fn overloaded(&self) -> bool {
        self.late_timers * 20 > self.timers || self.cores_busy.is_some_and(|share| share > CORES_BUSY_MAX)
    }
}

#[derive(Clone, Debug)]
pub struct Run {
    /// With the parents that the nodes had at the end of the steady stretch.
    pub topology: Topology,
    pub moves: Vec<Moved>,
    /// When each result reached the root, in order, and the node that made it.
    pub finishes: Vec<(f64, usize)>,
    pub nodes: Vec<NodeRecord>,
    pub spans: Vec<Span>,
    pub processes: Option<Processes>,
}

/// A stretch of a run between two changes.
pub(super) struct Phase {
    pub from_s: f64,
    pub to_s: f64,
    pub bound: f64,
}

pub(super) fn ratio(rate: f64, bound: f64) -> f64 {
    if bound > 0.0 { rate / bound } else { 0.0 }
}

impl Run {
    pub fn steady_start(tasks: usize) -> usize {
        (tasks as f64 * STEADY.0) as usize
    }

    /// The number of tasks done at which measurements are read: the end of the steady stretch.
    pub fn steady_end(tasks: usize) -> usize {
        (tasks as f64 * STEADY.1).ceil() as usize
    }

    pub(super) fn time_of(&self, done: usize) -> f64 {
        self.finishes[..done.min(self.finishes.len())].last().map_or(0.0, |&(time, _)| time)
    }

    pub fn makespan_s(&self) -> f64 {
        self.time_of(self.finishes.len())
    }

    /// Counts of tasks done. A run too short to have such a stretch is taken whole.
    fn steady(&self) -> (usize, usize) {
        let tasks = self.finishes.len();
        let (from, to) = (Run::steady_start(tasks), Run::steady_end(tasks));
        if self.time_of(to) > self.time_of(from) { (from, to) } else { (0, tasks) }
    }

    /// Whether the steady stretch holds enough tasks to tell a rate, and one for each slot that the bound keeps busy.
    pub fn is_steady(&self) -> bool {
        let (tree, (from, to)) = (self.steady_tree(), self.steady());
        let busy =
            |(node, share): (&Node, Share)| share.rate * node.compute.unwrap_or_default().as_secs_f64();
        let wave: f64 = tree.nodes.iter().zip(tree.bound().shares).map(busy).sum();
        from > 0 && to - from >= STEADY_TASKS_MIN.max(wave.round() as usize)
    }

    pub(super) fn steady_s(&self) -> (f64, f64) {
        let (from, to) = self.steady();
        (self.time_of(from), self.time_of(to))
    }

    pub(super) fn rate_between(&self, from: usize, to: usize) -> f64 {
        ratio((to - from) as f64, self.time_of(to) - self.time_of(from))
    }

    pub fn rate(&self) -> f64 {
        let (from, to) = self.steady();
        self.rate_between(from, to)
    }

    fn changes_before(&self, done: usize) -> usize {
        self.topology.changes.partition_point(|change| change.after < done as u64)
    }

    pub(super) fn phases(&self) -> Vec<Phase> {
        let changes = &self.topology.changes[..self.changes_before(self.finishes.len())];
        let times = changes.iter().map(|change| self.time_of(change.after as usize));
        let times: Vec<f64> = [0.0].into_iter().chain(times).chain([self.makespan_s()]).collect();
        let bound = |count| self.topology.after_changes(count).bound().rate;
        times
            .windows(2)
            .enumerate()
            .map(|(at, ends)| Phase { from_s: ends[0], to_s: ends[1], bound: bound(at) })
            .collect()
    }

    /// With changes, its mean over the steady stretch.
    pub fn bound(&self) -> f64 {
        let (from, to) = self.steady_s();
        let part = |phase: &Phase| ratio((phase.to_s.min(to) - phase.from_s.max(from)).max(0.0), to - from);
        self.phases().iter().map(|phase| phase.bound * part(phase)).sum()
    }

    pub fn ratio(&self) -> f64 {
        ratio(self.rate(), self.bound())
    }

    /// The tree as it was when the measurements were read.
    pub(super) fn steady_tree(&self) -> Topology {
        self.topology.after_changes(self.changes_before(self.steady().1))
    }

    /// From the nodes' own measurements, as `sapwood tree` takes them: a node that has run nothing counts as
    /// the mean of those that have, and an unmeasured link as no limit.
    pub fn measured_bound(&self) -> f64 {
        let mut tree = self.steady_tree();
        let times: Vec<f64> = self.nodes.iter().filter_map(|record| record.compute_s).collect();
        let mean_s = ratio(times.iter().sum(), times.len() as f64);
        for (node, record) in tree.nodes.iter_mut().zip(&self.nodes) {
            let compute_s = record.compute_s.unwrap_or(mean_s).max(1e-9);
            node.compute = node.compute.and(Duration::try_from_secs_f64(compute_s).ok());
            node.bytes_per_s = record.link.and_then(|link| link.bytes_per_s).unwrap_or(f64::INFINITY);
            node.uplink = record.uplink;
        }
        tree.bound().rate
    }

    /// For each change: how long until the end of the first 50 tasks that came within 10% of the new bound.
    pub fn settling_s(&self) -> Vec<Option<f64>> {
        let phases = self.phases();
        let settles = |(change, phase): (&Change, &Phase)| {
            let mut ends = change.after as usize + SETTLING_TASKS..=self.finishes.len();
            let near = |&to: &usize| {
                let ratio = ratio(self.rate_between(to - SETTLING_TASKS, to), phase.bound);
                (SETTLED_RATIO..=2.0 - SETTLED_RATIO).contains(&ratio)
            };
            ends.find(near)
                .map(|to| self.time_of(to))
                .filter(|&at| at <= phase.to_s)
                .map(|at| at - phase.from_s)
        };
        self.topology.changes.iter().zip(&phases[1..]).map(settles).collect()
    }

    fn done_between(&self, from: usize, to: usize) -> Vec<u64> {
        let mut done = vec![0; self.nodes.len()];
        self.finishes[from..to].iter().for_each(|&(_, node)| done[node] += 1);
        done
    }

    pub fn done(&self) -> Vec<u64> {
        self.done_between(0, self.finishes.len())
    }

    /// Each node's own tasks a second in the steady stretch.
    pub(super) fn rates(&self) -> Vec<f64> {
        let ((from, to), (from_s, to_s)) = (self.steady(), self.steady_s());
        self.done_between(from, to).into_iter().map(|done| ratio(done as f64, to_s - from_s)).collect()
    }

    /// For each node, the share of the steady stretch in which the link above it was in use.
    pub(super) fn loads(&self) -> Vec<f64> {
        let (tree, mut flow) = (self.steady_tree(), self.rates());
        for (at, _) in tree.walk().into_iter().rev() {
            if let Some(parent) = tree.nodes[at].parent {
                flow[parent] += flow[at];
            }
        }
        flow.iter().enumerate().map(|(at, rate)| rate * tree.transfer_s(at)).collect()
    }

    /// Configured and measured: the time of one transfer, then the round trip.
    pub(super) fn link_times(&self, tree: &Topology, at: usize) -> [[Option<f64>; 2]; 2] {
        let (node, link) = (&tree.nodes[at], self.nodes[at].link);
        let transfer_s = link.and_then(|link| link.bytes_per_s).map(|rate| tree.link_bytes(at) / rate);
        [
            [node.parent.map(|_| tree.transfer_s(at)), transfer_s],
            [node.parent.map(|_| 2.0 * node.delay.as_secs_f64()), link.map(|link| link.rtt.as_secs_f64())],
        ]
    }
}
