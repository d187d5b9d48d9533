//! What is said when a job has ended.

use crate::commands::tasks::shorten;
use crate::exit::Exit;
use crate::output::{count, note, print_json};
use anyhow::Result;
use sapwood_protocol::units::show_seconds;
use sapwood_root::api::{JobView, TaskView};
use sapwood_root::record::State;
use sapwood_root::{Client, Downloads};
use std::io::IsTerminal;

const FAILURES_SHOWN: usize = 10;
const TAIL_BYTES: u32 = 1000;
const TAIL_LINES: usize = 5;

fn describe_failure(client: &Client, status: &JobView, task: TaskView) -> Result<String> {
    let place = task.node.map(|node| format!(" on {node}")).unwrap_or_default();
    let mut text = format!(
        "task {} ({}) failed{place}: {}",
        task.task,
        shorten(&task.name),
        task.error.unwrap_or_default()
    );
    if let Some(log) = client.result(status.job, task.task - 1)?.and_then(|mut record| record.stderr.pop()) {
        let tail = Downloads::new(client).tail(&log, TAIL_BYTES).unwrap_or_default();
        let tail = String::from_utf8_lossy(&tail).replace('\t', "    ");
        let lines: Vec<&str> = tail.lines().collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..]
            .iter()
            .for_each(|line| text += &format!("\n  | {line}"));
    }
    Ok(text)
}

/// Names the tasks that failed, and says how to exit.
pub fn conclude(client: &Client, status: &JobView, json: bool) -> Result<Exit> {
    let failed = client
        .tasks(status.job)
        .filter(|task| task.as_ref().map_or(true, |task| task.state == State::Failed));
    for task in failed.take(FAILURES_SHOWN.min(status.failed as usize)) {
        note(describe_failure(client, status, task?)?);
    }
    if let Some(more @ 1..) = (status.failed as usize).checked_sub(FAILURES_SHOWN) {
        note(format_args!("and {more} more failed"));
    }
    status.reason.iter().chain(&status.notes).for_each(note);
    let is_success = status.state == State::Done;
    let time = show_seconds(status.elapsed_s);
    if !is_success {
        let (done, failed, cancelled) = (status.done, status.failed, status.cancelled);
        note(format_args!("{done} done, {failed} failed, {cancelled} cancelled, in {time}"));
    } else if std::io::stderr().is_terminal() {
        note(format_args!("{} done in {time}", count(status.done, "task")));
    }
    if json {
        print_json(status)?;
    }
    Ok(if is_success { Exit::Success } else { Exit::TaskFailed })
}
