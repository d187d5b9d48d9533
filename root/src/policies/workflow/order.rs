//! The simulator's scheduler as the order of a live job.

use super::Turns;
use super::model::Model;
use crate::scheduler::{Order, Pick};
use rustc_hash::FxHashMap;
use sapwood_plan::Plan;
use sapwood_protocol::{TaskIndex, Time};
use sapwood_schedulers::dag::{Policy, Scheduler, free_transfer};
use std::collections::BTreeSet;

/// Of the tasks that become ready at once, this many of the most urgent may overtake buffered ones.
const ARRIVALS_MAX: usize = 1024;

struct Class {
    step: usize,
    /// Its steps' priority, and the place of that among the workflow's priorities.
    priority: i32,
    level: i32,
}

pub struct PolicyOrder {
    scheduler: Scheduler,
    classes: Vec<Class>,
    /// The urgencies that each level has to itself.
    span: i32,
    /// The longest path from each task's start to the workflow's end.
    paths: Vec<f32>,
    critical_path: f64,
    /// How many tasks the longest chain has.
    pub levels: u32,
    /// Ready tasks that have not been handed out yet, by urgency: since the last round, and since the one before.
    arrivals: [BTreeSet<(i32, TaskIndex)>; 2],
    /// Tasks that were handed out and have not started, and since when.
    pub buffered: FxHashMap<TaskIndex, Time>,
    /// When the tasks that have started since the last round were handed out.
    pub starts: Vec<Time>,
    pub live: Live,
}

/// What the order is told of the running job.
#[derive(Default)]
pub struct Live {
    pub now: Time,
    /// Seconds since the job was submitted.
    pub age: f64,
    pub turns: Turns,
    /// Urgencies compare across jobs in a node, so they are given only while no other job wants the same slots.
    pub is_alone: bool,
}

impl PolicyOrder {
    pub fn new(plan: &Plan, model: &Model, policy: Policy) -> PolicyOrder {
        let priority = |&step: &usize| plan.steps[step].settings.priority;
        let priorities: BTreeSet<i32> = model.class_steps.iter().map(priority).collect();
        let class = |step: &usize| Class {
            step: *step,
            priority: priority(step),
            level: priorities.range(..priority(step)).count() as i32,
        };
        let paths = model.graph.bottom_levels(free_transfer);
        PolicyOrder {
            scheduler: Scheduler::new(&model.graph, policy),
            classes: model.class_steps.iter().map(class).collect(),
            span: i32::MAX / priorities.len().max(1) as i32,
            critical_path: paths.iter().copied().fold(f64::MIN_POSITIVE, f64::max),
            paths: paths.into_iter().map(|path| path as f32).collect(),
            levels: model.graph.depth(),
            arrivals: Default::default(),
            buffered: FxHashMap::default(),
            starts: Vec::new(),
            live: Live::default(),
        }
    }

    pub fn urgency(&self, task: TaskIndex) -> i32 {
        let within = (u64::from(self.scheduler.urgency(task)) * self.span as u64) >> 32;
        self.classes[self.scheduler.class(task)].level * self.span + within as i32
    }

    pub fn has_arrivals(&self) -> bool {
        !self.arrivals[1].is_empty()
    }

    /// The tasks that have been ready for a whole round of dispatch and were not asked for, most urgent first.
    pub fn take_passed_over(&mut self) -> impl Iterator<Item = (i32, TaskIndex)> + use<> {
        self.arrivals.swap(0, 1);
        std::mem::take(&mut self.arrivals[0]).into_iter().rev()
    }

    fn rank(&self, task: TaskIndex) -> Option<f64> {
        let path = f64::from(self.paths[task as usize]);
        match self.live.turns {
            Turns::Owm => Some(path),
            Turns::Fairness => Some(-(self.live.age + path) / self.critical_path),
            Turns::Equal => None,
        }
    }
}

impl Order for PolicyOrder {
    fn ready(&mut self, _step: usize, task: TaskIndex) {
        self.scheduler.ready(task);
        // One that was handed back does not overtake in its turn, so recalls cannot go on for ever.
        if self.buffered.remove(&task).is_none() {
            let (entry, arrivals) = ((self.urgency(task), task), &mut self.arrivals[0]);
            if arrivals.len() < ARRIVALS_MAX || arrivals.first().is_some_and(|least| least.0 < entry.0) {
                arrivals.insert(entry);
            }
            if arrivals.len() > ARRIVALS_MAX {
                arrivals.pop_first();
            }
        }
    }

    fn taken(&mut self, _step: usize, task: TaskIndex) {
        let entry = (self.urgency(task), task);
        self.arrivals.iter_mut().for_each(|arrivals| _ = arrivals.remove(&entry));
        self.scheduler.taken(task);
        self.buffered.insert(task, self.live.now);
    }

    fn started(&mut self, task: TaskIndex) {
        self.scheduler.started(task);
        self.starts.extend(self.buffered.remove(&task));
    }

    fn ended(&mut self, task: TaskIndex) {
        self.scheduler.finished(task);
        self.buffered.remove(&task);
    }

    fn next(&self, is_open: &dyn Fn(usize) -> bool) -> Option<Pick> {
        let is_offered = |&at: &usize| self.scheduler.ready_count(at) > 0 && is_open(self.classes[at].step);
        let offered = || (0..self.classes.len()).filter(is_offered);
        let priority = offered().map(|at| self.classes[at].priority).max()?;
        let task =
            self.scheduler.next_among(offered().filter(|&at| self.classes[at].priority == priority))?;
        let urgency = if self.live.is_alone { self.urgency(task) } else { priority };
        Some(Pick { task, urgency, rank: self.rank(task) })
    }
}

/// Offers nothing, while the first plan is made.
pub struct Held;

impl Order for Held {
    fn ready(&mut self, _step: usize, _task: TaskIndex) {}

    fn taken(&mut self, _step: usize, _task: TaskIndex) {}

    fn next(&self, _is_open: &dyn Fn(usize) -> bool) -> Option<Pick> {
        None
    }
}
