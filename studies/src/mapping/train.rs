//! Trains a tree on random matrices, and tests one on others.

use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rayon::prelude::*;
use sapwood_schedulers::mapping::{Cvb, Distribution, Example, Growth, Heuristic, Measures, Tree, grow};
use serde::Serialize;

/// What to make of a matrix on which the best makespan is shared.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Ties {
    /// No pick is wrong if it is as good as the best, and a matrix on which all tie teaches nothing
    Free,
    /// Only the heuristic named first is right, as in the paper
    First,
}

/// The random matrices and the choice to be made on them.
pub struct Study {
    pub between: Vec<Heuristic>,
    pub distributions: Vec<Distribution>,
    pub ties: Ties,
    pub seed: u64,
}

/// Training and test matrices come from different generators, whatever the seeds.
#[derive(Clone, Copy)]
enum Purpose {
    Train,
    Test,
}

struct Trial {
    measures: Measures,
    /// The right picks.
    best: Vec<Heuristic>,
}

/// The wrong picks of a tree, beside those of the best fixed choice.
#[derive(Debug, Serialize)]
pub struct Score {
    pub matrices: u32,
    pub always: Heuristic,
    pub always_wrong: usize,
    pub tree_wrong: usize,
    /// The share of wrong picks that the tree avoids.
    pub reduction: f64,
}

impl Study {
    fn trial(&self, number: u32, purpose: Purpose) -> Result<Trial> {
        let mut key = [purpose as u8; 32];
        key[..8].copy_from_slice(&self.seed.to_le_bytes());
        key[8..12].copy_from_slice(&number.to_le_bytes());
        let mut rng = StdRng::from_seed(key);
        let distribution = *self.distributions.choose(&mut rng).unwrap_or(&Distribution::Gamma);
        let matrix = Cvb::random(distribution, &mut rng).generate(&mut rng)?;
        let makespans: Vec<f64> = self.between.iter().map(|each| each.map(&matrix).makespan).collect();
        let least = makespans.iter().copied().fold(f64::INFINITY, f64::min);
        let best = self.between.iter().zip(makespans).filter(|&(_, makespan)| makespan == least);
        let right = if self.ties == Ties::First { 1 } else { usize::MAX };
        Ok(Trial { measures: Measures::of(&matrix), best: best.map(|(&each, _)| each).take(right).collect() })
    }

    fn trials(&self, count: u32, purpose: Purpose) -> Result<Vec<Trial>> {
        (0..count).into_par_iter().map(|number| self.trial(number, purpose)).collect()
    }

    pub fn train(&self, matrices: u32, growth: Growth) -> Result<Tree> {
        let trials = self.trials(matrices, Purpose::Train)?;
        let telling = trials.iter().filter(|trial| trial.best.len() < self.between.len());
        let examples = telling
            .flat_map(|trial| trial.best.iter().map(|&best| Example { measures: trial.measures, best }));
        Ok(grow(&examples.collect::<Vec<_>>(), growth))
    }

    /// A pick from outside `between` counts as wrong.
    pub fn test(&self, tree: &Tree, matrices: u32) -> Result<Score> {
        let trials = self.trials(matrices, Purpose::Test)?;
        let wrong = |pick: &dyn Fn(&Measures) -> Heuristic| {
            trials.iter().filter(|trial| !trial.best.contains(&pick(&trial.measures))).count()
        };
        let tree_wrong = wrong(&|measures| tree.pick(measures));
        let fixed = self.between.iter().map(|&always| (always, wrong(&|_| always)));
        let (always, always_wrong) =
            fixed.min_by_key(|&(_, wrong)| wrong).unwrap_or((Heuristic::Sufferage, 0));
        let reduction = (always_wrong as f64 - tree_wrong as f64) / always_wrong.max(1) as f64;
        Ok(Score { matrices, always, always_wrong, tree_wrong, reduction })
    }
}
