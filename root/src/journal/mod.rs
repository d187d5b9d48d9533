//! The root's jobs and results in SQLite. One thread writes, a batch to a transaction; others only read.

mod read;
mod write;

pub use read::Reader;
pub use write::{Commit, Writer};

use rusqlite::Connection;
use sapwood_protocol::{JobId, TaskIndex};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Raise it, and migrate, whenever the schema or a type in `record` changes.
pub const FORMAT: i64 = 1;

/// A `key` is a job's number and a task's in one integer. A `seq` is a job's number and a count of its results,
/// so that clients can follow them in the order of their commit.
const SCHEMA: &str = "
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE results (
        seq INTEGER PRIMARY KEY, key INTEGER NOT NULL UNIQUE, done INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE TABLE refs (key INTEGER, blob BLOB, size INTEGER NOT NULL, PRIMARY KEY (key, blob)) WITHOUT ROWID;
    CREATE INDEX refs_by_blob ON refs (blob);
    CREATE TABLE memos (name TEXT PRIMARY KEY, value BLOB NOT NULL);";

/// In a key, in place of a task: the job's inputs.
const INPUTS: TaskIndex = TaskIndex::MAX;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct JournalError {
    pub path: PathBuf,
    pub cause: String,
}

fn failed<E: ToString>(path: &Path) -> impl Fn(E) -> JournalError {
    move |cause| JournalError { path: path.to_owned(), cause: cause.to_string() }
}

fn key(job: JobId, task: TaskIndex) -> i64 {
    (i64::from(job) << 32) | i64::from(task)
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(30))?;
    Ok(db)
}

/// Makes the journal if there is none. One that is not `durable` survives a crash, but not a power cut.
fn open(path: &Path, durable: bool) -> Result<Connection, JournalError> {
    let db = connect(path).map_err(failed(path))?;
    let format: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed(path))?;
    if format > FORMAT {
        return Err(failed(path)(format!(
            "it has format {format}, and this sapwood knows only {FORMAT}; upgrade"
        )));
    }
    let synchronous = if durable { "FULL" } else { "OFF" };
    let vacuum = if format == 0 { "PRAGMA auto_vacuum = INCREMENTAL;" } else { "" };
    db.execute_batch(&format!(
        "PRAGMA synchronous = {synchronous}; {vacuum} PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8000000;"
    ))
    .map_err(failed(path))?;
    if format == 0 {
        db.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"))
            .map_err(failed(path))?;
    }
    Ok(db)
}
