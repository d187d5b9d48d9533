//! What can be wrong with a journal, and the way out of each.

use sapwood_node::store::StoreError;
use sapwood_protocol::JobId;
use sapwood_protocol::codec::CodecError;
use std::path::{Path, PathBuf};

const SALVAGE: &str = "Nothing has been dropped. Restore the folder from a backup, or start the root once with \
                       --salvage: that keeps a copy, saves what can be read, and runs the other tasks again";

#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct JournalError {
    pub path: PathBuf,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("it is damaged{}: {detail}. {SALVAGE}", offset.map(|it| format!(" at byte {it}")).unwrap_or_default())]
    Damaged { offset: Option<u64>, detail: String },
    /// The record passes its checksum.
    #[error("{record} cannot be decoded ({cause}). {SALVAGE}")]
    Undecodable { record: String, cause: CodecError },
    #[error(
        "job {job} cannot go on: {cause}. Nothing has been dropped. Restore the folder from a backup, or start the \
         root once with --salvage: that cancels what is left of this job"
    )]
    UnreadableJob { job: JobId, cause: String },
    #[error("it has format {found}, and this sapwood knows only those up to {known}; upgrade")]
    LaterFormat { found: i64, known: i64 },
    #[error(
        "it is missing or empty, though it has been in use. Restore the folder from a backup, or remove \
         journal.sqlite-* too, to start without its jobs and their files"
    )]
    Missing,
    #[error(
        "nothing can be salvaged ({0}). Restore the folder from a backup, or move journal.sqlite* away to start \
         without its jobs and their files"
    )]
    BeyondSalvage(String),
    #[error(
        "it cannot be upgraded from format 1 ({0}). Nothing is lost, and the release before still opens it. The \
         upgrade needs free room of about the journal's size"
    )]
    NotUpgraded(Box<Fault>),
    #[error("another program has it open")]
    InUse,
    #[error("its copy has {copied} {table} instead of {expected}")]
    BadCopy { table: &'static str, copied: i64, expected: i64 },
}

impl From<rusqlite::types::FromSqlError> for Fault {
    fn from(error: rusqlite::types::FromSqlError) -> Fault {
        Fault::Sqlite(error.into())
    }
}

impl Fault {
    pub(super) fn damaged(offset: Option<u64>, detail: impl ToString) -> Fault {
        Fault::Damaged { offset, detail: detail.to_string() }
    }
}

pub(super) fn at<E: Into<Fault>>(path: &Path) -> impl Fn(E) -> JournalError {
    move |fault| JournalError { path: path.to_owned(), fault: fault.into() }
}
