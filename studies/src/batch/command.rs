//! The arguments of `sim batch`, and the runs that they ask for.

use super::log::{Log, Record};
use super::replay::{SimJob, replay};
use super::report::{Run, ScheduleCsv, Study};
use super::workload::{Estimates, Workload};
use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand, ValueEnum};
use rayon::prelude::*;
use sapwood_protocol::text::printable;
use sapwood_protocol::units::parse_duration;
use sapwood_schedulers::batch::{
    Choices, Fit, Mold, Policy, Scheduler, Share, Site, Split, parse_slowdown, parse_threshold,
};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

const SITES_MAX: usize = 256;
const RUNS_MAX: usize = 1000;

const EXAMPLES: &str = "Examples:
  sapwood sim batch SDSC-SP2.swf.gz --sites 128 --policy fcfs,easy,conservative
  sapwood sim batch SDSC-SP2.swf.gz --sites 8,128,50 --policy easy --share all --html report.html
  sacct -a -X --parsable2 -S 2024-01-01 -o JobID,Submit,Start,End,AllocCPUS,Timelimit,State,Partition |
    sapwood sim batch - --sites 512,256 --estimates user";

#[derive(Clone, Debug, Subcommand)]
pub enum BatchCommand {
    /// Replay a cluster's log under the policies for wide jobs
    #[command(after_help = EXAMPLES)]
    Batch(Box<BatchArgs>),
}

impl BatchCommand {
    pub fn run(self, json: bool) -> Result<()> {
        let BatchCommand::Batch(args) = self;
        let study = args.study()?;
        let text = if json { serde_json::to_string_pretty(&study)? + "\n" } else { study.text() };
        match std::io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Args)]
pub struct BatchArgs {
    /// Standard Workload Format or `sacct --parsable2` output, plain or gzipped; `-` is stdin
    log: PathBuf,
    /// The processors of each site; the log's queue n is at home on site n [default: the log's MaxProcs]
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = parse_size)]
    sites: Vec<u32>,
    /// The speed of each site, or of all: runtimes are divided by it
    #[arg(long, value_name = "X,…", value_delimiter = ',', default_value = "1", value_parser = parse_factor)]
    speeds: Vec<f64>,
    /// What the runtimes of each site's jobs, or of all, are multiplied by
    #[arg(long, value_name = "X,…", value_delimiter = ',', default_value = "1", value_parser = parse_factor)]
    load: Vec<f64>,
    /// Leave out jobs that failed or were cancelled
    #[arg(long)]
    completed_only: bool,
    /// What the scheduler knows of runtimes
    #[arg(long, value_enum, default_value = "exact")]
    estimates: Estimates,
    /// Which job starts next
    #[arg(long, alias = "batch-policy", value_delimiter = ',', default_value = "all")]
    #[arg(ignore_case = true, value_parser = one_or_all::<Policy>())]
    policy: Vec<Option<Policy>>,
    /// How sites share their jobs
    #[arg(long, value_delimiter = ',', default_value = "multi-pool")]
    #[arg(ignore_case = true, value_parser = one_or_all::<Share>())]
    share: Vec<Option<Share>>,
    /// Which of the sites with room a job gets
    #[arg(long, value_delimiter = ',', default_value = "adaptive")]
    #[arg(ignore_case = true, value_parser = one_or_all::<Fit>())]
    fit: Vec<Option<Fit>>,
    /// The order in which a job that spans sites takes them
    #[arg(long, value_delimiter = ',', default_value = "larger-first")]
    #[arg(ignore_case = true, value_parser = one_or_all::<Split>())]
    split: Vec<Option<Split>>,
    /// How the width of a job follows the room there is
    #[arg(long, value_delimiter = ',', default_value = "none")]
    #[arg(ignore_case = true, value_parser = one_or_all::<Mold>())]
    mold: Vec<Option<Mold>>,
    /// How many times longer a job runs when it spans sites
    #[arg(long, value_name = "X", default_value = "1", value_parser = parse_slowdown)]
    slowdown: f64,
    /// Keep a job off sites slower than X times its home site
    #[arg(long, value_name = "X", default_value = "0", value_parser = parse_threshold)]
    threshold: f64,
    /// Narrow wider jobs to this many processors
    #[arg(long, value_name = "N", value_parser = parse_size)]
    width_limit: Option<u32>,
    /// Never change a job's width, even under `--share adaptive`
    #[arg(long, conflicts_with_all = ["mold", "width_limit"])]
    rigid: bool,
    /// For `--share by-length`, the longest job of each site but the last [default: 1h,4h,16h,…]
    #[arg(long, value_name = "T,…", value_delimiter = ',', value_parser = parse_duration)]
    length_limits: Vec<Duration>,
    /// For `--fit random`
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Write the comparison as one page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write each job's start, end and sites as CSV
    #[arg(long, alias = "csv", value_name = "FILE")]
    schedule: Option<PathBuf>,
}

fn parse_size(text: &str) -> Result<u32, &'static str> {
    text.trim().parse().ok().filter(|&size| size > 0).ok_or("expected a number of processors, 1 or more")
}

fn parse_factor(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|x| (0.001..=1000.0).contains(x))
        .ok_or("expected a number from 0.001 to 1000")
}

/// `all` becomes `None`.
fn one_or_all<T: ValueEnum + Send + Sync + 'static>() -> impl TypedValueParser<Value = Option<T>> {
    let values = T::value_variants().iter().filter_map(T::to_possible_value);
    let values = values.chain([PossibleValue::new("all").help("Compare every one")]);
    PossibleValuesParser::new(values).map(|name| T::from_str(&name, true).ok())
}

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

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", printable(&path.to_string_lossy()))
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
        let name = printable(&self.log.to_string_lossy()).into_owned();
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
            estimates: super::report::name_of(&self.estimates),
            runs,
        };
        if let Some(path) = &self.html {
            std::fs::write(path, study.html()).with_context(|| cannot_write(path))?;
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
            (
                run,
                pool,
                format!("too wide for the sites under --share {}", super::report::name_of(&run.share)),
            )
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
