//! The scheduler's side of group commit.

use super::Core;
use crate::record::{Batch, Record};
use sapwood_protocol::{Down, codec};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;

pub const EPOCH: &str = "epoch";
pub const NEXT_JOB: &str = "next-job";
pub const ROSTER: &str = "roster";
pub const REVOKED: &str = "revoked";

/// What [`Core::save`] stored under this name, or the default.
pub fn recall<T: DeserializeOwned + Default>(memos: &BTreeMap<String, Vec<u8>>, name: &str) -> T {
    memos.get(name).and_then(|bytes| codec::decode_record(bytes).ok()).unwrap_or_default()
}

impl Core {
    /// Keeps a value across restarts. It is durable with the next batch.
    pub fn save<T: Serialize>(&mut self, name: &str, value: &T) {
        self.save_bytes(name, codec::encode(value));
    }

    /// No bytes at all remove the value.
    pub fn save_bytes(&mut self, name: &str, bytes: Vec<u8>) {
        self.batch.records.push(Record::Memo(name.to_owned(), bytes));
    }

    pub fn has_batch(&self) -> bool {
        !(self.batch.records.is_empty() && self.batch.releases.is_empty() && self.changed_jobs.is_empty())
    }

    /// Whether the batch should be committed at once, without waiting for more to share the cost.
    pub fn is_batch_urgent(&self) -> bool {
        self.urgent
    }

    pub fn take_batch(&mut self) -> Batch {
        self.close_jobs();
        self.urgent = false;
        for id in std::mem::take(&mut self.changed_jobs) {
            let record = self.record(id).cloned();
            self.batch.records.extend(record.map(Record::Job));
        }
        std::mem::take(&mut self.batch)
    }

    /// Batches must be committed in the order in which they were taken.
    pub fn committed(&mut self, batch: Batch) {
        for record in batch.records {
            match record {
                Record::Job(job) => drop(self.shown.insert(job.id, job)),
                Record::Forget(id) => drop(self.shown.remove(&id)),
                Record::Memo(name, _) if name == ROSTER => self.roster.unsaved -= 1,
                _ => {}
            }
        }
        self.downs.extend(batch.releases.into_iter().map(Down::Release));
    }
}
