//! Reading the journal.

use super::{INPUTS, JournalError, connect, failed, key};
use crate::api::{PAGE_MAX, TRANSFER_MAX};
use crate::record::{State, TaskRecord};
use crate::scheduler::Stored;
use rusqlite::types::Type;
use rusqlite::{Connection, Row};
use sapwood_protocol::{Blob, BlobId, JobId, TaskIndex, codec};
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};

pub struct Reader {
    path: PathBuf,
    db: Connection,
}

/// Column 1 of a row whose column 0 is its id.
fn decode<T: DeserializeOwned>(row: &Row) -> rusqlite::Result<T> {
    codec::decode_record(row.get_ref(1)?.as_blob()?).map_err(|error| {
        let cause = format!("record {} is damaged: {error}", row.get::<_, i64>(0).unwrap_or(0));
        rusqlite::Error::FromSqlConversionFailure(1, Type::Blob, cause.into())
    })
}

impl Reader {
    /// The writer must have been opened first.
    pub fn open(path: &Path) -> Result<Reader, JournalError> {
        Ok(Reader { path: path.to_owned(), db: connect(path).map_err(failed(path))? })
    }

    fn read<T>(&self, read: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, JournalError> {
        read(&self.db).map_err(failed(&self.path))
    }

    pub fn stored(&self) -> Result<Stored, JournalError> {
        self.read(|db| {
            let mut jobs = db.prepare("SELECT id, record FROM jobs")?;
            let mut memos = db.prepare("SELECT name, value FROM memos")?;
            Ok(Stored {
                jobs: jobs.query_map([], decode)?.collect::<Result<_, _>>()?,
                memos: memos
                    .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
                    .collect::<Result<_, _>>()?,
            })
        })
    }

    /// Every result of a job. Successes for which `is_needed` is false come as bare numbers, which is quicker.
    pub fn history(
        &self,
        job: JobId,
        is_needed: impl Fn(TaskIndex) -> bool,
    ) -> Result<(Vec<TaskIndex>, Vec<TaskRecord>), JournalError> {
        self.read(|db| {
            let mut select = db.prepare("SELECT key, record, done FROM results WHERE seq BETWEEN ? AND ?")?;
            let mut rows = select.query([key(job, 0), key(job, INPUTS)])?;
            let (mut done, mut others) = (Vec::new(), Vec::new());
            while let Some(row) = rows.next()? {
                let task = row.get::<_, i64>(0)? as TaskIndex;
                if row.get(2)? && !is_needed(task) {
                    done.push(task);
                } else {
                    others.push(decode(row)?);
                }
            }
            Ok((done, others))
        })
    }

    /// The successes that have a log or output for which `is_lost` holds.
    pub fn spoilt(
        &self,
        job: JobId,
        is_lost: impl Fn(Blob) -> bool,
    ) -> Result<Vec<TaskRecord>, JournalError> {
        let mut suspects = self.read(|db| {
            let mut select = db.prepare("SELECT key, blob, size FROM refs WHERE key >= ? AND key < ?")?;
            let (mut rows, mut tasks) = (select.query([key(job, 0), key(job, INPUTS)])?, Vec::new());
            while let Some(row) = rows.next()? {
                let blob = Blob { id: BlobId(row.get(1)?), size: row.get::<_, i64>(2)? as u64 };
                tasks.extend(is_lost(blob).then_some(row.get::<_, i64>(0)? as TaskIndex));
            }
            Ok(tasks)
        })?;
        suspects.dedup();
        let mut spoilt = Vec::new();
        for task in suspects {
            // The blob may be that of an earlier attempt.
            let is_spoilt =
                |it: &TaskRecord| it.task == task && it.state == State::Done && it.blobs().any(&is_lost);
            spoilt.extend(self.starting_at(job, task, 1)?.pop().filter(is_spoilt));
        }
        Ok(spoilt)
    }

    /// A page of results in the order of their commit, and the cursor for the next page.
    pub fn after(&self, job: JobId, cursor: u64) -> Result<(Vec<TaskRecord>, u64), JournalError> {
        let select = "SELECT seq, record FROM results WHERE seq > ? AND seq <= ? ORDER BY seq";
        let (results, last) = self.page(select, [key(job, cursor as u32), key(job, INPUTS)], PAGE_MAX)?;
        Ok((results, last.map_or(cursor, |seq| u64::from(seq as u32))))
    }

    /// A page of results in the order of their tasks.
    pub fn starting_at(
        &self,
        job: JobId,
        task: TaskIndex,
        most: u32,
    ) -> Result<Vec<TaskRecord>, JournalError> {
        let select = "SELECT key, record FROM results WHERE key BETWEEN ? AND ? ORDER BY key";
        Ok(self.page(select, [key(job, task), key(job, INPUTS)], most.min(PAGE_MAX))?.0)
    }

    fn page(
        &self,
        select: &str,
        keys: [i64; 2],
        most: u32,
    ) -> Result<(Vec<TaskRecord>, Option<i64>), JournalError> {
        self.read(|db| {
            let mut select = db.prepare_cached(select)?;
            let mut rows = select.query(keys)?;
            let (mut results, mut last, mut bytes) = (Vec::new(), None, 0);
            while results.len() < most as usize
                && bytes < TRANSFER_MAX
                && let Some(row) = rows.next()?
            {
                bytes += row.get_ref(1)?.as_blob()?.len() as u64;
                results.push(decode(row)?);
                last = Some(row.get(0)?);
            }
            Ok((results, last))
        })
    }
}
