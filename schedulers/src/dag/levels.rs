//! Measures of a graph: levels, the critical path, the lower bound and granularity.
//!
//! A `transfer` gives the seconds that data takes from a parent to its child.

use super::{Graph, TaskIndex};

/// The `transfer` of a system where moving data costs nothing.
pub fn free_transfer(_parent: TaskIndex, _child: TaskIndex) -> f64 {
    0.0
}

/// How transfers weigh against computing. A ratio is `None` where it would divide by 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Communication {
    /// The shortest task over the longest transfer.
    pub granularity: Option<f64>,
    /// The least such ratio among the parents, or the children, of any one task.
    pub weak_granularity: Option<f64>,
    /// All transfers over all computing.
    pub ccr: Option<f64>,
}

fn ratio(above: f64, below: f64) -> Option<f64> {
    (below > 0.0).then(|| above / below)
}

impl Graph {
    /// The longest path that starts with each task. HEFT and OWM call it the upward rank.
    pub fn bottom_levels(&self, transfer: impl Fn(TaskIndex, TaskIndex) -> f64) -> Vec<f64> {
        let mut levels = vec![0.0; self.len()];
        for &task in self.topological_order().iter().rev() {
            let below =
                self.children(task).iter().map(|&child| transfer(task, child) + levels[child as usize]);
            levels[task as usize] = self.seconds(task) + below.fold(0.0, f64::max);
        }
        levels
    }

    /// The longest path up to each task, without the task itself.
    pub fn top_levels(&self, transfer: impl Fn(TaskIndex, TaskIndex) -> f64) -> Vec<f64> {
        let mut levels = vec![0.0; self.len()];
        for &task in self.topological_order() {
            let through =
                |&parent: &u32| levels[parent as usize] + self.seconds(parent) + transfer(parent, task);
            levels[task as usize] = self.parents(task).iter().map(through).fold(0.0, f64::max);
        }
        levels
    }

    /// The length of a longest path, and its tasks in order.
    pub fn critical_path(&self, transfer: impl Fn(TaskIndex, TaskIndex) -> f64) -> (f64, Vec<TaskIndex>) {
        let levels = self.bottom_levels(&transfer);
        let level = |task: TaskIndex| levels[task as usize];
        let sources = self.tasks().filter(|&task| self.parents(task).is_empty());
        let first = sources.min_by(|&a, &b| level(b).total_cmp(&level(a)));
        let path = std::iter::successors(first, |&task| {
            let through = |child| transfer(task, child) + level(child);
            self.children(task).iter().copied().min_by(|&a, &b| through(b).total_cmp(&through(a)))
        });
        (first.map_or(0.0, level), path.collect())
    }

    /// How many tasks the longest chain has.
    pub fn depth(&self) -> u32 {
        let mut depths = vec![0; self.len()];
        for &task in self.topological_order() {
            let above = self.parents(task).iter().map(|&parent| depths[parent as usize]).max();
            depths[task as usize] = 1 + above.unwrap_or(0);
        }
        depths.into_iter().max().unwrap_or(0)
    }

    pub fn total_seconds(&self) -> f64 {
        self.tasks().fold(0.0, |sum, task| sum + self.seconds(task))
    }

    /// For each kind, how long its slots would take if they were never idle.
    pub fn busy_seconds(&self) -> Vec<f64> {
        let mut work = vec![0.0; self.slots.len()];
        for task in self.tasks() {
            self.takes(task).iter().for_each(|&(kind, take)| work[kind] += self.seconds(task) * take as f64);
        }
        work.iter().zip(&self.slots).map(|(work, &slots)| work / slots as f64).collect()
    }

    /// No schedule is shorter than the critical path, or than the busiest kind's work.
    pub fn lower_bound(&self) -> f64 {
        self.bottom_levels(free_transfer).into_iter().chain(self.busy_seconds()).fold(0.0, f64::max)
    }

    pub fn communication(&self, transfer: impl Fn(TaskIndex, TaskIndex) -> f64) -> Communication {
        let shortest =
            |tasks: &[u32]| tasks.iter().map(|&task| self.seconds(task)).fold(f64::INFINITY, f64::min);
        let (mut total, mut longest, mut weak) = (0.0, 0.0f64, None);
        for task in self.tasks() {
            let (parents, children) = (self.parents(task), self.children(task));
            let inward = || parents.iter().map(|&parent| transfer(parent, task));
            let longest_in = inward().fold(0.0, f64::max);
            let longest_out = children.iter().map(|&child| transfer(task, child)).fold(0.0, f64::max);
            total += inward().sum::<f64>();
            longest = longest.max(longest_in);
            let grains = [weak, ratio(shortest(parents), longest_in), ratio(shortest(children), longest_out)];
            weak = grains.into_iter().flatten().reduce(f64::min);
        }
        Communication {
            granularity: ratio(shortest(self.topological_order()), longest),
            weak_granularity: weak,
            ccr: ratio(total, self.total_seconds()),
        }
    }
}
