//! A plan on a pool, as the workflow policies see it.

use crate::refusal::Refusal;

use sapwood_plan::{Plan, Step};
use sapwood_protocol::{Slots, TaskIndex};
use sapwood_schedulers::dag::{Graph, GraphError, Policy, Task};
use std::collections::BTreeMap;

/// Each class has its own queue, and every choice looks at all of them.
const CLASSES_MAX: usize = 1000;
/// What a task is taken to last when nothing is known of any.
const SECONDS_UNKNOWN: f64 = 1.0;
const SECONDS_MAX: f64 = 3e9;

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("its steps have more than {CLASSES_MAX} different needs")]
    TooManyNeeds,
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error("planning failed")]
    Crashed,
}

/// The job's `--policy`.
pub fn policy_of(plan: &Plan) -> Result<Policy, Refusal> {
    plan.settings
        .policy
        .as_ref()
        .map_or(Ok(Policy::default()), |name| name.parse().map_err(Refusal::UnknownPolicy))
}

/// What each step's tasks should take: its `estimate`, what has been learned, or else the mean of the others.
pub fn step_seconds(plan: &Plan, learned: impl Fn(usize) -> Option<f64>) -> Vec<f64> {
    let known = |(at, step): (usize, &Step)| {
        step.settings.estimate.map(|estimate| estimate.as_secs_f64()).or_else(|| learned(at))
    };
    let known: Vec<Option<f64>> = plan.steps.iter().enumerate().map(known).collect();
    let count = known.iter().flatten().count();
    let assumed =
        if count > 0 { known.iter().flatten().sum::<f64>() / count as f64 } else { SECONDS_UNKNOWN };
    known.into_iter().map(|seconds| seconds.unwrap_or(assumed).min(SECONDS_MAX)).collect()
}

/// What one task of the step takes from the pool, with all its copies.
pub fn whole_needs(step: &Step) -> Slots {
    step.settings.needs.times(step.settings.wide.as_ref().map_or(1, |wide| wide.width).into())
}

pub struct Model {
    pub graph: Graph,
    /// One step of each of the graph's classes.
    pub(super) class_steps: Vec<usize>,
}

impl Model {
    /// The whole workflow. `seconds` is by step.
    pub fn new(plan: &Plan, pool: &Slots, seconds: &[f64]) -> Result<Model, ModelError> {
        Model::of_rest(plan, pool, seconds, |step| whole_needs(&plan.steps[step]), |_| false)
    }

    /// Steps share a class if they have the same `group`, and it has the needs of the first. A task that is done keeps its
    /// number, but takes no time and holds up nothing.
    pub(super) fn of_rest<G: Ord>(
        plan: &Plan,
        pool: &Slots,
        seconds: &[f64],
        group: impl Fn(usize) -> G,
        is_done: impl Fn(TaskIndex) -> bool,
    ) -> Result<Model, ModelError> {
        let (mut classes, mut class_steps) = (BTreeMap::new(), Vec::new());
        let (mut tasks, mut edges) = (Vec::with_capacity(plan.len() as usize), Vec::new());
        for (at, (step, &seconds)) in plan.steps.iter().zip(seconds).enumerate() {
            let class = *classes.entry(group(at)).or_insert_with(|| {
                class_steps.push(at);
                class_steps.len() as u32 - 1
            });
            if classes.len() > CLASSES_MAX {
                return Err(ModelError::TooManyNeeds);
            }
            for task in step.tasks() {
                tasks.push(Task { class, seconds: if is_done(task) { 0.0 } else { seconds } });
                let awaited = plan.parents(task).iter().filter(|&&parent| !is_done(parent) && !is_done(task));
                edges.extend(awaited.map(|&parent| (parent, task)));
            }
        }
        let needs: Vec<Slots> = class_steps.iter().map(|&at| whole_needs(&plan.steps[at])).collect();
        let needs: Vec<Vec<_>> = needs.iter().map(|needs| needs.iter().collect()).collect();
        let graph = Graph::new(&pool.iter().collect::<Vec<_>>(), &needs, tasks, edges);
        Ok(Model { graph: graph?, class_steps })
    }
}
