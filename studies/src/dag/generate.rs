//! The jobs of He, Liu and Sun. Their paper gives the shapes; the numbers here are ours.

use super::options::{DagOptions, Shape, System};
use super::workload::{Draft, Workload, one_slot};
use anyhow::{Result, ensure};
use rand::distr::weighted::WeightedIndex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sapwood_protocol::{MEMORY, Slots, WHOLE};
use sapwood_schedulers::dag::TaskIndex;

const TASKS_PER_SLOT: u64 = 60;
const DEFAULT_TASKS_MAX: u64 = 100_000;

struct Builder {
    draft: Draft,
    random: StdRng,
    layered: bool,
    kinds: usize,
    unit: f64,
}

pub fn job(shape: Shape, options: &DagOptions, seed: u64) -> Result<Workload> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut slots = options.slots.clone().unwrap_or_else(|| {
        let each = random.random_range(if options.system == System::Small { 1..=5 } else { 10..=20 });
        let mut slots = Slots::default();
        (1..=options.kinds).for_each(|kind| slots.set(&format!("k{kind}"), each * WHOLE));
        slots
    });
    let mut draft = Draft::default();
    let names = slots.iter().filter(|&(name, amount)| name != MEMORY && amount >= WHOLE);
    let kinds = names.map(|(name, _)| draft.class(one_slot(name))).count();
    ensure!(kinds > 0, "--slots must give at least one whole slot");
    let total = slots.slot_total() / WHOLE;
    let tasks = options
        .tasks
        .map_or((total * TASKS_PER_SLOT).min(DEFAULT_TASKS_MAX) as usize, |tasks| tasks as usize);
    let layered = matches!(shape, Shape::LayeredEp | Shape::LayeredTree | Shape::LayeredIr);
    let mut builder = Builder { draft, random, layered, kinds, unit: options.unit.as_secs_f64() };
    match shape {
        Shape::LayeredEp | Shape::RandomEp => builder.chains(tasks),
        Shape::LayeredTree | Shape::RandomTree => builder.tree(tasks, total as usize / kinds),
        Shape::LayeredIr | Shape::RandomIr => builder.reductions(tasks)?,
    }
    if options.skew {
        slots.set("k1", (slots.get("k1") / WHOLE / 5).max(1) * WHOLE);
    }
    builder.draft.finish(&slots)
}

impl Builder {
    fn add(&mut self, layer: usize, parents: impl IntoIterator<Item = TaskIndex>) -> TaskIndex {
        let kind = if self.layered { layer % self.kinds } else { self.random.random_range(0..self.kinds) };
        let seconds = f64::from(self.random.random_range(1..=10)) * self.unit;
        let task = self.draft.task(format!("t{}", self.draft.len() + 1), kind as u32, seconds);
        self.draft.edges.extend(parents.into_iter().map(|parent| (parent, task)));
        task
    }

    /// Each chain has 4 to 8 tasks in each of its phases.
    fn chains(&mut self, tasks: usize) {
        while self.draft.len() < tasks {
            let mut previous = None;
            for phase in 0..self.kinds {
                for _ in 0..self.random.random_range(4..=8) {
                    previous = Some(self.add(phase, previous));
                }
            }
        }
    }

    /// A task has `fanout` children or none. One task of each level always has them, so the tree reaches its size.
    fn tree(&mut self, tasks: usize, slots_each: usize) {
        let fanout = self.random.random_range(15 * slots_each..=30 * slots_each).min(tasks);
        let chance = (self.random.random_range(1.0..1.5) / fanout as f64).min(1.0);
        let mut level = vec![self.add(0, None)];
        let mut depth = 0;
        while self.draft.len() < tasks {
            depth += 1;
            let mut fertile: Vec<TaskIndex> =
                level.iter().copied().filter(|_| self.random.random_bool(chance)).collect();
            if fertile.is_empty() {
                fertile.push(level[self.random.random_range(0..level.len())]);
            }
            let children = fertile.into_iter().flat_map(|parent| std::iter::repeat_n(parent, fanout));
            level = children.take(tasks - self.draft.len()).map(|parent| self.add(depth, [parent])).collect();
        }
    }

    /// A round for each kind, of which a tenth are reduces. A reduce reads 1 to 4 maps, and a few maps feed most.
    fn reductions(&mut self, tasks: usize) -> Result<()> {
        let mut reduces: Vec<TaskIndex> = Vec::new();
        for round in 0..self.kinds {
            let size = (tasks as f64 / self.kinds as f64 * self.random.random_range(0.75..1.25)) as usize;
            let reduce_count = (size / 10).max(1);
            let mut maps = Vec::new();
            for _ in 0..size.saturating_sub(reduce_count).max(1) {
                let source = reduces.get(self.random.random_range(0..reduces.len().max(1))).copied();
                maps.push(self.add(round, source));
            }
            let fanouts =
                WeightedIndex::new(maps.iter().map(|_| self.random.random_range(0.01..1f64).powi(4)))?;
            reduces.clear();
            for _ in 0..reduce_count {
                let fanin = self.random.random_range(1..=4);
                let sources: Vec<TaskIndex> =
                    (0..fanin).map(|_| maps[self.random.sample(&fanouts)]).collect();
                reduces.push(self.add(round, sources));
            }
        }
        Ok(())
    }
}

/// The job as a workflow file whose tasks sleep. Generated names and the names of slots need no escaping.
pub fn as_workflow(workload: &Workload) -> String {
    let graph = &workload.graph;
    let step = |task| {
        let after: Vec<&str> =
            graph.parents(task).iter().map(|&parent| workload.names[parent as usize].as_str()).collect();
        let seconds = (graph.seconds(task) * 1e6).round() / 1e6;
        format!(
            "\n[[task]]\nname = \"{}\"\ncommand = [\"sleep\", \"{seconds}\"]\nneeds = \"{}=1\"\nestimate = \"{seconds} s\"\nafter = {after:?}\n",
            workload.names[task as usize],
            workload.kind_name(task),
        )
    };
    format!("# For --slots {}\n{}", workload.slots, graph.tasks().map(step).collect::<String>())
}
