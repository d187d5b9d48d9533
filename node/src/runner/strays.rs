//! Finds processes that left their task's process group, by a mark that they inherit in their environment.
//!
//! It reads `/proc`, so it finds none on systems without it.

use crate::store::lock;
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

pub const MARK: &str = "SAPWOOD_MARK";

pub struct Strays {
    /// How the mark of each of this node's processes starts; a number follows.
    prefix: String,
    marks: AtomicU64,
    /// When the last search began, and what it found.
    last: Mutex<Option<(Instant, Vec<Marked>)>>,
}

struct Marked {
    pid: libc::pid_t,
    mark: u64,
}

impl Strays {
    pub fn new(token: &str) -> Strays {
        Strays { prefix: format!("{MARK}={token}-"), marks: AtomicU64::new(0), last: Mutex::default() }
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn new_mark(&self) -> u64 {
        self.marks.fetch_add(1, Ordering::Relaxed)
    }

    /// Signals the strays of one task, given as its mark and its group, or else every marked process.
    /// Tasks that are stopped together share any search that began after they `asked`.
    pub fn signal(&self, task: Option<(u64, libc::pid_t)>, signal: i32, asked: Instant) {
        let mut last = lock(&self.last);
        last.take_if(|(began, _)| *began < asked);
        let (_, found) = last.get_or_insert_with(|| (Instant::now(), self.search()));
        for process in found {
            // SAFETY: these calls take no memory.
            unsafe {
                if task
                    .is_none_or(|(mark, group)| process.mark == mark && libc::getpgid(process.pid) != group)
                {
                    libc::kill(process.pid, signal);
                }
            }
        }
    }

    fn search(&self) -> Vec<Marked> {
        let marked = |entry: fs::DirEntry| {
            let pid =
                entry.file_name().to_str()?.parse().ok().filter(|pid| *pid != std::process::id() as i32)?;
            let environment = fs::read(entry.path().join("environ")).ok()?;
            let mark =
                environment.split(|byte| *byte == 0).find_map(|v| v.strip_prefix(self.prefix.as_bytes()))?;
            Some(Marked { pid, mark: str::from_utf8(mark).ok()?.parse().ok()? })
        };
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(marked).collect()
    }
}
