//! A workflow as the simulator sees it, wherever it came from.

use anyhow::{Result, anyhow, bail};
use rustc_hash::FxHashMap;
use sapwood_protocol::text::printable;
use sapwood_protocol::{Slots, WHOLE};
use sapwood_schedulers::dag::{Graph, GraphError, Task, TaskIndex};

const CYCLE_SHOWN_MAX: usize = 20;

#[derive(Debug)]
pub struct Workload {
    pub graph: Graph,
    pub slots: Slots,
    pub names: Vec<String>,
    /// Empty unless names repeat.
    pub ids: Vec<String>,
    /// What a parent passes to a child, where that is known.
    pub bytes: FxHashMap<(TaskIndex, TaskIndex), f64>,
    /// What the user should know about how the file was read.
    pub notes: Vec<String>,
}

/// Collects tasks and edges.
#[derive(Default)]
pub struct Draft {
    needs: Vec<Slots>,
    tasks: Vec<Task>,
    names: Vec<String>,
    pub edges: Vec<(TaskIndex, TaskIndex)>,
}

impl Draft {
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    pub fn class(&mut self, needs: Slots) -> u32 {
        let known = self.needs.iter().position(|known| *known == needs);
        known.unwrap_or_else(|| {
            self.needs.push(needs);
            self.needs.len() - 1
        }) as u32
    }

    pub fn task(&mut self, name: String, class: u32, seconds: f64) -> TaskIndex {
        self.tasks.push(Task { class, seconds });
        self.names.push(name);
        (self.tasks.len() - 1) as TaskIndex
    }

    pub fn finish(self, slots: &Slots) -> Result<Workload> {
        let Draft { needs, tasks, names, edges } = self;
        let name = |task: TaskIndex| printable(&names[task as usize]);
        let fits: Vec<bool> = needs.iter().map(|needs| slots.fits(needs)).collect();
        if let Some(at) = tasks.iter().position(|task| !fits[task.class as usize]) {
            let needs = needs[tasks[at].class as usize].to_string();
            bail!("task `{}` needs {}, but --slots gives {slots}", name(at as TaskIndex), printable(&needs));
        }
        let classes: Vec<Vec<_>> = needs.iter().map(|needs| needs.iter().collect()).collect();
        let pool: Vec<_> = slots.iter().collect();
        let graph = Graph::new(&pool, &classes, tasks, edges).map_err(|error| match error {
            GraphError::Cycle(cycle) => {
                let mut path: Vec<_> = cycle.iter().take(CYCLE_SHOWN_MAX).map(|&task| name(task)).collect();
                path.extend((cycle.len() > CYCLE_SHOWN_MAX).then_some("…".into()));
                path.extend(cycle.first().map(|&task| name(task)));
                anyhow!("tasks wait for each other in a cycle: {}", path.join(" -> "))
            }
            GraphError::BadDuration(task) => {
                anyhow!("task `{}` has a runtime below 0 or over 100 years", name(task))
            }
            other => other.into(),
        })?;
        Ok(Workload {
            graph,
            slots: slots.clone(),
            names,
            ids: Vec::new(),
            bytes: FxHashMap::default(),
            notes: Vec::new(),
        })
    }
}

impl Workload {
    pub fn kind_name(&self, task: TaskIndex) -> &str {
        &self.graph.kinds()[self.graph.kind(task)]
    }
}

/// The needs of a task that takes one slot of this kind.
pub fn one_slot(kind: &str) -> Slots {
    let mut needs = Slots::default();
    needs.set(kind, WHOLE);
    needs
}

/// The time assumed for tasks that give none: the mean of those that do, or a second.
pub fn assumed_seconds(known: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) = known.fold((0.0, 0.0), |(count, sum), seconds| (count + 1.0, sum + seconds));
    if count > 0.0 { sum / count } else { 1.0 }
}
