//! Puts a task's inputs in its folder.
//!
//! Each task gets files of its own, since no link or permission holds back a task that runs as root or calls
//! `chmod`. Where the filesystem can, they share the store's blocks. A large file that its task left untouched
//! is kept as a spare and moved to the next task that wants it, so it is copied once per slot, not per task.

use super::Fault;
use super::context::Context;
use super::folder::{Stamp, a_moment_ago, check_path, fault_at};
use crate::store::{StoreError, blob_of, disk, lock};
use rustc_hash::{FxHashMap, FxHashSet};
use sapwood_protocol::{Blob, Content, FILES_PER_TASK_MAX, FileEntry};
use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

const SPARE_MIN_BYTES: u64 = 256 << 10;
const SPARES_MAX: usize = 1024;
const SPARE_LIFE: Duration = Duration::from_secs(5);
/// How many recently placed large blobs are remembered.
const SEEN_MAX: usize = 4096;
/// A smaller file is kept only once a second task has wanted it: most are one task's own item.
const KEEP_AT_ONCE_BYTES: u64 = 16 << 20;

/// What was put in a folder, by relative path.
#[derive(Default)]
pub struct Placed {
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

#[derive(Default)]
pub struct Spares {
    /// Oldest first.
    idle: Mutex<VecDeque<Spare>>,
    seen: Mutex<FxHashSet<Blob>>,
    expiring: AtomicBool,
}

struct Spare {
    blob: Blob,
    executable: bool,
    path: PathBuf,
    stamp: Option<Stamp>,
    since: Instant,
}

impl Placed {
    pub fn place(&mut self, context: &Context, folder: &Path, inputs: &[FileEntry]) -> Result<(), Fault> {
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
                Content::Inline(bytes) => blob_of(blake3::Hasher::new().update(bytes)),
                Content::Blob(blob) => *blob,
            };
            if self.files.get(&entry.path).is_some_and(|same| same.blob == blob) {
                continue;
            }
            let (path, executable) = (folder.join(&entry.path), entry.executable);
            match place_file(context, &path, content, executable, modified) {
                Ok(stamp) => {
                    let worth_keeping = blob.size >= SPARE_MIN_BYTES && context.spares.is_popular(blob);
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

    pub fn keep_spares(self, context: &Context, folder: &Path) {
        for (relative, input) in self.files.into_iter().filter(|(_, input)| input.worth_keeping) {
            let (used, path) = (folder.join(relative), context.scratch.fresh_path());
            // Through a link, it could be a file that the task moved away with its folder.
            let in_place = fs::canonicalize(&used).is_ok_and(|real| real == used);
            if in_place
                && input.stamp.is_some()
                && input.stamp == Stamp::at(&used)
                && fs::rename(used, &path).is_ok()
            {
                let (blob, executable, stamp) = (input.blob, input.executable, Stamp::at(&path));
                lock(&context.spares.idle).push_back(Spare {
                    blob,
                    executable,
                    path,
                    stamp,
                    since: Instant::now(),
                });
            }
        }
        context.spares.expire(SPARE_LIFE);
    }
}

fn place_file(
    context: &Context,
    path: &Path,
    content: &Content,
    executable: bool,
    modified: SystemTime,
) -> Result<Option<Stamp>, StoreError> {
    if let Some(blob) = content.blob().filter(|blob| blob.size >= SPARE_MIN_BYTES) {
        context.store.check_present(blob)?;
        if context.spares.move_to(path, blob, executable) {
            return Ok(Stamp::at(path));
        }
        if disk::space(path.parent().unwrap_or(path)).is_some_and(|space| space.free / 4 < blob.size) {
            context.spares.expire(Duration::ZERO);
        }
    }
    let mode = if executable { 0o777 } else { 0o666 };
    let create = || File::options().write(true).create_new(true).mode(mode).open(path);
    let mut file = disk::patiently(create).map_err(StoreError::at(path))?;
    match content {
        Content::Inline(bytes) => file.write_all(bytes).map_err(StoreError::at(path))?,
        Content::Blob(blob) => context.store.copy_to(*blob, &mut file)?,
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

impl Spares {
    fn is_popular(&self, blob: Blob) -> bool {
        let mut seen = lock(&self.seen);
        if seen.len() == SEEN_MAX {
            seen.clear();
        }
        !seen.insert(blob) || blob.size >= KEEP_AT_ONCE_BYTES
    }

    fn move_to(&self, path: &Path, blob: Blob, executable: bool) -> bool {
        let spare = {
            let mut idle = lock(&self.idle);
            let at = idle.iter().rposition(|spare| spare.blob == blob && spare.executable == executable);
            at.and_then(|at| idle.remove(at))
        };
        let Some(spare) = spare else { return false };
        let moved =
            spare.stamp == Stamp::at(&spare.path) && !path.exists() && fs::rename(&spare.path, path).is_ok();
        if !moved {
            let _ = fs::remove_file(&spare.path);
        }
        moved
    }

    fn expire(&self, life: Duration) {
        let next = || {
            let mut idle = lock(&self.idle);
            let crowded = idle.len() > SPARES_MAX;
            idle.pop_front_if(|spare| crowded || spare.since.elapsed() >= life)
        };
        std::iter::from_fn(next).for_each(|spare| drop(fs::remove_file(spare.path)));
    }
}

/// Sees to it that spares go even if no other task ends.
pub fn expire_later(context: &Arc<Context>) {
    if lock(&context.spares.idle).is_empty() || context.spares.expiring.swap(true, Ordering::SeqCst) {
        return;
    }
    let context = Arc::downgrade(context);
    tokio::spawn(async move {
        tokio::time::sleep(SPARE_LIFE).await;
        let Some(context) = context.upgrade() else { return };
        let expire = |context: &Context| {
            context.spares.expire(SPARE_LIFE);
            Ok(())
        };
        let _ = context.file_work(expire).await;
        context.spares.expiring.store(false, Ordering::SeqCst);
        expire_later(&context);
    });
}
