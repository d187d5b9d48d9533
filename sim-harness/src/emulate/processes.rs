//! Starts the processes of an emulation, and talks to them.

use super::messages::{MemberConfig, Notice, Order};
use anyhow::{Context, bail};
use serde::Serialize;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

/// The hidden subcommand that each process runs.
pub const MEMBER_COMMAND: &str = "emulated-node";
const NOTICES_MAX: usize = 1024;

struct Process {
    child: Child,
    reader: JoinHandle<()>,
}

pub struct MemberProcesses {
    names: Vec<String>,
    processes: Vec<Option<Process>>,
    mailbox: mpsc::Sender<(usize, Notice)>,
    inbox: mpsc::Receiver<(usize, Notice)>,
}

impl MemberProcesses {
    pub fn new(names: &[&str]) -> MemberProcesses {
        let (mailbox, inbox) = mpsc::channel(NOTICES_MAX);
        let processes = names.iter().map(|_| None).collect();
        MemberProcesses {
            names: names.iter().map(|&name| name.to_owned()).collect(),
            processes,
            mailbox,
            inbox,
        }
    }

    pub fn living(&self) -> Vec<usize> {
        (0..self.processes.len()).filter(|&at| self.processes[at].is_some()).collect()
    }

    pub async fn start(&mut self, member: &MemberConfig) -> anyhow::Result<()> {
        let (number, mailbox) = (member.number, self.mailbox.clone());
        let mut child = Command::new(std::env::current_exe()?)
            .arg(MEMBER_COMMAND)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            // Out of reach of Ctrl-C, so that it lives to clear its folder when its stdin closes.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start a process for {}", self.names[number]))?;
        let mut lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        let reader = tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                let notice = serde_json::from_str(&line).unwrap_or(Notice::Failed(line));
                let _ = mailbox.send((number, notice)).await;
            }
            let _ = mailbox.send((number, Notice::Failed("its process ended".into()))).await;
        });
        self.processes[number] = Some(Process { child, reader });
        self.write(number, member).await;
        Ok(())
    }

    /// A process that has ended says so through [`Self::next`].
    async fn write(&mut self, number: usize, message: &impl Serialize) {
        let stdin = self.processes[number].as_mut().and_then(|process| process.child.stdin.as_mut());
        if let (Some(stdin), Ok(line)) = (stdin, serde_json::to_string(message)) {
            let _ = stdin.write_all((line + "\n").as_bytes()).await;
        }
    }

    pub async fn order(&mut self, number: usize, order: Order) {
        self.write(number, &order).await;
    }

    pub async fn kill(&mut self, number: usize) {
        if let Some(mut process) = self.processes[number].take() {
            process.reader.abort();
            let _ = process.child.kill().await; // fails only if it has ended by itself
        }
    }

    /// `None` after `patience` without a notice.
    pub async fn next(&mut self, patience: Duration) -> anyhow::Result<Option<(usize, Notice)>> {
        match tokio::time::timeout(patience, self.inbox.recv()).await {
            Ok(Some((number, Notice::Failed(cause)))) => bail!("{} failed: {cause}", self.names[number]),
            heard => Ok(heard.ok().flatten()),
        }
    }

    /// Returns once every process is gone.
    pub async fn end(mut self) {
        for process in self.processes.iter_mut().flatten() {
            let _ = process.child.start_kill();
        }
        for number in self.living() {
            self.kill(number).await;
        }
    }
}
