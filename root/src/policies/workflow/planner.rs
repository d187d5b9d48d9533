//! Makes plans without holding up the root: a small one at once, a large one on a thread, and one at a time.

use super::model::{Model, policy_of};
use super::order::PolicyOrder;
use crate::scheduler::{Job, Phase};
use sapwood_plan::Plan;
use sapwood_protocol::{JobId, Kind, Slots, Time};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

/// Up to this many tasks and edges are planned in place, which takes at most a few tenths of a second.
const IN_PLACE_MAX: usize = 2000;
/// What a plan made in place is charged for each of those.
const IN_PLACE_COST: Duration = Duration::from_micros(100);
/// Planning again takes at most one part in this many of the time.
const REST_PER_WORK: u32 = 10;

/// All that a plan is made from.
pub struct Brief {
    plan: Arc<Plan>,
    pool: Slots,
    seconds: Vec<f64>,
    /// For each step, what it must have in common with another to share its queue.
    groups: Vec<(Arc<Kind>, bool, i32)>,
    done: Vec<bool>,
}

pub type Planned = Result<PolicyOrder, String>;

impl Brief {
    pub fn new(job: &Job, pool: Slots, seconds: Vec<f64>) -> Brief {
        let steps = job.steps.iter().zip(&job.plan.steps);
        Brief {
            groups: steps
                .map(|(state, step)| (state.kind.clone(), state.claimed, step.settings.priority))
                .collect(),
            done: (0..job.plan.len()).map(|task| job.phase(task) == Phase::Done).collect(),
            plan: job.plan.clone(),
            pool,
            seconds,
        }
    }

    fn work_out(self) -> Planned {
        let Brief { plan, pool, seconds, groups, done } = self;
        let model = Model::of_rest(&plan, &pool, &seconds, |step| &groups[step], |task| done[task as usize])?;
        Ok(PolicyOrder::new(&plan, &model, policy_of(&plan)?))
    }
}

/// Its tasks and edges, if they are few enough to plan in place.
pub fn small_size(plan: &Plan) -> Option<u32> {
    let add =
        |size: usize, task| Some(size + 1 + plan.parents(task).len()).filter(|&size| size <= IN_PLACE_MAX);
    (0..plan.len()).try_fold(0, add).map(|size| size as u32)
}

#[derive(Default)]
pub struct Planner {
    running: Option<Running>,
    rested_at: Time,
}

struct Running {
    /// Absent once the plan is no longer wanted.
    job: Option<JobId>,
    since: Time,
    thread: JoinHandle<Planned>,
}

impl Planner {
    pub fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    /// Whether the budget allows planning a job that has a plan already.
    pub fn is_rested(&self, now: Time) -> bool {
        !self.is_busy() && now >= self.rested_at
    }

    /// `None` if the plan will come from [`Planner::collect`]. A large plan needs a planner that is not busy.
    pub fn start(&mut self, now: Time, job: JobId, brief: Brief) -> Option<Planned> {
        if let Some(size) = small_size(&brief.plan) {
            self.rested_at = now + IN_PLACE_COST * size * REST_PER_WORK;
            return Some(brief.work_out());
        }
        match std::thread::Builder::new().name("planner".into()).spawn(|| brief.work_out()) {
            Ok(thread) => self.running = Some(Running { job: Some(job), since: now, thread }),
            Err(error) => return Some(Err(format!("no thread to plan it on: {error}"))),
        }
        None
    }

    pub fn collect(&mut self, now: Time) -> Option<(JobId, Planned)> {
        let Running { job, since, thread } = self.running.take_if(|running| running.thread.is_finished())?;
        self.rested_at = now + (now - since) * REST_PER_WORK;
        Some((job?, thread.join().unwrap_or_else(|_| Err("planning failed".to_owned()))))
    }

    pub fn discard(&mut self, job: JobId) {
        if let Some(running) = &mut self.running {
            running.job.take_if(|planned| *planned == job);
        }
    }
}
