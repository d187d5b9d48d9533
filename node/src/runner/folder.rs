//! The folder that one task runs in.

use super::declared::make_output_parents;
use super::fault::{Fault, fault_at};
use super::inputs::PlacedInputs;
use super::stamp::{Stamp, a_moment_ago};
use super::workspace::Workspace;
use crate::executor::Launch;
use crate::store::{disk, lock};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub struct Folder {
    path: PathBuf,
    /// False for the user's own folder, which is left as it is.
    ours: bool,
    /// Of a folder that was made empty.
    stamp: Option<Stamp>,
    hostfile: Option<PathBuf>,
    pub inputs: PlacedInputs,
}

/// Makes tasks' folders, and uses again those that were left untouched.
pub struct Folders {
    workspace: Arc<Workspace>,
    /// Never more than have been in use at once.
    untouched: Mutex<Vec<Folder>>,
}

impl Folders {
    pub fn new(workspace: Arc<Workspace>) -> Folders {
        Folders { workspace, untouched: Mutex::default() }
    }

    pub async fn prepare(&self, launch: &Launch) -> Result<Folder, Fault> {
        let spec = &launch.spec;
        let bare =
            spec.inputs.is_empty() && spec.outputs.is_empty() && spec.cwd.is_none() && launch.rank.is_none();
        let used = if bare { lock(&self.untouched).pop() } else { None };
        match used {
            Some(folder) if folder.is_untouched() => return Ok(folder),
            Some(folder) => self.release(folder).await,
            None => {}
        }
        let launch = launch.clone();
        let make = move |workspace: &Workspace| {
            let mut folder = Folder::default();
            match folder.make(workspace, &launch, bare) {
                Ok(()) => Ok(folder),
                Err(fault) => {
                    folder.remove(workspace);
                    Err(fault)
                }
            }
        };
        self.workspace.on_thread(make).await?
    }

    /// Keeps an untouched folder for the next task, and removes any other.
    pub async fn release(&self, folder: Folder) {
        if folder.is_untouched() {
            lock(&self.untouched).push(folder);
        } else if folder.ours || folder.hostfile.is_some() {
            let _ = self.workspace.on_thread(|workspace| folder.remove(workspace)).await;
            self.workspace.expire_spares_later();
        }
    }
}

impl Folder {
    fn make(&mut self, workspace: &Workspace, launch: &Launch, bare: bool) -> Result<(), Fault> {
        if let Some(rank) = &launch.rank {
            let path = self.hostfile.insert(workspace.scratch.fresh_path().with_extension("hosts"));
            let hosts: String = rank.hosts.iter().map(|host| format!("{host}\n")).collect();
            disk::patiently(|| fs::write(&path, &hosts)).map_err(fault_at(path))?;
        }
        if let Some(cwd) = &launch.spec.cwd {
            let folder = std::path::absolute(cwd).ok().filter(|path| path.is_dir());
            self.path = folder.ok_or_else(|| Fault::Task(format!("this node has no folder {cwd}")))?;
            return Ok(());
        }
        (self.path, self.ours) = (workspace.scratch.fresh_path(), true);
        // With its parents, in case something has cleaned the scratch disk.
        fs::create_dir_all(&self.path).map_err(fault_at(&self.path))?;
        if bare {
            let aged = File::open(&self.path).and_then(|folder| folder.set_modified(a_moment_ago()));
            self.stamp = aged.ok().and_then(|()| Stamp::at(&self.path));
        }
        self.inputs.place(workspace, &self.path, &launch.spec.inputs)?;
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

    pub fn remove(self, workspace: &Workspace) {
        self.hostfile.inspect(|path| drop(fs::remove_file(path)));
        if self.ours {
            self.inputs.keep_spares(workspace, &self.path);
            if let Err(error) = disk::remove_tree(&self.path) {
                tracing::warn!("cannot remove {}: {error}", self.path.display());
            }
        }
    }
}
