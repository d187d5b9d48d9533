//! Files that clients are sending for jobs that the root does not have yet.

use rustc_hash::{FxHashMap, FxHashSet};
use sapwood_protocol::Blob;
use std::sync::{Arc, Mutex, PoisonError};

/// As many as a job may have. What one session sends beyond them stays until the root's next start.
const BLOBS_MAX: usize = sapwood_plan::limits::FILES_MAX;

/// How many sessions are sending each blob.
#[derive(Clone, Default)]
pub struct Uploads(Arc<Mutex<FxHashMap<Blob, u32>>>);

impl Uploads {
    pub fn session(&self) -> SessionUploads {
        SessionUploads { all: self.clone(), own: FxHashSet::default() }
    }
}

/// What one session has sent, or found already there, since it last handed in a job.
pub struct SessionUploads {
    all: Uploads,
    own: FxHashSet<Blob>,
}

impl SessionUploads {
    pub fn is_empty(&self) -> bool {
        self.own.is_empty()
    }

    pub fn add(&mut self, blobs: impl Iterator<Item = Blob>) {
        let mut all = self.all.0.lock().unwrap_or_else(PoisonError::into_inner);
        for blob in blobs {
            if self.own.len() < BLOBS_MAX && self.own.insert(blob) {
                *all.entry(blob).or_default() += 1;
            }
        }
    }

    /// Returns those that no other session is sending.
    pub fn release(&mut self) -> Vec<Blob> {
        let mut all = self.all.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_last = |blob: &Blob| {
            all.entry(*blob).and_modify(|sessions| *sessions -= 1);
            all.get(blob) == Some(&0) && all.remove(blob).is_some()
        };
        std::mem::take(&mut self.own).into_iter().filter(is_last).collect()
    }
}
