//! `--map`: learns how long each step takes on each node, and places tasks by that.
//!
//! A plan says how many tasks of each step each node should get. Nodes are fed from it a few tasks at a time,
//! so a new plan has little to take back.

mod bag;
mod feed;
mod links;
mod plan;
mod solve;
mod times;

pub use times::{PairView, TIMES_TOPIC, TimesView};

use crate::memo::Memos;
use crate::scheduler::{Core, Notice, Phase, Policy, Wait};
use bag::{Bag, BagId};
use clap::ValueEnum;
use feed::{Placed, Queue};
use links::Links;
use sapwood_plan::{Plan, Step};
use sapwood_protocol::{AttemptId, End, Finished, JobId, NodeId, TaskIndex, Time, text};
use sapwood_schedulers::mapping::Policy as Rule;
use std::collections::{BTreeMap, BTreeSet};
use times::{Times, step_key};

pub(super) fn open(_: &Core, memos: &Memos) -> Option<Box<dyn Policy>> {
    Some(Box::new(Mapper { times: Times::restore(memos), ..Mapper::default() }))
}

#[derive(Default)]
struct Mapper {
    times: Times,
    links: Links,
    bags: BTreeMap<BagId, Bag>,
    queues: BTreeMap<NodeId, Queue>,
    placed: BTreeMap<AttemptId, Placed>,
    /// Nodes that may have room for another task.
    hungry: BTreeSet<NodeId>,
    /// Whether something has happened that the plan did not foresee.
    is_stale: bool,
    /// No plan is made before this, which bounds the root's time spent on planning.
    rested: Time,
    /// A plan is made anew by then, in case tasks overrun.
    review: Time,
}

pub fn rule_of(name: &str) -> Result<Rule, String> {
    Rule::from_str(name.trim(), true).map_err(|_| {
        let names: Vec<String> = Rule::value_variants().iter().map(Rule::to_string).collect();
        format!("--map `{}` is not a policy; choose from {}", text::printable(name), names.join(", "))
    })
}

fn bags_of(job: JobId) -> std::ops::RangeInclusive<BagId> {
    (job, 0)..=(job, usize::MAX)
}

impl Mapper {
    fn add_job(&mut self, core: &mut Core, id: JobId) {
        let Some(job) = core.jobs.get_mut(&id) else { return };
        self.times.add_job(job);
        let Some(name) = &job.plan.settings.map else { return };
        let rule = rule_of(name).unwrap_or(Rule::Auto);
        // A new job is owed nothing for the time before it came.
        let busy = self.bags.values().filter(|bag| bag.allotted > 0);
        let served_s = busy.map(|bag| bag.served_s).reduce(f64::min).unwrap_or(0.0);
        for (at, step) in job.plan.steps.iter().enumerate() {
            if self.claims(&job.plan, step) {
                let ready = step.tasks().filter(|&task| job.phase(task) == Phase::Ready).collect();
                self.bags.insert((id, at), Bag::new(step_key(step), rule, ready, served_s));
            }
        }
        self.is_stale = true;
    }

    fn end_job(&mut self, id: JobId) {
        self.times.end_job(id);
        let ended: Vec<BagId> = self.bags.range(bags_of(id)).map(|(&bag, _)| bag).collect();
        for bag in ended {
            self.bags.remove(&bag);
            self.is_stale = true;
        }
    }

    fn ready(&mut self, core: &Core, id: JobId, task: TaskIndex) {
        let Some(job) = core.jobs.get(&id) else { return };
        let step = job.plan.step_of(task);
        let Some(bag) = self.bags.get_mut(&(id, step)) else { return };
        bag.ready.insert(task);
        self.is_stale |= job.steps[step].ready > bag.allotted;
        self.hungry.append(&mut bag.awaited_by);
    }

    fn finished(&mut self, core: &Core, finished: &Finished) {
        let is_news = self.times.record(core, finished);
        let Some(placed) = self.unplace(finished.id) else { return };
        self.is_stale |= is_news;
        let Some(bag) = self.bags.get_mut(&placed.bag) else { return };
        match finished.outcome.end {
            End::NodeFault(_) => {
                bag.back_off(placed.node, core.now);
                self.is_stale = true;
            }
            _ => bag.ran(placed.node, &finished.outcome),
        }
    }

    fn dropped(&mut self, core: &Core, id: AttemptId) {
        let Some(placed) = self.unplace(id).filter(|placed| !placed.is_recalled) else { return };
        if let Some(bag) = self.bags.get_mut(&placed.bag) {
            bag.back_off(placed.node, core.now);
        }
        self.is_stale = true;
    }
}

impl Policy for Mapper {
    fn claims(&self, plan: &Plan, step: &Step) -> bool {
        plan.settings.map.is_some() && step.settings.wide.is_none()
    }

    fn check(&self, plan: &Plan) -> Result<(), String> {
        plan.settings.map.as_deref().map_or(Ok(()), |name| rule_of(name).map(drop))
    }

    fn notice(&mut self, core: &mut Core, notice: &Notice) {
        match notice {
            Notice::JobAdded(id) => self.add_job(core, *id),
            Notice::JobEnded(id) => self.end_job(*id),
            Notice::Ready(id, task) => self.ready(core, *id, *task),
            Notice::Finished(finished) => self.finished(core, finished),
            Notice::Dropped(id) => self.dropped(core, *id),
            Notice::Survey(survey) => self.is_stale |= self.links.learn(core, survey),
            Notice::Node(id) => {
                self.bags.values_mut().for_each(|bag| bag.forgive(*id));
                self.is_stale = true;
            }
            _ => {}
        }
    }

    fn act(&mut self, core: &mut Core) {
        self.times.save_if_due(core);
        if self.bags.is_empty() {
            self.is_stale = false;
            self.hungry.clear();
            return self.queues.retain(|_, queue| !queue.is_empty());
        }
        self.links.survey_if_due(core);
        if (self.is_stale || core.now >= self.review) && core.now >= self.rested {
            self.plan(core);
        }
        while let Some(node) = self.hungry.pop_first() {
            self.feed(core, node);
        }
        if self.is_stale {
            self.rested = self.rested.max(core.now + plan::REST_MIN);
        }
    }

    fn next_deadline(&self) -> Option<Time> {
        self.is_stale.then_some(self.rested).into_iter().chain(self.times.next_save()).min()
    }

    fn explain(&self, core: &Core, job: JobId) -> Option<Wait> {
        self.bags.range(bags_of(job)).next()?;
        let shares = self.shares(core, job);
        let reason = match shares.is_empty() {
            true => "waiting for a node to take it".to_owned(),
            false => format!("waiting for the nodes that --map chose: {}", shares.join(", ")),
        };
        Some(Wait { reason, ..Wait::default() })
    }

    fn answer(&self, _: &Core, topic: &str) -> Option<serde_json::Value> {
        (topic == TIMES_TOPIC).then(|| serde_json::to_value(self.times.view()).ok())?
    }
}
