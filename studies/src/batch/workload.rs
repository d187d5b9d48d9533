//! Turns the records of a log into jobs for the scheduler.

use super::log::Record;
use super::replay::SimJob;
use clap::ValueEnum;
use sapwood_schedulers::batch::{Choices, Job, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Estimates {
    /// The scheduler knows each runtime
    Exact,
    /// It knows the time that the user asked for, if any; a job that runs longer is not killed
    User,
}

pub(super) struct Workload {
    /// What the runtimes of each site's jobs are multiplied by.
    pub loads: Vec<f64>,
    pub estimates: Estimates,
    pub rigid: bool,
}

impl Workload {
    pub fn job(&self, record: &Record, choices: &Choices) -> SimJob {
        let sites = self.loads.len();
        let home = record.queue.and_then(|queue| queue.checked_sub(1)).map(|queue| queue as usize % sites);
        let load = match home {
            Some(home) => self.loads[home],
            None if self.loads.iter().all(|&load| load == self.loads[0]) => self.loads[0],
            None => self.loads.iter().sum::<f64>() / sites as f64,
        };
        // Whole seconds stay whole, as they would in a log.
        let loaded =
            |seconds: f64| if seconds.fract() == 0.0 { (seconds * load).trunc() } else { seconds * load };
        let runtime = loaded(record.runtime);
        let estimate = match self.estimates {
            Estimates::Exact => Some(runtime),
            Estimates::User => record.requested_time.map(loaded),
        };
        let width = record.processors;
        let is_moldable = !self.rigid && (choices.shrinks() || choices.width_limit.is_some());
        let (min_width, max_width) = if is_moldable { (1, u32::MAX) } else { (width, width) };
        let shape = Shape { width, min_width, max_width, may_span: true, home, only_on: None };
        let queue = record.queue.unwrap_or(0);
        SimJob { job: Job { id: 0, submitted: record.submit, estimate, priority: 0, queue, shape }, runtime }
    }
}
