//! Workflows in a live root. Each is ordered by the simulator's own scheduler, and planned again as the pool and
//! the steps' times change.

mod flow;
mod model;
mod order;
mod pace;
mod planner;
mod rivals;
mod times;

pub use model::{Model, policy_of, step_seconds, whole_needs};
pub use times::Times;

use crate::memo::{Memo, Memos};
use crate::scheduler::{Core, Job, Notice, Policy, Wait};
use flow::Flow;
use planner::Planner;
use rivals::Rivals;
use sapwood_plan::Plan;
use sapwood_protocol::{End, JobId, Slots, Time};
use sapwood_schedulers::dag;
use std::collections::BTreeMap;
use std::time::Duration;

const REVIEW_SPACING: Duration = Duration::from_millis(500);
const SAVE_SPACING: Duration = Duration::from_secs(30);
const POLL_SPACING: Duration = Duration::from_millis(20);
/// A workflow of up to this many tasks waits for its first plan. A larger one starts without.
const HELD_TASKS_MAX: u32 = 200_000;
/// An estimate is too short to matter to a node with this many times as long left.
const TIME_LEFT_MARGIN: u32 = 8;

/// Which of several workflows gets a free slot.
#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Turns {
    /// The one whose next task has the shortest path ahead
    #[default]
    Owm,
    /// The one that has been slowed most
    Fairness,
    /// The one that has had the least, like other jobs
    Equal,
}

#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "workflow-choices")]
pub struct Choices {
    /// Which of several workflows of one priority gets a free slot
    #[arg(long, value_name = "POLICY", default_value = "owm", ignore_case = true, hide_short_help = true)]
    pub workflows: Turns,
    /// What a root without a lasting journal starts from.
    #[arg(skip)]
    pub times: Times,
}

pub(super) fn open(core: &Core, memos: &Memos) -> Option<Box<dyn Policy>> {
    let (choices, saved) = (&core.settings.policies.workflow, Times(memos.workflow_times.clone()));
    let times = if saved.is_empty() { choices.times.clone() } else { saved };
    Some(Box::new(Workflows { turns: choices.workflows, times, ..Workflows::default() }))
}

#[derive(Default)]
struct Workflows {
    turns: Turns,
    flows: BTreeMap<JobId, Flow>,
    planner: Planner,
    times: Times,
    next_review: Time,
    next_save: Time,
    next_call: Option<Time>,
}

fn pool_slots(core: &Core) -> Slots {
    let mut pool = Slots::default();
    core.connected().filter(|node| !node.member.draining).for_each(|node| pool.add(&node.member.slots));
    pool
}

/// The longest estimate that no node's end comes near. It moves in halves, so that kinds seldom change.
fn harmless_estimate(core: &Core) -> Duration {
    let left = core.connected().filter_map(|node| node.ends).min().map(|end| end - core.now);
    let halved =
        |left: Duration| (left / TIME_LEFT_MARGIN).as_secs().checked_ilog2().map_or(0, |power| 1 << power);
    left.map_or(Duration::MAX, |left| Duration::from_secs(halved(left)))
}

impl Workflows {
    fn review(&mut self, core: &mut Core) {
        self.next_review = core.now + REVIEW_SPACING;
        self.flows.retain(|id, _| core.jobs.contains_key(id));
        let harmless = harmless_estimate(core);
        for (&id, flow) in &mut self.flows {
            if flow.merge_kinds(core, id, harmless) {
                self.planner.discard(id);
            }
        }
        let (pool, rivals) = (pool_slots(core), Rivals::new(core));
        for (job, flow) in self.flows.iter_mut().filter_map(|(id, flow)| Some((core.jobs.get(id)?, flow))) {
            flow.rivalry = rivals.of(job);
            // KGreedy reads neither estimates nor the pool, and a new plan would forget the order of arrival.
            if policy_of(&job.plan) != Ok(dag::Policy::KGreedy) {
                flow.compare(job, &pool);
            }
        }
        if self.next_save <= core.now {
            self.next_save = core.now + SAVE_SPACING;
            let taught = self
                .flows
                .values_mut()
                .filter_map(|flow| std::mem::take(&mut flow.has_learned).then_some(&*flow));
            let lessons = taught.flat_map(Flow::lessons).collect();
            self.remember(core, lessons);
        }
    }

