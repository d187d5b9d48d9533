//! What the filesystem under a folder allows: other machines, locks, programs, and more bytes.

use rustix::fs::{major, minor};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const NETWORK_KINDS: &str =
    "nfs nfs4 lustre gpfs beegfs ceph cifs smb3 afs panfs wekafs dvs pvfs2 9p virtiofs";
const PROBE_BYTES: u64 = 1 << 20;

/// Who else may be using a folder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sharing {
    Local,
    /// Other machines may, and they see this one's locks.
    WithLocks,
    /// Other machines may, and a lock may not reach them.
    Unguarded,
}

impl Sharing {
    /// `path` need not exist yet. Only Linux tells; elsewhere every folder counts as local.
    pub(crate) fn of(path: &Path) -> Sharing {
        let device = nearest(path, |path| fs::metadata(path)).map(|found| found.dev() as _);
        let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
        device.map_or(Sharing::Local, |device| {
            Sharing::among(&String::from_utf8_lossy(&mounts), &format!("{}:{}", major(device), minor(device)))
        })
    }

    fn among(mounts: &str, device: &str) -> Sharing {
        let line = mounts.lines().find(|line| line.split(' ').nth(2) == Some(device));
        let (_, about) = line.and_then(|line| line.split_once(" - ")).unwrap_or_default();
        let kind = about.split(' ').next().unwrap_or_default();
        let has = |option| about.split([' ', ',']).any(|word| word == option);
        match kind {
            "nfs" | "nfs4" if has("local_lock=none") && !has("nolock") => Sharing::WithLocks,
            "lustre" if has("flock") => Sharing::WithLocks,
            "ceph" => Sharing::WithLocks,
            "fuse.fuse-overlayfs" => Sharing::Local,
            _ if kind.split('.').next() == Some("fuse") => Sharing::Unguarded,
            _ if NETWORK_KINDS.split(' ').any(|known| known == kind) => Sharing::Unguarded,
            _ => Sharing::Local,
        }
    }
}

fn nearest<T>(path: &Path, ask: impl Fn(&Path) -> io::Result<T>) -> Option<T> {
    std::path::absolute(path).ok()?.ancestors().find_map(|path| ask(path).ok())
}

/// Whether other machines may have this folder too. It need not exist yet.
pub fn is_on_network(path: &Path) -> bool {
    Sharing::of(path) != Sharing::Local
}

/// False where locking a file in this folder fails, as on Lustre without `flock`.
pub fn has_locks(folder: &Path) -> bool {
    let tried = with_probe(folder, |file| Ok(file.try_lock()));
    !matches!(tried, Ok(Err(TryLockError::Error(_))))
}

/// Whether the user's quota leaves no room here. The disk's own figures do not show that.
pub fn is_over_quota(folder: &Path) -> bool {
    // NFS refuses only when the bytes are sent.
    let written =
        with_probe(folder, |file| super::allocate(file, PROBE_BYTES).and_then(|()| file.sync_data()));
    written.is_err_and(|error| error.kind() == ErrorKind::QuotaExceeded)
}

fn with_probe<T>(folder: &Path, try_out: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
    let path = folder.join(format!("probe-{:016x}", rand::random::<u64>()));
    let file = File::create_new(&path)?;
    fs::remove_file(path)?;
    try_out(&file)
}

/// Whether its filesystem is mounted so that no program there can run.
#[cfg(target_os = "linux")]
pub fn is_noexec(path: &Path) -> bool {
    let about = nearest(path, |path| Ok(rustix::fs::statvfs(path)?));
    about.is_some_and(|about| about.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC))
}

#[cfg(not(target_os = "linux"))]
pub fn is_noexec(_: &Path) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_trusted_only_where_the_mount_says_that_it_reaches_other_machines() {
        for (about, sharing) in [
            ("ext4 /dev/sda1 rw", Sharing::Local),
            ("fuseblk /dev/sdb1 rw", Sharing::Local),
            ("nfs4 fs:/home rw,vers=4.2,local_lock=none,addr=fs", Sharing::WithLocks),
            ("nfs fs:/home rw,vers=3,nolock,local_lock=all", Sharing::Unguarded),
            ("nfs fs:/home rw,vers=3,local_lock=flock", Sharing::Unguarded),
            ("lustre mgs@tcp:/work rw,flock,lazystatfs", Sharing::WithLocks),
            ("lustre mgs@tcp:/work rw,localflock", Sharing::Unguarded),
            ("gpfs home rw", Sharing::Unguarded),
            ("fuse.sshfs ana@fs: rw", Sharing::Unguarded),
        ] {
            let mounts = format!("20 1 0:5 / / rw - nfs x rw\n31 20 0:52 / /home rw shared:7 - {about}\n");
            assert_eq!(Sharing::among(&mounts, "0:52"), sharing, "{about}");
        }
        assert_eq!(Sharing::among("", "0:52"), Sharing::Local);
    }

    #[test]
    fn probes_find_an_ordinary_folder_fit_and_leave_nothing() {
        let folder = tempfile::tempdir().unwrap();
        assert!(has_locks(folder.path()) && !is_over_quota(folder.path()));
        assert!(!is_on_network(&folder.path().join("not/yet")));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
