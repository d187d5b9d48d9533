//! `--pipe`: cuts an input at line ends, where GNU parallel does.

use crate::error::{PlanError, fault, refuse};
use crate::limits::BLOCK_MAX;
use std::io::{self, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

/// The bytes that are read ahead, and those of a piece, unless one block has more.
const AHEAD_BYTES: usize = 8 << 20;
const AHEAD_BLOCKS: usize = 1000;

pub(super) struct Blocks {
    blocks: Receiver<io::Result<Vec<u8>>>,
    /// Kept until the blocks before it have been taken.
    failure: Option<io::Error>,
    pub has_ended: bool,
}

/// A block is the whole lines among the next `size` bytes. A longer line makes the size grow, for good.
fn cut(mut input: impl Read, mut size: usize, blocks: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let (mut buffer, mut offset) = (Vec::new(), 0);
    loop {
        let wanted = (size - buffer.len() % size).min(BLOCK_MAX - buffer.len());
        buffer.reserve_exact(wanted);
        let has_ended = input.by_ref().take(wanted as u64).read_to_end(&mut buffer)? < wanted;
        let end = if has_ended {
            buffer.len()
        } else {
            buffer.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1)
        };
        if end > 0 {
            let rest = buffer.split_off(end);
            offset += end;
            if blocks.send(Ok(std::mem::replace(&mut buffer, rest))).is_err() {
                return Ok(());
            }
        } else if buffer.len() == BLOCK_MAX {
            return Err(io::Error::other(format!(
                "the line at byte {offset} is longer than the limit of {BLOCK_MAX} bytes"
            )));
        } else {
            size = (size as f64 * 1.3 + 1.0).ceil() as usize;
        }
        if has_ended {
            return Ok(());
        }
    }
}

impl Blocks {
    pub fn read(input: impl Read + Send + 'static, size: u64) -> Result<Blocks, PlanError> {
        if !(1..=BLOCK_MAX as u64).contains(&size) {
            refuse!(BadOption, "--block must be from 1 to {BLOCK_MAX} bytes");
        }
        let (sender, blocks) = sync_channel((AHEAD_BYTES / size as usize).min(AHEAD_BLOCKS));
        std::thread::spawn(move || {
            cut(input, size as usize, &sender).map_err(|cause| sender.send(Err(cause)))
        });
        Ok(Blocks { blocks, failure: None, has_ended: false })
    }

    /// Those that are ready, or the next within that time.
    pub fn take(&mut self, mut patience: Duration) -> Result<Vec<Vec<u8>>, PlanError> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while self.failure.is_none() && bytes < AHEAD_BYTES && taken.len() < AHEAD_BLOCKS {
            match self.blocks.recv_timeout(std::mem::take(&mut patience)) {
                Ok(Ok(block)) => {
                    bytes += block.len();
                    taken.push(block);
                }
                Ok(Err(cause)) => self.failure = Some(cause),
                Err(cause) => {
                    self.has_ended = cause == RecvTimeoutError::Disconnected;
                    break;
                }
            }
        }
        match self.failure.as_ref().filter(|_| taken.is_empty()) {
            Some(cause) => Err(fault!(UnreadableFile, "cannot read stdin: {cause}")),
            None => Ok(taken),
        }
    }
}
