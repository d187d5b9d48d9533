//! The files that calls refer to. A pool has one copy of each, which its processes' folders link to.

use crate::runner::fault::{Fault, fault_at};
use crate::runner::inputs::PlacedInputs;
use crate::runner::workspace::Workspace;
use crate::store::lock;
use rustc_hash::{FxHashMap, FxHashSet};
use sapwood_protocol::{Blob, Content, FileEntry};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

/// Each file is here under its hash.
const FOLDER: &str = ".sapwood/files";
/// What a process keeps besides the files of its present batch.
const KEPT_MAX: usize = 256;
const KEPT_BYTES_MAX: u64 = 2 << 30;

/// The calls can reach this, so it is not the store's own file.
struct SharedCopy {
    path: PathBuf,
    made: OnceLock<Result<(), Fault>>,
}

impl Drop for SharedCopy {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[derive(Default)]
pub struct SharedCopies(Mutex<FxHashMap<Blob, Weak<SharedCopy>>>);

impl SharedCopies {
    fn get(&self, workspace: &Workspace, blob: Blob) -> Result<Arc<SharedCopy>, Fault> {
        let mut copies = lock(&self.0);
        let copy = copies.get(&blob).and_then(Weak::upgrade).unwrap_or_else(|| {
            if copies.len() == copies.capacity() {
                copies.retain(|_, copy| copy.strong_count() > 0);
            }
            let copy = Arc::new(SharedCopy { path: workspace.scratch.fresh_path(), made: OnceLock::new() });
            copies.insert(blob, Arc::downgrade(&copy));
            copy
        });
        drop(copies);
        let make = || {
            let path = copy.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let entry = FileEntry { path, content: Some(Content::Blob(blob)), ..FileEntry::default() };
            PlacedInputs::default().place(workspace, copy.path.parent().unwrap_or(&copy.path), &[entry])
        };
        copy.made.get_or_init(make).clone().map(|()| copy)
    }
}

/// Those in one process's folder, each with the number of the batch that last used it.
#[derive(Default)]
pub struct CallFiles {
    held: FxHashMap<Blob, (Arc<SharedCopy>, u64)>,
    batch: u64,
}

impl CallFiles {
    pub fn begin_batch(&mut self) {
        self.batch += 1;
    }

    /// Keeps those that are here for this batch, and returns the others.
    pub fn claim(&mut self, files: impl Iterator<Item = Blob>) -> FxHashSet<Blob> {
        files.filter(|blob| self.held.get_mut(blob).map(|held| held.1 = self.batch).is_none()).collect()
    }

    pub fn add(
        &mut self,
        workspace: &Workspace,
        copies: &SharedCopies,
        folder: &Path,
        files: FxHashSet<Blob>,
    ) -> Result<(), Fault> {
        let folder = folder.join(FOLDER);
        fs::create_dir_all(&folder).map_err(fault_at(&folder))?;
        for blob in files {
            let (copy, path) = (copies.get(workspace, blob)?, folder.join(blob.id.to_string()));
            fs::hard_link(&copy.path, &path).map_err(fault_at(&path))?;
            self.held.insert(blob, (copy, self.batch));
        }
        Ok(())
    }

    /// The least lately used, of those past the bounds.
    pub fn surplus(&self) -> Vec<Blob> {
        let earlier = self.held.iter().filter(|(_, held)| held.1 < self.batch);
        let mut earlier: Vec<(u64, Blob)> = earlier.map(|(&blob, held)| (held.1, blob)).collect();
        earlier.sort_unstable_by_key(|&(batch, _)| std::cmp::Reverse(batch));
        let mut bytes = 0;
        let is_kept = |(at, (_, blob)): &(usize, (u64, Blob))| {
            bytes += blob.size;
            *at < KEPT_MAX && bytes <= KEPT_BYTES_MAX
        };
        earlier.into_iter().enumerate().skip_while(is_kept).map(|(_, (_, blob))| blob).collect()
    }

    pub fn remove(&mut self, folder: &Path, files: Vec<Blob>) {
        for blob in files {
            self.held.remove(&blob);
            let _ = fs::remove_file(folder.join(FOLDER).join(blob.id.to_string()));
        }
    }
}
