//! Building a sound journal from what can still be read of a damaged one.

use super::check::{self, JOBS, MEMOS, RESULTS, Table, WAL};
use super::tally::{self, Tally};
use super::{
    Connection, FORMAT, INPUTS, JobId, JournalError, Path, beside, checkpoint, evidence_folder, failed,
    format_of, key, open, write,
};
use crate::record::{JobRecord, Record, State, Submission, TaskRecord};
use rusqlite::Row;
use sapwood_node::store::Store;
use sapwood_protocol::{Blob, codec};
use serde::de::DeserializeOwned;
use std::fs;

const BATCH: usize = 8192;

/// Visits the sound rows with ids from `first` to `last`, in order. Returns whether any were passed over.
fn scan(
    db: &Connection,
    table: &Table,
    [mut first, last]: [i64; 2],
    mut visit: impl FnMut(&Row) -> rusqlite::Result<()>,
) -> bool {
    let Table { name, columns, .. } = table;
    let select = format!("SELECT {columns} FROM {name} WHERE rowid BETWEEN ? AND ? ORDER BY rowid");
    let (mut has_gaps, mut failures) = (false, 0);
    while first <= last {
        let mut read_on = || -> rusqlite::Result<()> {
            let mut select = db.prepare_cached(&select)?;
            let mut rows = select.query([first, last])?;
            while let Some(row) = rows.next()? {
                let id: i64 = row.get(0)?;
                if (first..=last).contains(&id)
                    && (table.is_sound)(row).unwrap_or(false)
                    && visit(row).is_ok()
                {
                    (first, failures) = (id + 1, 0);
                } else {
                    has_gaps = true;
                }
            }
            Ok(())
        };
        if read_on().is_ok() {
            break;
        }
        // A bad page ends the query, so the next one starts further on, by ever longer strides.
        failures += 1;
        (first, has_gaps) = (first + (1 << (failures / 16)), true);
    }
    has_gaps
}

fn decode<T: DeserializeOwned>(row: &Row) -> rusqlite::Result<T> {
    codec::decode_record(row.get_ref(1)?.as_blob()?).map_err(|_| rusqlite::Error::InvalidQuery)
}

fn inputs(store: &Store, submission: Blob) -> Vec<Blob> {
    let bytes = store.read(submission, 0, codec::RECORD_MAX).unwrap_or_default();
    let files = codec::decode_record(&bytes).map(|read: Submission| read.files).unwrap_or_default();
    files.into_iter().chain([submission]).collect()
}

/// Returns how many of the job's results are lost.
fn copy_job(
    old: &Connection,
    new: &mut Connection,
    mut job: JobRecord,
    store: &Store,
) -> rusqlite::Result<u32> {
    let (id, mut records, mut written, mut kept) = (job.id, Vec::new(), Ok(()), 0);
    scan(old, &RESULTS, [key(id, 0), key(id, INPUTS)], |row| {
        let result: TaskRecord = decode(row)?;
        kept += u32::from(matches!(result.state, State::Done | State::Failed));
        records.push(Record::Task(id, result));
        if records.len() == BATCH && written.is_ok() {
            written = write::write(new, &std::mem::take(&mut records), &mut Vec::new()).map(drop);
        }
        Ok(())
    });
    written?;
    let lost = (job.counts.done + job.counts.failed).saturating_sub(kept);
    if lost > 0 {
        // The root counts an unfinished job's results afresh.
        job.finished = None;
    }
    records.extend(job.submission.map(|submission| Record::Inputs(id, inputs(store, submission))));
    records.push(Record::Job(job));
    write::write(new, &records, &mut Vec::new()).map(|_| lost)
}

/// Returns what was lost, in words.
fn copy(
    old: &Connection,
    new: &mut Connection,
    noted: Option<Tally>,
    store: &Store,
) -> rusqlite::Result<Vec<String>> {
    let (mut losses, mut jobs, mut memos) = (Vec::new(), Vec::<JobRecord>::new(), Vec::new());
    let tally = Tally::of_journal(old).ok();
    losses.extend(noted.zip(tally).and_then(|(noted, kept)| noted.beyond(kept)));
    let every_id = [0, JobId::MAX.into()];
    if scan(old, &JOBS, every_id, |row| decode(row).map(|job| jobs.push(job))) {
        losses.push("some jobs are lost whole; `sapwood jobs` lists the others".to_owned());
    }
    let keep_memo =
        |row: &Row| Ok((row.get(3)?, row.get(1)?)).map(|(name, value)| memos.push(Record::Memo(name, value)));
    if scan(old, &MEMOS, every_id, keep_memo) {
        losses
            .push("learned times and the list of revoked tickets may be lost; revoke those again".to_owned());
    }
    write::write(new, &memos, &mut Vec::new())?;
    for job in jobs {
        let id = job.id;
        let lost = copy_job(old, new, job, store)?;
        losses.extend((lost > 0).then(|| format!("job {id} has lost {lost} results, whose tasks run again")));
    }
    let last_job = noted.into_iter().chain(tally).map(|tally| tally.last_job).max().unwrap_or(0);
    let copied = Tally::of_journal(new)?;
    Tally { last_job: copied.last_job.max(last_job), ..copied }.save(new)?;
    checkpoint(new).map(|()| losses)
}

/// Replaces a damaged journal, and keeps the old files in a folder beside it. A sound one is left alone.
pub fn salvage(path: &Path, store: &Store) -> Result<(), JournalError> {
    let Err(fault) = check::check(path) else { return Ok(()) };
    if !path.exists() {
        return Err(fault);
    }
    let old = check::look_at(path)?;
    let schema = old.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()));
    // Without this, SQLite refuses a file that is shorter than its header says.
    if schema.is_err() {
        let _ = old.execute_batch("PRAGMA writable_schema = ON");
    }
    let hopeless = |cause: &dyn std::fmt::Display| {
        failed(path)(format!(
            "nothing can be salvaged ({cause}). Restore the folder from a backup, or move journal.sqlite* away \
             to start without its jobs and their files"
        ))
    };
    old.prepare("SELECT 1 FROM jobs, results").map_err(|error| hopeless(&error))?;
    if format_of(&old, path)? != FORMAT {
        return Err(hopeless(&"it names no format"));
    }
    let draft = path.with_extension("salvaged");
    ["", WAL, "-shm"].iter().for_each(|suffix| drop(fs::remove_file(beside(&draft, suffix))));
    let losses = copy(&old, &mut open(&draft, true)?, Tally::noted(path), store).map_err(failed(&draft))?;
    drop(old);
    let folder = evidence_folder(path).map_err(failed(path))?;
    for file in
        ["", WAL, "-shm", tally::SUFFIX].map(|suffix| beside(path, suffix)).iter().filter(|it| it.exists())
    {
        let kept = folder.join(file.file_name().unwrap_or_default());
        // The main file stays until the new one replaces it, so that a crash here leaves a journal.
        let moved = if file == path {
            fs::hard_link(file, &kept).or_else(|_| fs::copy(file, &kept).map(drop))
        } else {
            fs::rename(file, kept)
        };
        moved.map_err(failed(file))?;
    }
    fs::rename(&draft, path).map_err(failed(path))?;
    tracing::warn!("the journal is salvaged; the damaged one is in {}", folder.display());
    losses.iter().for_each(|loss| tracing::warn!("{loss}"));
    Ok(())
}
