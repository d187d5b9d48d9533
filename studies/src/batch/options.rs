//! The flags of `sim batch`.

use super::workload::Estimates;
use crate::arguments::{ArgumentError, within};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use sapwood_protocol::units::parse_duration;
use sapwood_schedulers::batch::{Fit, Mold, Policy, Share, Split, parse_slowdown, parse_threshold};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, Args)]
pub struct BatchArgs {
    /// Standard Workload Format or `sacct --parsable2` output, plain or gzipped; `-` is stdin
    pub(super) log: PathBuf,
    /// The processors of each site; the log's queue n is at home on site n [default: the log's MaxProcs]
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = parse_processors)]
    pub(super) sites: Vec<u32>,
    /// The speed of each site, or of all: runtimes are divided by it
    #[arg(long, value_name = "X,…", value_delimiter = ',', default_value = "1", value_parser = within(0.001, 1000.0))]
    pub(super) speeds: Vec<f64>,
    /// What the runtimes of each site's jobs, or of all, are multiplied by
    #[arg(long, value_name = "X,…", value_delimiter = ',', default_value = "1", value_parser = within(0.001, 1000.0))]
    pub(super) load: Vec<f64>,
    /// Leave out jobs that failed or were cancelled
    #[arg(long)]
    pub(super) completed_only: bool,
    /// What the scheduler knows of runtimes
    #[arg(long, value_enum, default_value = "exact")]
    pub(super) estimates: Estimates,
    /// Which job starts next
    #[arg(long, alias = "batch-policy", value_delimiter = ',', default_value = "all")]
    #[arg(ignore_case = true, value_parser = one_or_all::<Policy>())]
    pub(super) policy: Vec<Option<Policy>>,
    /// How sites share their jobs
    #[arg(long, value_delimiter = ',', default_value = "multi-pool")]
    #[arg(ignore_case = true, value_parser = one_or_all::<Share>())]
    pub(super) share: Vec<Option<Share>>,
    /// Which of the sites with room a job gets
    #[arg(long, value_delimiter = ',', default_value = "adaptive")]
    #[arg(ignore_case = true, value_parser = one_or_all::<Fit>())]
    pub(super) fit: Vec<Option<Fit>>,
    /// The order in which a job that spans sites takes them
    #[arg(long, value_delimiter = ',', default_value = "larger-first")]
    #[arg(ignore_case = true, value_parser = one_or_all::<Split>())]
    pub(super) split: Vec<Option<Split>>,
    /// How the width of a job follows the room there is
    #[arg(long, value_delimiter = ',', default_value = "none")]
    #[arg(ignore_case = true, value_parser = one_or_all::<Mold>())]
    pub(super) mold: Vec<Option<Mold>>,
    /// How many times longer a job runs when it spans sites
    #[arg(long, value_name = "X", default_value = "1", value_parser = parse_slowdown)]
    pub(super) slowdown: f64,
    /// Keep a job off sites slower than X times its home site
    #[arg(long, value_name = "X", default_value = "0", value_parser = parse_threshold)]
    pub(super) threshold: f64,
    /// Narrow wider jobs to this many processors
    #[arg(long, value_name = "N", value_parser = parse_processors)]
    pub(super) width_limit: Option<u32>,
    /// Never change a job's width, even under `--share adaptive`
    #[arg(long, conflicts_with_all = ["mold", "width_limit"])]
    pub(super) rigid: bool,
    /// For `--share by-length`, the longest job of each site but the last [default: 1h,4h,16h,…]
    #[arg(long, value_name = "T,…", value_delimiter = ',', value_parser = parse_duration)]
    pub(super) length_limits: Vec<Duration>,
    /// For `--fit random`
    #[arg(long, default_value_t = 0)]
    pub(super) seed: u64,
    /// Write the comparison as one page
    #[arg(long, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,
    /// Write each job's start, end and sites as CSV
    #[arg(long, alias = "csv", value_name = "FILE")]
    pub(super) schedule: Option<PathBuf>,
}

fn parse_processors(text: &str) -> Result<u32, ArgumentError> {
    text.trim().parse().ok().filter(|&size| size > 0).ok_or(ArgumentError::NotProcessors)
}

/// `all` becomes `None`.
fn one_or_all<T: ValueEnum + Send + Sync + 'static>() -> impl TypedValueParser<Value = Option<T>> {
    let values = T::value_variants().iter().filter_map(T::to_possible_value);
    let values = values.chain([PossibleValue::new("all").help("Compare every one")]);
    PossibleValuesParser::new(values).map(|name| T::from_str(&name, true).ok())
}
