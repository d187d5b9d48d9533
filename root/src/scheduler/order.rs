//! The order in which one job's ready tasks are pulled.

use sapwood_plan::Plan;
use sapwood_protocol::TaskIndex;
use std::any::Any;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick {
    pub task: TaskIndex,
    /// Among buffered tasks of jobs with one priority, the highest starts first.
    pub urgency: i32,
    /// Between jobs of one priority whose picks both have a rank, the lower goes first, whatever their shares.
    pub rank: Option<f64>,
}

/// Any call may come in any state, as it does after a fault.
pub trait Order: Any {
    fn ready(&mut self, step: usize, task: TaskIndex);
    /// The task is not ready any more: it was handed out, adopted or cancelled.
    fn taken(&mut self, step: usize, task: TaskIndex);
    fn started(&mut self, _task: TaskIndex) {}
    /// It has succeeded, failed or been cancelled.
    fn ended(&mut self, _task: TaskIndex) {}
    /// The next ready task among the steps that `is_open` accepts.
    fn next(&self, is_open: &dyn Fn(usize) -> bool) -> Option<Pick>;
}

/// By step priority, then later steps first, so that items go through a pipeline early; then by number.
pub struct InOrder {
    /// Each step's ready tasks, as runs from a first task to an end.
    runs: Vec<BTreeMap<TaskIndex, TaskIndex>>,
    priorities: Vec<i32>,
}

impl InOrder {
    pub fn new(plan: &Plan) -> InOrder {
        let priorities: Vec<i32> = plan.steps.iter().map(|step| step.settings.priority).collect();
        InOrder { runs: vec![BTreeMap::new(); priorities.len()], priorities }
    }
}

impl Order for InOrder {
    fn ready(&mut self, step: usize, task: TaskIndex) {
        match self.runs[step].range_mut(..=task).next_back() {
            Some((_, end)) if *end >= task => *end = (*end).max(task + 1),
            _ => drop(self.runs[step].insert(task, task + 1)),
        }
    }

    fn taken(&mut self, step: usize, task: TaskIndex) {
        let runs = &mut self.runs[step];
        let Some((&first, &end)) = runs.range(..=task).next_back().filter(|(_, end)| **end > task) else {
            return;
        };
        if first == task {
            runs.remove(&first);
        } else {
            runs.insert(first, task);
        }
        if task + 1 < end {
            runs.insert(task + 1, end);
        }
    }

    fn next(&self, is_open: &dyn Fn(usize) -> bool) -> Option<Pick> {
        let open = (0..self.runs.len()).filter(|&step| !self.runs[step].is_empty() && is_open(step));
        let step = open.max_by_key(|&step| self.priorities[step])?;
        Some(Pick { task: *self.runs[step].first_key_value()?.0, urgency: self.priorities[step], rank: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_returned_task_goes_before_later_ones() {
        let mut order = InOrder::new(&Plan::rehearsal(5, 0, 0));
        (0..5).for_each(|task| order.ready(0, task));
        [0, 1, 3].into_iter().for_each(|task| order.taken(0, task));
        order.ready(0, 0);
        let drained: Vec<_> = std::iter::from_fn(|| {
            let task = order.next(&|_| true)?.task;
            order.taken(0, task);
            Some(task)
        })
        .collect();
        assert_eq!(drained, [0, 2, 4]);
    }
}
