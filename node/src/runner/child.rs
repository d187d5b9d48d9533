//! One process group, from its start until nothing is left of it.

use super::command::Command;
use super::context::Context;
use super::flag::Flag;
use super::folder::Folder;
use super::spawn::{self, Exit};
use super::{Fault, Launch};
use crate::store::disk;
use sapwood_protocol::Mode;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};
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
    pid: libc::pid_t,
    mark: u64,
    /// Not a pipe, but this type waits for any descriptor to be readable.
    exit: Option<pipe::Receiver>,
    guardian_row: Option<usize>,
    ended: bool,
    reaped: bool,
    pub started: Instant,
    _descriptors: Option<OwnedSemaphorePermit>,
}

pub struct Pipes {
    /// Only a persistent process has one.
    pub stdin: Option<pipe::Sender>,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
}

impl Child {
    /// Waits while the node is short of descriptors or processes, unless told to `stop`.
    pub async fn start(
        context: &Arc<Context>,
        launch: &Launch,
        folder: &Folder,
        gpus: Option<&str>,
        stop: &Flag,
    ) -> Result<(Child, Pipes), Fault> {
        let persistent = matches!(launch.spec.mode, Mode::Persistent { .. });
        let mark = context.strays.new_mark();
        let command =
            context.commands.build(launch, folder, gpus, format!("{}{mark}", context.strays.prefix()))?;
        let descriptors = tokio::select! {
            biased;
            () = stop.raised() => return Err(Fault::Stopped),
            permit = context.descriptors.clone().acquire_many_owned(3 + u32::from(persistent)) => permit.ok(),
        };
        let asked = Instant::now();
        let (started, (pid, pipes)) = loop {
            let now = Instant::now();
            let error = match try_start(context, &command, persistent) {
                Ok(process) => break (now, process),
                Err(error) => error,
            };
            let passing = matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOMEM | libc::ETXTBSY));
            if !(disk::out_of_descriptors(&error) || passing && asked.elapsed() < PATIENCE) {
                return Err(command.explain(&error));
            }
            if timeout(RETRY_EVERY, stop.raised()).await.is_ok() {
                return Err(Fault::Stopped);
            }
        };
        let child = Child {
            context: context.clone(),
            pid,
            mark,
            guardian_row: context.guardian.watch(pid),
            exit: spawn::exit_descriptor(pid).and_then(|fd| pipe::Receiver::from_owned_fd_unchecked(fd).ok()),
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
        while !spawn::has_ended(self.pid) {
            match &mut signals {
                Some(signals) => drop(signals.recv().await),
                None => sleep(RETRY_EVERY).await,
            }
        }
        self.ended = true;
    }

    /// Ends every process of the task, gently first if its leader still runs. `quiet` is raised once
    /// no process holds the task's pipes.
    pub async fn finish(mut self, quiet: &Flag) -> Exit {
        let interrupted = !self.ended;
        if interrupted {
            spawn::signal_group(self.pid, libc::SIGTERM);
            spawn::signal_group(self.pid, libc::SIGCONT);
            self.signal_strays(libc::SIGTERM).await;
            let _ = timeout(GRACE, async { tokio::join!(self.ended(), quiet.raised()) }).await;
        } else if !quiet.is_raised() {
            let _ = timeout(LINGER, quiet.raised()).await;
        }
        spawn::signal_group(self.pid, libc::SIGKILL);
        if interrupted || !quiet.is_raised() {
            spawn::kill(self.pid);
            self.signal_strays(libc::SIGKILL).await;
        }
        self.ended().await;
        self.reap()
    }

    async fn signal_strays(&self, signal: i32) {
        let (task, asked) = (Some((self.mark, self.pid)), std::time::Instant::now());
        let search = move |context: &Context| {
            context.strays.signal(task, signal, asked);
            Ok(())
        };
        let _ = self.context.log_work(search).await;
    }

    fn reap(&mut self) -> Exit {
        self.reaped = true;
        self.guardian_row.take().inspect(|row| self.context.guardian.forget(*row));
        spawn::reap(self.pid)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.reaped {
            spawn::signal_group(self.pid, libc::SIGKILL);
            self.reap();
        }
    }
}

fn try_start(context: &Context, command: &Command<'_>, persistent: bool) -> io::Result<(libc::pid_t, Pipes)> {
    context.guardian.start(&context.scratch, context.strays.prefix())?;
    let (stdout, their_stdout) = output_pipe()?;
    let (stderr, their_stderr) = output_pipe()?;
    let (their_stdin, stdin) = persistent.then(io::pipe).transpose()?.unzip();
    let stdin =
        stdin.map(|end| pipe::Sender::from_owned_fd_unchecked(spawn::nonblocking(end)?)).transpose()?;
    let input = match &their_stdin {
        Some(end) => end.as_fd(),
        None => empty_input()?,
    };
    let pid = command.spawn([input, their_stdout.as_fd(), their_stderr.as_fd()])?;
    Ok((pid, Pipes { stdin, stdout, stderr }))
}

fn output_pipe() -> io::Result<(pipe::Receiver, io::PipeWriter)> {
    let (ours, theirs) = io::pipe()?;
    Ok((pipe::Receiver::from_owned_fd_unchecked(spawn::nonblocking(ours)?)?, theirs))
}

fn empty_input() -> io::Result<BorrowedFd<'static>> {
    static NULL: OnceLock<File> = OnceLock::new();
    if let Some(null) = NULL.get() {
        return Ok(null.as_fd());
    }
    let null = File::open("/dev/null")?;
    Ok(NULL.get_or_init(|| null).as_fd())
}
