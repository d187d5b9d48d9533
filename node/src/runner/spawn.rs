//! The system calls that start and reap a process.
//!
//! `std::process` would copy and sort the whole environment for each task, fall back to `fork` when a task
//! has its own PATH, and drop the resource usage.

use sapwood_protocol::End;
use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

unsafe extern "C" {
    // In glibc 2.29, musl 1.1.24 and macOS 10.15; the libc crate lacks it for some of them.
    fn posix_spawn_file_actions_addchdir_np(
        actions: *mut libc::posix_spawn_file_actions_t,
        path: *const c_char,
    ) -> c_int;
}

pub struct Exit {
    pub end: End,
    pub cpu: Duration,
    pub peak_memory: u64,
}

fn check(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CStr>) -> Vec<*mut c_char> {
    strings.map(|string| string.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
}

/// Starts a process as the leader of a new group, with `stdio` as its descriptors 0, 1 and 2.
pub fn spawn<'a>(
    program: &CStr,
    argv: impl Iterator<Item = &'a CStr>,
    env: impl Iterator<Item = &'a CStr>,
    cwd: &CStr,
    stdio: [BorrowedFd<'_>; 3],
) -> io::Result<libc::pid_t> {
    let (argv, env) = (pointers(argv), pointers(env));
    let flags = libc::POSIX_SPAWN_SETPGROUP | libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK;
    // SAFETY: each structure is initialised before use and destroyed once; both lists end in a null pointer,
    // and their strings outlive the call, which does not write to them.
    unsafe {
        let (mut actions, mut attributes, mut signals, mut pid) = (zeroed(), zeroed(), zeroed(), 0);
        check(libc::posix_spawn_file_actions_init(&mut actions))?;
        let started = check(libc::posix_spawnattr_init(&mut attributes)).and_then(|()| {
            libc::sigemptyset(&mut signals);
            libc::posix_spawnattr_setsigmask(&mut attributes, &signals);
            // Rust ignores SIGPIPE, and a shell ignores others for a node in the background.
            for signal in [libc::SIGPIPE, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP] {
                libc::sigaddset(&mut signals, signal);
            }
            libc::posix_spawnattr_setsigdefault(&mut attributes, &signals);
            libc::posix_spawnattr_setflags(&mut attributes, flags as libc::c_short);
            let redirect = |(to, fd): (c_int, BorrowedFd<'_>)| {
                check(libc::posix_spawn_file_actions_adddup2(&mut actions, fd.as_raw_fd(), to))
            };
            let mut started = (0..).zip(stdio).try_for_each(redirect);
            started = started
                .and_then(|()| check(posix_spawn_file_actions_addchdir_np(&mut actions, cwd.as_ptr())));
            started = started.and_then(|()| {
                check(libc::posix_spawn(
                    &mut pid,
                    program.as_ptr(),
                    &actions,
                    &attributes,
                    argv.as_ptr(),
                    env.as_ptr(),
                ))
            });
            libc::posix_spawnattr_destroy(&mut attributes);
            started
        });
        libc::posix_spawn_file_actions_destroy(&mut actions);
        started.map(|()| pid)
    }
}

pub fn nonblocking(fd: impl Into<OwnedFd>) -> io::Result<OwnedFd> {
    let fd = fd.into();
    // SAFETY: the call takes an open descriptor and no memory.
    let status = unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) };
    if status == 0 { Ok(fd) } else { Err(io::Error::last_os_error()) }
}

/// A descriptor that is readable once the process has ended. Linux has them since 5.3.
#[cfg(target_os = "linux")]
pub fn exit_descriptor(pid: libc::pid_t) -> Option<OwnedFd> {
    // SAFETY: the call takes no memory, and a descriptor that it returns is ours alone.
    unsafe {
        let fd = libc::syscall(libc::SYS_pidfd_open, pid, 0);
        (fd >= 0).then(|| std::os::fd::FromRawFd::from_raw_fd(fd as c_int))
    }
}

#[cfg(not(target_os = "linux"))]
pub fn exit_descriptor(_: libc::pid_t) -> Option<OwnedFd> {
    None
}

/// Leaves the process unreaped, so that its number still names its group.
pub fn has_ended(pid: libc::pid_t) -> bool {
    // SAFETY: all zeroes is a valid `siginfo_t`, and it outlives the call.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        libc::waitid(libc::P_PID, pid as libc::id_t, &mut info, options) != 0 || info.si_signo != 0
    }
}

pub fn signal_group(leader: libc::pid_t, signal: c_int) {
    // SAFETY: the call takes no memory.
    unsafe { libc::kill(-leader, signal) };
}

/// The leader may have moved to another group.
pub fn kill(pid: libc::pid_t) {
    // SAFETY: the call takes no memory.
    unsafe { libc::kill(pid, libc::SIGKILL) };
}

/// Does not wait: the process should have ended.
pub fn reap(pid: libc::pid_t) -> Exit {
    let mut status = 0;
    // SAFETY: all zeroes is a valid `rusage`, and both pointers outlive the call.
    let (reaped, usage) = unsafe {
        let mut usage: libc::rusage = zeroed();
        (libc::wait4(pid, &mut status, libc::WNOHANG, &mut usage), usage)
    };
    let end = if reaped != pid {
        End::NodeFault("the task's exit status was lost".to_owned())
    } else if libc::WIFSIGNALED(status) {
        End::Signalled(libc::WTERMSIG(status))
    } else {
        End::Exited(libc::WEXITSTATUS(status))
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    Exit { end, cpu: time(usage.ru_utime) + time(usage.ru_stime), peak_memory: usage.ru_maxrss as u64 * unit }
}

/// If whatever started the node ignored SIGCHLD, the system would throw exit statuses away.
pub fn keep_exit_statuses() {
    // SAFETY: all zeroes is a valid `sigaction`; no handler is installed or replaced.
    unsafe {
        let mut current: libc::sigaction = zeroed();
        libc::sigaction(libc::SIGCHLD, std::ptr::null(), &mut current);
        if current.sa_sigaction == libc::SIG_IGN {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
    }
}
