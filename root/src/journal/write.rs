//! Committing batches.

use super::{INPUTS, JournalError, failed, key};
use crate::record::{Batch, Record, State};
use rusqlite::{Connection, Transaction, params};
use rustc_hash::FxHashMap;
use sapwood_node::store::Store;
use sapwood_protocol::*;
use std::path::{Path, PathBuf};

#[derive(Debug, Default)]
pub struct Commit {
    pub batch: Batch,
    /// Going in, blobs that may be of no more use. Coming out, those that no job refers to.
    pub spare: Vec<Blob>,
}

pub struct Writer {
    path: PathBuf,
    db: Connection,
    durable: bool,
}

impl Writer {
    pub fn open(path: &Path, durable: bool) -> Result<Writer, JournalError> {
        Ok(Writer { path: path.to_owned(), db: super::open(path, durable)?, durable })
    }

    /// All or nothing; after a failure the same commit may be tried again.
    pub fn commit(&mut self, commit: &mut Commit, store: &Store) -> Result<(), JournalError> {
        let records = &commit.batch.records;
        if self.durable {
            let mut blobs = Vec::new();
            for record in records {
                match record {
                    Record::Task(_, task) => blobs.extend(task.blobs()),
                    Record::Inputs(_, inputs) => blobs.extend(inputs),
                    _ => {}
                }
            }
            // One that is gone is reported to whoever needs it; it must not hold up everything else.
            blobs.retain(|&blob| store.is_whole(blob));
            store.sync(&blobs).map_err(failed(&self.path))?;
        }
        commit.spare = write(&mut self.db, records, commit.spare.clone()).map_err(failed(&self.path))?;
        if records.iter().any(|record| matches!(record, Record::Forget(_))) {
            // Only room is at stake.
            let _ = self.shrink();
        }
        Ok(())
    }

    fn shrink(&self) -> rusqlite::Result<()> {
        self.db
            .prepare("PRAGMA incremental_vacuum")?
            .query_map([], |_| Ok(()))?
            .try_for_each(|freed| freed)?;
        self.db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
    }
}

fn write(db: &mut Connection, records: &[Record], mut spare: Vec<Blob>) -> rusqlite::Result<Vec<Blob>> {
    let tx = db.transaction()?;
    let mut last_seqs: FxHashMap<JobId, i64> = FxHashMap::default();
    let mut put_result = tx.prepare_cached("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)")?;
    let mut bytes = Vec::new();
    for record in records {
        match record {
            Record::Task(job, task) => {
                let seq = 1 + last_seqs.get(job).map_or_else(|| last_seq(&tx, *job), |&seq| Ok(seq))?;
                last_seqs.insert(*job, seq);
                bytes.clear();
                codec::encode_into(task, &mut bytes);
                put_result.execute(params![seq, key(*job, task.task), task.state == State::Done, bytes])?;
                refer(&tx, key(*job, task.task), task.blobs())?;
            }
            Record::Job(job) => {
                tx.prepare_cached("INSERT OR REPLACE INTO jobs VALUES (?, ?)")?
                    .execute(params![job.id, codec::encode(job)])?;
            }
            Record::Inputs(job, blobs) => refer(&tx, key(*job, INPUTS), blobs.iter().copied())?,
            Record::Landed(job, task) => unrefer(&tx, [key(*job, *task); 2], &mut spare)?,
            Record::Forget(job) => {
                let keys = [key(*job, 0), key(*job, INPUTS)];
                unrefer(&tx, keys, &mut spare)?;
                tx.execute("DELETE FROM results WHERE seq BETWEEN ? AND ?", keys)?;
                tx.execute("DELETE FROM jobs WHERE id = ?", [job])?;
            }
            Record::Memo(name, value) if value.is_empty() => {
                drop(tx.execute("DELETE FROM memos WHERE name = ?", [name])?)
            }
            Record::Memo(name, value) => {
                drop(tx.execute("INSERT OR REPLACE INTO memos VALUES (?, ?)", params![name, value])?)
            }
        }
    }
    let mut orphans = Vec::new();
    for blob in spare {
        if !tx.prepare_cached("SELECT 1 FROM refs WHERE blob = ?")?.exists([blob.id.0])? {
            orphans.push(blob);
        }
    }
    drop(put_result);
    tx.commit()?;
    Ok(orphans)
}

fn last_seq(tx: &Transaction, job: JobId) -> rusqlite::Result<i64> {
    tx.prepare_cached("SELECT coalesce(max(seq), ?1) FROM results WHERE seq BETWEEN ?1 AND ?2")?
        .query_row([key(job, 0), key(job, INPUTS)], |row| row.get(0))
}

fn refer(tx: &Transaction, key: i64, blobs: impl Iterator<Item = Blob>) -> rusqlite::Result<()> {
    for blob in blobs {
        tx.prepare_cached("INSERT OR IGNORE INTO refs VALUES (?, ?, ?)")?.execute(params![
            key,
            blob.id.0,
            blob.size as i64
        ])?;
    }
    Ok(())
}

fn unrefer(tx: &Transaction, keys: [i64; 2], freed: &mut Vec<Blob>) -> rusqlite::Result<()> {
    let mut delete = tx.prepare_cached("DELETE FROM refs WHERE key BETWEEN ? AND ? RETURNING blob, size")?;
    let blobs = delete
        .query_map(keys, |row| Ok(Blob { id: BlobId(row.get(0)?), size: row.get::<_, i64>(1)? as u64 }))?;
    blobs.into_iter().try_for_each(|blob| blob.map(|blob| freed.push(blob)))
}
