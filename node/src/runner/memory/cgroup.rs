//! A cgroup for each task that has a limit, so that the kernel holds it to that limit exactly.
//!
//! Only where a cgroup of version 2, with the memory controller, has been handed to the node alone.

use super::gauges::{figure, own_unified_cgroup, read_text};
use crate::store::lock;
use rustix::process::{geteuid, getpid};
use sapwood_protocol::End;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

pub struct Cgroups {
    root: PathBuf,
    /// Those whose processes had not all ended yet when they were to be removed.
    emptying: Arc<Mutex<Vec<PathBuf>>>,
}

/// Whatever is left in it is killed when it is dropped.
pub struct TaskCgroup {
    path: PathBuf,
    limit: u64,
    emptying: Arc<Mutex<Vec<PathBuf>>>,
}

impl Cgroups {
    pub fn delegated() -> Option<Cgroups> {
        Cgroups::take_over(own_unified_cgroup().filter(|group| is_handed_over(group))?)
    }

    fn take_over(root: PathBuf) -> Option<Cgroups> {
        let own = getpid().to_string();
        if !read_text(root.join("cgroup.controllers"))?.split_whitespace().any(|name| name == "memory")
            || read_text(root.join("cgroup.procs"))?.trim() != own
        {
            return None;
        }
        // A cgroup that shares out memory can hold no process itself.
        let divided = fs::create_dir_all(root.join("node"))
            .and_then(|()| fs::write(root.join("node/cgroup.procs"), own))
            .and_then(|()| fs::write(root.join("cgroup.subtree_control"), "+memory"));
        divided
            .inspect_err(|error| tracing::warn!("cannot use the cgroup {}: {error}", root.display()))
            .ok()?;
        Some(Cgroups { root, emptying: Arc::default() })
    }

    /// A task that gets none is still watched.
    pub fn make(&self, mark: u64, limit: u64) -> Option<TaskCgroup> {
        lock(&self.emptying).retain(|path| is_still_busy(path));
        let path = self.root.join(format!("task-{mark}"));
        fs::create_dir(&path).ok()?;
        let group = TaskCgroup { path, limit, emptying: self.emptying.clone() };
        fs::write(group.path.join("memory.max"), limit.to_string()).ok()?;
        // Not every kernel has these.
        let _ = fs::write(group.path.join("memory.swap.max"), "0");
        let _ = fs::write(group.path.join("memory.oom.group"), "1");
        Some(group)
    }
}

/// systemd marks such a cgroup. Without the mark, it must be the first on its path that is the user's.
fn is_handed_over(group: &Path) -> bool {
    let is_marked = |name: &&str| {
        let mut value = [0];
        rustix::fs::getxattr(group, *name, &mut value[..]).is_ok() && value == *b"1"
    };
    let is_ours = |path: &Path| fs::metadata(path).is_ok_and(|folder| folder.uid() == geteuid().as_raw());
    ["user.delegate", "trusted.delegate"].iter().any(is_marked)
        || is_ours(group) && group.parent().is_some_and(|parent| !is_ours(parent))
}

/// Tries to remove it.
fn is_still_busy(group: &Path) -> bool {
    fs::remove_dir(group).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy)
}

impl TaskCgroup {
    /// Makes the command start inside it.
    pub fn enclose(&self, command: &mut Command) -> io::Result<()> {
        let members = File::create(self.path.join("cgroup.procs"))?;
        // std cannot start a process in a cgroup. To the kernel, 0 is the writer.
        // SAFETY: between `fork` and `exec` this makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || (&members).write(b"0").map(drop)) };
        Ok(())
    }

    /// The task's end, if the kernel killed it.
    pub fn verdict(&self, peak: u64) -> Option<End> {
        let (events, limit) = (read_text(self.path.join("memory.events"))?, self.limit);
        match (figure(&events, "oom_kill")?, figure(&events, "oom")?) {
            (0, _) => None,
            (_, 0) => Some(End::CrowdedOut { peak }),
            _ => Some(End::OverMemory { peak: peak.max(limit), limit }),
        }
    }
}

impl Drop for TaskCgroup {
    fn drop(&mut self) {
        if is_still_busy(&self.path) {
            let _ = fs::write(self.path.join("cgroup.kill"), "1");
            lock(&self.emptying).push(std::mem::take(&mut self.path));
        }
    }
}

/// Against a folder of plain files: they show what is read and written, and not what a kernel makes of it.
#[cfg(test)]
mod tests {
    use super::*;

    fn group_with(controllers: &str, members: &str) -> tempfile::TempDir {
        let group = tempfile::tempdir().unwrap();
        fs::write(group.path().join("cgroup.controllers"), controllers).unwrap();
        fs::write(group.path().join("cgroup.procs"), members).unwrap();
        group
    }

    #[test]
    fn a_cgroup_that_is_not_the_nodes_alone_is_left_as_it_is() {
        let own = format!("{}\n", getpid());
        for group in [group_with("cpu pids\n", &own), group_with("memory\n", &format!("1\n{own}"))] {
            assert!(Cgroups::take_over(group.path().to_owned()).is_none());
            assert_eq!(fs::read_dir(group.path()).unwrap().count(), 2);
            fs::create_dir(group.path().join("inner")).unwrap();
            assert!(!is_handed_over(&group.path().join("inner")));
        }
    }

    #[test]
    fn a_task_starts_in_a_cgroup_with_its_limit_and_the_kernels_kill_is_read_from_it() {
        let group = group_with("cpu memory\n", &format!("{}\n", getpid()));
        let task = Cgroups::take_over(group.path().to_owned()).unwrap().make(3, 5000).unwrap();
        let mut command = Command::new("true");
        task.enclose(&mut command).unwrap();
        assert!(command.status().unwrap().success());
        let files =
            ["node/cgroup.procs", "cgroup.subtree_control", "task-3/memory.max", "task-3/cgroup.procs"];
        let written = files.map(|file| fs::read_to_string(group.path().join(file)).unwrap());
        assert_eq!(written, [&getpid().to_string(), "+memory", "5000", "0"]);
        for (events, end) in [
            ("max 9\noom 0\noom_kill 0\n", None),
            ("oom 0\noom_kill 1\n", Some(End::CrowdedOut { peak: 40 })),
            ("oom 1\noom_kill 2\n", Some(End::OverMemory { peak: 5000, limit: 5000 })),
        ] {
            fs::write(group.path().join("task-3/memory.events"), events).unwrap();
            assert_eq!(task.verdict(40), end);
        }
    }
}
