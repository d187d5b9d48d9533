//! The K-DAG: tasks, their order, what each takes, and the pool that they share.

pub type TaskIndex = u32;

/// No estimate counts for more than a century, so that sums stay finite.
const SECONDS_MAX: f64 = 3.2e9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Task {
    /// Which entry of the graph's `classes` says what it takes.
    pub class: u32,
    pub seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GraphError {
    /// Each task is a parent of the next, and the last of the first.
    #[error("tasks {0:?} wait for each other in a cycle")]
    Cycle(Vec<TaskIndex>),
    #[error("an edge names task {0}, which does not exist")]
    UnknownTask(TaskIndex),
    #[error("task {0} has a class that does not exist or takes nothing")]
    BadClass(TaskIndex),
    #[error("task {0} has a duration that is negative, not a number, or over 100 years")]
    BadDuration(TaskIndex),
    #[error("there are more than 4 billion tasks or edges")]
    TooLarge,
}

/// A task's kind: the thing of which it needs the largest share of the pool.
///
/// What the pool lacks is scarcest. Of equal shares, the thing with the smaller total wins, then the first name.
pub fn scarcest<'a>(needs: &[(&'a str, u64)], pool: &[(&str, u64)]) -> Option<&'a str> {
    let total = |name: &str| pool.iter().find(|(known, _)| *known == name).map_or(0, |(_, total)| *total);
    let wanted = needs.iter().filter(|(_, need)| *need > 0);
    let shares = wanted.map(|&(name, need)| (name, u128::from(need), u128::from(total(name))));
    shares
        .min_by(|a, b| (b.1 * a.2).cmp(&(a.1 * b.2)).then(a.2.cmp(&b.2)).then(a.0.cmp(b.0)))
        .map(|best| best.0)
}

#[derive(Clone, Debug)]
pub(super) struct Class {
    pub kind: usize,
    /// Amounts by kind.
    pub takes: Vec<(usize, u64)>,
}

/// A list of neighbours for each task, all in one allocation.
#[derive(Clone, Debug)]
struct Adjacency {
    starts: Vec<u32>,
    targets: Vec<TaskIndex>,
}

impl Adjacency {
    fn new(tasks: usize, edges: impl Iterator<Item = (TaskIndex, TaskIndex)> + Clone) -> Adjacency {
        let mut starts = vec![0u32; tasks + 1];
        edges.clone().for_each(|(from, _)| starts[from as usize + 1] += 1);
        (0..tasks).for_each(|task| starts[task + 1] += starts[task]);
        let mut targets = vec![0; starts[tasks] as usize];
        let mut next = starts.clone();
        for (from, to) in edges {
            targets[next[from as usize] as usize] = to;
            next[from as usize] += 1;
        }
        Adjacency { starts, targets }
    }

    fn of(&self, task: TaskIndex) -> &[TaskIndex] {
        &self.targets[self.starts[task as usize] as usize..self.starts[task as usize + 1] as usize]
    }
}

/// A workflow on a pool. Tasks are numbered from 0; methods that take a task expect one of this graph.
#[derive(Clone, Debug)]
pub struct Graph {
    kinds: Vec<String>,
    pub(super) slots: Vec<u64>,
    pub(super) classes: Vec<Class>,
    tasks: Vec<Task>,
    parents: Adjacency,
    children: Adjacency,
    order: Vec<TaskIndex>,
}

impl Graph {
    /// `pool` and each of `classes` are amounts by name, in any one unit. A class is what some tasks take, and has
    /// its own queue. `edges` are (parent, child), and may repeat. See [`Graph::set_pool`] for a pool too small.
    pub fn new(
        pool: &[(&str, u64)],
        classes: &[Vec<(&str, u64)>],
        tasks: Vec<Task>,
        mut edges: Vec<(TaskIndex, TaskIndex)>,
    ) -> Result<Graph, GraphError> {
        let count = TaskIndex::try_from(tasks.len()).map_err(|_| GraphError::TooLarge)?;
        u32::try_from(edges.len()).map_err(|_| GraphError::TooLarge)?;
        let mut kinds: Vec<String> =
            classes.iter().flatten().filter(|need| need.1 > 0).map(|need| need.0.to_owned()).collect();
        kinds.sort();
        kinds.dedup();
        let by_kind = |&(name, amount): &(&str, u64)| {
            Some((kinds.iter().position(|kind| kind == name).filter(|_| amount > 0)?, amount))
        };
        let classes: Vec<Class> = classes
            .iter()
            .map(|needs| Class { kind: 0, takes: needs.iter().filter_map(by_kind).collect() })
            .collect();
        for (index, task) in (0..).zip(&tasks) {
            if classes.get(task.class as usize).is_none_or(|class| class.takes.is_empty()) {
                return Err(GraphError::BadClass(index));
            }
            if !(0.0..=SECONDS_MAX).contains(&task.seconds) {
                return Err(GraphError::BadDuration(index));
            }
        }
        if let Some(task) = edges.iter().map(|edge| edge.0.max(edge.1)).find(|&task| task >= count) {
            return Err(GraphError::UnknownTask(task));
        }
        edges.sort_unstable_by_key(|&(parent, child)| (child, parent));
        edges.dedup();
        let children = Adjacency::new(tasks.len(), edges.iter().copied());
        let parents = Adjacency::new(tasks.len(), edges.iter().map(|&(parent, child)| (child, parent)));
        let mut graph =
            Graph { kinds, slots: Vec::new(), classes, tasks, parents, children, order: Vec::new() };
        graph.order = graph.sort()?;
        graph.set_pool(pool);
        Ok(graph)
    }

