//! Reads sapwood's own workflow files.

use super::workload::{Draft, Workload, assumed_seconds};
use anyhow::{Context, Result, ensure};
use sapwood_plan::{Step, load_workflow_shape};
use sapwood_protocol::units::show_seconds;
use sapwood_protocol::{MEMORY, Slots};
use std::path::Path;

/// Each has its own queue, and every event looks at all of them.
const DISTINCT_NEEDS_MAX: u32 = 1000;

pub fn read(path: &Path, shown: &str, slots: &Slots) -> Result<Workload> {
    let plan = load_workflow_shape(path)?;
    let estimate = |step: &Step| step.settings.estimate.map(|estimate| estimate.as_secs_f64());
    let assumed = assumed_seconds(plan.steps.iter().filter_map(estimate));
    let mut draft = Draft::default();
    for step in &plan.steps {
        let width = step.settings.wide.as_ref().map_or(1, |wide| wide.width);
        let mut needs = step.settings.needs.times(u64::from(width));
        if slots.get(MEMORY) == 0 {
            needs.set(MEMORY, 0);
        }
        let class = draft.class(needs);
        ensure!(class < DISTINCT_NEEDS_MAX, "{shown}: more than {DISTINCT_NEEDS_MAX} different `needs`");
        for task in step.tasks() {
            draft.task(plan.task_name(task), class, estimate(step).unwrap_or(assumed));
            draft.edges.extend(plan.parents(task).iter().map(|&parent| (parent, task)));
        }
    }
    let mut workload = draft.finish(slots).with_context(|| shown.to_owned())?;
    if let Some(step) = plan.steps.iter().find(|step| step.settings.estimate.is_none()) {
        let assumed = show_seconds(assumed);
        workload.notes.push(format!("steps with no `estimate`, such as {:?}, count as {assumed}", step.name));
    }
    Ok(workload)
}
