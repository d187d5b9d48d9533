//! Moving what a task has left into the store.

use super::Hub;
use crate::runner::Finished;
use crate::store::StoreError;
use sapwood_protocol::codec::FRAME_MAX;
use sapwood_protocol::node::Event;
use sapwood_protocol::{Blob, BlobId, Content, End, Outcome, units};
use std::time::Duration;

/// Small outputs travel inside the result only up to this total.
const INLINE_TOTAL_MAX: u64 = 1 << 20;
/// More than a file's entry takes in a message, besides its path.
const ENTRY_BYTES: usize = 64;
/// The exit code of a shell whose command was ended by SIGTERM.
const TERMINATED: i32 = 128 + libc::SIGTERM;
const SIGNAL_SPREAD: Duration = Duration::from_millis(500);

impl Hub {
    pub(super) fn task_ended(&mut self, finished: Finished) {
        if matches!(finished.outcome.end, End::Signalled(libc::SIGTERM) | End::Exited(TERMINATED)) {
            self.terminated.push_back((self.clock.now() + SIGNAL_SPREAD, finished));
        } else {
            self.take_result(finished);
        }
    }

    /// Slurm and systemd signal a node and its tasks alike, in any order. That is no failure of the tasks.
    pub(super) fn judge_terminated(&mut self) {
        let (now, is_leaving) = (self.clock.now(), self.machine.member().draining);
        while let Some((_, mut finished)) =
            self.terminated.pop_front_if(|(until, _)| is_leaving || *until <= now)
        {
            if is_leaving {
                finished.outcome.end = End::Stopped;
            }
            self.take_result(finished);
        }
    }

    fn take_result(&mut self, finished: Finished) {
        let Finished { id, mut outcome, staged, damaged } = finished;
        if !damaged.is_empty() {
            let lost: Vec<Blob> =
                self.machine.inputs_of(id).filter(|blob| damaged.contains(&blob.id)).collect();
            for blob in lost {
                tracing::warn!("the stored file {:?} is damaged", blob.id);
                self.store.remove(blob.id);
                self.lose_blob(blob, "its stored copy is damaged".to_owned());
            }
            return self.step(Event::Unstarted(id));
        }
        let stored = staged.iter().try_for_each(|(blob, path)| self.store.adopt(*blob, path));
        if let Err(error) = stored.and_then(|()| self.fit_in_a_frame(&mut outcome)) {
            for (blob, path) in staged {
                let _ = std::fs::remove_file(path);
                self.step(Event::Stored { blob, held: self.store.held(blob) });
            }
            outcome = Outcome::of(End::NodeFault(error.to_string()));
        }
        if let End::NodeFault(cause) = &outcome.end {
            self.pause(cause.clone());
        }
        self.step(Event::Ended(id, outcome));
    }

    fn fit_in_a_frame(&mut self, outcome: &mut Outcome) -> Result<(), StoreError> {
        let names: usize = outcome.outputs.iter().map(|file| file.path.len() + ENTRY_BYTES).sum();
        if names > FRAME_MAX / 2 {
            for blob in outcome.blobs() {
                self.step(Event::Stored { blob, held: blob.size });
            }
            let limit = units::show_size(FRAME_MAX as u64 / 2);
            *outcome =
                Outcome::of(End::Failed(format!("the list of its outputs is over the limit of {limit}")));
        }
        let mut inline = 0;
        for content in outcome.outputs.iter_mut().filter_map(|file| file.content.as_mut()) {
            let Content::Inline(bytes) = content else { continue };
            inline += bytes.len() as u64;
            if inline > INLINE_TOTAL_MAX && !bytes.is_empty() {
                let blob = Blob { id: BlobId(*blake3::hash(bytes).as_bytes()), size: bytes.len() as u64 };
                self.store.append(blob, 0, bytes)?;
                *content = Content::Blob(blob);
            }
        }
        Ok(())
    }
}
