//! Reading the journal.

use super::error::{Fault, JournalError, at};
use super::format::{self, Format};
use super::rows;
use super::schema::{INPUTS, Table, connect, each_row, key, keys, record};
use crate::api::{PAGE_MAX, TRANSFER_MAX};
use crate::record::{Addition, State, Stored, TaskRecord};
use rusqlite::Connection;
use sapwood_protocol::{Blob, JobId, TaskIndex};
use std::path::{Path, PathBuf};

pub struct Reader {
    path: PathBuf,
    db: Connection,
}

impl Reader {
    /// The writer must have been opened first.
    pub fn open(path: &Path) -> Result<Reader, JournalError> {
        Ok(Reader { path: path.to_owned(), db: connect(path).map_err(at(path))? })
    }

    fn each_row(
        &self,
        select: &str,
        values: impl rusqlite::Params,
        visit: impl FnMut(&rusqlite::Row) -> Result<(), Fault>,
    ) -> Result<(), JournalError> {
        each_row(&self.db, select, values, visit).map_err(at(&self.path))
    }

    pub fn stored(&self) -> Result<Stored, JournalError> {
        let mut stored = Stored::default();
        self.each_row(Table::Jobs.select(), [], |row| {
            Format::Two.job(row.get(0)?, record(row)?).map(|job| stored.jobs.push(job))
        })?;
        self.each_row(Table::Memos.select(), [], |row| {
            let memos = Format::Two.memos(row.get_ref(3)?.as_str()?, record(row)?)?;
            memos.into_iter().for_each(|memo| stored.memos.apply(memo));
            Ok(())
        })?;
        Ok(stored)
    }

    /// In the order of their commit.
    pub fn additions(&self, job: JobId) -> Result<Vec<Addition>, JournalError> {
        self.select_additions(
            "SELECT key, record FROM additions WHERE seq BETWEEN ? AND ? ORDER BY seq",
            keys(job),
        )
    }

    /// The one that brought this task, unless that came with the job itself.
    pub fn addition_at(&self, job: JobId, task: TaskIndex) -> Result<Option<Addition>, JournalError> {
        let select =
            "SELECT key, record FROM additions WHERE key BETWEEN ? AND ? ORDER BY key DESC, seq DESC LIMIT 1";
        let latest = self.select_additions(select, [key(job, 0), key(job, task)])?.pop();
        Ok(latest.filter(|addition| task - addition.first < addition.count))
    }

    pub fn additions_from(
        &self,
        job: JobId,
        first: TaskIndex,
        most: u32,
    ) -> Result<Vec<Addition>, JournalError> {
        let select = "SELECT key, record FROM additions WHERE key BETWEEN ? AND ? ORDER BY key, seq LIMIT ?";
        self.select_additions(select, [key(job, first), key(job, INPUTS), most.into()])
    }

    pub fn addition_with_token(&self, job: JobId, token: u64) -> Result<Option<Addition>, JournalError> {
        let select = "SELECT key, record FROM additions INDEXED BY additions_by_token
                      WHERE token = ? AND seq BETWEEN ? AND ? LIMIT 1";
        Ok(self.select_additions(select, [token as i64, key(job, 0), key(job, INPUTS)])?.pop())
    }

    fn select_additions(
        &self,
        select: &str,
        values: impl rusqlite::Params,
    ) -> Result<Vec<Addition>, JournalError> {
        let mut additions = Vec::new();
        self.each_row(select, values, |row| {
            format::addition(row.get(0)?, record(row)?).map(|it| additions.push(it))
        })?;
        Ok(additions)
    }

    /// Every result of a job. Successes for which `is_needed` is false come as bare numbers, which is quicker.
    pub fn history(
        &self,
        job: JobId,
        is_needed: impl Fn(TaskIndex) -> bool,
    ) -> Result<(Vec<TaskIndex>, Vec<TaskRecord>), JournalError> {
        let (mut done, mut others) = (Vec::new(), Vec::new());
        self.each_row("SELECT key, record, done FROM results WHERE seq BETWEEN ? AND ?", keys(job), |row| {
            let key: i64 = row.get(0)?;
            if row.get(2)? && !is_needed(key as TaskIndex) {
                done.push(key as TaskIndex);
            } else {
                others.push(Format::Two.task(key, record(row)?)?);
            }
            Ok(())
        })?;
        Ok((done, others))
    }

    /// The successes that have a log or output for which `is_lost` holds.
    pub fn spoilt(
        &self,
        job: JobId,
        is_lost: impl Fn(Blob) -> bool,
    ) -> Result<Vec<TaskRecord>, JournalError> {
        let mut suspects = Vec::new();
        self.each_row("SELECT blob, size, key FROM refs WHERE key >= ? AND key < ?", keys(job), |row| {
            suspects.extend(is_lost(rows::blob(row)?).then_some(row.get::<_, i64>(2)? as TaskIndex));
            Ok(())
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
        let select = "SELECT key, record, seq FROM results WHERE seq > ? AND seq <= ? ORDER BY seq";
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
        let select = "SELECT key, record, seq FROM results WHERE key BETWEEN ? AND ? ORDER BY key";
        Ok(self.page(select, [key(job, task), key(job, INPUTS)], most.min(PAGE_MAX))?.0)
    }

    /// With the `seq` of its last result.
    fn page(
        &self,
        select: &str,
        keys: [i64; 2],
        most: u32,
    ) -> Result<(Vec<TaskRecord>, Option<i64>), JournalError> {
        let read = || -> Result<_, Fault> {
            let mut select = self.db.prepare_cached(select)?;
            let mut rows = select.query(keys)?;
            let (mut results, mut last, mut bytes) = (Vec::new(), None, 0);
            while results.len() < most as usize
                && bytes < TRANSFER_MAX
                && let Some(row) = rows.next()?
            {
                bytes += record(row)?.len() as u64;
                results.push(Format::Two.task(row.get(0)?, record(row)?)?);
                last = Some(row.get(2)?);
            }
            Ok((results, last))
        };
        read().map_err(at(&self.path))
    }
}
