//! The paper's experiment: how many random trees reach their optimal rate under each protocol.

use super::Settings;
use super::fluid::Fluid;
use super::pool::Pool;
use crate::topology::{Topology, generate};
use clap::ValueEnum;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rayon::prelude::*;
use sapwood_protocol::{Lookahead, Ports, Tuning};
use serde::Serialize;

/// Windows up to this one still show the start-up.
const FIRST_WINDOW: usize = 301;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    /// Interruptible, 1 buffer
    Ic1,
    /// Interruptible, 2 buffers
    Ic2,
    /// Interruptible, 3 buffers
    Ic3,
    /// Not interruptible, 3 buffers
    NonIc3,
    /// Not interruptible, 1 buffer that grows
    Growing,
}

impl Policy {
    fn tuning(self, buffers: Option<u32>) -> Tuning {
        Tuning {
            buffers: buffers.unwrap_or(match self {
                Policy::Ic1 | Policy::Growing => 1,
                Policy::Ic2 => 2,
                Policy::Ic3 | Policy::NonIc3 => 3,
            }),
            lookahead: Lookahead::Fixed(0),
            ports: Ports::One,
            no_interrupt: matches!(self, Policy::NonIc3 | Policy::Growing),
            growing: self == Policy::Growing,
            ..Tuning::default()
        }
    }

    /// The share of 25,000 trees that Kreaseck et al. report.
    pub fn published(self) -> Option<f64> {
        match self {
            Policy::Ic1 => Some(0.819),
            Policy::Ic2 => Some(0.9851),
            Policy::Ic3 => Some(0.9957),
            Policy::NonIc3 => None,
            Policy::Growing => Some(0.2018),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ensemble {
    pub trees: u32,
    pub tasks: u32,
    /// The paper's `x`: the longest computation, in steps.
    pub slowest: u32,
    pub seed: u64,
    /// In place of each policy's own number.
    pub buffers: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Tally {
    pub policy: Policy,
    pub reached: f64,
    /// At any node of any tree, by its onset or its end.
    pub max_buffers: u64,
    /// Tasks done at the onset, among the trees that have one.
    pub median_onset: Option<usize>,
}

/// The tasks done at the onset of the optimal steady state: the second window, from task x to task 2x with x over 300,
/// whose rate reaches the bound. `done_at` gives the time by which so many tasks are done.
pub fn onset<E>(
    tree: &Topology,
    tasks: usize,
    mut done_at: impl FnMut(usize) -> Result<f64, E>,
) -> Result<Option<usize>, E> {
    let optimum = tree.bound().rate * (1.0 - 1e-9);
    let mut hits = 0;
    for window in FIRST_WINDOW..=tasks / 2 {
        hits += u32::from(window as f64 >= optimum * (done_at(2 * window)? - done_at(window)?));
        if hits == 2 {
            return Ok(Some(2 * window));
        }
    }
    Ok(None)
}

/// The onset, and the most buffers at a node by then.
fn run_tree(tree: &Topology, tuning: Tuning, tasks: u32) -> anyhow::Result<(Option<usize>, u64)> {
    let mut pool: Pool<Fluid> = Pool::new(tree, Settings { tasks, tuning, ..Settings::default() });
    let done_at = |done: usize| pool.run_until(done).map(|()| pool.finishes()[done - 1].0);
    let onset = onset(tree, tasks as usize, done_at)?;
    Ok((onset, pool.machines_mut().map(|(_, machine)| machine.buffers()).max().unwrap_or(0)))
}

impl Ensemble {
    pub fn tree(&self, number: u32) -> Topology {
        let mut seed = [0; 32];
        seed[..8].copy_from_slice(&self.seed.to_le_bytes());
        seed[8..12].copy_from_slice(&number.to_le_bytes());
        generate::paper_tree(&mut StdRng::from_seed(seed), self.slowest)
    }

    /// Every policy meets the same trees, whatever the number of threads.
    pub fn run(&self, policy: Policy) -> anyhow::Result<Tally> {
        let one = |number: u32| run_tree(&self.tree(number), policy.tuning(self.buffers), self.tasks);
        let outcomes: Vec<_> = (0..self.trees).into_par_iter().map(one).collect::<anyhow::Result<_>>()?;
        let mut onsets: Vec<usize> = outcomes.iter().filter_map(|&(onset, _)| onset).collect();
        onsets.sort_unstable();
        Ok(Tally {
            policy,
            reached: onsets.len() as f64 / f64::from(self.trees),
            max_buffers: outcomes.iter().map(|&(_, buffers)| buffers).max().unwrap_or(0),
            median_onset: onsets.get(onsets.len() / 2).copied(),
        })
    }
}
