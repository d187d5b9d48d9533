//! A small process that ends a node's tasks when the node dies, even of SIGKILL.
//!
//! It is a shell asleep on a pipe that only the node can write. The node keeps its tasks' process groups in a
//! nameless file, which the shell reads when the pipe closes; so it never wakes for a task.

use super::scratch::Scratch;
use super::workspace::Workspace;
use crate::store::lock;
use rustix::process::Pid;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The table is its stdout. `$1` is the start of the mark, which finds processes that left their group.
/// `$2` holds the tasks' temporary folders.
const SCRIPT: &str = r#"trap '' HUP INT QUIT TERM; read -r _
while read -r group; do [ -z "$group" ] || kill -s KILL -- "-$group"; done <&1
for _ in 1 2 3; do
  found=$(LC_ALL=C grep -lsF -e "$1" /proc/[0-9]*/environ); [ -n "$found" ] || break
  for file in $found; do file=${file#/proc/}; kill -s KILL "${file%/environ}"; done
done
rm -rf -- "$2""#;
const ROW_BYTES: usize = 16;
const DISMISS_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Guardian(Mutex<Option<Watch>>);

struct Watch {
    shell: Child,
    table: File,
    rows: usize,
    free_rows: Vec<usize>,
}

impl Watch {
    fn write(&self, row: usize, text: &str) {
        let line = format!("{text:<0$}\n", ROW_BYTES - 1);
        if let Err(error) = self.table.write_all_at(line.as_bytes(), (row * ROW_BYTES) as u64) {
            tracing::warn!("cannot record a task's process group: {error}");
        }
    }
}

impl Guardian {
    /// Does nothing if it has started.
    pub fn start(&self, workspace: &Workspace, mark_prefix: &str) -> io::Result<()> {
        let mut watch = lock(&self.0);
        if watch.is_none() {
            let table = nameless_file(&workspace.scratch)?;
            let shell = Command::new("/bin/sh")
                .args(["-c", SCRIPT, "guardian", mark_prefix])
                .arg(workspace.temporary.root())
                .env_remove(super::marks::MARK)
                .current_dir("/")
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(table.try_clone()?)
                .stderr(Stdio::null())
                .spawn()?;
            *watch = Some(Watch { shell, table, rows: 0, free_rows: Vec::new() });
        }
        Ok(())
    }

    /// Returns the row to give to [`Guardian::forget`].
    pub fn watch(&self, group: Pid) -> Option<usize> {
        let mut watch = lock(&self.0);
        let watch = watch.as_mut()?;
        let row = watch.free_rows.pop().unwrap_or(watch.rows);
        watch.rows = watch.rows.max(row + 1);
        watch.write(row, &group.as_raw_pid().to_string());
        Some(row)
    }

    /// Call it before the group's leader is reaped, since its number is free from then on.
    pub fn forget(&self, row: usize) {
        if let Some(watch) = lock(&self.0).as_mut() {
            watch.write(row, "");
            watch.free_rows.push(row);
        }
    }

    /// Lets it end whatever is left, and waits for that.
    pub fn dismiss(&self) {
        let Some(Watch { mut shell, .. }) = lock(&self.0).take() else { return };
        drop(shell.stdin.take());
        let began = Instant::now();
        while matches!(shell.try_wait(), Ok(None)) && began.elapsed() < DISMISS_WAIT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn nameless_file(scratch: &Scratch) -> io::Result<File> {
    // In memory, it works on a full disk too.
    #[cfg(target_os = "linux")]
    if let Ok(memory) = rustix::fs::memfd_create("sapwood-groups", rustix::fs::MemfdFlags::CLOEXEC) {
        return Ok(memory.into());
    }
    let path = scratch.fresh_path();
    let file = File::create_new(&path)?;
    fs::remove_file(path).map(|()| file)
}
