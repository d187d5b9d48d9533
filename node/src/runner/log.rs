//! What a task prints: in memory while it is short, then in a staging file that is hashed as it grows.

use super::Fault;
use super::context::Context;
use super::flag::Flag;
use crate::store::{StoreError, blob_of, disk, lock};
use sapwood_protocol::units::show_size;
use sapwood_protocol::{Blob, Content, INLINE_MAX};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use tokio::net::unix::pipe;

/// How much of the start of a stream is kept, and past that, how much of its end.
const KEPT_MAX: u64 = 4 << 30;
const END_KEPT: usize = 64 << 10;
const SPILL_AT: usize = 192 << 10;
const READ_BYTES: usize = 32 << 10;
/// No pipe holds more, so what comes after is from a process that outlived its task.
const PIPE_MAX: usize = 1 << 20;

/// One writer at a time; anyone may look at its tail.
#[derive(Default)]
pub struct Log(Mutex<State>);

#[derive(Default)]
struct State {
    /// The stream is the file's first `spilled` bytes, then `cut` bytes that are lost, then `recent`.
    file: Option<Spill>,
    spilled: u64,
    cut: u64,
    recent: Vec<u8>,
    hasher: Option<Box<blake3::Hasher>>,
    fault: Option<Fault>,
}

/// Deleted unless its path is taken.
struct Spill(PathBuf);

impl Drop for Spill {
    fn drop(&mut self) {
        if !self.0.as_os_str().is_empty() {
            let _ = fs::remove_file(&self.0);
        }
    }
}

impl Log {
    pub fn push(&self, bytes: &[u8]) {
        lock(&self.0).recent.extend_from_slice(bytes);
    }

    pub fn is_empty(&self) -> bool {
        let state = lock(&self.0);
        state.recent.is_empty() && state.spilled == 0 && state.fault.is_none()
    }

    pub fn tail(&self, max: usize) -> Vec<u8> {
        let state = lock(&self.0);
        let from_file =
            if state.cut > 0 { 0 } else { state.spilled.min(max.saturating_sub(state.recent.len()) as u64) };
        let mut tail = vec![0; from_file as usize];
        let read = |file: &Spill| File::open(&file.0)?.read_exact_at(&mut tail, state.spilled - from_file);
        if from_file > 0 && !matches!(state.file.as_ref().map(read), Some(Ok(()))) {
            tail.clear();
        }
        tail.extend_from_slice(&state.recent[state.recent.len().saturating_sub(max)..]);
        tail
    }

    /// Reads the pipe to its end, or to what it holds once `give_up` is raised. Raises `stop` if the disk fails.
    pub async fn fill(&self, context: &Arc<Context>, pipe: &pipe::Receiver, give_up: &Flag, stop: &Flag) {
        while !give_up.is_raised() {
            tokio::select! {
                biased;
                _ = pipe.readable() => if !self.read_from(pipe) { return },
                () = give_up.raised() => {}
            }
            if !self.make_room(context).await {
                stop.raise();
            }
            // Waiting for readiness spends none of tokio's budget, so a chatty task could starve the node.
            tokio::task::coop::consume_budget().await;
        }
        self.drain(pipe);
    }

    /// Takes some of what a readable pipe holds. False at its end.
    pub fn read_from(&self, pipe: &pipe::Receiver) -> bool {
        read_some(|buffer| pipe.try_read(buffer), |bytes| self.push(bytes)) != Some(0)
    }

    /// Takes what the pipe holds now, whether or not the runtime has noticed it.
    pub fn drain(&self, pipe: &pipe::Receiver) {
        drain(pipe, |bytes| self.push(bytes));
    }

    /// Moves bytes from memory to disk if there are many. False if that has failed.
    pub async fn make_room(&self, context: &Arc<Context>) -> bool {
        if lock(&self.0).shed(KEPT_MAX) {
            self.spill(context).await;
        }
        lock(&self.0).fault.is_none()
    }

