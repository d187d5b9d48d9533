//! Taking results from children. A result goes on upward only once its outputs are whole here.

use super::Machine;
use super::attempts::State;
use crate::{AttemptId, Blob, Finished, LinkId, Up};
use std::sync::Arc;

/// The most blobs that a parent remembers a child to hold, beyond those that tasks are waiting for.
const KNOWN_BLOBS_MAX: usize = 200_000;

pub struct Collection {
    pub finished: Arc<Finished>,
    /// Awaited from the back.
    missing: Vec<Blob>,
}

impl Collection {
    pub fn awaits(&self, blob: Blob) -> bool {
        self.missing.contains(&blob)
    }
}

impl Machine {
    pub(super) fn finished_below(&mut self, id: LinkId, finished: Arc<Finished>) {
        // A start always comes first on the same link. If it is no longer on record, the attempt was released.
        let Some(held) = self.attempts.get(&finished.id) else { return };
        if !matches!(held.state, State::StartedBelow { .. }) || !held.paths.iter().any(|path| path == id) {
            return;
        }
        self.port.set_compute(id, finished.outcome.elapsed);
        let link = &mut self.links[id];
        let mut missing = Vec::new();
        for blob in finished.outcome.blobs() {
            // Outputs stay in the child's cache, where a later task may read them.
            if link.blobs.len() < KNOWN_BLOBS_MAX && !link.blobs.contains_key(&blob) {
                link.blobs.entry(blob).or_default().sent = blob.size;
            }
            if !self.cache.is_whole(blob) {
                link.uploads.push_back((blob, 0));
                missing.push(blob);
            }
        }
        if missing.is_empty() {
            return self.take_result(finished);
        }
        missing.reverse();
        self.cache.pin(finished.outcome.blobs());
        link.collections.push_back(Collection { finished, missing });
    }

    fn take_result(&mut self, finished: Arc<Finished>) {
        if let Some(held) = self.attempts.get_mut(&finished.id)
            && matches!(held.state, State::StartedBelow { .. })
        {
            let paths = std::mem::take(&mut held.paths);
            self.keep_result(finished, paths);
        }
    }

    pub(super) fn complete_results(&mut self) {
        for id in self.links.ids() {
            while self.links.get(id).is_some()
                && let Some(first) = self.links[id].collections.front_mut()
            {
                while first.missing.pop_if(|blob| self.cache.is_whole(*blob)).is_some() {}
                if !first.missing.is_empty() {
                    break;
                }
                let finished = first.finished.clone();
                self.links[id].collections.pop_front();
                self.take_result(finished.clone());
                self.cache.unpin(self.now, finished.outcome.blobs());
            }
        }
    }

    pub(super) fn abandon_collection(&mut self, id: LinkId, attempt: AttemptId) {
        let link = &mut self.links[id];
        while let Some(at) = link.collections.iter().position(|it| it.finished.id == attempt)
            && let Some(abandoned) = link.collections.remove(at)
        {
            self.cache.unpin(self.now, abandoned.finished.outcome.blobs());
            let wanted: rustc_hash::FxHashSet<&Blob> =
                link.collections.iter().flat_map(|it| &it.missing).collect();
            link.uploads.retain(|(blob, _)| wanted.contains(blob));
        }
    }

    /// Asks again for an output, from the first byte that is not here.
    pub(super) fn collect_again(&mut self, id: LinkId, blob: Blob) {
        let link = &mut self.links[id];
        let mut is_needed = false;
        for collection in &mut link.collections {
            if collection.finished.outcome.blobs().any(|output| output == blob) {
                is_needed = true;
                if !collection.awaits(blob) {
                    collection.missing.push(blob);
                }
            }
        }
        link.uploads.retain(|&(queued, _)| queued != blob);
        if is_needed {
            link.uploads.push_front((blob, 0));
        }
    }

    /// A result that has lost an output is of no use: its task must run again.
    pub(super) fn spoil_results(&mut self, blob: Blob) {
        let uses =
            |state: &State| matches!(state, State::Done(it) if it.outcome.blobs().any(|out| out == blob));
        let mut spoilt: Vec<AttemptId> =
            self.attempts.iter().filter(|(_, held)| uses(&held.state)).map(|(&id, _)| id).collect();
        spoilt.sort_unstable();
        for id in spoilt {
            self.release(id);
            self.tell_parent(Up::Returned(id));
        }
    }
}
