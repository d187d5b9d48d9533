//! What one task's processes hold together.
//!
//! Pages of files do not count, since the kernel can drop them, and a page that processes share counts once.
//! To learn what is shared the kernel must walk every page, so that is asked less often.

use super::gauges::{figure, read_text};
use rustix::process::Pid;
use std::time::{Duration, Instant};

/// What is shared is measured again after this many times as long as it took.
const REST: u32 = 50;

#[derive(Default)]
pub struct Usage {
    processes: Vec<Pid>,
    /// Each process that has memory of its own, with its size.
    sizes: Vec<(Pid, u64)>,
    /// How much the sum of the sizes counts more than once.
    shared: u64,
    /// When that was measured, and how long it took.
    measured: Option<(Instant, Duration)>,
    is_exact: bool,
}

struct Status {
    parent: Option<u64>,
    is_blocked: bool,
    address_space: Option<u64>,
    size: u64,
}

impl Usage {
    pub fn bytes(&self) -> u64 {
        self.sum().saturating_sub(self.shared)
    }

    pub fn processes(&self) -> &[Pid] {
        &self.processes
    }

    fn sum(&self) -> u64 {
        self.sizes.iter().map(|(_, size)| size).sum()
    }

    pub fn update(&mut self, processes: Vec<Pid>) {
        let statuses: Vec<_> = processes.iter().filter_map(|pid| Some((*pid, status(*pid)?))).collect();
        // Between `vfork` and `exec`, a child shows the memory of its parent, which waits.
        let blocked: Vec<_> = statuses.iter().filter(|(_, status)| status.is_blocked).collect();
        let is_borrowed = |child: &Status| {
            blocked.iter().any(|(pid, parent)| {
                child.parent == Some(pid.as_raw_pid() as u64) && child.address_space == parent.address_space
            })
        };
        let own = statuses.iter().filter(|(_, status)| status.size > 0 && !is_borrowed(status));
        let sizes: Vec<_> = own.map(|(pid, status)| (*pid, status.size)).collect();
        let are_the_same = sizes.iter().map(|(pid, _)| pid).eq(self.sizes.iter().map(|(pid, _)| pid));
        (self.processes, self.sizes, self.is_exact) = (processes, sizes, false);
        if !are_the_same || self.measured.is_none_or(|(at, took)| at.elapsed() >= took * REST) {
            self.make_exact();
        }
    }

    pub fn make_exact(&mut self) {
        if std::mem::replace(&mut self.is_exact, true) {
            return;
        }
        let began = Instant::now();
        let others_part = |(pid, size): &(Pid, u64)| size.saturating_sub(share_of(*pid).unwrap_or(*size));
        self.shared = if self.sizes.len() > 1 { self.sizes.iter().map(others_part).sum() } else { 0 };
        self.measured = Some((Instant::now(), began.elapsed()));
    }
}

fn status(pid: Pid) -> Option<Status> {
    let text = read_text(format!("/proc/{pid}/status"))?;
    Some(Status {
        parent: figure(&text, "PPid:"),
        is_blocked: text.contains("\nState:\tD"),
        address_space: figure(&text, "VmSize:"),
        size: figure(&text, "RssAnon:")? + figure(&text, "RssShmem:")?,
    })
}

/// With each shared page divided among its users.
fn share_of(pid: Pid) -> Option<u64> {
    let Some(text) = read_text(format!("/proc/{pid}/smaps_rollup")) else {
        // It has just ended and left its pages to the others; or else the kernel does not tell us.
        return status(pid).is_none().then_some(0);
    };
    // Before Linux 5.3 there is only the figure that includes files.
    let apart = figure(&text, "Pss_Anon:").zip(figure(&text, "Pss_Shmem:"));
    apart.map(|(private, shared)| private + shared).or_else(|| figure(&text, "Pss:"))
}
