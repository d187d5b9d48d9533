//! What the kernel says of the memory of the machine, and of the cgroups that hold the node. It only reads.

use crate::runner::detect::detect_slots;
use sapwood_protocol::{MEMORY, WHOLE};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const MARGIN_MAX: u64 = 1 << 30;
/// A task that ends of SIGKILL this soon after a kill by the kernel is taken for its victim.
const KILL_WINDOW: Duration = Duration::from_secs(2);

/// What the files of a cgroup are called.
struct Version {
    controllers: &'static str,
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// In `memory.stat`: what the usage includes and the kernel can drop.
    droppable: [&'static str; 3],
    /// Has a line `oom_kill`.
    events: &'static str,
}

const V1: Version = Version {
    controllers: "memory",
    mount: "/sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    droppable: ["total_active_file", "total_inactive_file", "slab_reclaimable"],
    events: "memory.oom_control",
};
const V2: Version = Version {
    controllers: "",
    mount: "/sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    droppable: ["active_file", "inactive_file", "slab_reclaimable"],
    events: "memory.events",
};

/// A process may have a name that is not UTF-8.
pub fn read_text(path: impl AsRef<Path>) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The number on the line that starts with this word, in bytes if it has a unit.
pub fn figure(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([' ', '\t']))?;
    let mut words = rest.split_whitespace();
    let number: u64 = words.next()?.parse().ok()?;
    Some(if words.next() == Some("kB") { number.saturating_mul(1024) } else { number })
}

fn own_cgroup(version: &Version) -> Option<PathBuf> {
    read_text("/proc/self/cgroup")?.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        (controllers == version.controllers).then(|| PathBuf::from(format!("{}{group}", version.mount)))
    })
}

pub fn own_unified_cgroup() -> Option<PathBuf> {
    own_cgroup(&V2)
}

/// The node's cgroup and those above it, of either version.
fn enclosing_cgroups() -> impl Iterator<Item = (PathBuf, &'static Version)> {
    [&V1, &V2].into_iter().flat_map(|version| {
        let first = own_cgroup(version);
        std::iter::successors(first, |group| Some(group.parent()?.to_owned()))
            .take_while(|group| group.starts_with(version.mount))
            .map(move |group| (group, version))
    })
}

/// How near to a limit is too near.
fn margin(limit: u64) -> u64 {
    (limit / 16).min(MARGIN_MAX)
}

/// What tasks may take of the machine, the cgroup and the allocation, if nothing else runs there.
pub fn granted() -> u64 {
    match detect_slots().0.get(MEMORY) / WHOLE {
        0 => u64::MAX,
        limit => limit - margin(limit),
    }
}

/// The cgroups that have a limit.
pub struct Gauges(Vec<(PathBuf, &'static Version)>);

impl Gauges {
    pub fn find() -> Gauges {
        Gauges(enclosing_cgroups().filter(|(group, version)| cgroup_room(group, version).is_some()).collect())
    }

    /// For each limit, what may still be taken before it is too near.
    pub fn rooms(&self) -> impl Iterator<Item = i128> {
        let machine = read_text("/proc/meminfo").and_then(|text| machine_room(&text));
        self.0.iter().filter_map(|(group, version)| cgroup_room(group, version)).chain(machine)
    }
}

fn machine_room(meminfo: &str) -> Option<i128> {
    let free = figure(meminfo, "MemAvailable:")? + figure(meminfo, "SwapFree:").unwrap_or(0);
    Some(i128::from(free) - i128::from(margin(figure(meminfo, "MemTotal:")?)))
}

fn cgroup_room(group: &Path, version: &Version) -> Option<i128> {
    let number = |file| read_text(group.join(file))?.trim().parse::<u64>().ok();
    // For no limit, version 1 gives a huge number.
    let limit = number(version.limit).filter(|limit| *limit < 1 << 60)?;
    let (usage, stat) = (number(version.usage)?, read_text(group.join("memory.stat"))?);
    let droppable: u64 = version.droppable.iter().filter_map(|name| figure(&stat, name)).sum();
    Some(i128::from(limit - margin(limit)) - i128::from(usage.saturating_sub(droppable)))
}

/// How many processes the kernel has killed for memory, as near to the node as it counts them.
#[derive(Default)]
pub struct KernelKills {
    file: Option<PathBuf>,
    last: Option<(Instant, u64)>,
    rose_at: Option<Instant>,
}

impl KernelKills {
    pub fn read(&mut self) {
        let count_in = |file: &PathBuf| figure(&read_text(file)?, "oom_kill");
        let nearest = || {
            let mut files = enclosing_cgroups().map(|(group, version)| group.join(version.events));
            files.find(|file| count_in(file).is_some()).unwrap_or("/proc/vmstat".into())
        };
        let Some(count) = count_in(self.file.get_or_insert_with(nearest)) else { return };
        let before = self.last.replace((Instant::now(), count));
        if before.is_some_and(|(at, before)| count > before && at.elapsed() < KILL_WINDOW) {
            self.rose_at = Some(Instant::now());
        }
    }

    pub fn has_just_risen(&mut self) -> bool {
        self.read();
        self.rose_at.is_some_and(|at| at.elapsed() < KILL_WINDOW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroups_room_leaves_out_a_margin_and_counts_cached_files_as_free() {
        let group = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(group.path().join(name), text).unwrap();
        write("memory.stat", "anon 900\nactive_file 200\ninactive_file 300\ntotal_inactive_file 50\n");
        for (version, unlimited, room) in [(&V2, "max\n", 400), (&V1, "9223372036854771712\n", -50)] {
            write(version.usage, "1600\n");
            write(version.limit, unlimited);
            assert_eq!(cgroup_room(group.path(), version), None);
            write(version.limit, "1600\n");
            assert_eq!(cgroup_room(group.path(), version), Some(room));
        }
    }

    #[test]
    fn the_machines_room_includes_swap() {
        let meminfo = "MemTotal:  1600 kB\nMemFree:  5 kB\nMemAvailable:  70 kB\nSwapFree:  20 kB\n";
        assert_eq!(machine_room(meminfo), Some(-10 * 1024));
    }

    #[test]
    fn only_a_new_kill_by_the_kernel_counts() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("memory.oom_control");
        let mut kills = KernelKills { file: Some(file.clone()), ..KernelKills::default() };
        for (count, has_risen) in [(7, false), (7, false), (8, true)] {
            fs::write(&file, format!("oom_kill_disable 0\noom_kill {count}\n")).unwrap();
            assert_eq!(kills.has_just_risen(), has_risen);
        }
    }
}
