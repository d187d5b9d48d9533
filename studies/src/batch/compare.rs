//! Replays a log once for each set of choices that the flags ask for.

use super::log::{Log, Record};
use super::options::BatchArgs;
use super::replay::{SimJob, replay};
use super::report::{Run, Study};
use super::schedule::ScheduleCsv;
use super::workload::Workload;
use crate::arguments::name_of;
use crate::files::{cannot_write, shown, write};
use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use rayon::prelude::*;
use sapwood_schedulers::batch::{Choices, Scheduler, Site};
use std::path::Path;
use std::time::Duration;

const SITES_MAX: usize = 256;
const RUNS_MAX: usize = 1000;

/// Each of `runs` with each value asked for.
fn vary<T: ValueEnum + Copy + PartialEq>(
    runs: Vec<Choices>,
    asked: &[Option<T>],
    field: fn(&mut Choices) -> &mut T,
) -> Vec<Choices> {
    let mut values = Vec::new();
    for &value in asked.iter().flat_map(|one| one.as_ref().map_or(T::value_variants(), std::slice::from_ref))
    {
        if !values.contains(&value) {
            values.push(value);
        }
    }
    let with = |mut run: Choices, value: T| {
        *field(&mut run) = value;
        run
    };
    runs.iter().flat_map(|run| values.iter().map(|&value| with(run.clone(), value))).collect()
}

fn per_site(flag: &str, values: &[f64], sites: usize) -> Result<Vec<f64>> {
    match values {
        [all] => Ok(vec![*all; sites]),
        _ if values.len() == sites => Ok(values.to_vec()),
        _ => bail!(
            "{flag} has {} values, but --sites has {sites}; give one, or one for each site",
            values.len()
        ),
    }
}

impl BatchArgs {
    /// Replays the log, and writes the files asked for.
    pub fn study(&self) -> Result<Study> {
        let choices = self.choices()?;
        for output in self.html.iter().chain(&self.schedule) {
            let is_log =
                output.canonicalize().is_ok_and(|path| self.log.canonicalize().is_ok_and(|log| log == path));
            ensure!(!is_log, "{}: it is the log", cannot_write(output));
        }
        let mut log = Log::read(&self.log)?;
        let name = shown(&self.log);
        let sites = self.sites(&log).context(name.clone())?;
        let loads = per_site("--load", &self.load, sites.len())?;
        let workload = Workload { loads, estimates: self.estimates, rigid: self.rigid };
        self.keep_usable(&mut log, &sites, &workload, &choices);
        ensure!(!log.records.is_empty(), "{name}: no job is left to replay{}", log.skipped.lines());
        log.records.sort_by(|a, b| a.submit.total_cmp(&b.submit));

        let create = |path: &Path| ScheduleCsv::create(path).with_context(|| cannot_write(path));
        let mut schedule = self.schedule.as_deref().map(create).transpose()?;
        let mut runs = Vec::new();
        // A few at a time, since each schedule is as large as the log.
        for some in choices.chunks(4 * rayon::current_num_threads()) {
            let replays = some.par_iter().map(|choices| {
                let jobs: Vec<SimJob> =
                    log.records.iter().map(|record| workload.job(record, choices)).collect();
                let (metrics, outcomes) = replay(&jobs, &sites, choices)?;
                Ok((Run::new(choices, metrics, &jobs, &outcomes), schedule.is_some().then_some(outcomes)))
            });
            for (run, outcomes) in replays.collect::<Result<Vec<_>>>()? {
                if let (Some(schedule), Some(path), Some(outcomes)) =
                    (&mut schedule, &self.schedule, outcomes)
                {
                    schedule.add(&run, &log.records, &outcomes).with_context(|| cannot_write(path))?;
                }
                runs.push(run);
            }
        }
        let study = Study {
            log: self.log.file_name().map_or(name, |file| file.to_string_lossy().into_owned()),
            jobs: log.records.len(),
            skipped: log.skipped.count(),
            skipped_reasons: log.skipped,
            queues: log.queue_names,
            sites,
            load: workload.loads,
            slowdown: self.slowdown,
            estimates: name_of(&self.estimates),
            runs,
        };
        if let Some(path) = &self.html {
            write(path, &study.html())?;
        }
        Ok(study)
    }

    fn choices(&self) -> Result<Vec<Choices>> {
        ensure!(self.length_limits.is_sorted(), "--length-limits must go from short to long");
        let base = Choices {
            slowdown: self.slowdown,
            threshold: self.threshold,
            width_limit: self.width_limit,
            length_limits: self.length_limits.iter().map(Duration::as_secs_f64).collect(),
            seed: self.seed,
            ..Choices::default()
        };
        let runs = vary(vec![base], &self.policy, |run| &mut run.policy);
        let runs = vary(runs, &self.share, |run| &mut run.share);
        let runs = vary(runs, &self.fit, |run| &mut run.fit);
        let runs = vary(runs, &self.split, |run| &mut run.split);
        let runs = vary(runs, &self.mold, |run| &mut run.mold);
        ensure!(runs.len() <= RUNS_MAX, "these lists make {} runs; the most is {RUNS_MAX}", runs.len());
        Ok(runs)
    }

    fn sites(&self, log: &Log) -> Result<Vec<Site>> {
        let sizes = match self.sites[..] {
            [] => {
                vec![log.processors.context("the log does not say how large its machine is; give --sites")?]
            }
            _ => self.sites.clone(),
        };
        ensure!(sizes.len() <= SITES_MAX, "--sites has {} sites; the most is {SITES_MAX}", sizes.len());
        let speeds = per_site("--speeds", &self.speeds, sizes.len())?;
        Ok(sizes.into_iter().zip(speeds).map(|(size, speed)| Site { size, speed }).collect())
    }

    /// A job that one run cannot hold is left out of all, so that their figures compare.
    fn keep_usable(&self, log: &mut Log, sites: &[Site], workload: &Workload, runs: &[Choices]) {
        let mut runs: Vec<&Choices> = runs.iter().collect();
        runs.sort_by_key(|run| (run.share as u8, run.mold as u8));
        runs.dedup_by_key(|run| (run.share, run.mold));
        let pools = runs.into_iter().map(|run| {
            let mut pool = Scheduler::new(run.clone());
            sites.iter().enumerate().for_each(|(id, &site)| pool.set_site(id, site));
            (run, pool, format!("too wide for the sites under --share {}", name_of(&run.share)))
        });
        let pools: Vec<_> = pools.collect();
        let objection = |record: &Record| match self.completed_only && !record.completed {
            true => Some("not marked as completed"),
            false => (pools.iter().find(|(run, pool, _)| !pool.can_hold(&workload.job(record, run).job)))
                .map(|(_, _, reason)| reason.as_str()),
        };
        log.records
            .retain(|record| objection(record).map(|reason| log.skipped.add(reason, record.line)).is_none());
    }
}
