//! Committing batches.

use super::reserve::Reserve;
use super::tally::{self, Tally};
use super::{INPUTS, JournalError, beside, check, checkpoint, checksum, failed, key, result_checksum};
use crate::record::{Batch, Record, State};
use rusqlite::{Connection, Transaction, params};
use rustc_hash::FxHashMap;
use sapwood_node::store::Store;
use sapwood_protocol::{Blob, BlobId, JobId, codec};
use std::fs::File;
use std::path::{Path, PathBuf};

/// Rows of a forgotten job, or free pages, that one transaction removes. The less room, the smaller.
const SLICES: [u32; 3] = [200_000, 4000, 100];

#[derive(Debug, Default)]
pub struct Commit {
    pub batch: Batch,
    /// Going in, blobs that may be of no more use. Coming out, those that no job refers to.
    pub spare: Vec<Blob>,
}

pub struct Writer {
    path: PathBuf,
    db: Connection,
    /// For a durable journal: the file with its tally, and its reserve.
    guards: Option<(File, Reserve)>,
    has_forgotten_rows: bool,
}

impl Writer {
    /// A durable journal is checked first.
    pub fn open(path: &Path, durable: bool) -> Result<Writer, JournalError> {
        if durable {
            check::check(path)?;
        }
        let db = super::open(path, durable)?;
        // What a crash left at the log's end must not pass for damage later. A full disk may prevent this.
        let _ = checkpoint(&db);
        let kept = Tally::of_journal(&db).map_err(failed(path))?;
        let last_job = Tally::noted(path).map_or(0, |noted| noted.last_job).max(kept.last_job);
        if last_job > kept.last_job {
            Tally { last_job, ..kept }.save(&db).map_err(failed(path))?;
        }
        let has_forgotten_rows =
            db.prepare("SELECT 1 FROM forgotten").and_then(|mut any| any.exists([])).map_err(failed(path))?;
        let mut guards = None;
        if durable {
            let tally = beside(path, tally::SUFFIX);
            let file = File::options().write(true).create(true).truncate(false).open(&tally);
            guards = Some((file.map_err(failed(&tally))?, Reserve::of(path)));
        }
        Ok(Writer { path: path.to_owned(), db, guards, has_forgotten_rows })
    }

    /// The highest job number that has been given, even if the journal has since lost that job.
    pub fn last_job(&self) -> JobId {
        Tally::of_journal(&self.db).map_or(0, |tally| tally.last_job)
    }

    /// All or nothing; after a failure the same commit may be tried again.
    pub fn commit(&mut self, commit: &mut Commit, store: &Store) -> Result<(), JournalError> {
        let records = &commit.batch.records;
        let forgets = records.iter().any(|record| matches!(record, Record::Forget(_)));
        if let Some((_, reserve)) = &mut self.guards {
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
            if forgets { reserve.release(store) } else { reserve.refill(store) }
        }
        let mut spare = commit.spare.clone();
        if !records.is_empty() {
            let tally = write(&mut self.db, records, &mut spare).map_err(failed(&self.path))?;
            self.guards.iter().for_each(|(file, _)| tally.note(file));
        }
        // From here on only room is at stake, and the next start looks for it again.
        if forgets || self.has_forgotten_rows {
            self.has_forgotten_rows = !SLICES.iter().any(|&slice| self.sweep(slice, &mut spare).is_ok());
        }
        commit.spare = orphans(&mut self.db, spare).unwrap_or_default();
        if let Some((_, reserve)) = self.guards.as_mut().filter(|_| forgets) {
            reserve.refill(store);
        }
        Ok(())
    }

