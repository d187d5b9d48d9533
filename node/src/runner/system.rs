//! Waiting for a process, and the signals that it starts with.

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use sapwood_protocol::End;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

pub struct Exit {
    pub end: End,
    pub cpu: Duration,
    pub peak_memory: u64,
}

/// A descriptor that is readable once the process has ended. Linux has them since 5.3.
#[cfg(target_os = "linux")]
pub fn exit_descriptor(pid: Pid) -> Option<OwnedFd> {
    rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).ok()
}

#[cfg(not(target_os = "linux"))]
pub fn exit_descriptor(_: Pid) -> Option<OwnedFd> {
    None
}

/// Leaves the process unreaped, so that its number still names its group.
pub fn has_ended(pid: Pid) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::Pid(pid), options), Ok(None))
}

/// Does not wait: the process should have ended.
pub fn reap(pid: Pid) -> Exit {
    let mut status = 0;
    // Neither std nor rustix gives a process's resource usage.
    // SAFETY: all zeroes is a valid `rusage`, and both pointers outlive the call.
    let (reaped, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(pid.as_raw_pid(), &mut status, libc::WNOHANG, &mut usage), usage)
    };
    let status = (reaped == pid.as_raw_pid()).then(|| ExitStatus::from_raw(status));
    let end =
        status.and_then(|status| status.code().map(End::Exited).or(status.signal().map(End::Signalled)));
    let end = end.unwrap_or_else(|| End::NodeFault("the task's exit status was lost".to_owned()));
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    Exit { end, cpu: time(usage.ru_utime) + time(usage.ru_stime), peak_memory: usage.ru_maxrss as u64 * unit }
}

/// Whatever started the node may have left signals ignored, as a shell does for a command in the background.
/// Tasks would inherit that, and with SIGCHLD ignored the system throws exit statuses away. A handler that
/// does nothing is the same to the node, and is not inherited. SIGHUP stays as `nohup` left it.
pub fn stop_ignoring_signals() {
    extern "C" fn do_nothing(_: libc::c_int) {}
    let handler = do_nothing as extern "C" fn(libc::c_int) as libc::sighandler_t;
    for (signal, instead) in [
        (libc::SIGCHLD, libc::SIG_DFL),
        (libc::SIGINT, handler),
        (libc::SIGQUIT, handler),
        (libc::SIGTERM, handler),
    ] {
        // Neither std nor rustix reads or sets a signal's action.
        // SAFETY: all zeroes is a valid `sigaction`; the handler touches nothing, and replaces none.
        unsafe {
            let mut current: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut current);
            if current.sa_sigaction == libc::SIG_IGN {
                libc::signal(signal, instead);
            }
        }
    }
}
