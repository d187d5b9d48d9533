//! Which format a journal has, and its records in either.

use super::error::Fault;
use super::format1;
use super::format2::{StoredAddition, StoredJob, StoredMemo, StoredTask};
use crate::memo::Memo;
use crate::record::{Addition, JobRecord, TaskRecord};
use rusqlite::Connection;
use sapwood_protocol::codec::{CodecError, from_bytes};

/// Raise it, and add an upgrade, for a change that an earlier release must not pass over.
pub const FORMAT: i64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    One,
    Two,
}

fn undecodable(record: impl FnOnce() -> String) -> impl FnOnce(CodecError) -> Fault {
    |cause| Fault::Undecodable { record: record(), cause }
}

/// As users count them.
fn task_name(key: i64) -> String {
    format!("task {} of job {}", u64::from(key as u32) + 1, key >> 32)
}

impl Format {
    /// `None` for a journal that has yet to be made.
    pub fn of(db: &Connection) -> Result<Option<Format>, Fault> {
        match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => Ok(None),
            1 => Ok(Some(Format::One)),
            2 => Ok(Some(Format::Two)),
            found => Err(Fault::LaterFormat { found, known: FORMAT }),
        }
    }

    pub fn job(self, id: i64, bytes: &[u8]) -> Result<JobRecord, Fault> {
        let job = match self {
            Format::One => format1::job(bytes),
            Format::Two => from_bytes::<StoredJob>(bytes),
        };
        job.map_err(undecodable(|| format!("the record of job {id}")))
    }

    pub fn task(self, key: i64, bytes: &[u8]) -> Result<TaskRecord, Fault> {
        let task = match self {
            Format::One => format1::task(bytes),
            Format::Two => from_bytes::<StoredTask>(bytes),
        };
        task.map_err(undecodable(|| format!("the result of {}", task_name(key))))
    }

    /// Format 1 has all revocations in one row.
    pub fn memos(self, name: &str, bytes: &[u8]) -> Result<Vec<Memo>, Fault> {
        let memos = match self {
            Format::One => format1::memos(name, bytes),
            Format::Two => from_bytes::<StoredMemo>(bytes).map(|memo| vec![memo]),
        };
        memos.map_err(undecodable(|| format!("the memo `{name}`")))
    }
}

pub fn addition(key: i64, bytes: &[u8]) -> Result<Addition, Fault> {
    from_bytes::<StoredAddition>(bytes).map_err(undecodable(|| format!("the addition at {}", task_name(key))))
}