    /// Deletes the rows of forgotten jobs, and gives their pages back to the disk.
    fn sweep(&mut self, slice: u32, freed: &mut Vec<Blob>) -> rusqlite::Result<()> {
        // A slice that did not fit has left the log as large as the disk allows.
        let _ = checkpoint(&self.db);
        let jobs: Vec<JobId> = self
            .db
            .prepare("SELECT id FROM forgotten")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for job in jobs {
            let range = params![key(job, 0), key(job, INPUTS), slice];
            loop {
                let (tx, before) = (self.db.transaction()?, freed.len());
                let some_refs =
                    "(key, blob) IN (SELECT key, blob FROM refs WHERE key BETWEEN ? AND ? LIMIT ?)";
                unrefer(&tx, some_refs, range, freed)?;
                let some_results = "SELECT seq FROM results WHERE seq BETWEEN ? AND ? LIMIT ?";
                let results =
                    tx.execute(&format!("DELETE FROM results WHERE seq IN ({some_results})"), range)?;
                tx.commit()?;
                if results.max(freed.len() - before) < slice as usize {
                    break;
                }
                checkpoint(&self.db)?;
            }
        }
        while self.db.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0))? > 0 {
            let mut vacuum = self.db.prepare(&format!("PRAGMA incremental_vacuum({slice})"))?;
            let pages =
                vacuum.query_map([], |_| Ok(()))?.try_fold(0, |pages, page| page.map(|()| pages + 1))?;
            if pages < slice {
                break;
            }
            checkpoint(&self.db)?;
        }
        self.db.execute("DELETE FROM forgotten", [])?;
        checkpoint(&self.db)
    }
}

/// Adds the blobs that it lets go of to `freed`.
pub(super) fn write(
    db: &mut Connection,
    records: &[Record],
    freed: &mut Vec<Blob>,
) -> rusqlite::Result<Tally> {
    let tx = db.transaction()?;
    let mut tally = Tally::of_journal(&tx)?;
    let mut last_seqs: FxHashMap<JobId, i64> = FxHashMap::default();
    let mut put_result = tx.prepare_cached("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)")?;
    let mut bytes = Vec::new();
    for record in records {
        match record {
            Record::Task(job, task) => {
                let seq = 1 + last_seqs.get(job).map_or_else(|| last_seq(&tx, *job), |&seq| Ok(seq))?;
                last_seqs.insert(*job, seq);
                bytes.clear();
                codec::encode_into(task, &mut bytes);
                let (key, done) = (key(*job, task.task), task.state == State::Done);
                put_result.execute(params![seq, key, done, bytes, result_checksum(key, done, &bytes)])?;
                refer(&tx, key, task.blobs())?;
                tally.results += i64::from(task.state.is_final());
            }
            Record::Job(job) => {
                let bytes = codec::encode(job);
                tx.prepare_cached("INSERT OR REPLACE INTO jobs VALUES (?, ?, ?)")?.execute(params![
                    job.id,
                    bytes,
                    checksum(&job.id.to_le_bytes(), &bytes)
                ])?;
                tally.last_job = tally.last_job.max(job.id);
            }
            Record::Inputs(job, blobs) => refer(&tx, key(*job, INPUTS), blobs.iter().copied())?,
            Record::Landed(job, task) => unrefer(&tx, "key = ?", params![key(*job, *task)], freed)?,
            Record::Forget(job) => {
                tx.execute("DELETE FROM jobs WHERE id = ?", [job])?;
                tx.execute("INSERT OR IGNORE INTO forgotten VALUES (?)", [job])?;
            }
            Record::Memo(name, value) if value.is_empty() => {
                tx.execute("DELETE FROM memos WHERE name = ?", [name])?;
            }
            Record::Memo(name, value) => {
                let sum = checksum(name.as_bytes(), value);
                tx.execute("INSERT OR REPLACE INTO memos VALUES (?, ?, ?)", params![name, value, sum])?;
            }
        }
    }
    drop(put_result);
    tally.commits += 1;
    tally.save(&tx)?;
    tx.commit().map(|()| tally)
}

fn orphans(db: &mut Connection, blobs: Vec<Blob>) -> rusqlite::Result<Vec<Blob>> {
    if blobs.is_empty() {
        return Ok(blobs);
    }
    let tx = db.transaction()?;
    let mut is_needed = tx.prepare_cached("SELECT 1 FROM refs WHERE blob = ?")?;
    let orphan =
        |blob: Blob| is_needed.exists([blob.id.0]).map(|is_needed| (!is_needed).then_some(blob)).transpose();
    blobs.into_iter().filter_map(orphan).collect()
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

fn unrefer(
    tx: &Transaction,
    which: &str,
    values: impl rusqlite::Params,
    freed: &mut Vec<Blob>,
) -> rusqlite::Result<()> {
    let mut delete = tx.prepare_cached(&format!("DELETE FROM refs WHERE {which} RETURNING blob, size"))?;
    let blobs = delete
        .query_map(values, |row| Ok(Blob { id: BlobId(row.get(0)?), size: row.get::<_, i64>(1)? as u64 }))?;
    blobs.into_iter().try_for_each(|blob| blob.map(|blob| freed.push(blob)))
}