    /// A pool too small for some task counts as just large enough for it, since the node that it waits for may
    /// yet join. Schedulers built before this call keep the old pool.
    pub fn set_pool(&mut self, pool: &[(&str, u64)]) {
        let total = |kind: &String| pool.iter().find(|(name, _)| name == kind).map_or(0, |(_, total)| *total);
        self.slots = self.kinds.iter().map(total).collect();
        for class in &mut self.classes {
            let needs: Vec<_> =
                class.takes.iter().map(|&(kind, need)| (self.kinds[kind].as_str(), need)).collect();
            let name = scarcest(&needs, pool);
            class.kind = self.kinds.iter().position(|kind| Some(kind.as_str()) == name).unwrap_or(0);
            class.takes.iter().for_each(|&(kind, need)| self.slots[kind] = self.slots[kind].max(need));
        }
    }

    /// For an estimate learned later; 0 for a task that is done. Schedulers built before keep the old one.
    pub fn set_seconds(&mut self, task: TaskIndex, seconds: f64) {
        self.tasks[task as usize].seconds = if seconds > 0.0 { seconds.min(SECONDS_MAX) } else { 0.0 };
    }

    fn sort(&self) -> Result<Vec<TaskIndex>, GraphError> {
        let mut missing: Vec<u32> = self.tasks().map(|task| self.parents(task).len() as u32).collect();
        let mut order: Vec<TaskIndex> = self.tasks().filter(|&task| missing[task as usize] == 0).collect();
        let mut at = 0;
        while let Some(&task) = order.get(at) {
            for &child in self.children(task) {
                missing[child as usize] -= 1;
                if missing[child as usize] == 0 {
                    order.push(child);
                }
            }
            at += 1;
        }
        if order.len() == self.len() {
            return Ok(order);
        }
        // Every task left over has a parent left over, so walking up must come back on itself.
        let is_left = |task: &TaskIndex| missing[*task as usize] > 0;
        let mut seen = vec![false; self.len()];
        let mut path = Vec::new();
        let mut next = self.tasks().find(is_left);
        while let Some(task) = next.filter(|&task| !seen[task as usize]) {
            seen[task as usize] = true;
            path.push(task);
            next = self.parents(task).iter().copied().find(is_left);
        }
        path.drain(..path.iter().position(|&task| Some(task) == next).unwrap_or(0));
        path.reverse();
        Err(GraphError::Cycle(path))
    }

    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn edge_count(&self) -> usize {
        self.parents.targets.len()
    }

    pub fn tasks(&self) -> std::ops::Range<TaskIndex> {
        0..self.tasks.len() as TaskIndex
    }

    /// Parents before their children.
    pub fn topological_order(&self) -> &[TaskIndex] {
        &self.order
    }

    pub fn parents(&self, task: TaskIndex) -> &[TaskIndex] {
        self.parents.of(task)
    }

    pub fn children(&self, task: TaskIndex) -> &[TaskIndex] {
        self.children.of(task)
    }

    pub fn seconds(&self, task: TaskIndex) -> f64 {
        self.tasks[task as usize].seconds
    }

    pub fn class(&self, task: TaskIndex) -> usize {
        self.tasks[task as usize].class as usize
    }

    /// The names of all that some class takes, sorted.
    pub fn kinds(&self) -> &[String] {
        &self.kinds
    }

    /// An index into [`Graph::kinds`].
    pub fn kind(&self, task: TaskIndex) -> usize {
        self.classes[self.class(task)].kind
    }

    pub(super) fn takes(&self, task: TaskIndex) -> &[(usize, u64)] {
        &self.classes[self.class(task)].takes
    }

    /// How much of its own kind a task takes.
    pub(super) fn width(&self, task: TaskIndex) -> u64 {
        let kind = self.kind(task);
        self.takes(task).iter().find(|take| take.0 == kind).map_or(1, |take| take.1)
    }

    /// The kinds that some class belongs to, those with the fewest slots first.
    pub(super) fn kinds_in_use(&self) -> Vec<usize> {
        let used = |kind: &usize| self.classes.iter().any(|class| class.kind == *kind);
        let mut kinds: Vec<usize> = (0..self.kinds.len()).filter(used).collect();
        kinds.sort_by_key(|&kind| self.slots[kind]);
        kinds
    }

    /// What one simulation costs, in about the time that one task takes to simulate.
    pub(super) fn effort(&self) -> usize {
        1 + self.len() * (1 + self.classes.len() / 32) + self.edge_count() / 32
    }
}
