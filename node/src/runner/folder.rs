//! The folder that one task runs in.

use super::context::Context;
use super::inputs::{self, Placed};
use super::{Fault, Launch};
use crate::store::{StoreError, disk, lock};
use sapwood_protocol::{Declared, TaskSpec, is_safe_path};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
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
}

/// A modification time that no later write can give, however coarse the filesystem's clock is.
pub fn a_moment_ago() -> SystemTime {
    SystemTime::now() - Duration::from_secs(3)
}

/// Blames the task for a path that cannot exist, and the node for anything else.
pub fn fault_at(path: &Path) -> impl Fn(io::Error) -> Fault + '_ {
    use ErrorKind::{AlreadyExists, InvalidFilename, IsADirectory, NotADirectory};
    move |error| match error.kind() {
        AlreadyExists | InvalidFilename | IsADirectory | NotADirectory => {
            Fault::Task(format!("cannot make {}: {error}", path.display()))
        }
        _ => StoreError::at(path)(error).into(),
    }
}

pub fn check_path(path: &str) -> Result<(), Fault> {
    if is_safe_path(path) {
        Ok(())
    } else {
        Err(Fault::Task(format!("{path:?} is not a path inside the task's folder")))
    }
}

#[derive(Default)]
pub struct Folder {
    path: PathBuf,
    /// False for the user's own folder, which is left as it is.
    ours: bool,
    /// Of a folder that was made empty.
    stamp: Option<Stamp>,
    hostfile: Option<PathBuf>,
    pub inputs: Placed,
}

impl Folder {
    pub async fn prepare(context: &Arc<Context>, launch: &Launch) -> Result<Folder, Fault> {
        let spec = &launch.spec;
        let bare =
            spec.inputs.is_empty() && spec.outputs.is_empty() && spec.cwd.is_none() && launch.rank.is_none();
        let used = if bare { lock(&context.scratch.untouched).pop() } else { None };
        match used {
            Some(folder) if folder.is_untouched() => return Ok(folder),
            Some(folder) => folder.release(context).await,
            None => {}
        }
        let launch = launch.clone();
        let make = move |context: &Context| {
            let mut folder = Folder::default();
            match folder.make(context, &launch, bare) {
                Ok(()) => Ok(folder),
                Err(fault) => {
                    folder.remove(context);
                    Err(fault)
                }
            }
        };
        context.file_work(make).await
    }

    fn make(&mut self, context: &Context, launch: &Launch, bare: bool) -> Result<(), Fault> {
        if let Some(rank) = &launch.rank {
            let path = self.hostfile.insert(context.scratch.fresh_path().with_extension("hosts"));
            let hosts: String = rank.hosts.iter().map(|host| format!("{host}\n")).collect();
            disk::patiently(|| fs::write(&path, &hosts)).map_err(fault_at(path))?;
        }
        if let Some(cwd) = &launch.spec.cwd {
            let folder = std::path::absolute(cwd).ok().filter(|path| path.is_dir());
            self.path = folder.ok_or_else(|| Fault::Task(format!("this node has no folder {cwd}")))?;
            return Ok(());
        }
        (self.path, self.ours) = (context.scratch.fresh_path(), true);
        // With its parents, in case something has cleaned the scratch disk.
        fs::create_dir_all(&self.path).map_err(fault_at(&self.path))?;
        if bare {
            let aged = File::open(&self.path).and_then(|folder| folder.set_modified(a_moment_ago()));
            self.stamp = aged.ok().and_then(|()| Stamp::at(&self.path));
        }
        self.inputs.place(context, &self.path, &launch.spec.inputs)?;
        make_output_parents(&self.path, &launch.spec)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn hostfile(&self) -> Option<&Path> {
        self.hostfile.as_deref()
    }

    /// Whether it is as empty and new as when it was made.
    pub fn is_untouched(&self) -> bool {
        self.stamp.is_some() && self.stamp == Stamp::at(&self.path)
    }

    /// Keeps an untouched folder for the next task, and removes any other.
    pub async fn release(self, context: &Arc<Context>) {
        if self.is_untouched() {
            lock(&context.scratch.untouched).push(self);
        } else if self.ours || self.hostfile.is_some() {
            let remove = move |context: &Context| {
                self.remove(context);
                Ok(())
            };
            let _ = context.file_work(remove).await;
            inputs::expire_later(context);
        }
    }

    pub fn remove(self, context: &Context) {
        self.hostfile.inspect(|path| drop(fs::remove_file(path)));
        if self.ours {
            self.inputs.keep_spares(context, &self.path);
            if let Err(error) = disk::remove_tree(&self.path) {
                tracing::warn!("cannot remove {}: {error}", self.path.display());
            }
        }
    }
}

/// For a glob, these are the folders before its first wildcard.
pub fn make_output_parents(folder: &Path, spec: &TaskSpec) -> Result<(), Fault> {
    for output in &spec.outputs {
        let (Declared::Path(text) | Declared::Glob(text)) = output;
        check_path(text)?;
        let fixed = if let Declared::Glob(_) = output { literal_start(text) } else { text.clone() };
        if let Some((parent, _)) = fixed.rsplit_once('/') {
            check_path(parent)?;
            let parent = folder.join(parent);
            fs::create_dir_all(&parent).map_err(fault_at(&parent))?;
        }
    }
    Ok(())
}

/// The text that every match of a glob starts with.
pub fn literal_start(glob: &str) -> String {
    let (mut literal, mut rest) = (String::new(), glob);
    loop {
        let mut chars = rest.chars();
        match (chars.next(), chars.clone().next()) {
            (Some('\\'), Some(_)) => literal.extend(chars.next()),
            // `globset::escape` writes a special character as a class of one.
            (Some('['), Some(only)) if !"!^".contains(only) && chars.clone().nth(1) == Some(']') => {
                literal.push(only);
                chars.nth(1);
            }
            (None | Some('*' | '?' | '[' | '{'), _) => return literal,
            (Some(plain), _) => literal.push(plain),
        }
        rest = chars.as_str();
    }
}
