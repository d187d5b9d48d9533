//! Telling by its metadata that nothing has touched a file.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// Enough of a file's metadata to tell that nothing has touched it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    identity: (u64, u64, u64, u32),
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(file: &Metadata) -> Stamp {
        Stamp {
            identity: (file.ino(), file.nlink(), file.len(), file.mode()),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }

    pub fn at(path: &Path) -> Option<Stamp> {
        fs::symlink_metadata(path).ok().as_ref().map(Stamp::of)
    }

    /// Makes the folder look older first, so that any change to it will show.
    pub fn of_new_folder(path: &Path) -> Option<Stamp> {
        File::open(path).and_then(|folder| folder.set_modified(a_moment_ago())).ok()?;
        Stamp::at(path)
    }

    /// A write makes both times the same, so it might not show if they already are.
    pub fn shows_next_write(&self) -> bool {
        self.modified != self.changed
    }
}

/// A modification time that no later write can give, however coarse the filesystem's clock is.
pub fn a_moment_ago() -> SystemTime {
    SystemTime::now() - Duration::from_secs(3)
}
