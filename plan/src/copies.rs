//! Tells apart tasks of one job that are alike in every way, as in `--range 1..5 -- ./same`.

use crate::plan::{Plan, Step};
use crate::source::Source;
use crate::template::{Cut, Template, Value};
use rustc_hash::FxHasher;
use sapwood_protocol::TaskIndex;
use std::hash::{Hash, Hasher};

/// For each task, how many earlier ones are just like it: the `copy` of [`crate::Resume::key`].
pub struct Copies(Numbering);

enum Numbering {
    AllAlike,
    /// The tasks whose number is not 0, in order.
    Listed(Vec<(TaskIndex, u32)>),
}

impl Copies {
    pub fn of(&self, task: TaskIndex) -> u32 {
        match &self.0 {
            Numbering::AllAlike => task,
            Numbering::Listed(list) => {
                list.binary_search_by_key(&task, |entry| entry.0).map_or(0, |at| list[at].1)
            }
        }
    }
}

fn templates(step: &Step) -> impl Iterator<Item = &Template> {
    let paths = step.inputs.iter().chain(&step.outputs).map(|path| &path.template);
    step.command.templates().iter().chain(step.env.iter().map(|(_, value)| value)).chain(paths)
}

impl Plan {
    /// Depends on the plan alone, not on the order in which tasks become ready.
    pub fn copies(&self) -> Copies {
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
                return Copies(Numbering::Listed(Vec::new()));
            }
            if !persistent && templates(step).all(Template::is_constant) {
                return Copies(Numbering::AllAlike);
            }
        }
        // Unlike tasks that share a hash only get different numbers, which does no harm.
        let mut hashes: Vec<([u32; 2], TaskIndex)> = Vec::with_capacity(self.len() as usize);
        for step in &self.steps {
            for task in step.tasks() {
                let (mut hasher, items) = (FxHasher::default(), step.items(task));
                templates(step).for_each(|template| template.render(items).hash(&mut hasher));
                if step.settings.persistent {
                    items.joined('\t').hash(&mut hasher);
                }
                hashes.push(([hasher.finish() as u32, (hasher.finish() >> 32) as u32], task));
            }
        }
        hashes.sort_unstable();
        let alike = hashes.chunk_by(|a, b| a.0 == b.0);
        let mut listed: Vec<_> =
            alike.flat_map(|tasks| tasks[1..].iter().map(|entry| entry.1).zip(1..)).collect();
        listed.sort_unstable();
        Copies(Numbering::Listed(listed))
    }
}