    fn remember(&mut self, core: &mut Core, lessons: BTreeMap<u64, f64>) {
        if !lessons.is_empty() {
            self.times.learn(lessons);
            core.save(Memo::WorkflowTimes(self.times.0.clone()));
        }
    }

    /// Begins at most one plan, so that the root is heard between two. Returns whether it did.
    fn plan(&mut self, core: &mut Core) -> bool {
        if let Some((id, planned)) = self.planner.collect(core.now)
            && let Some(flow) = self.flows.get_mut(&id)
        {
            flow.install(core, id, planned);
        }
        let (is_busy, is_rested) = (self.planner.is_busy(), self.planner.is_rested(core.now));
        let is_due = |flow: &Flow, plan: &Plan| match flow.is_planned() {
            true => flow.is_outdated && is_rested,
            false => !is_busy || planner::small_size(plan).is_some(),
        };
        let flows = self.flows.iter_mut().filter_map(|(&id, flow)| Some((id, core.jobs.get(&id)?, flow)));
        let due = flows.filter(|(_, job, flow)| is_due(flow, &job.plan));
        let Some((id, job, flow)) = due.min_by_key(|(.., flow)| flow.is_planned()) else { return false };
        let waits = !flow.is_planned() && job.attempts == 0 && job.plan.len() <= HELD_TASKS_MAX;
        match self.planner.start(core.now, id, flow.brief(job, pool_slots(core))) {
            Some(planned) => flow.install(core, id, planned),
            None if waits => {
                flow.is_held = true;
                core.set_order(id, Box::new(order::Held));
            }
            None => {}
        }
        true
    }
}

impl Policy for Workflows {
    fn check(&self, plan: &Plan) -> Result<(), String> {
        policy_of(plan).map(drop)
    }

    fn notice(&mut self, core: &mut Core, notice: &Notice) {
        match notice {
            Notice::JobAdded(id) => {
                let is_pulled = |job: &&Job| job.steps.iter().any(|step| !step.claimed);
                if let Some(job) = core.jobs.get(id).filter(|job| job.plan.is_workflow()).filter(is_pulled) {
                    self.planner.discard(*id);
                    self.flows.insert(*id, Flow::new(job.plan.clone(), &self.times));
                }
            }
            Notice::JobEnded(id) => {
                self.planner.discard(*id);
                let lessons = self.flows.remove(id).map(|flow| flow.lessons().collect());
                self.remember(core, lessons.unwrap_or_default());
            }
            Notice::Node(_) => {}
            Notice::Finished(finished) if finished.outcome.end == End::Exited(0) => {
                if let Some(flow) = self.flows.get_mut(&finished.id.job) {
                    flow.succeeded(finished.id.task, finished.outcome.elapsed);
                }
                return;
            }
            _ => return,
        }
        self.next_review = Time::ZERO;
    }

    fn act(&mut self, core: &mut Core) {
        if self.flows.is_empty() && !self.planner.is_busy() {
            self.next_call = None;
            return;
        }
        if self.next_review <= core.now {
            self.review(core);
        }
        let mut has_more = self.plan(core);
        for (&id, flow) in &mut self.flows {
            has_more |= flow.steer(core, id, self.turns);
        }
        let poll = self.planner.is_busy().then(|| core.now + POLL_SPACING);
        self.next_call = has_more.then_some(core.now).or(poll);
    }

    fn next_deadline(&self) -> Option<Time> {
        self.next_call
    }

    fn explain(&self, _core: &Core, job: JobId) -> Option<Wait> {
        self.flows
            .get(&job)?
            .is_held
            .then(|| Wait { reason: "its order is being planned".into(), ..Wait::default() })
    }

    fn notes(&self, _core: &Core, job: JobId) -> Vec<String> {
        let trouble = self.flows.get(&job).and_then(|flow| flow.trouble.as_ref());
        trouble.iter().map(|cause| format!("it runs later steps first, without --policy: {cause}")).collect()
    }

    fn answer(&self, _core: &Core, topic: &str) -> Option<serde_json::Value> {
        (topic == Times::TOPIC).then(|| serde_json::to_value(&self.times).ok())?
    }
}
