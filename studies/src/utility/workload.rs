//! Random jobs. The paper's excerpts give no workload, so this one is sapwood's own.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use sapwood_schedulers::utility::{Arrival, Capacity, Job};

const MEAN_RUN_S: f64 = 600.0;
const MEAN_DATA: f64 = 10e9;
const STAGING_BYTES_PER_S: f64 = 100e6;
/// How many tasks each slot runs in turn, at a job's full width.
const WAVES: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub capacity: Capacity,
    /// Work offered, over what the slots can do.
    pub load: f64,
    /// The share of jobs that may be stopped.
    pub preemptible: f64,
    /// Value grows as work to this power.
    pub value_exponent: f64,
    /// The standard deviation of the log of true over estimated work.
    pub estimate_error: f64,
}

/// Training and test jobs come from different generators, whatever the seeds.
#[derive(Clone, Copy)]
pub enum Stream {
    Training,
    Test(u32),
}

impl Workload {
    fn widest(&self) -> u32 {
        (self.capacity.slots / 2).max(1)
    }

    fn mean_work_s(&self) -> f64 {
        MEAN_RUN_S * f64::from(1 + self.widest()) / 2.0
    }

    pub fn mean_gap_s(&self) -> f64 {
        self.mean_work_s() / f64::from(self.capacity.slots) / self.load
    }

    pub fn arrivals(&self, jobs: u32, seed: u64, stream: Stream) -> Vec<Arrival> {
        let mut key = [0; 32];
        key[..8].copy_from_slice(&seed.to_le_bytes());
        if let Stream::Test(number) = stream {
            key[8..16].copy_from_slice(&(u64::from(number) + 1).to_le_bytes());
        }
        let mut rng = StdRng::from_seed(key);
        (0..jobs).map(|_| self.arrival(&mut rng)).collect()
    }

    fn arrival(&self, rng: &mut StdRng) -> Arrival {
        let max_width = rng.random_range(1..=self.widest());
        let run_s = MEAN_RUN_S * (0.1 + 0.9 * rng.sample::<f64, _>(Exp1));
        let work_s = run_s * f64::from(max_width);
        let data = MEAN_DATA * rng.random_range(0.0..2.0);
        let staging_s = data / STAGING_BYTES_PER_S;
        let job = Job {
            value: rng.random_range(0.0..200.0) * (work_s / self.mean_work_s()).powf(self.value_exponent),
            deadline_s: (staging_s + run_s) * rng.random_range(1.0..3.0),
            work_s,
            task_s: run_s / WAVES,
            min_width: max_width.div_ceil(2),
            max_width,
            data: data as u64,
            staging_s,
            preemptible: rng.random::<f64>() < self.preemptible,
        };
        let spread = self.estimate_error;
        let error = (spread * rng.sample::<f64, _>(StandardNormal) - spread * spread / 2.0).exp();
        let gap_s = self.mean_gap_s() * rng.sample::<f64, _>(Exp1);
        Arrival { gap_s, job, work_s: work_s * error, capacity: self.capacity }
    }
}
