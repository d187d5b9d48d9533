//! What every launcher needs of the system: signals, waiting, folders and this binary.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use sapwood_protocol::text::printable;

const TAIL_BYTES: u64 = 2000;
const TAIL_LINES: usize = 4;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on, a signal to stop only sets [`interrupted`].
pub fn catch_signals() -> std::io::Result<()> {
    crate::signals::on_stop(|_| INTERRUPTED.store(true, Ordering::Relaxed))
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Asks until there is an answer or the time is up: often at first, then five times a second.
pub fn wait_for<T>(limit: Duration, mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let answer = ask();
        if answer.is_some() || start.elapsed() >= limit {
            return answer;
        }
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future))
}

/// A private folder under the user's XDG state, made if need be.
pub fn launch_folder(name: &str) -> Result<PathBuf> {
    private_folder(sapwood_node::state_root().join("launch").join(name))
}

pub fn private_folder(path: PathBuf) -> Result<PathBuf> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
    made.and_then(|()| std::path::absolute(&path))
        .with_context(|| format!("cannot create {}", path.display()))
}

/// Private, and removed when dropped.
pub fn temporary_folder_in(parent: &Path) -> Result<tempfile::TempDir> {
    let made = tempfile::Builder::new()
        .prefix("sapwood-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(parent);
    made.with_context(|| format!("cannot make a folder in {}", parent.display()))
}

pub fn this_binary() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find sapwood's own binary")
}

/// Names a copy of a file by its content.
pub fn fingerprint(path: &Path) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    let read = File::open(path).and_then(|file| hasher.update_reader(file).map(drop));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(hasher.finalize().to_hex()[..16].to_owned())
}

/// The last few lines of a log, as one line.
pub fn tail(mut log: &File) -> String {
    let mut bytes = Vec::new();
    let start = log.metadata().map_or(0, |about| about.len().saturating_sub(TAIL_BYTES));
    let _ = log.seek(SeekFrom::Start(start)).and_then(|_| log.read_to_end(&mut bytes)); // then there is no tail
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    printable(&lines[lines.len().saturating_sub(TAIL_LINES)..].join("; ")).into_owned()
}

/// A time as another sapwood's command line takes it.
pub fn time_argument(time: Duration) -> String {
    format!("{}ms", time.as_millis())
}

/// Kills the group that a child leads, and reaps the child. It must not have been reaped yet, or the id may be another's.
pub fn kill_group(leader: &mut Child) -> std::io::Result<ExitStatus> {
    let _ = kill_process_group(Pid::from_child(leader), Signal::KILL); // they may all have ended
    leader.wait()
}
