//! The files around the journal.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

/// SQLite's write-ahead log, and its index of that.
pub const WAL: &str = "-wal";
pub const WAL_INDEX: &str = "-shm";

/// A file beside the journal, named after it.
pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn size(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}

pub fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Makes a folder beside the journal for what is found damaged.
pub fn for_evidence(path: &Path) -> io::Result<PathBuf> {
    let folder =
        path.with_file_name(format!("damaged-{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_millis()));
    fs::DirBuilder::new().mode(0o700).create(&folder).map(|()| folder)
}

/// Keeps a file that is about to be replaced. That takes no room where the filesystem has hard links.
pub fn keep(file: &Path, kept: &Path) -> io::Result<()> {
    remove(kept)?;
    fs::hard_link(file, kept).or_else(|_| fs::copy(file, kept).and_then(|_| File::open(kept)?.sync_all()))?;
    sync_name(kept)
}

/// Makes it durable that the file has this name, or is gone.
pub fn sync_name(path: &Path) -> io::Result<()> {
    File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all()
}
