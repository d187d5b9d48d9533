//! The paper's five heuristics. Ties go to the lowest task, then the lowest machine.

use serde::{Deserialize, Serialize};

use super::{Mapping, Matrix};

/// The share of machines that KPB considers.
const KPB_SHARE: f64 = 0.75;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Heuristic {
    MinMin,
    MaxMin,
    Sufferage,
    Mct,
    Kpb,
}

impl Heuristic {
    pub const ALL: [Heuristic; 5] = [Self::MinMin, Self::MaxMin, Self::Sufferage, Self::Mct, Self::Kpb];

    pub fn name(self) -> &'static str {
        ["min-min", "max-min", "sufferage", "mct", "kpb"][self as usize]
    }

    pub fn map(self, matrix: &Matrix) -> Mapping {
        let mut plan = Plan { matrix, ready: matrix.ready().to_vec(), assignment: vec![0; matrix.tasks()] };
        match self {
            Heuristic::MinMin => plan.by_earliest_end(1.0),
            Heuristic::MaxMin => plan.by_earliest_end(-1.0),
            Heuristic::Sufferage => plan.by_sufferage(),
            Heuristic::Mct => {
                (0..matrix.tasks()).for_each(|task| plan.place(task, plan.choice(task).machine))
            }
            Heuristic::Kpb => plan.among_fastest(),
        }
        matrix.mapping(plan.assignment)
    }
}

struct Plan<'a> {
    matrix: &'a Matrix,
    ready: Vec<f64>,
    assignment: Vec<usize>,
}

/// Where a task would end first, and its end on the next best machine.
#[derive(Clone, Copy)]
struct Choice {
    machine: usize,
    end: f64,
    second_end: f64,
}

impl Plan<'_> {
    fn place(&mut self, task: usize, machine: usize) {
        self.assignment[task] = machine;
        self.ready[machine] += self.matrix.time(task, machine);
    }

    fn choice(&self, task: usize) -> Choice {
        let (times, ready) = (self.matrix.row(task), self.ready.as_slice());
        let mut best = Choice { machine: 0, end: f64::INFINITY, second_end: f64::INFINITY };
        for machine in 0..times.len() {
            let end = ready[machine] + times[machine];
            let (is_best, beaten) = if end < best.end { (true, best.end) } else { (false, end) };
            best.second_end = if beaten < best.second_end { beaten } else { best.second_end };
            (best.machine, best.end) = if is_best { (machine, end) } else { (best.machine, best.end) };
        }
        best
    }

    /// Min-Min with `sign` 1, Max-Min with -1.
    fn by_earliest_end(&mut self, sign: f64) {
        let groups = self.matrix.groups().iter();
        let mut open: Vec<(&[usize], Choice)> =
            groups.map(|tasks| (&tasks[..], self.choice(tasks[0]))).collect();
        let mut changed = usize::MAX;
        while !open.is_empty() {
            let (mut first, mut first_at) = ((f64::INFINITY, usize::MAX), 0);
            for (at, (tasks, choice)) in open.iter_mut().enumerate() {
                let task = tasks[tasks.len() - 1];
                // Ready times only grow, so a choice of any other machine still stands.
                if choice.machine == changed {
                    *choice = self.choice(task);
                }
                if (sign * choice.end, task) < first {
                    (first, first_at) = ((sign * choice.end, task), at);
                }
            }
            let (tasks, choice) = &mut open[first_at];
            changed = choice.machine;
            self.place(first.1, changed);
            tasks.split_off_last();
            if tasks.is_empty() {
                open.swap_remove(first_at);
            }
        }
    }

    fn by_sufferage(&mut self) {
        let mut open: Vec<&[usize]> = self.matrix.groups().iter().map(Vec::as_slice).collect();
        // For each machine: its strongest claim as (-sufferage, task), and the claimant's group.
        let mut claims: Vec<Option<((f64, usize), usize)>> = vec![None; self.ready.len()];
        while !open.is_empty() {
            for (at, tasks) in open.iter().enumerate() {
                let task = tasks[tasks.len() - 1];
                let choice = self.choice(task);
                let claim = (choice.end - choice.second_end, task);
                if claims[choice.machine].is_none_or(|(held, _)| claim < held) {
                    claims[choice.machine] = Some((claim, at));
                }
            }
            for (machine, claim) in claims.iter_mut().enumerate() {
                if let Some(((_, task), at)) = claim.take() {
                    self.place(task, machine);
                    open[at].split_off_last();
                }
            }
            open.retain(|tasks| !tasks.is_empty());
        }
    }

    fn among_fastest(&mut self) {
        let mut machines = Vec::new();
        for (task, times) in self.matrix.rows().enumerate() {
            machines.clear();
            machines.extend((0..times.len()).filter(|&machine| times[machine].is_finite()));
            machines.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
            machines.truncate(((KPB_SHARE * machines.len() as f64) as usize).max(1));
            let end = |machine: usize| self.ready[machine] + times[machine];
            if let Some(&best) = machines.iter().min_by(|&&a, &&b| end(a).total_cmp(&end(b)).then(a.cmp(&b)))
            {
                self.place(task, best);
            }
        }
    }
}
