//! Who else wants the slots that a workflow does.

use crate::scheduler::{Core, Job};
use sapwood_protocol::{JobId, MEMORY, Slots};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default)]
pub struct Rivalry {
    /// Another job wants some.
    pub is_shared: bool,
    /// A plain job wants some, or tasks of different sizes do. Only buffers let a node hold slots back for a
    /// large task, and keep a plain job's short tasks coming.
    pub needs_buffers: bool,
}

/// For each kind of slot, the first job and needs that want it, and how the others differ.
pub struct Rivals<'a>(BTreeMap<&'a str, (JobId, &'a Slots, Rivalry)>);

fn wanted(job: &Job) -> impl Iterator<Item = (&str, &Slots)> {
    let needs = job.steps.iter().filter(|step| step.unfinished > 0).map(|step| &step.kind.needs);
    needs.flat_map(|needs| needs.iter().filter(|need| need.0 != MEMORY).map(move |(name, _)| (name, needs)))
}

impl<'a> Rivals<'a> {
    pub fn new(core: &'a Core) -> Rivals<'a> {
        let mut slots = BTreeMap::new();
        for (&id, job) in &core.jobs {
            for (name, needs) in wanted(job) {
                let (first, usual, rivalry) = slots.entry(name).or_insert((id, needs, Rivalry::default()));
                rivalry.is_shared |= *first != id;
                rivalry.needs_buffers |= *usual != needs || !job.plan.is_workflow();
            }
        }
        Rivals(slots)
    }

    pub fn of(&self, job: &Job) -> Rivalry {
        // A persistent process is kept only while its next line is at hand.
        let needs_buffers = job.plan.steps.iter().any(|step| step.settings.persistent);
        let own = Rivalry { needs_buffers, is_shared: false };
        wanted(job).filter_map(|(name, _)| self.0.get(name)).fold(own, |all, (.., one)| Rivalry {
            is_shared: all.is_shared || one.is_shared,
            needs_buffers: all.needs_buffers || one.needs_buffers,
        })
    }
}
