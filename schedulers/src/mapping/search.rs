//! `auto`: anneals the best heuristic's mapping by moves and swaps.
//!
//! The makespan is blind to every machine but the last, so the search minimises something smoother: the
//! machines' ends at their dual prices, plus a growing penalty for ending after the lower bound.

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

use super::prices::Prices;
use super::{Heuristic, Mapping, Matrix};

/// Stages of constant temperature.
const STAGES: u64 = 100;
/// More steps for each time in the matrix find little, so small problems end early.
const STEPS_PER_CELL: u64 = 2000;
/// The first and last temperature, in priced times of an average task.
const HEAT: (f64, f64) = (0.1, 0.002);
/// The first and last weight of the squared overshoot, in average tasks.
const STIFFNESS: (f64, f64) = (0.05, 2.0);

/// The budget is counted in steps, not seconds, so that a result can be repeated on any machine.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    /// Moves and swaps to try at most.
    pub steps: u64,
    pub seed: u64,
}

impl Default for Search {
    fn default() -> Search {
        Search { steps: 10_000_000, seed: 1 }
    }
}

/// Never worse than any heuristic.
pub fn auto(matrix: &Matrix, search: Search) -> Mapping {
    let [first, others @ ..] = Heuristic::ALL.map(|heuristic| heuristic.map(matrix));
    let start = others.into_iter().fold(first, shorter);
    let steps = search.steps.min(STEPS_PER_CELL * (matrix.tasks() * matrix.machines()) as u64);
    let prices = Prices::of(matrix, steps.saturating_mul(2).try_into().unwrap_or(usize::MAX));
    if steps == 0 || prices.bound <= 0.0 || start.makespan <= prices.bound {
        return start;
    }
    let mut walk = Walk::new(matrix, &prices, &start, search.seed);
    let per_machine = (matrix.tasks() as f64 / matrix.machines() as f64).max(1.0);
    let task_time = prices.bound / per_machine;
    // With few tasks on a machine every step is coarse, and needs more heat.
    let heat = (HEAT.0.max(2.0 / per_machine), HEAT.1);
    for stage in 0..STAGES {
        let between = |(from, to): (f64, f64)| from * (to / from).powf(stage as f64 / (STAGES - 1) as f64);
        walk.heat = between(heat) * task_time;
        walk.stiffness = between(STIFFNESS) / task_time;
        (0..steps.div_ceil(STAGES)).for_each(|_| walk.step());
    }
    shorter(start, matrix.mapping(walk.best))
}

fn shorter(held: Mapping, other: Mapping) -> Mapping {
    if other.makespan < held.makespan { other } else { held }
}

struct Walk<'a> {
    matrix: &'a Matrix,
    /// Scaled to average 1.
    prices: Vec<f64>,
    bound: f64,
    /// For each task, the machines that can run it, cheapest first.
    choices: Vec<Vec<u32>>,
    machine_of: Vec<usize>,
    tasks_on: Vec<Vec<usize>>,
    /// Where each task stands in `tasks_on`.
    place: Vec<usize>,
    ends: Vec<f64>,
    best: Vec<usize>,
    /// The tasks that moved since `best` was saved, so that saving costs no more than the moves did.
    moved: Vec<usize>,
    has_moved: Vec<bool>,
    to_beat: f64,
    /// How many machines end too late to beat the best.
    late: usize,
    heat: f64,
    stiffness: f64,
    rng: SmallRng,
}

