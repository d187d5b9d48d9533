//! The journal's tables, their keys and checksums, and connections to it.

use super::format::FORMAT;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Row};
use sapwood_node::store::is_on_network;
use sapwood_protocol::{JobId, TaskIndex};
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

/// A `key` is a job's number and a task's in one integer. A `seq` is a job's number and a count of its rows, so
/// that they can be followed in the order of their commit. SQLite checks only the shape of its file, so rows
/// carry a `sum`. A job is `forgotten` at once, and its rows go as the disk allows. Format 1 lacks `additions`.
const SCHEMA: &str = "
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, record BLOB NOT NULL, sum INTEGER NOT NULL);
    CREATE TABLE additions (
        seq INTEGER PRIMARY KEY, key INTEGER NOT NULL, token INTEGER NOT NULL, record BLOB NOT NULL,
        sum INTEGER NOT NULL);
    CREATE INDEX additions_by_key ON additions (key);
    CREATE INDEX additions_by_token ON additions (token);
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
pub const INPUTS: TaskIndex = TaskIndex::MAX;
pub const PAGE_BYTES: u64 = 4096;
const PATIENCE: Duration = Duration::from_secs(30);
/// More than the writer has, so that none is compiled twice.
const STATEMENTS_KEPT: usize = 32;

pub fn key(job: JobId, task: TaskIndex) -> i64 {
    (i64::from(job) << 32) | i64::from(task)
}

/// The first and the last `key` or `seq` of a job.
pub fn keys(job: JobId) -> [i64; 2] {
    [key(job, 0), key(job, INPUTS)]
}

pub fn checksum(label: &[u8], record: &[u8]) -> i32 {
    let mut sum = [0; 4];
    let mut mix = |bytes: &[u8]| sum.iter_mut().zip(bytes).for_each(|(sum, byte)| *sum ^= byte);
    // Two short hashes are quicker than setting up a hasher.
    mix(&blake3::hash(label).as_bytes()[4..]);
    mix(blake3::hash(record).as_bytes());
    i32::from_le_bytes(sum)
}

pub fn result_checksum(key: i64, done: bool, record: &[u8]) -> i32 {
    checksum(&(if done { key } else { !key }).to_le_bytes(), record)
}

pub fn addition_checksum(seq_key_token: [i64; 3], record: &[u8]) -> i32 {
    checksum(seq_key_token.map(i64::to_le_bytes).as_flattened(), record)
}

/// A table whose rows carry a checksum.
#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    Jobs,
    Additions,
    Results,
    Memos,
}

impl Table {
    pub fn name(self) -> &'static str {
        match self {
            Table::Jobs => "jobs",
            Table::Additions => "additions",
            Table::Results => "results",
            Table::Memos => "memos",
        }
    }

    /// Gives each row's id, record and sum, and then its other columns.
    pub fn select(self) -> &'static str {
        match self {
            Table::Jobs => "SELECT id, record, sum FROM jobs",
            Table::Additions => "SELECT seq, record, sum, key, token FROM additions",
            Table::Results => "SELECT seq, record, sum, key, done FROM results",
            Table::Memos => "SELECT rowid, value, sum, name FROM memos",
        }
    }

    /// Of a row from [`Table::select`].
    pub fn is_sound(self, row: &Row) -> bool {
        let compare = || -> rusqlite::Result<bool> {
            let (id, record): (i64, _) = (row.get(0)?, record(row)?);
            let sum = match self {
                Table::Jobs => checksum(&row.get::<_, JobId>(0)?.to_le_bytes(), record),
                Table::Additions => addition_checksum([id, row.get(3)?, row.get(4)?], record),
                Table::Results => match row.get::<_, i64>(3)? {
                    key if key >> 32 == id >> 32 => result_checksum(key, row.get(4)?, record),
                    _ => return Ok(false),
                },
                Table::Memos => checksum(row.get_ref(3)?.as_bytes()?, record),
            };
            Ok(sum == row.get::<_, i32>(2)?)
        };
        compare().unwrap_or(false)
    }
}

/// Every query that reads records has them second.
pub fn record<'a>(row: &'a Row) -> rusqlite::Result<&'a [u8]> {
    Ok(row.get_ref(1)?.as_blob()?)
}

pub fn each_row<E: From<rusqlite::Error>>(
    db: &Connection,
    select: &str,
    values: impl rusqlite::Params,
    mut visit: impl FnMut(&Row) -> Result<(), E>,
) -> Result<(), E> {
    let mut select = db.prepare_cached(select)?;
    let mut rows = select.query(values)?;
    while let Some(row) = rows.next()? {
        visit(row)?;
    }
    Ok(())
}

pub fn connect(path: &Path) -> rusqlite::Result<Connection> {
    // SQLite gives its other files the mode of this one, and tells why if it cannot be made.
    let _ = File::options().write(true).create_new(true).mode(0o600).open(path);
    let db = open(path, OpenFlags::default())?;
    db.set_prepared_statement_cache_capacity(STATEMENTS_KEPT);
    Ok(db)
}

/// A connection that leaves the main file and the log as they are.
pub fn look_at(path: &Path) -> rusqlite::Result<Connection> {
    let db = open(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(db)
}

fn open(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    // The log's index is usually a mapped file, which is unsafe over a network. `unix-excl` keeps it in memory.
    let db = Connection::open_with_flags_and_vfs(
        path,
        flags,
        if is_on_network(path) { "unix-excl" } else { "unix" },
    )?;
    db.busy_timeout(PATIENCE)?;
    Ok(db)
}

/// Makes the tables in an empty file.
pub fn create(db: &Connection, journal_mode: &str) -> rusqlite::Result<()> {
    db.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = {journal_mode};
         BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"
    ))
}

/// Moves the log into the main file, and empties it.
pub fn checkpoint(db: &Connection) -> rusqlite::Result<()> {
    db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
}
