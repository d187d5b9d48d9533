//! Random matrices by the coefficient-of-variation-based (CVB) method.

use rand::Rng;
use rand_distr::{Cauchy, Exp1, Gamma, StandardNormal};

use super::{CELLS_MAX, Matrix, MatrixError};

/// The modified gamma distribution is mirrored about this multiple of the mean.
const GAMMA_LIMIT: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Distribution {
    Uniform,
    Gamma,
    Exponential,
    ChiSquare,
    Cauchy,
    Normal,
    ModifiedGamma,
}

impl Distribution {
    /// A positive value; before those at or below 0 are discarded, the mean (Cauchy: median) is 1.
    fn draw(self, cov: f64, rng: &mut impl Rng) -> f64 {
        if !(1e-6..=1e3).contains(&cov) {
            return 1.0;
        }
        loop {
            let mut gamma =
                |shape: f64| Gamma::new(shape, 1.0 / shape).map_or(1.0, |gamma| rng.sample(gamma));
            let value = match self {
                Self::Gamma => gamma(cov.powi(-2)),
                Self::ModifiedGamma => GAMMA_LIMIT - gamma(cov.powi(-2)),
                // The whole number of degrees of freedom that comes nearest to the COV.
                Self::ChiSquare => gamma((2.0 * cov.powi(-2)).round().max(1.0) / 2.0),
                Self::Uniform => 1.0 + cov * 3f64.sqrt() * rng.random_range(-1.0..1.0),
                // Shifted, since the plain one always has a COV of 1.
                Self::Exponential => 1.0 + cov * (rng.sample::<f64, _>(Exp1) - 1.0),
                Self::Cauchy => Cauchy::new(1.0, cov).map_or(1.0, |cauchy| rng.sample(cauchy)),
                Self::Normal => 1.0 + cov * rng.sample::<f64, _>(StandardNormal),
            };
            if value > 0.0 {
                return value;
            }
        }
    }
}

/// Each task draws a mean around `mean` with `task_cov`, then its times around that with `machine_cov`.
#[derive(Clone, Copy, Debug)]
pub struct Cvb {
    pub distribution: Distribution,
    pub tasks: usize,
    pub machines: usize,
    pub mean: f64,
    pub task_cov: f64,
    pub machine_cov: f64,
}

impl Cvb {
    /// The paper's population: 128 × 8, mean 500, both COVs uniform up to 1.5.
    pub fn random(distribution: Distribution, rng: &mut impl Rng) -> Cvb {
        Cvb {
            distribution,
            tasks: 128,
            machines: 8,
            mean: 500.0,
            task_cov: rng.random_range(0.0..1.5),
            machine_cov: rng.random_range(0.0..1.5),
        }
    }

    pub fn generate(&self, rng: &mut impl Rng) -> Result<Matrix, MatrixError> {
        let Cvb { distribution, tasks, machines, .. } = *self;
        if tasks.saturating_mul(machines.max(1)) > CELLS_MAX {
            return Err(MatrixError::TooLarge { tasks, machines });
        }
        let mut times = Vec::with_capacity(tasks * machines);
        for _ in 0..tasks {
            let mean = self.mean * distribution.draw(self.task_cov, rng);
            times.extend((0..machines).map(|_| mean * distribution.draw(self.machine_cov, rng)));
        }
        Matrix::new(machines, times)
    }
}
