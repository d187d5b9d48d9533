//! A page of a job's failed tasks with the ends of their logs, for a bounded amount of work.

use sapwood_protocol::{Content, JobId};
use sapwood_report::page::pool::{FailedTask, LogTail};
use sapwood_root::api::{JobView, Reply, Request, TaskView};
use sapwood_root::record::State;
use sapwood_root::{Client, ClientError};

const FAILURES_MAX: usize = 20;
/// Of `api::PAGE_MAX` tasks each.
const PAGES_MAX: usize = 16;
pub const TAIL_MAX: u64 = 8192;

pub struct Failures {
    pub job: JobView,
    pub found: Vec<FailedTask>,
    /// The number of the last task that was looked at, if there may be failures after it.
    pub stopped_at: Option<u32>,
}

fn tail(client: &Client, pieces: &[Content]) -> LogTail {
    let bytes_left_out = pieces.iter().map(Content::size).sum::<u64>().saturating_sub(TAIL_MAX);
    let (mut to_skip, mut bytes) = (bytes_left_out, Vec::new());
    for piece in pieces {
        let from = to_skip.min(piece.size());
        to_skip -= from;
        match piece {
            _ if from == piece.size() => {}
            Content::Inline(inline) => bytes.extend(&inline[from as usize..]),
            Content::Blob(blob) => {
                match client.call(Request::Read(vec![(*blob, from, (blob.size - from) as u32)])) {
                    Ok(Reply::Bytes(read)) => bytes.extend(read.into_iter().flatten()),
                    Ok(_) => {}
                    Err(error) => bytes.extend(format!("[cannot read the log: {error}]\n").bytes()),
                }
            }
        }
    }
    log_tail(bytes, bytes_left_out)
}

/// A log that was cut starts at a whole line, so at no half of a colour's code; or else at a whole character.
pub fn log_tail(mut bytes: Vec<u8>, mut bytes_left_out: u64) -> LogTail {
    if bytes_left_out > 0 {
        let rest_of_line = bytes[..bytes.len() / 2].iter().position(|&byte| byte == b'\n').map(|at| at + 1);
        let rest_of_character = bytes.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
        bytes_left_out += bytes.drain(..rest_of_line.unwrap_or(rest_of_character)).count() as u64;
    }
    LogTail { text: String::from_utf8_lossy(&bytes).into_owned(), bytes_left_out }
}

fn failed_task(task: TaskView, stderr: LogTail, stdout: LogTail) -> FailedTask {
    let TaskView { task: number, name, node, attempts, error, exit_code, .. } = task;
    let cause = error.or(exit_code.map(|code| format!("exit code {code}"))).unwrap_or_default();
    FailedTask { number, name, cause, node, attempts, stderr, stdout }
}

pub fn find(client: &Client, id: JobId, after: u32) -> Result<Failures, ClientError> {
    let job = client.status(id)?;
    let (mut found, mut seen) = (Vec::new(), after);
    let is_all = |found: &[FailedTask], seen: u32| seen >= job.total || found.len() >= job.failed as usize;
    for _ in 0..PAGES_MAX {
        if is_all(&found, seen) || found.len() == FAILURES_MAX {
            break;
        }
        let Reply::Tasks(tasks) = client.call(Request::Tasks { job: id, from: seen })? else { break };
        for task in tasks {
            if task.state == State::Failed {
                if found.len() == FAILURES_MAX {
                    break;
                }
                let record = client.result(id, seen)?.unwrap_or_default();
                let (stderr, stdout) = (tail(client, &record.stderr), tail(client, &record.stdout));
                found.push(failed_task(task, stderr, stdout));
            }
            seen += 1;
        }
    }
    let stopped_at = (!is_all(&found, seen)).then_some(seen);
    Ok(Failures { job, found, stopped_at })
}
