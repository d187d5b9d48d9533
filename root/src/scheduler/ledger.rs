//! The scheduler's side of group commit.

use super::Core;
use crate::memo::Memo;
use crate::record::{Batch, Record};
use sapwood_protocol::Down;

impl Core {
    /// Keeps a value across restarts. It is durable with the next batch.
    pub fn save(&mut self, memo: Memo) {
        self.batch.records.push(Record::Memo(memo));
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
                Record::Memo(Memo::Roster(_)) => self.roster.unsaved -= 1,
                _ => {}
            }
        }
        self.downs.extend(batch.releases.into_iter().map(Down::Release));
    }
}
