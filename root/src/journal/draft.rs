//! A new journal that is built beside the old one, and takes its place in one step.

use super::error::Fault;
use super::folder::{self, WAL, WAL_INDEX, beside};
use super::schema;
use rusqlite::Connection;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

pub fn path_of(journal: &Path) -> PathBuf {
    journal.with_extension("draft")
}

pub fn discard(journal: &Path) -> io::Result<()> {
    ["", WAL, WAL_INDEX].iter().try_for_each(|suffix| folder::remove(&beside(&path_of(journal), suffix)))
}

/// Makes a draft anew, with what `fill` writes, and flushes it.
pub fn build<T>(journal: &Path, fill: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, Fault> {
    discard(journal)?;
    let path = path_of(journal);
    let mut db = schema::connect(&path)?;
    // A draft that fails is thrown away, so it needs no log, and no room for one.
    db.pragma_update(None, "synchronous", "OFF")?;
    schema::create(&db, "OFF")?;
    let tx = db.transaction()?;
    let filled = fill(&tx)?;
    tx.commit()?;
    db.execute_batch("PRAGMA journal_mode = WAL")?;
    db.close().map_err(|(_, error)| error)?;
    File::open(&path)?.sync_all()?;
    Ok(filled)
}

/// The journal must be closed, and its log gone for good: SQLite would lay that over the new file.
pub fn install(journal: &Path) -> io::Result<()> {
    fs::rename(path_of(journal), journal)?;
    folder::sync_name(journal)?;
    discard(journal)
}
