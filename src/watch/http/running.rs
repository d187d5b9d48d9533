//! A job's running tasks, with what they have printed so far.

use super::failures::{TAIL_MAX, log_tail};
use sapwood_report::page::pool::{LogTail, RunningTask};
use sapwood_root::api::{JobView, TaskView};
use sapwood_root::{Client, ClientError};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

const TASKS_MAX: u32 = 8;
/// The root waits much longer for a silent node, and all pages would wait with it.
const PATIENCE: Duration = Duration::from_secs(1);
/// Threads that wait for nodes.
const PEEKS_MAX: usize = 64;

fn end_of(mut bytes: Vec<u8>) -> LogTail {
    let left_out = bytes.drain(..bytes.len().saturating_sub(TAIL_MAX as usize)).count();
    log_tail(bytes, left_out as u64)
}

fn peek(client: &Arc<Client>, job: &JobView, task: &TaskView) -> Receiver<Option<[LogTail; 2]>> {
    let (sender, logs) = sync_channel(1);
    let (client, job, index) = (client.clone(), job.job, task.task.saturating_sub(1));
    if Arc::strong_count(&client) <= PEEKS_MAX {
        let _ = std::thread::Builder::new().name("peek".into()).spawn(move || {
            let log = |stderr| client.peek(job, index, stderr).ok().flatten().map(end_of);
            sender.send(log(true).and_then(|stderr| Some([stderr, log(false)?]))).ok()
        });
    }
    logs
}

pub fn find(client: &Arc<Client>, job: &JobView) -> Result<Vec<RunningTask>, ClientError> {
    let tasks = client.running(job.job, TASKS_MAX)?;
    let peeks: Vec<_> = tasks.iter().map(|task| peek(client, job, task)).collect();
    let (deadline, now_s) = (Instant::now() + PATIENCE, job.submitted_s + job.elapsed_s);
    let running = |(task, logs): (TaskView, Receiver<_>)| RunningTask {
        number: task.task,
        name: task.name,
        node: task.node.unwrap_or_default(),
        ran_s: task.started_s.map_or(0.0, |started_s| (now_s - started_s).max(0.0)),
        logs: logs.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok().flatten(),
    };
    Ok(tasks.into_iter().zip(peeks).map(running).collect())
}
