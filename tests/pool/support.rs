//! Tasks that a test can hold and watch, and ways to do harm.

pub use crate::common::*;
pub use serde_json::{Value, json};
pub use std::fs;

use rand::{RngCore, SeedableRng};
use std::net::UdpSocket;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub const QUICK: [&str; 2] = ["--silence", "2s"];
/// Notes its start for [`Pool::starts`].
pub const NOTE: &str = r#"echo "$SAPWOOD_JOB $SAPWOOD_TASK $SAPWOOD_NODE $$" >> "$POOL/starts""#;
/// Waits for [`Pool::open_gate`].
pub const GATE: &str = r#"until [ -e "$POOL/gate" ]; do sleep 0.1; done"#;

#[derive(Debug)]
pub struct Start {
    pub job: String,
    pub task: u32,
    pub node: String,
    pub pid: i32,
}

impl Pool {
    /// A root that runs tasks itself.
    pub fn with_slots(slots: &str) -> Pool {
        Pool::start(&["--slots", slots])
    }

    /// Submits a script, with flags that have no spaces inside.
    #[track_caller]
    pub fn shell(&self, flags: &str, script: &str) -> String {
        self.submit(&shell_args(flags, script))
    }

    /// Submits tasks that note their start, wait at the gate and print their number.
    #[track_caller]
    pub fn gated(&self, flags: &str) -> String {
        self.shell(flags, &format!("{NOTE}; {GATE}; echo {{#}}"))
    }

    /// Runs a command whose words have no spaces inside.
    pub fn sh(&self, line: &str) -> Ran {
        self.run(&line.split_whitespace().collect::<Vec<_>>())
    }

    pub fn open_gate(&self) {
        fs::write(self.path("gate"), "").unwrap();
    }

    pub fn starts(&self) -> Vec<Start> {
        let parse = |line: &str| {
            let [job, task, node, pid] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            Some(Start {
                job: job.into(),
                task: task.parse().ok()?,
                node: node.into(),
                pid: pid.parse().ok()?,
            })
        };
        fs::read_to_string(self.path("starts")).unwrap_or_default().lines().filter_map(parse).collect()
    }

    #[track_caller]
    pub fn until_started(&self, tasks: usize) -> Vec<Start> {
        wait_for(&format!("{tasks} tasks start"), || Some(self.starts()).filter(|all| all.len() >= tasks))
    }

    #[track_caller]
    pub fn assert_each_ran_once(&self, tasks: u32) {
        let mut started: Vec<u32> = self.starts().iter().map(|start| start.task).collect();
        started.sort_unstable();
        assert_eq!(started, Vec::from_iter(1..=tasks));
    }

    #[track_caller]
    pub fn succeeds(&self, job: &str) -> Value {
        self.run(&["wait", job, "--json"]).exits(0).json()
    }

    #[track_caller]
    pub fn log(&self, job: &str) -> String {
        self.run(&["log", job]).exits(0).stdout
    }

    /// Waits until the job's reason or one of its notes holds the text.
    #[track_caller]
    pub fn until_told(&self, job: &str, text: &str) -> String {
        let status = || self.run(&["status", job]).exits(0).stdout;
        wait_for(&format!("the status says `{text}`"), || Some(status()).filter(|said| said.contains(text)))
    }

    pub fn root_log(&self) -> String {
        fs::read_to_string(self.path("root.log")).unwrap()
    }
}

pub fn shell_args<'a>(flags: &'a str, script: &'a str) -> Vec<&'a str> {
    flags.split_whitespace().chain(["--shell", "--", script]).collect()
}

pub fn stdout_of(process: &mut Process) -> String {
    std::io::read_to_string(process.child.stdout.take().unwrap()).unwrap()
}

/// One to a line, from 1.
pub fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

pub fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut block = vec![0; size.min(99_991)];
    rand::rngs::SmallRng::seed_from_u64(seed).fill_bytes(&mut block);
    let mut bytes = block.repeat(size.div_ceil(block.len()));
    bytes.truncate(size);
    bytes
}

/// The stored files of a root's or a node's folder, with their sizes.
pub fn blobs(state: &Path) -> Vec<(PathBuf, u64)> {
    let files = fs::read_dir(state.join("blobs/blobs")).unwrap().flatten();
    files.filter_map(|file| Some((file.path(), file.metadata().ok()?.len()))).collect()
}

pub fn overwrite(path: &Path, offset: u64, bytes: &[u8]) {
    fs::File::options().write(true).open(path).unwrap().write_all_at(bytes, offset).unwrap();
}

/// Changes a few bytes of the stored file of this size.
pub fn damage_blob(state: &Path, size: usize) {
    let (path, _) = blobs(state).into_iter().find(|(_, found)| *found == size as u64).unwrap();
    overwrite(&path, size as u64 / 2, b"damage");
}

/// What a [`Cable`] does once it has carried its bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    Breaks,
    ChangesAddress,
}

/// Carries one node's packets to its parent and back.
pub struct Cable {
    pub address: String,
    is_due: Arc<AtomicBool>,
}

impl Cable {
    pub fn lay(parent: String, bytes: usize, then: Then) -> Cable {
        let bind = || {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            socket.set_nonblocking(true).unwrap();
            socket
        };
        let (near, mut far, is_due) = (bind(), bind(), Arc::new(AtomicBool::new(false)));
        let cable = Cable { address: near.local_addr().unwrap().to_string(), is_due: is_due.clone() };
        std::thread::spawn(move || {
            let (mut packet, mut child, mut carried) = ([0; 65_536], None, 0);
            while Arc::strong_count(&is_due) > 1 {
                let before = carried;
                if let Ok((size, from)) = near.recv_from(&mut packet) {
                    (child, carried) = (Some(from), carried + size);
                    let _ = far.send_to(&packet[..size], &parent);
                }
                if let (Ok(size), Some(child)) = (far.recv(&mut packet), child) {
                    carried += size;
                    let _ = near.send_to(&packet[..size], child);
                }
                if carried >= bytes && !is_due.swap(true, Ordering::Relaxed) {
                    match then {
                        Then::Breaks => return,
                        Then::ChangesAddress => far = bind(),
                    }
                }
                if carried == before {
                    std::thread::sleep(Duration::from_millis(1));
                }
            }
        });
        cable
    }

    pub fn has_carried_its_bytes(&self) -> bool {
        self.is_due.load(Ordering::Relaxed)
    }
}
