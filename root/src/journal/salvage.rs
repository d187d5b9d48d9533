//! Building a sound journal from what can still be read of a damaged one.

use super::check::{Depth, check};
use super::error::{Fault, JournalError, at};
use super::folder::{self, WAL, WAL_INDEX, beside};
use super::format::{self, Format};
use super::format2::REVOKED;
use super::schema::{INPUTS, Table, each_row, key, keys, look_at, record};
use super::tally::Tally;
use super::{draft, rows};
use crate::record::{JobRecord, Record, State};
use rusqlite::{Connection, Row};
use sapwood_node::store::Store;
use sapwood_protocol::{Blob, Content, JobId, codec};
use std::path::{Path, PathBuf};

const BATCH: usize = 8192;
const EVERY_ID: [i64; 2] = [0, JobId::MAX as i64];

/// Replaces a damaged journal, and keeps the old files in a folder beside it. A sound one is left alone.
pub fn salvage(path: &Path, store: &Store) -> Result<(), JournalError> {
    let Err(error) = check(path, Depth::Records) else { return Ok(()) };
    if !path.exists() {
        return Err(error);
    }
    let losses = copy(path, store).inspect_err(|_| drop(draft::discard(path))).map_err(at(path))?;
    // Said before the switch, so that no kill can leave a loss untold.
    losses.others.iter().for_each(|loss| tracing::warn!("{loss}"));
    if losses.has_revocations {
        tracing::error!(
            "REVOCATIONS MAY BE LOST: a ticket that was revoked may be let in again. Repeat each `sapwood revoke` now"
        );
    }
    let evidence = switch(path).map_err(at(path))?;
    tracing::warn!("the journal is salvaged; the damaged one is in {}", evidence.display());
    Ok(())
}

#[derive(Default)]
struct Losses {
    has_revocations: bool,
    others: Vec<String>,
}

fn copy(path: &Path, store: &Store) -> Result<Losses, Fault> {
    let old = look_at(path)?;
    // Without this, SQLite refuses a file that is shorter than its header says.
    if old.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(())).is_err() {
        let _ = old.execute_batch("PRAGMA writable_schema = ON");
    }
    old.prepare("SELECT 1 FROM jobs, results").map_err(|error| Fault::BeyondSalvage(error.to_string()))?;
    let format = Format::of(&old)?.ok_or_else(|| Fault::BeyondSalvage("it names no format".into()))?;
    draft::build(path, |new| {
        let mut salvage = Salvage { old: &old, new, format, store, losses: Losses::default() };
        salvage.memos()?;
        salvage.jobs()?;
        salvage.tally(Tally::noted(path))?;
        Ok(salvage.losses)
    })
}

/// Returns the folder that has the old files.
fn switch(path: &Path) -> std::io::Result<PathBuf> {
    let (evidence, log) = (folder::for_evidence(path)?, beside(path, WAL));
    for file in [path, &log].into_iter().filter(|file| file.exists()) {
        folder::keep(file, &evidence.join(file.file_name().unwrap_or_default()))?;
    }
    // After a kill from here on, the tally beside the journal tells of the log that is gone.
    folder::remove(&log)?;
    folder::remove(&beside(path, WAL_INDEX))?;
    folder::sync_name(&log)?;
    draft::install(path).map(|()| evidence)
}

struct Salvage<'a> {
    old: &'a Connection,
    new: &'a Connection,
    format: Format,
    store: &'a Store,
    losses: Losses,
}

