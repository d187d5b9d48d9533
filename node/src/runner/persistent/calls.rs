//! The talk with a process that answers calls: a batch out, and an answer back for each.
//!
//! A batch is sized by how fast the last calls were. If one of its calls is slow after all, the rest are recalled,
//! so that they do not wait while other processes or nodes have nothing to do.

use super::call_files::CallFiles;
use super::frames::{self, Garbled, RECALL, Reply, Value, files_of_call};
use super::worker::Worker;
use crate::executor::Finished;
use crate::runner::fault::Fault;
use crate::runner::inputs::PlacedInputs;
use crate::runner::outputs::{Gathered, gather};
use crate::runner::workspace::Workspace;
use sapwood_protocol::{Content, Declared, End, FileEntry};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;
use tokio::time::Instant;

const SLOW: Duration = Duration::from_millis(50);
/// The process's own stdout, which it empties into a reply after each call.
const PRINTED: &str = ".sapwood/printed";
/// How much of the end of that is kept when the process dies.
const LAST_WORDS_MAX: u64 = 64 << 10;

#[derive(Default)]
pub struct Calls {
    files: CallFiles,
    is_ready: bool,
    /// How many of the worker's lines the process has been sent, and has not answered.
    sent: usize,
    /// A recall has not been confirmed yet.
    is_recalling: bool,
    /// The present call has been found slow already.
    is_slow: bool,
}

impl Calls {
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    pub fn sent(&self) -> usize {
        self.sent
    }

    pub fn wants_batch(&self) -> bool {
        self.sent == 0 && !self.is_recalling
    }

    /// Sends all the worker's lines, but for those whose files cannot be laid out.
    pub async fn send(&mut self, worker: &mut Worker, folder: &Path, out: &mut Vec<u8>) {
        worker.lines.retain(|line| !line.abandoned);
        self.files.begin_batch();
        let (mut at, mut has_grown) = (0, false);
        while let Some(line) = worker.lines.get(at) {
            let missing = self.files.claim(files_of_call(&line.launch.spec));
            let (id, mut added) = (line.launch.id, Ok(()));
            if !missing.is_empty() {
                let (pool, folder) = (worker.pool.clone(), folder.to_owned());
                let add = move |files: &mut CallFiles, workspace: &Workspace| {
                    files.add(workspace, &pool.copies, &folder, missing)
                };
                (added, has_grown) = (self.on_thread(worker, add).await.flatten(), true);
            }
            match added {
                Ok(()) => at += 1,
                Err(fault) => {
                    worker.lines.remove(at);
                    worker.context.deliver(fault.finish(id));
                }
            }
        }
        let surplus = if has_grown { self.files.surplus() } else { Vec::new() };
        if !surplus.is_empty() {
            let folder = folder.to_owned();
            let _ = self.on_thread(worker, move |files, _| files.remove(&folder, surplus)).await;
        }
        self.sent = worker.lines.len();
        if self.sent > 0 {
            frames::write_batch(worker.lines.iter().map(|line| &*line.launch.spec), out);
        }
    }

    async fn on_thread<T: Send + 'static>(
        &mut self,
        worker: &Worker,
        work: impl FnOnce(&mut CallFiles, &Workspace) -> T + Send + 'static,
    ) -> Result<T, Fault> {
        let mut files = std::mem::take(&mut self.files);
        let lend = move |workspace: &Workspace| (work(&mut files, workspace), files);
        let outcome;
        (outcome, self.files) = worker.context.workspace.on_thread(lend).await?;
        Ok(outcome)
    }

    /// When the call that began at `since` will count as slow.
    pub fn slow_at(&self, since: Instant) -> Option<Instant> {
        (self.is_ready && self.sent > 0 && !self.is_slow).then(|| since + SLOW)
    }

    /// Tells the process to drop the rest of its batch. Take the replies that have come, then call `hand_back`.
    pub fn recall(&mut self, out: &mut Vec<u8>) {
        if self.sent > 1 && !self.is_recalling {
            self.is_recalling = true;
            out.extend(RECALL);
        }
    }

    /// The process looks for a recall after it has answered, so it begins no call after the oldest unanswered one.
    pub fn hand_back(&mut self, worker: &mut Worker) {
        (self.sent, self.is_slow) = (self.sent.min(1), self.sent > 0);
        worker.hand_back(self.sent);
    }

    /// Takes the whole replies off `incoming`, and returns how many calls they answered. Moves `since` on.
    pub async fn take_replies(
        &mut self,
        worker: &mut Worker,
        folder: &Path,
        incoming: &mut Vec<u8>,
        since: &mut Instant,
    ) -> Result<u32, Garbled> {
        let (context, process) = (worker.context.clone(), worker.handle.process.clone());
        let (mut rest, mut count) = (&incoming[..], 0);
        while let Some(reply) = frames::read_reply(&mut rest)? {
            match reply {
                Reply::Ready => (self.is_ready, *since) = (true, Instant::now()),
                Reply::Printed(bytes) => {
                    process.stdout.push(bytes);
                    process.stdout.make_room(&context.logs).await;
                }
                Reply::Recalled => (self.sent, self.is_recalling, self.is_slow) = (0, false, false),
                // Where a container's runtime relays the pipes, a recall can come too late.
                Reply::Answer { .. } if self.sent == 0 && self.is_recalling => {}
                Reply::Answer { value, raised, failed } => {
                    self.sent = self.sent.checked_sub(1).ok_or(Garbled)?;
                    let line = worker.lines.pop_front().ok_or(Garbled)?;
                    let mut finished = Finished::of(line.launch.id, End::Exited(failed.into()));
                    let now = Instant::now();
                    finished.outcome.elapsed = now - std::mem::replace(since, now);
                    take_value(worker, folder, value, &mut finished).await;
                    for output in &mut finished.outcome.outputs {
                        output.path = if raised { "raised" } else { "value" }.to_owned();
                    }
                    if !process.stdout.is_empty() || !process.stderr.is_empty() {
                        process.take_logs(&context.logs, &mut finished).await;
                    }
                    if line.abandoned {
                        finished.discard()
                    } else {
                        context.deliver(finished)
                    }
                    (count, self.is_slow) = (count + 1, false);
                }
            }
        }
        incoming.drain(..incoming.len() - rest.len());
        Ok(count)
    }
}

async fn take_value(worker: &Worker, folder: &Path, value: Value<'_>, finished: &mut Finished) {
    match value {
        Value::Inline(bytes) => {
            let content = Some(Content::Inline(bytes.to_vec()));
            finished.outcome.outputs.push(FileEntry { content, ..FileEntry::default() });
        }
        Value::File(path) => {
            let (folder, declared) = (folder.to_owned(), [Declared::Path(path.to_owned())]);
            let collect = move |workspace: &Workspace| {
                gather(&workspace.store, &folder, &PlacedInputs::default(), &declared)
            };
            let gathered = worker.context.workspace.on_thread(collect).await.unwrap_or_else(Gathered::failed);
            gathered.add_to(finished, &worker.handle.process.stderr);
        }
    }
}

/// What a process that has died printed in its last call.
pub fn last_words(folder: &Path) -> Option<Vec<u8>> {
    let path = folder.join(PRINTED);
    let size = path.metadata().ok().filter(|found| found.is_file())?.len();
    let mut words = vec![0; size.min(LAST_WORDS_MAX) as usize];
    File::open(path).ok()?.read_exact_at(&mut words, size.saturating_sub(LAST_WORDS_MAX)).ok()?;
    Some(words)
}
