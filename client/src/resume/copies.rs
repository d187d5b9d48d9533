//! Tells apart tasks of one job that are alike in every way, as in `--range 1..5 -- ./same`.

use rustc_hash::FxHasher;
use sapwood_plan::{Likeness, Plan};
use sapwood_protocol::TaskIndex;
use std::hash::Hasher;

/// For each task, how many earlier ones are just like it: the `copy` of [`Key::of_task`](super::Key::of_task).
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

    /// Depends on the plan alone, not on the order in which tasks become ready.
    pub fn new(plan: &Plan) -> Copies {
        match plan.likeness() {
            Likeness::AllDiffer => return Copies(Numbering::Listed(Vec::new())),
            Likeness::AllAlike => return Copies(Numbering::AllAlike),
            Likeness::Unknown => {}
        }
        // Unlike tasks that share a hash only get different numbers, which does no harm.
        let hashed = |task| {
            let mut hasher = FxHasher::default();
            plan.hash_task(task, &mut hasher);
            ([hasher.finish() as u32, (hasher.finish() >> 32) as u32], task)
        };
        let mut hashes: Vec<([u32; 2], TaskIndex)> = (0..plan.len()).map(hashed).collect();
        hashes.sort_unstable();
        let alike = hashes.chunk_by(|a, b| a.0 == b.0);
        let mut listed: Vec<_> =
            alike.flat_map(|tasks| tasks[1..].iter().map(|entry| entry.1).zip(1..)).collect();
        listed.sort_unstable();
        Copies(Numbering::Listed(listed))
    }
}