impl Salvage<'_> {
    fn memos(&mut self) -> rusqlite::Result<()> {
        let (mut memos, losses) = (Vec::new(), &mut self.losses);
        let has_gaps = scan(self.old, Table::Memos, EVERY_ID, |row| {
            let name = row.get_ref(3)?.as_str()?;
            match self.format.memos(name, record(row)?) {
                Ok(read) => memos.extend(read),
                Err(_) => {
                    losses.others.push(format!("the memo `{name}` cannot be decoded, and is dropped"));
                    losses.has_revocations |= name.starts_with(REVOKED);
                }
            }
            Ok(())
        });
        if has_gaps {
            losses.others.push("some memos are lost, such as learned times or revoked tickets".to_owned());
            losses.has_revocations = true;
        }
        rows::put_memos(self.new, &memos)
    }

    fn jobs(&mut self) -> rusqlite::Result<()> {
        let (mut jobs, losses) = (Vec::new(), &mut self.losses.others);
        let has_gaps = scan(self.old, Table::Jobs, EVERY_ID, |row| {
            let id = row.get(0)?;
            match self.format.job(id, record(row)?) {
                Ok(job) => jobs.push(job),
                Err(_) => {
                    losses.push(format!("job {id} cannot be decoded, and is lost whole; submit it again"))
                }
            }
            Ok(())
        });
        if has_gaps {
            losses.push("some jobs are lost whole; `sapwood jobs` lists the others".to_owned());
        }
        jobs.into_iter().try_for_each(|job| self.job(job))
    }

    fn job(&mut self, mut job: JobRecord) -> rusqlite::Result<()> {
        let (id, mut records, mut submissions) =
            (job.id, Vec::new(), Vec::from_iter(job.submission.map(Content::Blob)));
        let lost = (job.counts.done + job.counts.failed).saturating_sub(self.results(id)?);
        if lost > 0 {
            self.losses.others.push(format!("job {id} has lost {lost} results, whose tasks run again"));
            // The root counts an unfinished job's results afresh.
            job.finished = None;
        }
        let keep_addition = |row: &Row| {
            let addition = format::addition(row.get(3)?, record(row)?)?;
            submissions.push(addition.submission.clone());
            records.push(Record::Addition(id, addition));
            Ok(())
        };
        if self.format != Format::One && scan(self.old, Table::Additions, keys(id), keep_addition) {
            self.losses.others.push(format!("job {id} may have lost tasks that were added to it"));
        }
        records.extend([Record::Inputs(id, self.inputs(id, submissions)), Record::Job(job)]);
        rows::write(self.new, &records, &mut Vec::new()).map(drop)
    }

    /// Returns how many successes and failures are kept.
    fn results(&self, job: JobId) -> rusqlite::Result<u32> {
        let (mut records, mut written, mut kept) = (Vec::new(), Ok(()), 0);
        let write = |records: Vec<Record>| rows::write(self.new, &records, &mut Vec::new()).map(drop);
        scan(self.old, Table::Results, keys(job), |row| {
            let result = self.format.task(row.get(3)?, record(row)?)?;
            kept += u32::from(matches!(result.state, State::Done | State::Failed));
            records.push(Record::Task(job, result));
            if records.len() == BATCH && written.is_ok() {
                written = write(std::mem::take(&mut records));
            }
            Ok(())
        });
        written.and_then(|()| write(records)).map(|()| kept)
    }

    /// The old journal and the job's descriptions each list them, and either may be what is damaged.
    fn inputs(&self, job: JobId, submissions: Vec<Content>) -> Vec<Blob> {
        let mut inputs: Vec<Blob> = submissions.iter().filter_map(Content::blob).collect();
        let select = "SELECT blob, size FROM refs WHERE key = ?";
        let _ =
            each_row(self.old, select, [key(job, INPUTS)], |row| rows::blob(row).map(|it| inputs.push(it)));
        for submission in submissions {
            let bytes = match submission {
                Content::Inline(bytes) => bytes,
                Content::Blob(blob) => self.store.read(blob, 0, codec::RECORD_MAX).unwrap_or_default(),
            };
            inputs
                .extend(sapwood_plan::stored::read(&mut &bytes[..]).into_iter().flat_map(|(_, files)| files));
        }
        inputs
    }

    /// The new tally goes on from the highest counts that are known.
    fn tally(&mut self, noted: Option<Tally>) -> rusqlite::Result<()> {
        let old = Tally::of_journal(self.old).ok();
        let dropped = noted.zip(old).and_then(|(noted, old)| noted.beyond(old));
        self.losses.has_revocations |= dropped.is_some();
        self.losses.others.extend(dropped);
        noted.into_iter().chain(old).fold(Tally::of_journal(self.new)?, Tally::highest).save(self.new)
    }
}

/// Visits the sound rows with ids from `first` to `last`, in order. Returns whether any were passed over.
fn scan(
    db: &Connection,
    table: Table,
    [mut first, last]: [i64; 2],
    mut visit: impl FnMut(&Row) -> Result<(), Fault>,
) -> bool {
    let select = format!("{} WHERE rowid BETWEEN ? AND ? ORDER BY rowid", table.select());
    let (mut has_gaps, mut failures) = (false, 0);
    while first <= last {
        let read = each_row::<rusqlite::Error>(db, &select, [first, last], |row| {
            let id: i64 = row.get(0)?;
            if (first..=last).contains(&id) && table.is_sound(row) && visit(row).is_ok() {
                (first, failures) = (id + 1, 0);
            } else {
                has_gaps = true;
            }
            Ok(())
        });
        if read.is_ok() {
            break;
        }
        // A bad page ends the query, so the next one starts further on, by ever longer strides.
        failures += 1;
        (first, has_gaps) = (first + (1 << (failures / 16)), true);
    }
    has_gaps
}
