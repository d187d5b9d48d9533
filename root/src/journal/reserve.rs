//! Room on a full disk. Deleting a job takes a commit, so a file is kept whose blocks pay for that one.

use super::folder::beside;
use sapwood_node::store::{Store, allocate, is_over_quota, space};
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const SUFFIX: &str = "-reserve";
/// Or an eighth of a small disk. As much again is kept clear of blobs, for ordinary commits.
const RESERVE_BYTES: u64 = 16 << 20;
const START_BYTES: u64 = 256 << 10;

/// Gives up a little of the reserve if the root could not otherwise start.
pub fn make_room_to_start(journal: &Path) {
    let path = beside(journal, SUFFIX);
    if space(&path)
        .is_some_and(|space| space.free < START_BYTES || journal.parent().is_some_and(is_over_quota))
        && let Ok(file) = File::options().write(true).open(path)
    {
        let _ = file.metadata().and_then(|size| file.set_len(size.len().saturating_sub(START_BYTES)));
    }
}

pub struct Reserve {
    path: PathBuf,
    size: u64,
    held: u64,
}

impl Reserve {
    pub fn of(journal: &Path) -> Reserve {
        let path = beside(journal, SUFFIX);
        let size = space(journal).map_or(RESERVE_BYTES, |space| RESERVE_BYTES.min(space.total / 8));
        Reserve { size, held: fs::metadata(&path).map_or(0, |file| file.len()).min(size), path }
    }

    /// Takes its blocks, if the disk can spare them.
    pub fn refill(&mut self, store: &Store) {
        let has_room = || space(store.staging()).is_none_or(|it| it.free >= self.size * 3 / 2 - self.held);
        if self.held < self.size && has_room() {
            self.held = self.size;
            let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&self.path);
            if file.and_then(|file| allocate(&file, self.size)).is_err() {
                self.release(store);
            }
        }
        store.keep_free(2 * self.size - self.held);
    }

    pub fn release(&mut self, store: &Store) {
        self.held = 0;
        store.keep_free(2 * self.size);
        let _ = fs::remove_file(&self.path);
    }
}
