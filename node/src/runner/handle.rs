//! How the runner reaches a running process: to stop it, and to read what it has printed.

use super::latch::Latch;
use super::log::{Log, LogWriter};
use crate::executor::Finished;

#[derive(Default)]
pub struct ProcessHandle {
    pub stop: Latch,
    pub stdout: Log,
    pub stderr: Log,
}

impl ProcessHandle {
    /// Moves both logs into the outcome. A log that could not be kept makes it the node's fault.
    pub async fn take_logs(&self, writer: &LogWriter, finished: &mut Finished) {
        let Finished { outcome, staged, .. } = finished;
        for (log, content) in [(&self.stdout, &mut outcome.stdout), (&self.stderr, &mut outcome.stderr)] {
            match log.take(writer, staged).await {
                Ok(taken) => *content = taken,
                Err(fault) => outcome.end = fault.finish(finished.id).outcome.end,
            }
        }
    }
}
