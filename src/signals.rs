//! Ctrl-C and its kin.
//!
//! Neither std nor rustix can read or reset what a signal does, so two calls here go to libc.

use std::io;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// SIGINT.
    Interrupt,
    /// SIGTERM, or SIGHUP unless `nohup` has it ignored.
    Terminate,
}

fn is_hangup_ignored() -> bool {
    // SAFETY: an all-zero `sigaction` is valid, and with no new action the call only fills it in.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_IGN
    }
}

/// Calls `handle` for each signal that asks the process to stop. Call it inside a tokio runtime.
pub fn listen(mut handle: impl FnMut(Stop)) -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = (!is_hangup_ignored()).then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        loop {
            handle(tokio::select! {
                _ = interrupt.recv() => Stop::Interrupt,
                _ = terminate.recv() => Stop::Terminate,
                Some(()) = async { hangup.as_mut()?.recv().await } => Stop::Terminate,
            });
        }
    })
}

/// The same on a thread of its own, for commands that block.
pub fn on_stop(handle: impl FnMut(Stop) + Send + 'static) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let listening = {
        let _context = runtime.enter();
        listen(handle)?
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(listening)).map(drop)
}

/// As other filters do in `sapwood tasks 1 | head`.
pub fn end_on_broken_pipe() {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}
