//! Multi-Queue Balancing: prefer the task whose descendants fill the shortest ready queues.
//!
//! Queues are measured in seconds of all their kind's slots, the paper's x-utilization.

use super::queue::{Queue, lowest_first};
use super::{Estimates, Graph, Lookahead, TaskIndex, Variant};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;

/// A queue up to this long is searched whole, as in the paper. Searching longer ones would take quadratic time.
const SEARCHED_WHOLE: usize = 256;
/// From a longer queue: this many with the most descendants overall, and this many for each kind.
const BEST_OVERALL: usize = 24;
const BEST_PER_KIND: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Balance {
    /// How many kinds have a queue.
    columns: usize,
    /// Each class's queue, and the share of that kind's slots that one of its tasks takes.
    classes: Vec<(usize, f64)>,
    /// A row for each task, a column for each queue.
    descendants: Vec<f32>,
    /// What each task adds to its own queue.
    own: Vec<f64>,
    queued: Vec<f64>,
    queued_count: Vec<u32>,
    /// The descendants of the tasks started since one last ended: the paper's round of assignments.
    promised: Vec<f64>,
    /// For each class and column, the ready tasks that feed that column, most first.
    feeders: Vec<Queue>,
}

impl Balance {
    pub fn new(graph: &Graph, variant: &Variant) -> Balance {
        let kinds = graph.kinds_in_use();
        let columns = kinds.len();
        let mut classes = vec![(0, 0.0); graph.classes.len()];
        for task in graph.tasks() {
            let kind = graph.kind(task);
            let column = kinds.iter().position(|&used| used == kind).unwrap_or(0);
            classes[graph.class(task)] = (column, graph.width(task) as f64 / graph.slots[kind] as f64);
        }
        let own: Vec<f64> =
            graph.tasks().map(|task| graph.seconds(task) * classes[graph.class(task)].1).collect();
        let mut descendants = vec![0f32; graph.len() * columns];
        let mut passed = vec![0f32; columns];
        for &task in graph.topological_order().iter().rev() {
            match variant.lookahead {
                Lookahead::All => passed.copy_from_slice(&descendants[task as usize * columns..][..columns]),
                Lookahead::OneStep => passed.fill(0.0),
            }
            passed[classes[graph.class(task)].0] += own[task as usize] as f32;
            let parents = graph.parents(task);
            for &parent in parents {
                let row = descendants[parent as usize * columns..].iter_mut();
                row.zip(&passed).for_each(|(sum, work)| *sum += work / parents.len() as f32);
            }
        }
        let mut balance = Balance {
            columns,
            feeders: vec![Queue::new(); classes.len() * columns],
            classes,
            descendants,
            own,
            queued: vec![0.0; columns],
            queued_count: vec![0; columns],
            promised: vec![0.0; columns],
        };
        balance.blur(graph.total_seconds() / graph.len() as f64, variant);
        balance
    }

    fn blur(&mut self, mean_seconds: f64, variant: &Variant) {
        let mut mean_task = vec![0f32; self.columns];
        for &(column, share) in &self.classes {
            mean_task[column] = mean_task[column].max((mean_seconds * share) as f32);
        }
        let mut random = StdRng::seed_from_u64(variant.seed);
        for (value, mean_task) in self.descendants.iter_mut().zip(mean_task.iter().cycle()) {
            *value = match variant.estimates {
                Estimates::Exact => return,
                Estimates::Exponential => *value * random.sample::<f32, _>(Exp1),
                Estimates::Noisy => {
                    *value * random.random_range(0.5..1.5) + mean_task * random.random::<f32>()
                }
            };
        }
    }

    fn row(&self, task: TaskIndex) -> &[f32] {
        &self.descendants[task as usize * self.columns..][..self.columns]
    }

    pub fn total(&self, task: TaskIndex) -> f64 {
        self.row(task).iter().map(|&work| f64::from(work)).sum()
    }

    /// The task becomes a candidate, or stops being one.
    pub fn set_offered(&mut self, task: TaskIndex, class: usize, offered: bool) {
        for column in 0..self.columns {
            let work = self.row(task)[column];
            if work > 0.0 {
                let entry = (lowest_first(-f64::from(work)), task);
                let feeders = &mut self.feeders[class * self.columns + column];
                _ = if offered { feeders.insert(entry) } else { feeders.remove(&entry) };
            }
        }
    }

    /// The task's work enters its kind's queue, or leaves it.
    pub fn set_queued(&mut self, task: TaskIndex, class: usize, queued: bool) {
        let (column, own) = (self.classes[class].0, self.own[task as usize]);
        if queued {
            self.queued_count[column] += 1;
            self.queued[column] += own;
        } else {
            self.queued_count[column] -= 1;
            // An empty queue must be exactly 0, or rounding would decide between empty queues.
            self.queued[column] =
                if self.queued_count[column] == 0 { 0.0 } else { self.queued[column] - own };
        }
    }

    /// For a running task only, whose work is in no queue.
    pub fn shorten(&mut self, task: TaskIndex, class: usize, seconds: f64) {
        self.own[task as usize] -= seconds * self.classes[class].1;
    }

    pub fn promise(&mut self, task: TaskIndex) {
        (0..self.columns).for_each(|column| self.promised[column] += f64::from(self.row(task)[column]));
    }

    pub fn end_round(&mut self) {
        self.promised.fill(0.0);
    }

    /// The task that leaves the shortest queue longest; of equals, the second shortest, and so on.
    pub fn choose(&self, classes: impl Iterator<Item = usize>, queues: &[Queue]) -> Option<TaskIndex> {
        let candidates = classes.flat_map(|class| {
            let (overall, per_kind) = if queues[class].len() <= SEARCHED_WHOLE {
                (SEARCHED_WHOLE, 0)
            } else {
                (BEST_OVERALL, BEST_PER_KIND)
            };
            let feeders = self.feeders[class * self.columns..][..self.columns].iter();
            queues[class]
                .iter()
                .take(overall)
                .chain(feeders.flat_map(move |queue| queue.iter().take(per_kind)))
        });
        let (mut best, mut best_lengths, mut lengths) = (None, Vec::new(), Vec::new());
        let base: Vec<f64> =
            self.queued.iter().zip(&self.promised).map(|(queued, more)| queued + more).collect();
        for &(_, task) in candidates {
            let after = base.iter().zip(self.row(task)).map(|(length, &work)| length + f64::from(work));
            if best.is_some_and(|best| {
                after.clone().any(|length| length < best_lengths[0]) || self.row(task) == self.row(best)
            }) {
                continue;
            }
            lengths.clear();
            lengths.extend(after);
            lengths.sort_unstable_by(f64::total_cmp);
            if lengths > best_lengths {
                best = Some(task);
                std::mem::swap(&mut lengths, &mut best_lengths);
            }
        }
        best
    }
}
