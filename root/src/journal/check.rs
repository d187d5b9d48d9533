//! Looking for damage before the journal is used. Nothing here changes it.

use super::tally::Tally;
use super::{
    Connection, Duration, JobId, JournalError, PAGE_BYTES, Path, beside, checksum, damaged, evidence_folder,
    failed, format_of, is_damage, result_checksum, wal,
};
use rusqlite::config::DbConfig;
use rusqlite::{OpenFlags, Row};
use std::fs::{self, File};
use std::io::Read;

pub const WAL: &str = "-wal";
/// So much of a bad record is looked for in the file, to say where it is.
const NEEDLE_BYTES: usize = 48;

/// A table whose rows carry a checksum.
pub struct Table {
    pub name: &'static str,
    pub columns: &'static str,
    /// Given the row id, the record, the sum, and the rest of `columns`.
    pub is_sound: fn(&Row) -> rusqlite::Result<bool>,
}

fn record<'a>(row: &'a Row) -> rusqlite::Result<&'a [u8]> {
    Ok(row.get_ref(1)?.as_blob()?)
}

pub const JOBS: Table = Table {
    name: "jobs",
    columns: "id, record, sum",
    is_sound: |row| {
        Ok(checksum(&row.get::<_, JobId>(0)?.to_le_bytes(), record(row)?) == row.get::<_, i32>(2)?)
    },
};
pub const RESULTS: Table = Table {
    name: "results",
    columns: "seq, record, sum, key, done",
    is_sound: |row| {
        let (seq, key): (i64, i64) = (row.get(0)?, row.get(3)?);
        Ok(seq >> 32 == key >> 32
            && result_checksum(key, row.get(4)?, record(row)?) == row.get::<_, i32>(2)?)
    },
};
pub const MEMOS: Table = Table {
    name: "memos",
    columns: "rowid, value, sum, name",
    is_sound: |row| Ok(checksum(row.get_ref(3)?.as_bytes()?, record(row)?) == row.get::<_, i32>(2)?),
};

/// A connection that leaves the main file and the log as they are.
pub fn look_at(path: &Path) -> Result<Connection, JournalError> {
    let db = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    );
    let db = db.map_err(failed(path))?;
    db.busy_timeout(Duration::from_secs(30)).map_err(failed(path))?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(failed(path))?;
    Ok(db)
}

/// Fails on damage, and reports a lost tail.
pub fn check(path: &Path) -> Result<(), JournalError> {
    let (log, noted) = (beside(path, WAL), Tally::noted(path));
    let is_empty = |path: &Path| fs::metadata(path).map_or(true, |file| file.len() == 0);
    if is_empty(path) {
        let help = "it is missing or empty, though it has been in use. Restore the folder from a backup, or \
                    remove journal.sqlite-* too, to start without its jobs and their files";
        return if noted.is_none() && is_empty(&log) { Ok(()) } else { Err(failed(path)(help)) };
    }
    let broken = wal::first_break(&log).map_err(failed(&log))?;
    if let Some(broken) = broken.as_ref().filter(|broken| !broken.is_tail()) {
        let detail = format!("{} commits lie beyond that", broken.commits_beyond);
        return Err(damaged(&log, Some(broken.offset), detail));
    }
    let db = look_at(path)?;
    if format_of(&db, path)? == 0 {
        return noted.map_or(Ok(()), |_| Err(damaged(path, Some(0), "it names no format")));
    }
    std::thread::scope(|scope| {
        let rows = scope.spawn(|| check_rows(&look_at(path)?, path));
        check_pages(&db, path).and(rows.join().unwrap_or_else(|_| Err(failed(path)("its check crashed"))))
    })?;
    let kept = Tally::of_journal(&db).map_err(|error| damaged(path, None, error))?;
    match (noted.and_then(|noted| noted.beyond(kept)), broken) {
        (None, None) => {}
        // A root that is killed as it writes leaves this.
        (None, Some(wal::Break { offset, commits_beyond: 0 })) if noted.is_some() => {
            tracing::info!(
                "{}: dropped an unfinished commit at byte {offset}; no result is lost",
                log.display()
            );
        }
        (lost, broken) => {
            let offset =
                broken.map_or_else(|| fs::metadata(&log).map_or(0, |file| file.len()), |it| it.offset);
            let copy = evidence_folder(path).and_then(|folder| {
                let copy = folder.join(log.file_name().unwrap_or_default());
                fs::copy(&log, &copy).map(|_| copy).inspect_err(|_| drop(fs::remove_dir_all(folder)))
            });
            let copy = copy.map(|copy| format!("; a copy is in {}", copy.display())).unwrap_or_default();
            let lost = lost.unwrap_or_else(|| "dropped what follows".to_owned());
            tracing::warn!(
                "{}: the journal is cut short or zeroed at byte {offset}; {lost}{copy}",
                log.display()
            );
        }
    }
    Ok(())
}

/// Where a file is at fault that SQLite will not open: at its end if that is too early, or else in its header.
pub fn header_fault(path: &Path) -> u64 {
    let mut header = [0; 32];
    let size = File::open(path).and_then(|mut file| file.read_exact(&mut header).and(file.metadata()));
    let pages = u32::from_be_bytes([header[28], header[29], header[30], header[31]]);
    let is_cut = |size: &u64| header.starts_with(b"SQLite format 3") && *size < u64::from(pages) * PAGE_BYTES;
    size.map(|file| file.len()).ok().filter(is_cut).unwrap_or(0)
}

fn check_pages(db: &Connection, path: &Path) -> Result<(), JournalError> {
    match db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0)) {
        Ok(verdict) if verdict == "ok" => Ok(()),
        Ok(verdict) => {
            let verdict = verdict.lines().last().unwrap_or_default().to_lowercase();
            let words: Vec<&str> = verdict.split([' ', ':']).collect();
            let page =
                words.windows(2).find_map(|pair| pair[1].parse::<u64>().ok().filter(|_| pair[0] == "page"));
            Err(damaged(path, page.map(|page| page.saturating_sub(1) * PAGE_BYTES), verdict))
        }
        Err(error) if is_damage(&error) => Err(damaged(path, Some(header_fault(path)), error)),
        Err(error) => Err(failed(path)(error)),
    }
}

fn check_rows(db: &Connection, path: &Path) -> Result<(), JournalError> {
    for table in [JOBS, MEMOS, RESULTS] {
        let first_bad = || -> rusqlite::Result<Option<Vec<u8>>> {
            let mut select = db.prepare(&format!("SELECT {} FROM {}", table.columns, table.name))?;
            let mut rows = select.query([])?;
            while let Some(row) = rows.next()? {
                if !(table.is_sound)(row).unwrap_or(false) {
                    return Ok(Some(record(row).unwrap_or_default().to_vec()));
                }
            }
            Ok(None)
        };
        if let Some(record) = first_bad().map_err(|error| damaged(path, None, error))? {
            let offset = find(path, &record[..record.len().min(NEEDLE_BYTES)]);
            return Err(damaged(
                path,
                offset,
                format!("a record among its {} fails its checksum", table.name),
            ));
        }
    }
    Ok(())
}

fn find(path: &Path, needle: &[u8]) -> Option<u64> {
    let (mut file, mut page) =
        (File::open(path).ok().filter(|_| !needle.is_empty())?, [0; PAGE_BYTES as usize]);
    for start in (0..).step_by(page.len()) {
        file.read_exact(&mut page).ok()?;
        if let Some(at) = page.windows(needle.len()).position(|bytes| bytes == needle) {
            return Some(start + at as u64);
        }
    }
    None
}
