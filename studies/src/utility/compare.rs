//! Runs policies on the same jobs and compares what they earn.

use rayon::prelude::*;
use sapwood_schedulers::utility::{Learner, Policy, Prices, Scheduler, Totals, simulate};
use serde::Serialize;

use super::workload::{Stream, Workload};

#[derive(Clone, Copy, Debug)]
pub struct Experiment {
    /// Test runs, at least 2.
    pub seeds: u32,
    pub jobs: u32,
    pub training_jobs: u32,
    pub per_slot: bool,
    pub seed: u64,
}

#[derive(Debug, Serialize)]
pub struct Run {
    pub policy: Policy,
    pub load: f64,
    pub storage: u64,
    /// Value earned for each second in which jobs arrive.
    pub utility_rate: f64,
    /// Half the width of its 95% interval.
    pub ci95: f64,
    /// Of the value offered.
    pub earned_share: f64,
    pub preemptions_per_job: f64,
    #[serde(flatten)]
    pub learned: Option<Learned>,
}

#[derive(Debug, Serialize)]
pub struct Learned {
    /// A baseline, where training gave no evidence of doing better.
    pub acting: Policy,
    pub prices: Prices,
    /// The better of NDP-RUU and BDP-RUU on the test runs.
    pub baseline: Policy,
    /// Over that baseline, as a share of it; the interval is of the differences, seed by seed.
    pub gain: f64,
    pub gain_ci95: f64,
}

/// One policy's results, seed by seed.
struct Sample {
    policy: Policy,
    rates: Vec<f64>,
    totals: Vec<Totals>,
}

impl Experiment {
    fn scheduler(&self, policy: Policy, learner: Learner) -> Scheduler {
        Scheduler::new(policy, learner).with_baselines_per_slot(self.per_slot)
    }

    fn sample(&self, workload: &Workload, policy: Policy, learner: &Learner) -> Sample {
        let run = |number| {
            let arrivals = workload.arrivals(self.jobs, self.seed, Stream::Test(number));
            let totals = simulate(self.scheduler(policy, learner.clone()).frozen(), &arrivals).totals();
            (totals.earned / arrivals.iter().map(|arrival| arrival.gap_s).sum::<f64>(), totals)
        };
        let (rates, totals) = (0..self.seeds).into_par_iter().map(run).unzip();
        Sample { policy, rates, totals }
    }

    /// `learned` trains online on a stream of its own, and is frozen for the test runs.
    pub fn compare(&self, workload: &Workload, policies: &[Policy]) -> Vec<Run> {
        let mut trainee = self.scheduler(Policy::Learned, Learner::default());
        let mut needed = policies.to_vec();
        if policies.contains(&Policy::Learned) {
            trainee = simulate(trainee, &workload.arrivals(self.training_jobs, self.seed, Stream::Training));
            needed.extend(BASELINES.iter().filter(|baseline| !policies.contains(baseline)));
        }
        let learner = trainee.learner();
        let samples: Vec<Sample> =
            needed.iter().map(|&policy| self.sample(workload, policy, learner)).collect();
        let baselines = samples.iter().filter(|sample| BASELINES.contains(&sample.policy));
        let baseline = baselines.max_by(|a, b| mean(&a.rates).total_cmp(&mean(&b.rates)));
        let report = |sample: &Sample| {
            let sum = |part: fn(&Totals) -> f64| sample.totals.iter().map(part).sum::<f64>();
            let learned = baseline.filter(|_| sample.policy == Policy::Learned).map(|baseline| {
                let scale = mean(&baseline.rates).max(f64::MIN_POSITIVE);
                let gains: Vec<f64> =
                    sample.rates.iter().zip(&baseline.rates).map(|(a, b)| (a - b) / scale).collect();
                let (acting, prices) = (learner.acting(), learner.prices());
                Learned {
                    acting,
                    prices,
                    baseline: baseline.policy,
                    gain: mean(&gains),
                    gain_ci95: ci95(&gains),
                }
            });
            Run {
                policy: sample.policy,
                load: workload.load,
                storage: workload.capacity.storage,
                utility_rate: mean(&sample.rates),
                ci95: ci95(&sample.rates),
                earned_share: sum(|totals| totals.earned) / sum(|totals| totals.earned + totals.missed),
                preemptions_per_job: sum(|totals| totals.preemptions as f64)
                    / sum(|_| 1.0)
                    / f64::from(self.jobs),
                learned,
            }
        };
        samples[..policies.len()].iter().map(report).collect()
    }
}

const BASELINES: [Policy; 2] = [Policy::NdpRuu, Policy::BdpRuu];

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// By Student's t: a table for few values, then an approximation good to 0.3%.
fn ci95(values: &[f64]) -> f64 {
    let (count, mean) = (values.len() as f64, mean(values));
    let freedom = count - 1.0;
    let tabled = [12.706, 4.303, 3.182, 2.776].get(values.len().saturating_sub(2)).copied();
    let t = tabled.unwrap_or(1.96 + 2.3724 / freedom + 3.2 / (freedom * freedom));
    t * (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / freedom / count).sqrt()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_interval_of_20_values_uses_t_of_19_degrees() {
        let values = [[-1.0; 10], [1.0; 10]].concat();
        assert!((super::ci95(&values) - 2.093 / 19f64.sqrt()).abs() < 1e-3);
    }
}
