//! Bringing the scheduler back from the journal.

use crate::journal::{self, JournalError, Reader, Writer};
use crate::scheduler::{Scheduler, Settings, recall};
use crate::service::load_job;
use sapwood_node::Hub;
use sapwood_protocol::{JobId, codec};
use std::path::Path;
use std::time::SystemTime;

/// The scheduler's memo of that name.
const NEXT_JOB: &str = "next-job";

pub struct Opening<'a> {
    pub path: &'a Path,
    pub salvage: bool,
    /// Whether commits are flushed to disk.
    pub is_lasting: bool,
    pub incarnation: u32,
}

pub fn restore(
    opening: Opening,
    settings: Settings,
    hub: &Hub,
) -> Result<(Scheduler, Writer, Reader), JournalError> {
    let Opening { path, salvage, is_lasting, incarnation } = opening;
    if salvage {
        journal::salvage(path, &hub.store)?;
    }
    let (writer, reader) = (Writer::open(path, is_lasting)?, Reader::open(path)?);
    let mut stored = reader.stored()?;
    // A job that the journal has lost keeps its number, or a client that waits for it would get another's results.
    let next_job = recall::<JobId>(&stored.memos, NEXT_JOB).max(writer.last_job().saturating_add(1));
    stored.memos.insert(NEXT_JOB.to_owned(), codec::encode(&next_job));
    let unfinished: Vec<_> = stored.jobs.iter().filter(|job| job.finished.is_none()).cloned().collect();
    let began =
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() - hub.clock.now().as_secs_f64();
    let mut scheduler = Scheduler::new(settings, began, incarnation, stored);
    for record in unfinished {
        let id = record.id;
        match load_job(&hub.store, &reader, record) {
            Ok(job) => scheduler.add_job(job),
            Err(cause) => {
                tracing::error!("job {id} cannot go on: {cause}");
                scheduler.core.write_off(id, &cause);
            }
        }
    }
    Ok((scheduler, writer, reader))
}
