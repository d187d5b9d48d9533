//! A task that only takes time and leaves bytes, for emulation.

use super::context::{Context, Control};
use super::{Fault, Finished};
use crate::store::{StoreError, blob_of, disk, lock};
use rand::RngCore;
use sapwood_protocol::{AttemptId, Blob, Content, End, FileEntry, INLINE_MAX};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;

/// Lateness past this is a stalled machine, not a coarse timer, and is not made up for.
const LATENESS_MAX: Duration = Duration::from_millis(10);

/// Timers fire late, so each wait is shortened by what earlier ones overran. The mean comes out right.
pub struct Pace {
    compute_ns: Arc<AtomicU64>,
    overrun: Mutex<Duration>,
}

impl Pace {
    pub fn new(compute_ns: Arc<AtomicU64>) -> Pace {
        Pace { compute_ns, overrun: Mutex::default() }
    }

    fn next_wait(&self) -> Duration {
        let compute = Duration::from_nanos(self.compute_ns.load(Ordering::Relaxed));
        let mut overrun = lock(&self.overrun);
        let repaid = compute.min(*overrun).min(LATENESS_MAX);
        *overrun -= repaid;
        compute - repaid
    }

    fn ran_late(&self, by: Duration) {
        let mut overrun = lock(&self.overrun);
        *overrun = (*overrun + by.min(LATENESS_MAX)).min(LATENESS_MAX * 100);
    }
}

pub async fn run(
    context: &Arc<Context>,
    id: AttemptId,
    size: u64,
    control: &Control,
) -> Result<Finished, Fault> {
    let (started, wait) = (Instant::now(), context.pace.next_wait());
    let mut finished = Finished::of(id, End::Exited(0));
    // The bytes are made during the wait, so that they add no time.
    let content = if size <= INLINE_MAX as u64 {
        let mut bytes = vec![0; size as usize];
        rand::rng().fill_bytes(&mut bytes);
        Content::Inline(bytes)
    } else {
        let write = move |context: &Context| {
            let path = context.store.staging_path();
            let blob = write_unique(&path, size).inspect_err(|_| drop(fs::remove_file(&path)));
            Ok((blob.map_err(StoreError::at(&path))?, path))
        };
        let (blob, path) = context.file_work(write).await?;
        finished.staged.push((blob, path));
        Content::Blob(blob)
    };
    if started.elapsed() < wait
        && tokio::time::timeout_at(started + wait, control.stop.raised()).await.is_ok()
    {
        finished.staged.iter().for_each(|(_, path)| drop(fs::remove_file(path)));
        return Err(Fault::Stopped);
    }
    finished.outcome.elapsed = started.elapsed();
    context.pace.ran_late(finished.outcome.elapsed.saturating_sub(wait));
    if size > 0 {
        finished.outcome.outputs.push(FileEntry {
            path: "out".to_owned(),
            executable: false,
            content: Some(content),
        });
    }
    Ok(finished)
}

fn write_unique(path: &Path, size: u64) -> io::Result<Blob> {
    let mut file = disk::patiently(|| File::create_new(path))?;
    let mut noise = blake3::Hasher::new_keyed(&rand::random()).finalize_xof();
    let (mut hasher, mut piece) = (blake3::Hasher::new(), vec![0; size.min(64 << 10) as usize]);
    while hasher.count() < size {
        piece.truncate(usize::try_from(size - hasher.count()).unwrap_or(usize::MAX));
        noise.fill(&mut piece);
        hasher.update(&piece);
        file.write_all(&piece)?;
    }
    Ok(blob_of(&hasher))
}
