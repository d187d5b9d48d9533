//! Format 1 of the record: one SQLite file. It is only read.

use super::error::{ResumeError, unusable};
use super::stored::Key;
use rusqlite::{Connection, OpenFlags};
use sapwood_protocol::codec;
use std::path::Path;

const FILE: &str = "resume.sqlite";
const FORMAT: u32 = 1;

pub(super) struct Format1(Connection);

impl Format1 {
    /// `None` if the folder has none. An empty file is what was left where the filesystem has no locks.
    pub fn open(folder: &Path) -> Result<Option<Format1>, ResumeError> {
        let path = folder.join(FILE);
        if !path.metadata().is_ok_and(|found| found.len() > 0) {
            return Ok(None);
        }
        let failed = |cause| unusable(&path, cause);
        let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(failed)?;
        match db.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)? {
            0 => Ok(None),
            FORMAT => Ok(Some(Format1(db))),
            found => Err(ResumeError::Format { path, found, known: FORMAT }),
        }
    }

    /// Each key, oldest first, with the number of its row of outputs or 0.
    pub fn each_batch(&self, mut take: impl FnMut(Vec<(Key, u32)>)) -> rusqlite::Result<()> {
        let mut select = self.0.prepare("SELECT keys FROM batches ORDER BY id")?;
        let mut batches = select.query_map([], |row| row.get::<_, Vec<u8>>(0))?;
        batches
            .try_for_each(|bytes| bytes.map(|bytes| take(codec::decode_record(&bytes).unwrap_or_default())))
    }

    pub fn row(&self, number: u32) -> Option<Vec<u8>> {
        let mut select = self.0.prepare_cached("SELECT files FROM outputs WHERE id = ?").ok()?;
        select.query_row([number], |row| row.get(0)).ok()
    }
}
