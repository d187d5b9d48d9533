//! Puts a task's inputs in its folder.
//!
//! Each task gets files of its own, since no link or permission holds back a task that runs as root or calls
//! `chmod`. Where the filesystem can, they share the store's blocks.

use super::fault::{Fault, check_path, fault_at};
use super::spares::{SPARE_LIFE, SPARE_MIN_BYTES};
use super::stamp::{Stamp, a_moment_ago};
use super::workspace::Workspace;
use crate::store::{StoreError, disk};
use rustc_hash::{FxHashMap, FxHashSet};
use sapwood_protocol::{Blob, Content, FILES_PER_TASK_MAX, FileEntry};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// What was put in a folder, by relative path.
#[derive(Default)]
pub struct PlacedInputs {
    pub files: FxHashMap<String, Input>,
    pub folders: FxHashSet<String>,
}

pub struct Input {
    pub blob: Blob,
    pub executable: bool,
    /// `None` if only its bytes can tell whether it has changed.
    pub stamp: Option<Stamp>,
    worth_keeping: bool,
}

impl PlacedInputs {
    pub fn place(&mut self, workspace: &Workspace, folder: &Path, inputs: &[FileEntry]) -> Result<(), Fault> {
        if inputs.len() > FILES_PER_TASK_MAX {
            return Err(Fault::Task(format!("the task has more than {FILES_PER_TASK_MAX} input files")));
        }
        let (modified, mut damaged) = (a_moment_ago(), Vec::new());
        for entry in inputs {
            check_path(&entry.path)?;
            let Some(content) = &entry.content else {
                self.make_folder(folder, &entry.path)?;
                continue;
            };
            if let Some((parent, _)) = entry.path.rsplit_once('/') {
                self.make_folder(folder, parent)?;
            }
            let blob = match content {
                Content::Inline(bytes) => Blob::from(&*blake3::Hasher::new().update(bytes)),
                Content::Blob(blob) => *blob,
            };
            if self.files.get(&entry.path).is_some_and(|same| same.blob == blob) {
                continue;
            }
            let (path, executable) = (folder.join(&entry.path), entry.executable);
            match place_file(workspace, &path, content, executable, modified) {
                Ok(stamp) => {
                    let worth_keeping = blob.size >= SPARE_MIN_BYTES && workspace.spares.is_popular(blob);
                    self.files.insert(entry.path.clone(), Input { blob, executable, stamp, worth_keeping });
                }
                Err(StoreError::Damaged(id) | StoreError::Missing(id)) => damaged.push(id),
                Err(StoreError::Io { path, source }) => return Err(fault_at(&path)(source)),
                Err(StoreError::Full { .. }) => return Err(StoreError::Full { path }.into()),
                Err(other) => return Err(other.into()),
            }
        }
        damaged.sort_unstable();
        damaged.dedup();
        if damaged.is_empty() { Ok(()) } else { Err(Fault::Damaged(damaged)) }
    }

    fn make_folder(&mut self, folder: &Path, relative: &str) -> Result<(), Fault> {
        if self.folders.insert(relative.to_owned()) {
            let path = folder.join(relative);
            fs::create_dir_all(&path).map_err(fault_at(&path))?;
        }
        Ok(())
    }

    pub fn keep_spares(self, workspace: &Workspace, folder: &Path) {
        for (relative, input) in self.files.into_iter().filter(|(_, input)| input.worth_keeping) {
            let (used, path) = (folder.join(relative), workspace.scratch.fresh_path());
            // Through a link, it could be a file that the task moved away with its folder.
            let in_place = fs::canonicalize(&used).is_ok_and(|real| real == used);
            if in_place
                && input.stamp.is_some()
                && input.stamp == Stamp::at(&used)
                && fs::rename(used, &path).is_ok()
            {
                workspace.spares.add(path, input.blob, input.executable);
            }
        }
        workspace.spares.expire(SPARE_LIFE);
    }
}

fn place_file(
    workspace: &Workspace,
    path: &Path,
    content: &Content,
    executable: bool,
    modified: SystemTime,
) -> Result<Option<Stamp>, StoreError> {
    if let Some(blob) = content.blob().filter(|blob| blob.size >= SPARE_MIN_BYTES) {
        workspace.store.check_present(blob)?;
        if workspace.spares.move_to(path, blob, executable) {
            return Ok(Stamp::at(path));
        }
        if disk::space(path.parent().unwrap_or(path)).is_some_and(|space| space.free / 4 < blob.size) {
            workspace.spares.expire(Duration::ZERO);
        }
    }
    let mode = if executable { 0o777 } else { 0o666 };
    let create = || File::options().write(true).create_new(true).mode(mode).open(path);
    let mut file = disk::patiently(create).map_err(StoreError::at(path))?;
    match content {
        Content::Inline(bytes) => file.write_all(bytes).map_err(StoreError::at(path))?,
        Content::Blob(blob) => workspace.store.copy_to(*blob, &mut file)?,
    }
    let trusted = file.set_modified(modified).is_ok() && disk::times_show_every_write(&file);
    if executable {
        close_everywhere(file, path);
    } else {
        drop(file);
    }
    Ok(Stamp::at(path).filter(|_| trusted))
}

/// A process that is being started holds a copy of every descriptor for a moment, and running a file that
/// is open for writing fails as "text file busy". The lock lasts until the last copy is closed.
fn close_everywhere(file: File, path: &Path) {
    let locked = file.lock().is_ok();
    drop(file);
    if locked && let Ok(reader) = disk::patiently(|| File::open(path)) {
        let _ = reader.lock_shared().and_then(|()| reader.unlock());
    }
}
