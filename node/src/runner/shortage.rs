//! Waiting out a shortage of descriptors or memory, which says nothing about the file that met it.

use crate::store::StoreError;
use rustix::io::Errno;
use std::io;
use std::time::{Duration, Instant};

pub const RETRY_EVERY: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(60);

pub fn is_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}

impl StoreError {
    /// Whether the same call may succeed later.
    #[doc(hidden)]
    pub fn is_shortage(&self) -> bool {
        matches!(self, StoreError::Io { source, .. } if is_shortage(source))
    }
}

/// Repeats a call on the store for up to a minute, so it is for threads that may block.
pub fn despite_shortage<T>(mut call: impl FnMut() -> Result<T, StoreError>) -> Result<T, StoreError> {
    let began = Instant::now();
    loop {
        match call() {
            Err(error) if error.is_shortage() && began.elapsed() < PATIENCE => {
                std::thread::sleep(RETRY_EVERY)
            }
            other => return other,
        }
    }
}
