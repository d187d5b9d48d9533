//! The folders that tasks get as `TMPDIR`.
//!
//! They lie in the node's own temporary folder, where programs would write without them, and have short
//! names: the path of a socket may take about 100 bytes, and Python, MPI and others put theirs in `TMPDIR`.

use super::stamp::Stamp;
use crate::store::{disk, lock};
use rustix::process::geteuid;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct TemporaryFolders {
    root: PathBuf,
    names: AtomicU64,
    /// Never more than have been in use at once.
    untouched: Mutex<Vec<Temporary>>,
}

pub struct Temporary {
    pub path: PathBuf,
    stamp: Option<Stamp>,
}

impl Temporary {
    pub fn make(path: PathBuf) -> io::Result<Temporary> {
        DirBuilder::new().mode(0o700).create(&path)?;
        Ok(Temporary { stamp: Stamp::of_new_folder(&path), path })
    }

    pub fn is_untouched(&self) -> bool {
        self.stamp.is_some() && self.stamp == Stamp::at(&self.path)
    }
}

impl TemporaryFolders {
    /// Those of the node's start that has this token. Nothing is made yet.
    pub fn of(token: &str) -> TemporaryFolders {
        let parent = Some(std::env::temp_dir()).filter(|path| path.is_absolute()).unwrap_or("/tmp".into());
        let name = token.get(token.len().saturating_sub(8)..).unwrap_or_default();
        let root = parent.join(format!("sw-{name}"));
        TemporaryFolders { root, names: AtomicU64::new(0), untouched: Mutex::default() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// One that an earlier task left as it found it, or else a new one.
    pub fn take(&self) -> io::Result<Temporary> {
        let used = lock(&self.untouched).pop();
        match used {
            Some(used) if used.is_untouched() => return Ok(used),
            Some(used) => self.give_back(used),
            None => {}
        }
        // Each time, in case something has cleaned /tmp.
        if let Err(error) = DirBuilder::new().mode(0o700).create(&self.root)
            && !self.is_root_ours()
        {
            return Err(error);
        }
        Temporary::make(self.root.join(self.names.fetch_add(1, Ordering::Relaxed).to_string()))
    }

    /// Does not block if the folder is untouched.
    pub fn give_back(&self, folder: Temporary) {
        if folder.is_untouched() {
            lock(&self.untouched).push(folder);
        } else if let Err(error) = disk::remove_tree(&folder.path) {
            tracing::warn!("cannot remove {}: {error}", folder.path.display());
        }
    }

    pub fn clear(&self) {
        if self.is_root_ours() {
            let _ = disk::remove_tree(&self.root);
        }
    }

    /// Anyone can make a folder of its name.
    fn is_root_ours(&self) -> bool {
        fs::symlink_metadata(&self.root).is_ok_and(|root| root.is_dir() && root.uid() == geteuid().as_raw())
    }
}

impl Drop for TemporaryFolders {
    fn drop(&mut self) {
        self.clear();
    }
}
