//! The root's jobs and results in SQLite. One thread writes, a batch to a transaction; others only read.

mod check;
mod read;
mod reserve;
mod salvage;
mod tally;
mod wal;
mod write;

pub use read::Reader;
pub use reserve::make_room_to_start;
pub use salvage::salvage;
pub use write::{Commit, Writer};

use rusqlite::{Connection, ErrorCode};
use sapwood_protocol::{JobId, TaskIndex};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

/// Raise it, and migrate, whenever the schema or a type in `record` changes.
pub const FORMAT: i64 = 1;

/// A `key` is a job's number and a task's in one integer. A `seq` is a job's number and a count of its results,
/// so that clients can follow them in the order of their commit. SQLite checks only the shape of its file, so
/// rows carry a `sum`. A job is `forgotten` at once, and its rows go as the disk allows.
const SCHEMA: &str = "
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, record BLOB NOT NULL, sum INTEGER NOT NULL);
    CREATE TABLE results (
        seq INTEGER PRIMARY KEY, key INTEGER NOT NULL UNIQUE, done INTEGER NOT NULL, record BLOB NOT NULL,
        sum INTEGER NOT NULL);
    CREATE TABLE refs (key INTEGER, blob BLOB, size INTEGER NOT NULL, PRIMARY KEY (key, blob)) WITHOUT ROWID;
    CREATE INDEX refs_by_blob ON refs (blob);
    CREATE TABLE memos (name TEXT PRIMARY KEY, value BLOB NOT NULL, sum INTEGER NOT NULL);
    CREATE TABLE forgotten (id INTEGER PRIMARY KEY);
    CREATE TABLE tally (commits INTEGER NOT NULL, results INTEGER NOT NULL, last_job INTEGER NOT NULL);
    INSERT INTO tally VALUES (0, 0, 0);";

/// In a key, in place of a task: the job's inputs.
const INPUTS: TaskIndex = TaskIndex::MAX;
const PAGE_BYTES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct JournalError {
    pub path: PathBuf,
    pub cause: String,
}

fn failed<E: ToString>(path: &Path) -> impl Fn(E) -> JournalError {
    move |cause| JournalError { path: path.to_owned(), cause: cause.to_string() }
}

fn damaged(path: &Path, offset: Option<u64>, detail: impl std::fmt::Display) -> JournalError {
    let place = offset.map(|offset| format!(" at byte {offset}")).unwrap_or_default();
    failed(path)(format!(
        "it is damaged{place}: {detail}. Nothing has been dropped. Restore the folder from a backup, or start \
         the root once with --salvage: that keeps a copy, saves what can be read, and runs the other tasks again"
    ))
}

fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

fn key(job: JobId, task: TaskIndex) -> i64 {
    (i64::from(job) << 32) | i64::from(task)
}

fn checksum(label: &[u8], record: &[u8]) -> i32 {
    let mut sum = [0; 4];
    let mut mix = |bytes: &[u8]| sum.iter_mut().zip(bytes).for_each(|(sum, byte)| *sum ^= byte);
    // Two short hashes are quicker than setting up a hasher.
    mix(&blake3::hash(label).as_bytes()[4..]);
    mix(blake3::hash(record).as_bytes());
    i32::from_le_bytes(sum)
}

fn result_checksum(key: i64, done: bool, record: &[u8]) -> i32 {
    checksum(&(if done { key } else { !key }).to_le_bytes(), record)
}

/// A file beside the journal, named after it.
fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Makes a folder beside the journal for what is found damaged.
fn evidence_folder(path: &Path) -> std::io::Result<PathBuf> {
    let folder =
        path.with_file_name(format!("damaged-{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_millis()));
    std::fs::create_dir(&folder).map(|()| folder)
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(30))?;
    Ok(db)
}

/// 0 for a journal that has yet to be made.
fn format_of(db: &Connection, path: &Path) -> Result<i64, JournalError> {
    match db.pragma_query_value(None, "user_version", |row| row.get(0)) {
        Ok(format) if format > FORMAT => Err(failed(path)(format!(
            "it has format {format}, and this sapwood knows only {FORMAT}; upgrade"
        ))),
        Ok(format) => Ok(format),
        Err(error) if is_damage(&error) => Err(damaged(path, Some(check::header_fault(path)), error)),
        Err(error) => Err(failed(path)(error)),
    }
}

/// Makes the journal if there is none. One that is not `durable` survives a crash, but not a power cut.
fn open(path: &Path, durable: bool) -> Result<Connection, JournalError> {
    let db = connect(path).map_err(failed(path))?;
    let is_new = format_of(&db, path)? == 0;
    let synchronous = if durable { "FULL" } else { "OFF" };
    let layout = format!("PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL;");
    let layout = if is_new { &layout } else { "" };
    db.execute_batch(&format!(
        "PRAGMA synchronous = {synchronous}; {layout} PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8000000;"
    ))
    .map_err(failed(path))?;
    if is_new {
        // Out of the log at once, so that no damage there can take the schema.
        db.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"))
            .and_then(|()| checkpoint(&db))
            .map_err(failed(path))?;
    }
    Ok(db)
}

/// Moves the log into the main file, and empties it.
fn checkpoint(db: &Connection) -> rusqlite::Result<()> {
    db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
}
