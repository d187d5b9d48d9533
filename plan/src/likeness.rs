//! Whether the tasks of a job differ from each other.

use crate::plan::Plan;
use crate::source::Source;
use crate::template::{Cut, Template, Value};
use sapwood_protocol::TaskIndex;
use std::hash::{Hash, Hasher};

/// What can be told without expanding the tasks.
pub enum Likeness {
    AllDiffer,
    AllAlike,
    Unknown,
}

#[doc(hidden)]
impl Plan {
    pub fn likeness(&self) -> Likeness {
        if let [step] = &self.steps[..] {
            let persistent = step.settings.persistent;
            let shows = |value| {
                step.templates().flat_map(Template::fields).any(|f| f.value == value && f.cut == Cut::Whole)
            };
            let is_distinct = |(source, kind): (usize, &Source)| {
                matches!(kind, Source::Range { .. }) && (persistent || shows(Value::Item { source }))
            };
            if shows(Value::TaskNumber)
                || (step.sources.len() == 1 && step.sources.iter().enumerate().all(is_distinct))
            {
                return Likeness::AllDiffer;
            }
            if !persistent && step.templates().all(Template::is_constant) {
                return Likeness::AllAlike;
            }
        }
        Likeness::Unknown
    }

    /// Hashes all that items put into the task.
    pub fn hash_task(&self, task: TaskIndex, hasher: &mut impl Hasher) {
        let Some(step) = self.step(task) else { return };
        let items = step.items(task);
        for template in step.templates() {
            template.spread(items).for_each(|items| template.render(items).hash(hasher));
        }
        if step.settings.persistent {
            items.joined('\t').hash(hasher);
        }
    }
}
