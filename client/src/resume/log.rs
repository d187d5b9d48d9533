//! Format 2 of the record: a folder of logs, each appended to by one run.
//!
//! No two processes write one file, so it needs no locks, and is as safe on NFS or Lustre as on a local disk. A log
//! is a row of batches: a [`Head`], the rows of outputs, and the keys. What a crash has torn is passed over.

use super::stored::Key;
use sapwood_protocol::codec;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const EXTENSION: &str = "successes-2";
const MARK: [u8; 8] = *b"sapwood2";
/// Past this size a run starts another log, since logs are forgotten whole.
const LOG_BYTES: u64 = 32 << 20;
/// Past this many small logs, the older half become one.
const SMALL_LOGS_MAX: usize = 32;
const SMALL_BYTES: u64 = 1 << 20;
/// Past this many bytes of keys, about 30 million, the oldest are forgotten.
const KEYS_KEPT: u64 = 512 << 20;

/// A key, and the length of its row of outputs or 0. The rows lie in the order of their keys.
pub(super) type Listed = (Key, u64);

/// Written as the mark and four numbers of eight bytes.
pub(super) struct Head {
    /// Where the rows start in the log.
    pub rows_at: u64,
    /// Nanoseconds since the Unix epoch.
    pub time: u64,
    rows_bytes: u64,
    keys_bytes: u64,
    keys_check: u64,
}

const HEAD_BYTES: u64 = 40;

fn check(keys: &[u8]) -> u64 {
    u64::from_le_bytes(blake3::hash(keys).as_bytes().as_chunks().0[0])
}

impl Head {
    fn end(&self) -> Option<u64> {
        self.rows_at.checked_add(self.rows_bytes)?.checked_add(self.keys_bytes)
    }

    pub fn keys(&self, log: &Log) -> Option<Vec<Listed>> {
        let bytes = log.read(self.rows_at + self.rows_bytes, self.keys_bytes)?;
        (check(&bytes) == self.keys_check).then(|| codec::decode_record(&bytes).ok())?
    }
}

pub(super) struct Log {
    file: File,
    size: u64,
}

impl Log {
    pub fn open(path: &Path) -> io::Result<Log> {
        let file = File::open(path)?;
        Ok(Log { size: file.metadata()?.len(), file })
    }

    pub fn read(&self, at: u64, length: u64) -> Option<Vec<u8>> {
        at.checked_add(length).filter(|&end| end <= self.size)?;
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
    }

    fn head(&self, at: u64) -> Option<Head> {
        let bytes = self.read(at, HEAD_BYTES)?;
        let [MARK, time, rows, keys, keys_check] = *bytes.as_chunks().0 else { return None };
        let [time, rows_bytes, keys_bytes, keys_check] =
            [time, rows, keys, keys_check].map(u64::from_le_bytes);
        let head = Head { rows_at: at + HEAD_BYTES, time, rows_bytes, keys_bytes, keys_check };
        (head.end()? <= self.size).then_some(head)
    }

    /// Of the batches that are whole.
    pub fn heads(&self) -> impl Iterator<Item = Head> {
        std::iter::successors(self.head(0), |last| self.head(last.end()?))
    }
}

/// The folder's logs with their sizes, the one last written to first.
pub(super) fn logs_in(folder: &Path) -> Vec<(PathBuf, u64)> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let dated = paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION)).filter_map(|path| {
        let found = path.metadata().ok()?;
        Some((std::cmp::Reverse(found.modified().ok()?), path, found.len()))
    });
    let mut logs: Vec<_> = dated.collect();
    logs.sort_unstable();
    logs.into_iter().map(|(_, path, size)| (path, size)).collect()
}

fn new_log(folder: &Path) -> PathBuf {
    folder.join(format!("{:016x}.{EXTENSION}", rand::random::<u64>()))
}

fn open_to_append(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

/// Keeps the folder's logs few and within the limit. If two runs do it at once, records are doubled at worst.
fn tidy(folder: &Path) -> io::Result<()> {
    let mut logs = logs_in(folder);
    if logs.iter().map(|(_, size)| size).sum::<u64>() > KEYS_KEPT {
        let mut keys = 0;
        logs.retain(|(path, _)| {
            let is_kept = keys <= KEYS_KEPT || fs::remove_file(path).is_err();
            keys += Log::open(path).map_or(0, |log| log.heads().map(|head| head.keys_bytes).sum());
            is_kept
        });
    }
    logs.retain(|(_, size)| *size < SMALL_BYTES);
    if logs.len() <= SMALL_LOGS_MAX {
        return Ok(());
    }
    let mut merged = open_to_append(&new_log(folder))?;
    for (path, _) in &logs[SMALL_LOGS_MAX / 2..] {
        let log = Log::open(path)?;
        let whole = log.heads().last().and_then(|head| log.read(0, head.end()?));
        merged.write_all(&whole.unwrap_or_default())?;
    }
    merged.sync_data()?;
    logs[SMALL_LOGS_MAX / 2..].iter().try_for_each(|(path, _)| fs::remove_file(path))
}

/// One run's end of the record. It touches nothing before its first batch.
pub(super) struct Appender {
    pub folder: PathBuf,
    /// The log in hand, and its size.
    log: Option<(PathBuf, u64)>,
}

impl Appender {
    pub fn new(folder: PathBuf) -> Appender {
        Appender { folder, log: None }
    }

    pub fn append(&mut self, rows: &[u8], keys: &[Listed]) -> io::Result<()> {
        // A log is not taken up again after a failure, which may have torn it.
        let (path, size) = match self.log.take().filter(|(_, size)| *size < LOG_BYTES) {
            Some(log) => log,
            None => {
                DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
                // It fails where another run is ahead of us.
                let _ = tidy(&self.folder);
                (new_log(&self.folder), 0)
            }
        };
        let keys = codec::encode(keys);
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let numbers = [time, rows.len() as u64, keys.len() as u64, check(&keys)].map(u64::to_le_bytes);
        let batch = [&MARK, numbers.as_flattened(), rows, &keys].concat();
        // Opened each time: another run may have merged it away, and NFS shows other hosts only what was closed.
        open_to_append(&path)?.write_all(&batch)?;
        self.log = Some((path, size + batch.len() as u64));
        Ok(())
    }
}
