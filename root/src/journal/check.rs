//! Looking for damage before the journal is used. Nothing here changes it.

use super::error::{Fault, JournalError, at};
use super::folder::{self, WAL, beside};
use super::format::{self, Format};
use super::schema::{PAGE_BYTES, Table, each_row, look_at, record};
use super::tally::Tally;
use super::wal::{self, Break};
use rusqlite::{Connection, ErrorCode, Row};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

/// So much of a bad record is looked for in the file, to say where it is.
const NEEDLE_BYTES: usize = 48;

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Checksums,
    /// Also decodes each, which a start leaves to whoever needs the record.
    Records,
}

/// Fails on damage, and reports a lost tail. `None` if there is no journal yet.
pub fn check(path: &Path, depth: Depth) -> Result<Option<Format>, JournalError> {
    let (log, noted) = (beside(path, WAL), Tally::noted(path));
    if folder::size(path) == 0 {
        let is_new = noted.is_none() && folder::size(&log) == 0;
        return if is_new { Ok(None) } else { Err(at(path)(Fault::Missing)) };
    }
    let failed = |fault: Fault| at(path)(as_damage(path, fault));
    let db = look_at(path).map_err(at(path))?;
    let format = Format::of(&db).map_err(failed)?;
    let frames = wal::frames_read(&db).map_err(|error| failed(error.into()))?;
    let broken = wal::break_after(&log, frames).map_err(at(&log))?;
    if let Some(broken) = broken.as_ref().filter(|broken| !broken.is_tail()) {
        let detail = format!("{} commits lie beyond that", broken.commits_beyond);
        return Err(at(&log)(Fault::damaged(Some(broken.offset), detail)));
    }
    let Some(format) = format else {
        return noted.map_or(Ok(None), |_| Err(failed(Fault::damaged(Some(0), "it names no format"))));
    };
    check_file(path, format, depth).map_err(failed)?;
    let kept = Tally::of_journal(&db).map_err(|error| failed(Fault::damaged(None, error)))?;
    report_tail(path, noted, kept, broken);
    Ok(Some(format))
}

/// Its pages and its rows.
pub fn check_file(path: &Path, format: Format, depth: Depth) -> Result<(), Fault> {
    std::thread::scope(|scope| {
        let rows = scope.spawn(|| check_rows(path, format, depth));
        check_pages(&look_at(path)?).and(rows.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn report_tail(path: &Path, noted: Option<Tally>, kept: Tally, broken: Option<Break>) {
    let log = beside(path, WAL);
    match (noted.and_then(|noted| noted.beyond(kept)), broken) {
        (None, None) => {}
        // A root that is killed as it writes leaves this.
        (None, Some(Break { offset, commits_beyond: 0 })) if noted.is_some() => {
            tracing::info!(
                "{}: dropped an unfinished commit at byte {offset}; no result is lost",
                log.display()
            );
        }
        (lost, broken) => {
            let offset = broken.map_or_else(|| folder::size(&log), |it| it.offset);
            let copy = folder::for_evidence(path).and_then(|folder| {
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
}

/// A file that SQLite will not read is at fault at its end if that is too early, or else in its header.
fn as_damage(path: &Path, fault: Fault) -> Fault {
    let Fault::Sqlite(error) = &fault else { return fault };
    if !matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) {
        return fault;
    }
    let mut header = [0; 32];
    let _ = File::open(path).and_then(|mut file| file.read_exact(&mut header));
    let (size, pages) = (folder::size(path), u32::from_be_bytes(header.as_chunks().0[7]));
    let is_cut = header.starts_with(b"SQLite format 3") && size < u64::from(pages) * PAGE_BYTES;
    Fault::damaged(Some(if is_cut { size } else { 0 }), error)
}

fn check_pages(db: &Connection) -> Result<(), Fault> {
    let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict == "ok" {
        return Ok(());
    }
    let verdict = verdict.lines().last().unwrap_or_default().to_lowercase();
    let words: Vec<&str> = verdict.split([' ', ':']).collect();
    let page = words.windows(2).find_map(|pair| pair[1].parse::<u64>().ok().filter(|_| pair[0] == "page"));
    Err(Fault::damaged(page.map(|page| page.saturating_sub(1) * PAGE_BYTES), verdict))
}

fn check_rows(path: &Path, format: Format, depth: Depth) -> Result<(), Fault> {
    let db = look_at(path)?;
    let tables = [Table::Jobs, Table::Memos, Table::Results];
    for table in tables.into_iter().chain((format != Format::One).then_some(Table::Additions)) {
        let checked = each_row(&db, table.select(), [], |row| match (table.is_sound(row), depth) {
            (true, Depth::Checksums) => Ok(()),
            (true, Depth::Records) => decode(table, format, row),
            (false, _) => {
                let record = record(row).unwrap_or_default();
                let detail = format!("a record among its {} fails its checksum", table.name());
                Err(Fault::damaged(find(path, &record[..record.len().min(NEEDLE_BYTES)]), detail))
            }
        });
        checked.map_err(|fault| match fault {
            Fault::Sqlite(error) => Fault::damaged(None, error),
            fault => fault,
        })?;
    }
    Ok(())
}

fn decode(table: Table, format: Format, row: &Row) -> Result<(), Fault> {
    match table {
        Table::Jobs => format.job(row.get(0)?, record(row)?).map(drop),
        Table::Additions => format::addition(row.get(3)?, record(row)?).map(drop),
        Table::Results => format.task(row.get(3)?, record(row)?).map(drop),
        Table::Memos => format.memos(row.get_ref(3)?.as_str()?, record(row)?).map(drop),
    }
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
