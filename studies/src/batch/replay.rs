//! Drives the scheduler through a list of jobs, and measures the schedule.

use anyhow::{Context, Result};
use sapwood_schedulers::batch::{Choices, Job, Scheduler, Site, Start};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A job, and what the scheduler does not know of it.
#[derive(Clone, Debug)]
pub struct SimJob {
    pub job: Job,
    /// At the width asked for, on one site of speed 1.
    pub runtime: f64,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub start: Start,
    pub end: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Metrics {
    pub mean_wait_s: f64,
    pub max_wait_s: f64,
    pub p95_wait_s: f64,
    pub stddev_wait_s: f64,
    pub mean_wait_ratio: f64,
    pub max_wait_ratio: f64,
    pub mean_turnaround_s: f64,
    pub makespan_s: f64,
    pub mean_queue_length: f64,
    pub utilization: f64,
    /// How often the oldest job was left waiting though the free processors added up to enough.
    pub fragmentation: u64,
    /// Jobs that spanned sites, and jobs whose width was changed.
    pub spanned: usize,
    pub molded: usize,
    /// By home site; `None` for a site that is home to no job.
    pub site_turnaround_s: Vec<Option<f64>>,
}

/// Replays jobs, given in order of arrival with times from 0 up. Each job's id becomes its position, which
/// is also that of its outcome.
pub fn replay(jobs: &[SimJob], sites: &[Site], choices: &Choices) -> Result<(Metrics, Vec<Outcome>)> {
    let mut scheduler = Scheduler::new(choices.clone());
    sites.iter().enumerate().for_each(|(id, &site)| scheduler.set_site(id, site));
    let mut outcomes: Vec<Option<Outcome>> = vec![None; jobs.len()];
    let mut arrivals = jobs.iter().map(|sim| &sim.job).zip(0..).peekable();
    // The bits of floats that are not negative sort as the floats do.
    let mut ends: BinaryHeap<Reverse<(u64, u64)>> = BinaryHeap::new();
    let mut fragmentation = 0;
    loop {
        let next_end = ends.peek().map(|Reverse((end, _))| f64::from_bits(*end));
        let next_arrival = arrivals.peek().map(|(job, _)| job.submitted);
        let Some(now) = next_end.into_iter().chain(next_arrival).reduce(f64::min) else { break };
        while let Some(&Reverse((_, id))) =
            ends.peek().filter(|Reverse((end, _))| f64::from_bits(*end) <= now)
        {
            ends.pop();
            scheduler.remove(now, id);
        }
        while let Some((job, id)) = arrivals.next_if(|(job, _)| job.submitted <= now) {
            scheduler.submit(Job { id, ..job.clone() });
        }
        for start in scheduler.schedule(now) {
            let at = start.job as usize;
            let end = now + jobs[at].runtime * start.stretch;
            ends.push(Reverse((end.to_bits(), start.job)));
            outcomes[at] = Some(Outcome { start, end });
        }
        fragmentation += u64::from(scheduler.is_fragmented());
    }
    let outcomes: Vec<Outcome> = (outcomes.into_iter().collect::<Option<_>>())
        .with_context(|| format!("{} jobs fit none of the sites", scheduler.waiting()))?;
    Ok((Metrics { fragmentation, ..measure(jobs, &outcomes, sites) }, outcomes))
}

pub(super) fn sorted_waits(jobs: &[SimJob], outcomes: &[Outcome]) -> Vec<f64> {
    let mut waits: Vec<f64> =
        jobs.iter().zip(outcomes).map(|(sim, ran)| ran.start.at - sim.job.submitted).collect();
    waits.sort_unstable_by(f64::total_cmp);
    waits
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

fn measure(jobs: &[SimJob], outcomes: &[Outcome], sites: &[Site]) -> Metrics {
    let waits = sorted_waits(jobs, outcomes);
    let Some(mean_wait_s) = mean(waits.iter().copied()) else { return Metrics::default() };
    let both = || jobs.iter().zip(outcomes);
    // A log's runtime of 0 means less than a second.
    let length = |sim: &SimJob| if sim.runtime > 0.0 { sim.runtime } else { 1.0 };
    let ratios = || both().map(|(sim, ran)| (ran.start.at - sim.job.submitted) / length(sim));
    let turnaround = |(sim, ran): (&SimJob, &Outcome)| ran.end - sim.job.submitted;
    let makespan_s = outcomes.iter().map(|ran| ran.end).fold(0.0, f64::max) - jobs[0].job.submitted;
    let per_second = |total: f64| if makespan_s > 0.0 { total / makespan_s } else { 0.0 };
    let busy: f64 = outcomes.iter().map(|ran| (ran.end - ran.start.at) * f64::from(ran.start.width)).sum();
    let at_home = |site| both().filter(move |(sim, _)| sim.job.shape.home == Some(site));
    Metrics {
        mean_wait_s,
        max_wait_s: waits[waits.len() - 1],
        p95_wait_s: waits[(waits.len() * 95).div_ceil(100) - 1],
        stddev_wait_s: mean(waits.iter().map(|wait| (wait - mean_wait_s).powi(2))).unwrap_or(0.0).sqrt(),
        mean_wait_ratio: mean(ratios()).unwrap_or(0.0),
        max_wait_ratio: ratios().fold(0.0, f64::max),
        mean_turnaround_s: mean(both().map(turnaround)).unwrap_or(0.0),
        makespan_s,
        mean_queue_length: per_second(waits.iter().sum()),
        utilization: per_second(busy) / sites.iter().map(|site| f64::from(site.size)).sum::<f64>(),
        fragmentation: 0,
        spanned: outcomes.iter().filter(|ran| ran.start.pieces.len() > 1).count(),
        molded: both().filter(|(sim, ran)| ran.start.width != sim.job.shape.width).count(),
        site_turnaround_s: (0..sites.len()).map(|site| mean(at_home(site).map(turnaround))).collect(),
    }
}
