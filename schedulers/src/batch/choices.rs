//! The independent choices that make up a batch scheduler.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

/// Which job starts next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    /// Arrival order; stop at the first job that does not fit
    Fcfs,
    /// Shortest estimate first; stop at the first job that does not fit
    #[value(alias = "shortest-first")]
    Sjf,
    /// Largest wait / estimate first; stop at the first job that does not fit
    #[value(alias = "largest-waiting-ratio")]
    LargestRatio,
    /// Arrival order; start every job that fits
    FirstAvailable,
    /// Narrowest first; start every job that fits
    SmallestFirst,
    /// Widest first; start every job that fits
    LargestFirst,
    /// Arrival order; later jobs may pass if they do not delay the first
    Easy,
    /// Arrival order; later jobs may pass if they delay nobody
    Conservative,
    /// Several queues, each in arrival order, take turns
    Scan,
    /// Several queues, each in arrival order; the lowest number goes first
    QueuePriority,
    /// Fill each site in turn with the oldest jobs that fit it
    FirstFitJob,
    /// Start the job, on the site, that leaves the least room unused
    BestFitJob,
}

/// Which of the sites with room a job gets. Ties go to the lowest site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    /// The lowest site
    First,
    /// The one with the least room
    Best,
    /// The one with the most room
    Worst,
    /// The middle one by room
    Median,
    /// Any
    Random,
    /// The fastest; among equals, the best fit
    Fastest,
    /// The fastest, unless only the best fit leaves room for the next job
    Adaptive,
}

/// How sites share their jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Share {
    /// Every job waits and runs at its home site
    Independent,
    /// Jobs wait at home; a site with no queue lends its idle slots
    IdleOnly,
    /// A new job goes to a site that can start it at once, or else stays at home
    ForwardNoWait,
    /// A new job goes to the site with the shortest queue
    ForwardShortestQueue,
    /// A new job goes to the site with the least work for its size
    ForwardLeastLoad,
    /// One queue; a job runs within one site
    MultiPool,
    /// One queue; a job that fits no site spans several
    #[value(alias = "multi-site", alias = "cross-site")]
    SinglePool,
    /// One queue; a job that fits no site shrinks
    Moldable,
    /// One queue; a job that fits no site waits, spans or shrinks, whichever ends first
    Adaptive,
    /// One queue feeds the sites' queues, each only when it is empty
    TwoLevel,
    /// One queue; a job that cannot start moves to the shortest site queue
    TwoLevelShortestQueue,
    /// One queue; a job that cannot start moves to the least loaded site
    TwoLevelLeastLoad,
    /// The first site takes the shortest jobs, the last the longest
    ByLength,
}

impl Share {
    pub fn has_one_queue(self) -> bool {
        matches!(self, Share::MultiPool | Share::SinglePool | Share::Moldable | Share::Adaptive)
    }

    pub fn spans(self) -> bool {
        matches!(self, Share::SinglePool | Share::Adaptive)
    }
}

/// The order in which a spanning job takes sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Split {
    /// Site order
    Fixed,
    /// Most room first
    LargerFirst,
    /// Least room first
    SmallerFirst,
}

/// How the width of a moldable job follows the room there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mold {
    /// Only as the sharing says
    None,
    /// Shrink rather than wait
    Down,
    /// Also grow into free slots
    UpDown,
    /// Also grow, but only when no other job waits
    Restricted,
}

#[derive(Clone, Debug, PartialEq, Args, Serialize, Deserialize)]
#[serde(default)]
#[group(id = "batch-choices")]
#[command(about = None, long_about = None)]
pub struct Choices {
    /// Which wide job starts next
    #[arg(id = "batch_policy", long = "batch-policy", value_name = "POLICY", value_enum)]
    #[arg(default_value_t = Choices::default().policy)]
    pub policy: Policy,
    /// How sites share wide jobs
    #[arg(long, value_enum, default_value_t = Choices::default().share)]
    pub share: Share,
    /// Which of the sites with room a wide job gets
    #[arg(long, value_enum, default_value_t = Choices::default().fit)]
    pub fit: Fit,
    /// The order in which a job that spans sites takes them
    #[arg(long, value_enum, default_value_t = Choices::default().split)]
    pub split: Split,
    /// How many times longer a job is expected to run when it spans sites
    #[arg(long, value_name = "X", value_parser = parse_slowdown, default_value_t = Choices::default().slowdown)]
    pub slowdown: f64,
    /// Keep a job off sites slower than X times its home site
    #[arg(long, value_name = "X", value_parser = parse_threshold, default_value_t = 0.0)]
    pub threshold: f64,
    /// How the width of a moldable job follows the room there is
    #[arg(long, value_enum, default_value_t = Choices::default().mold)]
    pub mold: Mold,
    /// The most slots that a moldable job gets
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub width_limit: Option<u32>,
    /// Whether a job takes its home site when that has room, whatever the fit.
    #[arg(skip)]
    pub home_first: bool,
    /// A site's speed, as in `gpu-lab=2.5`; repeat it for more sites. Other sites' speeds are learned
    #[arg(long = "site-speed", value_name = "NAME=X", value_parser = parse_site_speed)]
    pub site_speeds: Vec<(String, f64)>,
    /// For [`Share::ByLength`], the longest estimate of each site but the last, in seconds. If empty, an hour
    /// for the first site and four times more for each next one.
    #[arg(skip)]
    pub length_limits: Vec<f64>,
    /// For [`Fit::Random`].
    #[arg(skip)]
    pub seed: u64,
}

impl Default for Choices {
    fn default() -> Choices {
        Choices {
            policy: Policy::Easy,
            share: Share::Adaptive,
            fit: Fit::Adaptive,
            split: Split::LargerFirst,
            slowdown: 1.5,
            threshold: 0.0,
            mold: Mold::None,
            width_limit: None,
            home_first: false,
            site_speeds: Vec::new(),
            length_limits: Vec::new(),
            seed: 0,
        }
    }
}

impl Choices {
    /// Whether a moldable job may start narrower than it asked, rather than wait.
    pub fn shrinks(&self) -> bool {
        self.mold != Mold::None || matches!(self.share, Share::Moldable | Share::Adaptive)
    }
}

#[derive(Debug, thiserror::Error)]
enum ValueError {
    #[error("expected a number from {least} to 1000")]
    OutOfRange { least: f64 },
    #[error("expected a site and its speed, as in gpu-lab=2.5")]
    NoSite,
}

fn parse_within(text: &str, least: f64) -> Result<f64, ValueError> {
    let number = text.trim().parse().ok().filter(|number| (least..=1000.0).contains(number));
    number.ok_or(ValueError::OutOfRange { least })
}

fn parse_site_speed(text: &str) -> Result<(String, f64), ValueError> {
    let named = text.rsplit_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, speed) = named.ok_or(ValueError::NoSite)?;
    Ok((name.trim().to_owned(), parse_within(speed, 0.001)?))
}

// These two were released with text for an error, and callers rely on that type.

pub fn parse_slowdown(text: &str) -> Result<f64, String> {
    parse_within(text, 1.0).map_err(|error| error.to_string())
}

pub fn parse_threshold(text: &str) -> Result<f64, String> {
    parse_within(text, 0.0).map_err(|error| error.to_string())
}
