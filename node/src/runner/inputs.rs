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
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

/// Setuid, setgid and sticky bits never travel.
pub const PERMISSIONS: u32 = 0o777;

/// What was put in a folder, by relative path.
#[derive(Default)]
pub struct PlacedInputs {
    pub files: FxHashMap<String, Input>,
    pub folders: FxHashSet<String>,
}

pub struct Input {
    pub blob: Blob,
    executable: bool,
    pub mode: u32,
    /// `None` if only its bytes can tell whether it has changed.
    pub stamp: Option<Stamp>,
    worth_keeping: bool,
}

impl PlacedInputs {
    pub fn place(&mut self, workspace: &Workspace, folder: &Path, inputs: &[FileEntry]) -> Result<(), Fault> {
        if inputs.len() > FILES_PER_TASK_MAX {
            return Err(Fault::Task(format!("the task has more than {FILES_PER_TASK_MAX} input files")));
        }
        let mut damaged = Vec::new();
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
            match place_file(workspace, &path, content, entry).map_err(|error| fault_of(error, &path)) {
                Ok((stamp, mode)) => {
                    let worth_keeping = blob.size >= SPARE_MIN_BYTES && workspace.spares.is_popular(blob);
                    self.files
                        .insert(entry.path.clone(), Input { blob, executable, mode, stamp, worth_keeping });
                }
                Err(Fault::Damaged(ids)) => damaged.extend(ids),
                Err(other) => return Err(other),
            }
        }
        // Last, since a new file changes its folder's time.
        for entry in inputs.iter().filter(|entry| entry.content.is_none()) {
            let path = folder.join(&entry.path);
            set_attributes(&disk::patiently(|| File::open(&path)).map_err(fault_at(&path))?, entry);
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

/// A file, so that the task can read it at its own pace, or not at all.
pub fn place_stdin(workspace: &Workspace, path: &Path, content: &Content) -> Result<(), Fault> {
    write_new(workspace, path, content, 0o600).map(drop).map_err(|error| fault_of(error, path))
}

fn fault_of(error: StoreError, placed: &Path) -> Fault {
    match error {
        StoreError::Damaged(id) | StoreError::Missing(id) => Fault::Damaged(vec![id]),
        StoreError::Io { path, source } => fault_at(&path)(source),
        StoreError::Full { .. } => StoreError::Full { path: placed.to_owned() }.into(),
        other => other.into(),
    }
}

/// Returns the file's stamp, if that can be trusted, and its permissions.
fn place_file(
    workspace: &Workspace,
    path: &Path,
    content: &Content,
    entry: &FileEntry,
) -> Result<(Option<Stamp>, u32), StoreError> {
    let mut is_spare = false;
    if let Some(blob) = content.blob().filter(|blob| blob.size >= SPARE_MIN_BYTES) {
        workspace.store.check_present(blob)?;
        is_spare = workspace.spares.move_to(path, blob, entry.executable);
        if !is_spare
            && disk::space(path.parent().unwrap_or(path)).is_some_and(|space| space.free / 4 < blob.size)
        {
            workspace.spares.expire(Duration::ZERO);
        }
    }
    let file = if is_spare {
        disk::patiently(|| File::open(path)).map_err(StoreError::at(path))?
    } else {
        write_new(workspace, path, content, if entry.executable { 0o777 } else { 0o666 })?
    };
    set_attributes(&file, entry);
    let placed = file.metadata().map_err(StoreError::at(path))?;
    let stamp =
        Some(Stamp::of(&placed)).filter(|it| it.shows_next_write() && disk::times_show_every_write(&file));
    if placed.mode() & 0o111 != 0 && !is_spare {
        close_everywhere(file, path);
    }
    Ok((stamp, placed.mode() & PERMISSIONS))
}

fn write_new(workspace: &Workspace, path: &Path, content: &Content, mode: u32) -> Result<File, StoreError> {
    let create = || File::options().write(true).create_new(true).mode(mode).open(path);
    let mut file = disk::patiently(create).map_err(StoreError::at(path))?;
    match content {
        Content::Inline(bytes) => file.write_all(bytes).map_err(StoreError::at(path))?,
        Content::Blob(blob) => workspace.store.copy_to(*blob, &mut file)?,
    }
    Ok(file)
}

/// As far as the filesystem keeps them. The task can always read a file, and write in a folder.
fn set_attributes(file: &File, entry: &FileEntry) {
    if let Some(mode) = entry.mode {
        let least = if entry.content.is_none() {
            0o700
        } else if entry.executable {
            0o500
        } else {
            0o400
        };
        let _ = file.set_permissions(Permissions::from_mode(mode & PERMISSIONS | least));
    }
    let _ = file.set_modified(entry.modified.and_then(time_of).unwrap_or_else(a_moment_ago));
}

fn time_of(nanoseconds: i64) -> Option<SystemTime> {
    let (epoch, span) = (SystemTime::UNIX_EPOCH, Duration::from_nanos(nanoseconds.unsigned_abs()));
    if nanoseconds < 0 { epoch.checked_sub(span) } else { epoch.checked_add(span) }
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