    /// Empties the log. A long one is added to `staged`.
    pub async fn take(
        &self,
        context: &Arc<Context>,
        staged: &mut Vec<(Blob, PathBuf)>,
    ) -> Result<Content, Fault> {
        let long = {
            let mut state = lock(&self.0);
            state.note_cut();
            state.fault.is_none() && (state.spilled > 0 || state.recent.len() > INLINE_MAX)
        };
        if long {
            self.spill(context).await;
        }
        match std::mem::take(&mut *lock(&self.0)) {
            State { fault: Some(fault), .. } => Err(fault),
            State { file: Some(mut file), hasher: Some(hasher), .. } => {
                let blob = blob_of(&hasher);
                staged.push((blob, std::mem::take(&mut file.0)));
                Ok(Content::Blob(blob))
            }
            State { recent, .. } => Ok(Content::Inline(recent)),
        }
    }

    async fn spill(&self, context: &Arc<Context>) {
        // The bytes stay in `recent` until they are in the file, so that `tail` misses none.
        let (path, bytes, mut hasher) = {
            let mut state = lock(&self.0);
            let path = state.file.get_or_insert_with(|| Spill(context.store.staging_path())).0.clone();
            (path, state.recent.clone(), state.hasher.take().unwrap_or_default())
        };
        let write = move |_: &Context| {
            let file = disk::patiently(|| File::options().append(true).create(true).open(&path));
            file.and_then(|mut file| file.write_all(&bytes)).map_err(StoreError::at(&path))?;
            hasher.update(&bytes);
            Ok(hasher)
        };
        let written = context.log_work(write).await;
        let mut state = lock(&self.0);
        state.recent.clear();
        match written {
            Ok(hasher) => (state.spilled, state.hasher) = (hasher.count(), Some(hasher)),
            Err(fault) => state.fault = Some(fault),
        }
    }
}

impl State {
    /// Drops what will not be kept, and says whether the rest should go to disk.
    fn shed(&mut self, kept_max: u64) -> bool {
        if self.recent.len() < SPILL_AT {
            return false;
        }
        if self.spilled < kept_max && self.fault.is_none() {
            return true;
        }
        self.cut += self.recent.drain(..self.recent.len() - END_KEPT).len() as u64;
        false
    }

    fn note_cut(&mut self) {
        if self.cut > 0 {
            let (cut, kept) = (self.cut, show_size(self.spilled));
            let note = format!("\n[sapwood: {cut} bytes were cut here, after the first {kept}]\n");
            self.recent.splice(..0, note.into_bytes());
        }
    }
}

/// Reads once, and shows the bytes to `each`. `Some(0)` is the pipe's end; `None` means nothing yet.
pub fn read_some(
    read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    each: impl FnOnce(&[u8]),
) -> Option<usize> {
    thread_local!(static BUFFER: std::cell::RefCell<Vec<u8>> = std::cell::RefCell::new(vec![0; READ_BYTES]));
    BUFFER.with_borrow_mut(|buffer| match read(buffer) {
        Ok(count) => {
            each(&buffer[..count]);
            Some(count)
        }
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => None,
        Err(_) => Some(0),
    })
}

/// Shows `each` what the pipe holds now.
pub fn drain(pipe: &pipe::Receiver, mut each: impl FnMut(&[u8])) {
    let read = |buffer: &mut [u8]| {
        // SAFETY: the descriptor is open, and the buffer has the length given.
        let count = unsafe { libc::read(pipe.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len()) };
        usize::try_from(count).map_err(|_| io::Error::last_os_error())
    };
    let mut total = 0;
    while total < PIPE_MAX
        && let Some(count @ 1..) = read_some(read, &mut each)
    {
        total += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_cap_the_end_is_kept_and_the_cut_is_stated() {
        let mut state = State { spilled: 2000, recent: vec![b'a'; SPILL_AT], ..State::default() };
        assert!(state.shed(2001));
        state.recent.push(b'z');
        assert!(!state.shed(2000));
        state.note_cut();
        let note = "\n[sapwood: 131073 bytes were cut here, after the first 2 kB]\n";
        assert!(state.recent.starts_with(note.as_bytes()) && state.recent.ends_with(b"az"));
        assert_eq!(state.recent.len(), note.len() + END_KEPT);
    }
}
