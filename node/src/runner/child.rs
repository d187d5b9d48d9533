//! One process group, from its start until nothing is left of it.

use super::context::Context;
use super::fault::Fault;
use super::folder::Folder;
use super::latch::Latch;
use super::pipes::Pipes;
use super::system::{self, Exit};
use crate::executor::Launch;
use crate::store::disk;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use sapwood_protocol::Mode;
use std::io;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
/// How long the children of a process that has ended may go on printing.
const LINGER: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_millis(20);
/// How long to wait for the system to allow one more process.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Child {
    context: Arc<Context>,
    pid: Pid,
    mark: u64,
    /// Not a pipe, but this type waits for any descriptor to be readable.
    exit: Option<pipe::Receiver>,
    guardian_row: Option<usize>,
    ended: bool,
    reaped: bool,
    pub started: Instant,
    _descriptors: Option<OwnedSemaphorePermit>,
}

impl Child {
    /// Waits while the node is short of descriptors or processes, unless told to `stop`.
    pub async fn start(
        context: &Arc<Context>,
        launch: &Launch,
        folder: &Folder,
        gpus: Option<&str>,
        stop: &Latch,
    ) -> Result<(Child, Pipes), Fault> {
        let persistent = matches!(launch.spec.mode, Mode::Persistent { .. });
        let (mark, value) = context.marks.new_mark();
        let command = context.commands.build(launch, folder, gpus, value)?;
        let descriptors = tokio::select! {
            biased;
            () = stop.wait() => return Err(Fault::Stopped),
            permit = context.descriptors.clone().acquire_many_owned(3 + u32::from(persistent)) => permit.ok(),
        };
        let asked = Instant::now();
        let (started, (pid, pipes)) = loop {
            let now = Instant::now();
            let error = match command.start(|command| spawn(context, command, persistent)) {
                Ok(process) => break (now, process),
                Err(error) => error,
            };
            let passing =
                matches!(Errno::from_io_error(&error), Some(Errno::AGAIN | Errno::NOMEM | Errno::TXTBSY));
            if !(disk::out_of_descriptors(&error) || passing && asked.elapsed() < PATIENCE) {
                return Err(command.explain(&error));
            }
            if timeout(RETRY_EVERY, stop.wait()).await.is_ok() {
                return Err(Fault::Stopped);
            }
        };
        let child = Child {
            context: context.clone(),
            pid,
            mark,
            guardian_row: context.guardian.watch(pid),
            exit: system::exit_descriptor(pid)
                .and_then(|fd| pipe::Receiver::from_owned_fd_unchecked(fd).ok()),
            ended: false,
            reaped: false,
            started,
            _descriptors: descriptors,
        };
        Ok((child, pipes))
    }

    /// Waits for the group's leader to end. Safe to cancel, and to call again.
    pub async fn ended(&mut self) {
        if self.ended {
            return;
        }
        if let Some(exit) = &self.exit
            && exit.readable().await.is_ok()
        {
            self.ended = true;
            return;
        }
        let mut signals = signal(SignalKind::child()).ok();
        while !system::has_ended(self.pid) {
            match &mut signals {
                Some(signals) => drop(signals.recv().await),
                None => sleep(RETRY_EVERY).await,
            }
        }
        self.ended = true;
    }

    /// Ends every process of the task, gently first if its leader still runs. `quiet` is set once
    /// no process holds the task's pipes.
    pub async fn finish(mut self, quiet: &Latch) -> Exit {
        let interrupted = !self.ended;
        if interrupted {
            self.signal_group(Signal::TERM);
            self.signal_group(Signal::CONT);
            self.signal_escaped(Signal::TERM).await;
            let _ = timeout(GRACE, async { tokio::join!(self.ended(), quiet.wait()) }).await;
        } else if !quiet.is_set() {
            let _ = timeout(LINGER, quiet.wait()).await;
        }
        self.signal_group(Signal::KILL);
        if interrupted || !quiet.is_set() {
            // The leader may have moved to another group.
            let _ = kill_process(self.pid, Signal::KILL);
            self.signal_escaped(Signal::KILL).await;
        }
        self.ended().await;
        self.reap()
    }

    fn signal_group(&self, signal: Signal) {
        let _ = kill_process_group(self.pid, signal); // it may be empty
    }

    /// Signals the task's processes that have left its group.
    async fn signal_escaped(&self, signal: Signal) {
        let (context, task) = (self.context.clone(), Some((self.mark, self.pid)));
        let asked = std::time::Instant::now();
        let _ = self.context.search_thread.run(move || context.marks.signal(task, signal, asked)).await;
    }

    fn reap(&mut self) -> Exit {
        self.reaped = true;
        self.guardian_row.take().inspect(|row| self.context.guardian.forget(*row));
        system::reap(self.pid)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.reaped {
            self.signal_group(Signal::KILL);
            self.reap();
        }
    }
}

/// The caller reaps the process.
fn spawn(context: &Context, mut command: Command, persistent: bool) -> io::Result<(Pid, Pipes)> {
    context.guardian.start(&context.workspace.scratch, context.marks.prefix())?;
    let pipes = Pipes::attach(&mut command, persistent)?;
    Ok((Pid::from_child(&command.spawn()?), pipes))
}
