//! Deleting the rows of forgotten jobs, and giving their pages back to the disk.

use super::rows;
use super::schema::{checkpoint, each_row, keys};
use rusqlite::{Connection, OptionalExtension};
use sapwood_protocol::Blob;

/// Rows and free pages that one transaction removes. The less room, the smaller.
const SLICES: [usize; 3] = [200_000, 4000, 100];

const ROWS: [&str; 2] = [
    "DELETE FROM results WHERE seq IN (SELECT seq FROM results WHERE seq BETWEEN ? AND ? LIMIT ?)",
    "DELETE FROM additions WHERE seq IN (SELECT seq FROM additions WHERE seq BETWEEN ? AND ? LIMIT ?)",
];

/// Whether an earlier sweep may have been cut short.
pub fn is_due(db: &Connection) -> rusqlite::Result<bool> {
    let free_pages: i64 = db.pragma_query_value(None, "freelist_count", |row| row.get(0))?;
    Ok(free_pages > 0 || db.prepare("SELECT 1 FROM forgotten")?.exists([])?)
}

/// Adds the blobs that it lets go of to `freed`. Returns whether it came to the end.
pub fn sweep(db: &mut Connection, freed: &mut Vec<Blob>) -> bool {
    for slice in SLICES {
        loop {
            let is_finished = sweep_slice(db, slice, freed);
            // Also after a slice that did not fit, which has left the log as large as the disk allows.
            match (is_finished, checkpoint(db)) {
                (Ok(true), Ok(())) => return true,
                (Ok(false), Ok(())) => {}
                _ => break,
            }
        }
    }
    false
}

/// Returns whether nothing is left.
fn sweep_slice(db: &mut Connection, mut left: usize, freed: &mut Vec<Blob>) -> rusqlite::Result<bool> {
    let tx = db.transaction()?;
    let next = || tx.prepare_cached("SELECT id FROM forgotten")?.query_row([], |row| row.get(0)).optional();
    while left > 0
        && let Some(job) = next()?
    {
        let [first, last] = keys(job);
        left -= delete_refs(&tx, (first, last, left as i64), freed)?;
        for delete in ROWS {
            left -= tx.prepare_cached(delete)?.execute((first, last, left as i64))?;
        }
        if left > 0 {
            left -= tx.prepare_cached("DELETE FROM forgotten WHERE id = ?")?.execute([job])?;
        }
    }
    if left > 0 {
        let mut vacuum = tx.prepare(&format!("PRAGMA incremental_vacuum({left})"))?;
        left -= vacuum.query_map([], |_| Ok(()))?.try_fold(0, |pages, page| page.map(|()| pages + 1))?;
    }
    tx.commit().map(|()| left > 0)
}

/// One by one: given a list, SQLite goes by blob, and so through every job that shares it.
fn delete_refs(tx: &Connection, range: (i64, i64, i64), freed: &mut Vec<Blob>) -> rusqlite::Result<usize> {
    let mut refs = Vec::new();
    each_row::<rusqlite::Error>(
        tx,
        "SELECT blob, size, key FROM refs WHERE key BETWEEN ? AND ? LIMIT ?",
        range,
        |row| {
            refs.push((row.get::<_, i64>(2)?, rows::blob(row)?));
            Ok(())
        },
    )?;
    let mut delete = tx.prepare_cached("DELETE FROM refs WHERE key = ? AND blob = ?")?;
    for &(key, blob) in &refs {
        delete.execute((key, blob.id.0))?;
        freed.push(blob);
    }
    Ok(refs.len())
}
