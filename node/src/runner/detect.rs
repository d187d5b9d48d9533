//! What this process may use of its machine.

use rustix::fs::{Access, access};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sapwood_protocol::{GPU, MEMORY, Slots, WHOLE};
use std::fs;
use std::path::Path;

/// Tasks inherit the limit, and some programs close every possible descriptor as they start.
const FILE_LIMIT_WANTED: u64 = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };

pub(super) const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub(super) const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub(super) const HIP: &str = "HIP_VISIBLE_DEVICES";

/// The cores, memory and GPUs that this process may use, and the GPUs' ids.
pub fn detect_slots() -> (Slots, Vec<String>) {
    let variable = |name: &str| std::env::var(name).ok();
    // This heeds the affinity mask and the cgroup's quota.
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    let memory = physical_memory().into_iter().chain(cgroup_memory()).min();
    let gpus = match amd_gpus() {
        Some(gpus) => gpus,
        None => variable(CUDA).map_or_else(nvidia_devices, |list| listed_gpus(&list)),
    };
    (offer(cores, memory, gpus.len(), |name| variable(name)?.trim().parse().ok()), gpus)
}

fn offer(cores: u64, memory: Option<u64>, gpus: usize, slurm: impl Fn(&str) -> Option<u64>) -> Slots {
    // To Slurm, 0 means all that there is.
    let slurm = |name| slurm(name).filter(|amount| *amount > 0);
    let cores = slurm("SLURM_CPUS_ON_NODE").map_or(cores, |granted| granted.min(cores));
    let granted_mib =
        slurm("SLURM_MEM_PER_NODE").or_else(|| Some(slurm("SLURM_MEM_PER_CPU")?.saturating_mul(cores)));
    let mut slots = Slots::cpus(cores);
    if let Some(bytes) = memory.into_iter().chain(granted_mib.map(|mib| mib.saturating_mul(1 << 20))).min() {
        slots.set(MEMORY, bytes.saturating_mul(WHOLE));
    }
    if gpus > 0 {
        slots.set(GPU, gpus as u64 * WHOLE);
    }
    slots
}

fn physical_memory() -> Option<u64> {
    // rustix tells this on Linux alone.
    // SAFETY: the call takes no memory.
    let setting = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    setting(libc::_SC_PHYS_PAGES)?.checked_mul(setting(libc::_SC_PAGESIZE)?)
}

/// The tightest limit on this process's cgroup and those above it.
fn cgroup_memory() -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| fs::read_to_string(format!("{mount}{}/{file}", group.display())).ok();
        Path::new(group).ancestors().filter_map(|group| read(group)?.trim().parse::<u64>().ok()).min()
    };
    fs::read_to_string("/proc/self/cgroup").ok()?.lines().filter_map(limit).min()
}

/// Like CUDA, stops at the first entry that names no device, such as `-1` or Slurm's `NoDevFiles`.
fn listed_gpus(list: &str) -> Vec<String> {
    let is_device = |id: &&str| id.parse::<u32>().is_ok() || id.starts_with("GPU-") || id.starts_with("MIG-");
    list.split(',').map(str::trim).take_while(is_device).map(str::to_owned).collect()
}

/// The AMD GPUs that the environment names. `/dev` is no guide, as it shows a laptop's graphics too.
pub(super) fn amd_gpus() -> Option<Vec<String>> {
    let has_only_amd = Path::new("/dev/kfd").exists() && !Path::new("/dev/nvidiactl").exists();
    listed_amd_gpus(has_only_amd, |name| Some(listed_gpus(&std::env::var(name).ok()?)))
}

fn listed_amd_gpus(has_only_amd: bool, list: impl Fn(&str) -> Option<Vec<String>>) -> Option<Vec<String>> {
    // Slurm sets the variables of every maker, unless it is told whose GPUs it has.
    if list(CUDA).is_some() && !has_only_amd {
        return None;
    }
    let Some(outer) = list(ROCR) else { return list(HIP) };
    // These count within ROCR's list, except where Slurm has put the same numbers in all.
    let inner = list(HIP).or_else(|| list(CUDA));
    let pick = |place: &String| outer.get(place.parse::<usize>().ok()?).cloned();
    Some(inner.and_then(|inner| inner.iter().map(pick).collect()).unwrap_or(outer))
}

/// CUDA numbers the devices that it can open from 0, whatever their files are called.
fn nvidia_devices() -> Vec<String> {
    let is_gpu = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        name.to_str()
            .and_then(|name| name.strip_prefix("nvidia"))
            .is_some_and(|rest| rest.parse::<u32>().is_ok())
    };
    // Opening a device can take a second while its driver wakes it, so ask only whether we may.
    let allowed = |entry: &fs::DirEntry| access(entry.path(), Access::READ_OK | Access::WRITE_OK).is_ok();
    let count = fs::read_dir("/dev").into_iter().flatten().flatten().filter(is_gpu).filter(allowed).count();
    (0..count).map(|index| index.to_string()).collect()
}

pub(super) fn file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Allows this process more open files, as far as it may. Call it before a runner starts.
pub fn raise_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(FILE_LIMIT_WANTED);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: current.map(|now| now.max(wanted)), maximum });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_listed_gpus_are_offered() {
        assert_eq!(listed_gpus("2, 5"), ["2", "5"]);
        assert_eq!(listed_gpus("GPU-8f,-1,3"), ["GPU-8f"]);
        assert!(listed_gpus("").is_empty() && listed_gpus("NoDevFiles").is_empty());
    }

    #[test]
    fn amd_gpus_are_those_that_every_variable_lets_through() {
        let amd = |has_only_amd, set: &[(&str, &str)]| {
            let list = |name: &str| Some(listed_gpus(set.iter().find(|(known, _)| *known == name)?.1));
            listed_amd_gpus(has_only_amd, list).map(|gpus| gpus.join(","))
        };
        assert_eq!(amd(false, &[(ROCR, "2,GPU-4b")]).unwrap(), "2,GPU-4b");
        assert_eq!(amd(true, &[(ROCR, "2,5"), (HIP, "1")]).unwrap(), "5");
        assert_eq!(amd(true, &[(ROCR, "1,2"), (CUDA, "1,2")]).unwrap(), "1,2");
        assert_eq!(amd(true, &[(HIP, "3")]).unwrap(), "3");
        assert_eq!([amd(false, &[(ROCR, "1"), (CUDA, "1")]), amd(true, &[])], [None, None]);
    }

    #[test]
    fn slurm_narrows_the_offer_and_never_widens_it() {
        let with = |set: &[(&str, u64)]| {
            let slots = offer(16, Some(64 << 30), 0, |name| {
                set.iter().find(|(known, _)| *known == name).map(|v| v.1)
            });
            (slots.get("cpu") / WHOLE, (slots.get(MEMORY) / WHOLE) >> 30)
        };
        assert_eq!(with(&[("SLURM_CPUS_ON_NODE", 4), ("SLURM_MEM_PER_CPU", 2048)]), (4, 8));
        assert_eq!(with(&[("SLURM_CPUS_ON_NODE", 40), ("SLURM_MEM_PER_NODE", 0)]), (16, 64));
    }
}