impl<'a> Walk<'a> {
    fn new(matrix: &'a Matrix, prices: &Prices, start: &Mapping, seed: u64) -> Walk<'a> {
        let scaled: Vec<f64> =
            prices.of_machine.iter().map(|price| price * matrix.machines() as f64).collect();
        let choices = matrix.rows().map(|times| {
            let useful = |&machine: &usize| matrix.ready()[machine] + times[machine] <= start.makespan;
            let mut machines: Vec<usize> = (0..times.len()).filter(useful).collect();
            machines.sort_by(|&a, &b| (times[a] * scaled[a]).total_cmp(&(times[b] * scaled[b])));
            machines.into_iter().map(|machine| machine as u32).collect()
        });
        let mut tasks_on = vec![Vec::new(); matrix.machines()];
        let place = start.assignment.iter().enumerate().map(|(task, &machine)| {
            tasks_on[machine].push(task);
            tasks_on[machine].len() - 1
        });
        let mut walk = Walk {
            matrix,
            choices: choices.collect(),
            prices: scaled,
            bound: prices.bound,
            machine_of: start.assignment.clone(),
            place: place.collect(),
            tasks_on,
            ends: matrix.ends(&start.assignment),
            best: start.assignment.clone(),
            moved: Vec::new(),
            has_moved: vec![false; matrix.tasks()],
            to_beat: 0.0,
            late: 0,
            heat: 0.0,
            stiffness: 0.0,
            rng: SmallRng::seed_from_u64(seed),
        };
        walk.save();
        walk
    }

    fn cost_of(&self, machine: usize, added: f64) -> f64 {
        let over = |end: f64| (end - self.bound).max(0.0).powi(2);
        let end = self.ends[machine];
        self.prices[machine] * added + self.stiffness * (over(end + added) - over(end))
    }

    fn step(&mut self) {
        let below = |bits: u64, limit: usize| (((bits & 0xffff_ffff) * limit as u64) >> 32) as usize;
        let (first, second) = (self.rng.next_u64(), self.rng.next_u64());
        let task = below(first, self.machine_of.len());
        // Squaring favours the cheap machines and still reaches all.
        let lean = ((first >> 32) * (first >> 32)) >> 32;
        let from = self.machine_of[task];
        let to = self.choices[task][below(lean, self.choices[task].len())] as usize;
        if to == from {
            return;
        }
        // One draw in five or more falls past the machine's tasks, which makes a plain move.
        let residents = &self.tasks_on[to];
        let other = residents.get(below(second, residents.len() + residents.len() / 4 + 1)).copied();
        let time = |task: Option<usize>, machine| task.map_or(0.0, |task| self.matrix.time(task, machine));
        let cost = self.cost_of(from, time(other, from) - time(Some(task), from))
            + self.cost_of(to, time(Some(task), to) - time(other, to));
        let luck = (second >> 32) as f64 / (1u64 << 32) as f64;
        // A pair that cannot run costs infinity, and fails this test.
        if cost <= 0.0 || (cost < 12.0 * self.heat && luck < (-cost / self.heat).exp()) {
            self.late -= self.late_among([from, to]);
            self.shift(task, to);
            if let Some(other) = other {
                self.shift(other, from);
            }
            self.late += self.late_among([from, to]);
            if self.late == 0 {
                self.save();
            }
        }
    }

    fn late_among(&self, machines: impl IntoIterator<Item = usize>) -> usize {
        let is_late =
            |&machine: &usize| self.ends[machine] >= self.to_beat && !self.tasks_on[machine].is_empty();
        machines.into_iter().filter(is_late).count()
    }

    fn shift(&mut self, task: usize, to: usize) {
        let from = std::mem::replace(&mut self.machine_of[task], to);
        let at = self.place[task];
        self.tasks_on[from].swap_remove(at);
        if let Some(&filler) = self.tasks_on[from].get(at) {
            self.place[filler] = at;
        }
        self.place[task] = self.tasks_on[to].len();
        self.tasks_on[to].push(task);
        self.ends[from] -= self.matrix.time(task, from);
        self.ends[to] += self.matrix.time(task, to);
        if !std::mem::replace(&mut self.has_moved[task], true) {
            self.moved.push(task);
        }
    }

    fn save(&mut self) {
        for task in self.moved.drain(..) {
            self.best[task] = self.machine_of[task];
            self.has_moved[task] = false;
        }
        let used = self.ends.iter().zip(&self.tasks_on).filter(|(_, tasks)| !tasks.is_empty());
        self.to_beat = used.map(|(&end, _)| end).fold(0.0, f64::max);
        self.late = self.late_among(0..self.ends.len());
    }
}
