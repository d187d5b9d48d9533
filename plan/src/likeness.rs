//! Whether the tasks of a job differ from each other.

use crate::plan::{Plan, Step};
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

fn templates(step: &Step) -> impl Iterator<Item = &Template> {
    let paths = step.inputs.iter().chain(&step.outputs).map(|path| &path.template);
    step.command.templates().iter().chain(step.env.iter().map(|(_, value)| value)).chain(paths)
}

#[doc(hidden)]
impl Plan {
    pub fn likeness(&self) -> Likeness {
        if let [step] = &self.steps[..] {
            let persistent = step.settings.persistent;
            let shows = |value| {
                templates(step).flat_map(Template::fields).any(|f| f.value == value && f.cut == Cut::Whole)
            };
            let is_distinct = |(source, kind): (usize, &Source)| {
                matches!(kind, Source::Range { .. }) && (persistent || shows(Value::Item { source }))
            };
            if shows(Value::TaskNumber)
                || (step.sources.len() == 1 && step.sources.iter().enumerate().all(is_distinct))
            {
                return Likeness::AllDiffer;
            }
            if !persistent && templates(step).all(Template::is_constant) {
                return Likeness::AllAlike;
            }
        }
        Likeness::Unknown
    }

    /// Hashes all that items put into the task.
    pub fn hash_task(&self, task: TaskIndex, hasher: &mut impl Hasher) {
        let Some(step) = self.step(task) else { return };
        let items = step.items(task);
        templates(step).for_each(|template| template.render(items).hash(hasher));
        if step.settings.persistent {
            items.joined('\t').hash(hasher);
        }
    }
}
