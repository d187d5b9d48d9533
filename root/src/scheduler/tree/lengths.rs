//! How long one flow's tasks take on each node.
//!
//! Where tasks are unequal, a node's few results say more about luck than about the node. So its mean is drawn
//! towards the pool's, as far as the nodes differ by no more than luck explains.

use crate::state::meter::{Flow, TASK_S_MIN, Usual};
use rustc_hash::FxHashMap;
use sapwood_protocol::{NodeId, Time};

/// The squared share by which nodes are taken to differ at the least.
const NODE_VARIANCE_MIN: f64 = 0.002;
/// A task that has run for this many deviations above the mean is of another sort.
const DEVIATIONS_MAX: f64 = 3.0;

pub struct Lengths {
    pub nodes: FxHashMap<NodeId, Usual>,
    /// For a node that has run none: the mean of those that have.
    pub elsewhere: Usual,
    /// The standard deviation of tasks on one node, as a share of their mean.
    pub spread: f64,
    /// How many results all this rests on.
    pub tasks: f64,
}

pub fn lengths(flow: &Flow, from: Time) -> Lengths {
    let mut nodes: FxHashMap<_, _> = flow.nodes.iter().map(|(&node, it)| (node, it.usual(from))).collect();
    let sum = |of: &dyn Fn(&Usual) -> f64| nodes.values().map(of).sum::<f64>();
    let (count, tasks) = (nodes.len().max(1) as f64, sum(&|it| it.tasks).max(1.0));
    let of_nodes_s = (sum(&|it| it.ran_s) / count).max(TASK_S_MIN);
    let variance = sum(&|it| it.squares) / (tasks - count).max(1.0);
    let of_nodes = sum(&|it| (it.ran_s / of_nodes_s - 1.0).powi(2) - variance / it.tasks) / count;
    let (pool_tasks, spread) = (variance / of_nodes.max(NODE_VARIANCE_MIN), variance.sqrt());
    let longest_s = |ran_s: f64| ran_s * (1.0 + DEVIATIONS_MAX * spread);
    for usual in nodes.values_mut() {
        let pool_share = pool_tasks / (pool_tasks + usual.tasks);
        usual.ran_s += pool_share * (of_nodes_s - usual.ran_s);
        usual.longest_s = usual.longest_s.max(longest_s(usual.ran_s));
    }
    let elsewhere = Usual { ran_s: of_nodes_s, longest_s: longest_s(of_nodes_s), ..Usual::default() };
    Lengths { nodes, elsewhere, spread, tasks }
}
