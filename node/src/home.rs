//! A process's state folder: locked while it runs, and holding the node's identity.

use sapwood_protocol::{NodeId, Worker};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// The most nodes on one machine that find a folder by themselves.
const UNNAMED_MAX: u32 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    #[error("{} is in use by another sapwood process; stop that one, or give another --state", .0.display())]
    InUse(PathBuf),
    #[error("cannot use the state folder {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

#[derive(Debug)]
pub struct Home {
    pub path: PathBuf,
    pub worker: Worker,
    _lock: File,
}

/// `$XDG_STATE_HOME/sapwood`.
pub fn state_root() -> PathBuf {
    let absolute = |name: &str| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = absolute("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    base.unwrap_or_else(|| PathBuf::from(".state")).join("sapwood")
}

/// Readers see the old content or the new, never a part.
pub fn write_atomically(path: &Path, content: &str) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(content.as_bytes())?;
    fs::rename(draft, path)
}

impl Home {
    pub fn open(path: &Path) -> Result<Home, HomeError> {
        let failed = |cause| HomeError::Io { path: path.to_owned(), cause };
        let path = std::path::absolute(path).map_err(failed)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(failed)?;
        let lock = File::options().create(true).append(true).open(path.join("lock")).map_err(failed)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(HomeError::InUse(path)),
            // Some cluster filesystems have no locks.
            Err(TryLockError::Error(error)) => tracing::warn!("cannot lock {}: {error}", path.display()),
            Ok(()) => {}
        }
        let worker = next_incarnation(&path.join("identity")).map_err(failed)?;
        Ok(Home { path, worker, _lock: lock })
    }

    /// The first of `PREFIX-1`, `PREFIX-2`… in `parent` that no process is using, and its number.
    pub fn first_free(parent: &Path, prefix: &str) -> Result<(Home, u32), HomeError> {
        for number in 1..=UNNAMED_MAX {
            match Home::open(&parent.join(format!("{prefix}-{number}"))) {
                Err(HomeError::InUse(_)) => {}
                opened => return Ok((opened?, number)),
            }
        }
        Err(HomeError::InUse(parent.to_owned()))
    }
}

/// An unreadable file costs only the identity: the node joins as a new one.
fn next_incarnation(path: &Path) -> io::Result<Worker> {
    let stored = fs::read_to_string(path).ok().and_then(|text| {
        let (node, incarnation) = text.trim().split_once(' ')?;
        let incarnation = incarnation.parse::<u32>().ok()?.checked_add(1)?;
        Some(Worker { node: NodeId(u64::from_str_radix(node, 16).ok()?), incarnation })
    });
    let worker = stored.unwrap_or_else(|| Worker { node: NodeId(rand::random()), incarnation: 1 });
    let line = format!("{:016x} {}\n", worker.node.0, worker.incarnation);
    // On a full disk, the file's own block still has room.
    write_atomically(path, &line).or_else(|error| {
        File::options()
            .write(true)
            .open(path)
            .and_then(|mut file| file.write_all(line.as_bytes()))
            .or(Err(error))
    })?;
    Ok(worker)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_serves_one_process_and_keeps_its_identity() {
        let folder = tempfile::tempdir().unwrap();
        let (first, number) = Home::first_free(folder.path(), "node").unwrap();
        assert!(matches!(Home::open(&first.path), Err(HomeError::InUse(_))));
        let (second, next) = Home::first_free(folder.path(), "node").unwrap();
        assert_eq!((number, next), (1, 2));
        assert_ne!(first.worker.node, second.worker.node);
        let again = next_incarnation(&first.path.join("identity")).unwrap();
        assert_eq!(again, Worker { incarnation: 2, ..first.worker });
    }
}
