//! Results whose outputs are all here, until the root has committed them.

use super::cache::Pinned;
use crate::node::api::{Violation, ensure};
use crate::{AttemptId, Blob, Finished};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Results {
    waiting: FxHashMap<AttemptId, Pinned<Finished>>,
    outputs: BTreeSet<(Blob, AttemptId)>,
    bytes: u128,
}

fn bytes_of(finished: &Finished) -> u128 {
    finished.outcome.blobs().map(|blob| u128::from(blob.size)).sum()
}

impl Results {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn bytes(&self) -> u128 {
        self.bytes
    }

    pub fn contains(&self, id: AttemptId) -> bool {
        self.waiting.contains_key(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pinned<Finished>> {
        self.waiting.values()
    }

    pub fn insert(&mut self, finished: Pinned<Finished>) {
        self.bytes += bytes_of(&finished);
        self.outputs.extend(finished.outcome.blobs().map(|blob| (blob, finished.id)));
        self.waiting.insert(finished.id, finished);
    }

    pub fn remove(&mut self, id: AttemptId) -> Option<Pinned<Finished>> {
        let finished = self.waiting.remove(&id)?;
        self.bytes -= bytes_of(&finished);
        finished.outcome.blobs().for_each(|blob| _ = self.outputs.remove(&(blob, id)));
        Some(finished)
    }

    /// The results that have this output, in order.
    pub fn with_output(&self, blob: Blob) -> Vec<AttemptId> {
        let onward = self.outputs.range((blob, AttemptId::default())..);
        onward.take_while(|it| it.0 == blob).map(|it| it.1).collect()
    }

    pub fn validate(&self) -> Result<(), Violation> {
        let outputs = self.iter().flat_map(|it| it.outcome.blobs().map(|blob| (blob, it.id)));
        ensure(outputs.collect::<BTreeSet<_>>() == self.outputs, "results", "the index of outputs is off")?;
        ensure(self.bytes == self.iter().map(|it| bytes_of(it)).sum(), "results", "the count of bytes is off")
    }
}
