//! Learning from every job's tasks, and keeping the table across restarts.

use crate::memo::{Memo, Memos};
use crate::scheduler::{Core, Job};
use sapwood_plan::{Plan, Step};
use sapwood_protocol::{Finished, JobId, Slots, Time};
use sapwood_schedulers::mapping::{Measures, TimeTable};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Ask for this to get a [`TimesView`].
pub const TIMES_TOPIC: &str = "times";
/// While jobs run. When the last ends, the table is saved as soon as its size allows.
const SAVE_EVERY: Duration = Duration::from_secs(30);
const REST_PER_PAIR: Duration = Duration::from_micros(50);
/// A longer key is cut, and ends in a hash of the whole.
const KEY_MAX: usize = 160;

#[derive(Debug, Serialize, Deserialize)]
pub struct TimesView {
    /// Sorted by step, then node.
    pub times: Vec<PairView>,
    pub measures: Option<Measures>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PairView {
    pub step: String,
    pub node: String,
    pub mean_s: f64,
    pub runs: u64,
}

/// Steps with one key are expected to take the same time.
pub fn step_key(step: &Step) -> String {
    let mut key = step.signature();
    if step.settings.needs != Slots::cpus(1) {
        key += &format!(" [{}]", step.settings.needs);
    }
    if let Some((cut, _)) = key.char_indices().nth(KEY_MAX) {
        key = format!("{}… [{}]", &key[..cut], &blake3::hash(key.as_bytes()).to_hex()[..8]);
    }
    key
}

#[derive(Default)]
pub struct Times {
    pub table: TimeTable,
    /// Each step's key. A job may have left the core by the time that its last results are noticed.
    jobs: BTreeMap<JobId, (Arc<Plan>, Vec<String>)>,
    has_news: bool,
    saved: Time,
    rested: Time,
}

impl Times {
    pub fn restore(memos: &Memos) -> Times {
        Times { table: memos.task_times.clone(), ..Times::default() }
    }

    /// Also tells other policies, through the job, how long its steps took before.
    pub fn add_job(&mut self, job: &mut Job) {
        let keys: Vec<String> = job.plan.steps.iter().map(step_key).collect();
        for (step, key) in job.steps.iter_mut().zip(&keys) {
            step.learned =
                self.table.typical_s(key).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        }
        self.jobs.insert(job.record.id, (job.plan.clone(), keys));
    }

    pub fn end_job(&mut self, id: JobId) {
        self.jobs.remove(&id);
    }

    /// Returns whether plans are now stale.
    pub fn record(&mut self, core: &Core, finished: &Finished) -> bool {
        let (Some((plan, keys)), Some(node)) =
            (self.jobs.get(&finished.id.job), core.nodes.get(&finished.worker.node))
        else {
            return false;
        };
        let step = plan.step_of(finished.id.task);
        if !finished.outcome.succeeded() || plan.steps[step].settings.wide.is_some() {
            return false;
        }
        self.has_news = true;
        self.table.record(&keys[step], &node.name, finished.outcome.elapsed.as_secs_f64())
    }

    pub fn mean_s(&self, job: JobId, step: usize, node: &str) -> Option<f64> {
        Some(self.table.get(self.jobs.get(&job)?.1.get(step)?, node)?.mean_s)
    }

    pub fn next_save(&self) -> Option<Time> {
        self.has_news.then(|| if self.jobs.is_empty() { self.rested } else { self.saved + SAVE_EVERY })
    }

    pub fn save_if_due(&mut self, core: &mut Core) {
        if self.next_save().is_some_and(|at| at <= core.now) {
            self.rested = core.now + REST_PER_PAIR * self.table.pairs().count() as u32;
            (self.has_news, self.saved) = (false, core.now);
            core.save(Memo::TaskTimes(self.table.clone()));
        }
    }

    pub fn view(&self) -> TimesView {
        let times = self.table.pairs().map(|(step, node, pair)| PairView {
            step: step.to_owned(),
            node: node.to_owned(),
            mean_s: pair.mean_s,
            runs: pair.runs,
        });
        TimesView { times: times.collect(), measures: self.table.measures() }
    }
}
