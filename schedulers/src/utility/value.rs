//! A linear value function, learned by least-squares temporal differences (LSTD(λ)).

use serde::{Deserialize, Serialize};

use super::pool::{Phase, Pool};

const SIZE: usize = 8;
const CONSTANT: usize = 0;
/// Each is the place of those jobs' expected value; their remaining work comes next.
pub(super) const RUNNING: usize = 1;
const READY: usize = 3;
const COMING: usize = 5;
/// Byte-seconds of storage that the running jobs will hold.
pub(super) const STORED: usize = 7;

pub(super) type Features = [f64; SIZE];

pub(super) fn features(pool: &Pool) -> Features {
    let mut sums = [0.0; SIZE];
    sums[CONSTANT] = 1.0;
    for entry in pool.jobs.iter().filter(|entry| pool.fits(entry)) {
        let place = match entry.phase {
            Phase::Running => RUNNING,
            Phase::Ready => READY,
            Phase::Waiting | Phase::Staging => COMING,
        };
        sums[place] += pool.expected_value(entry);
        sums[place + 1] += entry.work_left();
        if entry.phase == Phase::Running {
            sums[STORED] += entry.job.data as f64 * pool.time_left(entry);
        }
    }
    sums
}

/// One step of experience.
pub(super) struct Step {
    /// The eligibility trace, up to and including `from`.
    pub trace: Features,
    pub from: Features,
    pub to: Features,
    pub discount: f64,
}

/// Both agents see the same states, so they share the matrix and differ in their rewards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Experience {
    pub matrix: [Features; SIZE],
    pub squares: Features,
    pub rewards: [Features; 2],
}

#[derive(Clone, Copy)]
pub(super) enum Agent {
    Cpu,
    Storage,
}

impl Experience {
    /// `rewards` is in the order of [`Agent`].
    pub fn add(&mut self, step: &Step, rewards: [f64; 2]) {
        for (row, eligible) in step.trace.iter().enumerate() {
            for column in 0..SIZE {
                self.matrix[row][column] += eligible * (step.from[column] - step.discount * step.to[column]);
            }
            self.squares[row] += step.from[row] * step.from[row];
            self.rewards.iter_mut().zip(rewards).for_each(|(sums, reward)| sums[row] += eligible * reward);
        }
    }

    pub fn fade(&mut self, kept: f64) {
        let rows = self.matrix.iter_mut().chain(&mut self.rewards).chain([&mut self.squares]);
        rows.flatten().for_each(|sum| *sum *= kept);
    }

    /// Solves for the agent's weights by Gauss-Jordan elimination.
    pub fn weights(&self, agent: Agent) -> Features {
        // Scaling frees the ridge from units, and the ridge gives a feature that never varies the weight 0.
        let scale = self.squares.map(|sum| if sum > 0.0 { sum.sqrt().recip() } else { 0.0 });
        let mut rows: [[f64; SIZE + 1]; SIZE] = std::array::from_fn(|row| {
            std::array::from_fn(|column| match column {
                SIZE => self.rewards[agent as usize][row] * scale[row],
                _ => {
                    self.matrix[row][column] * scale[row] * scale[column]
                        + if row == column { 1e-4 } else { 0.0 }
                }
            })
        });
        for column in 0..SIZE {
            let largest =
                (column..SIZE).max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs()));
            rows.swap(column, largest.unwrap_or(column));
            let pivot = rows[column].map(|cell| cell / rows[column][column]);
            for row in &mut rows {
                let factor = row[column];
                row.iter_mut().zip(pivot).for_each(|(cell, by)| *cell -= factor * by);
            }
            rows[column] = pivot;
        }
        std::array::from_fn(|at| Some(rows[at][SIZE] * scale[at]).filter(|w| w.is_finite()).unwrap_or(0.0))
    }
}
