//! The lecture's workload: random workflows, after Topcuoglu, Hariri and Wu's generator, arriving at clusters.

use anyhow::Result;
use rand::Rng;
use rand::rngs::StdRng;
use rand_distr::Exp1;
use rustc_hash::FxHashMap;
use sapwood_schedulers::dag::{Graph, Task, TaskIndex, free_transfer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Costs {
    Uniform,
    Exponential,
}

pub struct Workflow {
    pub arrival: f64,
    /// With each task's time on its fastest cluster.
    pub graph: Graph,
    /// By task, then by cluster.
    pub seconds: Vec<Vec<f64>>,
    pub widths: Vec<u32>,
    /// Paid between clusters only.
    pub transfers: FxHashMap<(TaskIndex, TaskIndex), f64>,
    pub ranks: Vec<f64>,
    /// With mean times and every transfer.
    pub critical_path: f64,
    /// The critical path with each task on its fastest cluster and no transfers. Nothing ends sooner.
    pub lower_bound: f64,
}

fn pick<T: Copy, const N: usize>(random: &mut StdRng, set: [T; N]) -> T {
    set[random.random_range(0..N)]
}

impl Workflow {
    pub fn generate(
        random: &mut StdRng,
        arrival: f64,
        clusters: usize,
        max_width: u32,
        costs: Costs,
    ) -> Result<Workflow> {
        let count: u32 = pick(random, [20, 40, 60, 80, 100]);
        let shape = pick(random, [0.5, 1.0, 2.0]);
        let out_degree = random.random_range(1..=5);
        let ccr = pick(random, [0.1, 0.5, 1.0, 1.5, 2.0]);
        let spread = pick(random, [0.1, 0.25, 0.5, 0.75, 1.0]) / 2.0;
        let mean_cost = random.random_range(100.0..=1000.0);

        // Levels are on average shape × √count wide.
        let widest = (2.0 * shape * f64::from(count).sqrt()) as u32;
        let (mut edges, mut above) = (Vec::new(), 0..0);
        while above.end < count {
            let level = above.end..(above.end + random.random_range(1..widest)).min(count);
            let first = edges.len();
            for parent in above.clone() {
                for _ in 0..random.random_range(1..=out_degree) {
                    edges.push((parent, random.random_range(level.clone())));
                }
            }
            for child in level.clone().filter(|_| !above.is_empty()) {
                if edges[first..].iter().all(|edge| edge.1 != child) {
                    edges.push((random.random_range(above.clone()), child));
                }
            }
            above = level;
        }
        let transfers: FxHashMap<_, _> =
            edges.iter().map(|&edge| (edge, 2.0 * ccr * mean_cost * random.random::<f64>())).collect();

        let mut on_each_cluster = |_| {
            let scale =
                if costs == Costs::Uniform { random.random_range(0.0..2.0) } else { random.sample(Exp1) };
            (0..clusters)
                .map(|_| mean_cost * scale * random.random_range(1.0 - spread..1.0 + spread))
                .collect()
        };
        let seconds: Vec<Vec<f64>> = (0..count).map(&mut on_each_cluster).collect();
        let widths = (0..count).map(|_| random.random_range(1..=max_width)).collect();
        let mean =
            |seconds: &Vec<f64>| Task { class: 0, seconds: seconds.iter().sum::<f64>() / clusters as f64 };
        let mut graph = Graph::new(&[], &[vec![("cpu", 1)]], seconds.iter().map(mean).collect(), edges)?;
        let ranks = graph.bottom_levels(|parent, child| transfers[&(parent, child)]);
        let critical_path = ranks.iter().copied().fold(0.0, f64::max);
        for (task, seconds) in (0..).zip(&seconds) {
            graph.set_seconds(task, seconds.iter().copied().fold(f64::INFINITY, f64::min));
        }
        let lower_bound = graph.critical_path(free_transfer).0;
        Ok(Workflow { arrival, graph, seconds, widths, transfers, ranks, critical_path, lower_bound })
    }
}
