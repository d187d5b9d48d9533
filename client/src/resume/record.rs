//! Remembers which tasks have succeeded, for `run --resume`.
//!
//! Keys are random, so an index on disk would be rewritten at every commit. They are appended in batches
//! instead, and sorted in memory by the first lookup.

use super::error::{ResumeError, unusable};
use super::stored::{Entry, Key, Landed};
use crate::landing::{absolute, holds};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use rustc_hash::FxHashMap;
use sapwood_protocol::{FileEntry, codec};
use std::cell::{OnceCell, RefCell};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const FORMAT: u32 = 1;
const BATCH_MAX: usize = 8192;
const BATCH_AGE_MAX: Duration = Duration::from_millis(200);
const LOCK_WAIT: Duration = Duration::from_secs(30);
/// Past this many bytes of keys, about 30 million, the oldest are forgotten.
const KEYS_KEPT: i64 = 512 << 20;

const SCHEMA: &str = "
    CREATE TABLE outputs (id INTEGER PRIMARY KEY AUTOINCREMENT, files BLOB NOT NULL);
    CREATE TABLE batches (id INTEGER PRIMARY KEY, last_output INTEGER NOT NULL, keys BLOB NOT NULL);";

pub struct Resume {
    path: PathBuf,
    db: Connection,
    pending: Vec<(Key, Vec<Landed>)>,
    flushed: Instant,
    index: OnceCell<Vec<Entry>>,
    /// For each output folder, the files under its task numbers.
    moved: RefCell<FxHashMap<PathBuf, FxHashMap<Key, PathBuf>>>,
}

impl Resume {
    /// Makes the file and its folder if need be. Several runs may have it open at once.
    pub fn open(path: impl AsRef<Path>) -> Result<Resume, ResumeError> {
        let path = absolute(path.as_ref());
        fs::create_dir_all(path.parent().unwrap_or(&path)).map_err(|cause| unusable(&path, cause))?;
        let started = Instant::now();
        let (db, format) = loop {
            match connect(&path) {
                // SQLite does not wait for the lock that switches a new file to WAL.
                Err(cause)
                    if cause.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                        && started.elapsed() < LOCK_WAIT =>
                {
                    std::thread::sleep(Duration::from_millis(5));
                }
                opened => break opened.map_err(|cause| unusable(&path, cause))?,
            }
        };
        if format != FORMAT {
            return Err(ResumeError::Format { path, found: format, known: FORMAT });
        }
        let (index, moved) = Default::default();
        Ok(Resume { path, db, pending: Vec::new(), flushed: started, index, moved })
    }

    /// Notes a success, and where its outputs landed. Commits by itself when a batch is full or old; call
    /// [`Resume::flush`] when no more records follow for a while.
    pub fn record(&mut self, key: Key, outputs: &[(FileEntry, PathBuf)]) -> Result<(), ResumeError> {
        let landed = |(entry, place): &(FileEntry, PathBuf)| {
            let file = Key::of_file(place, &fs::symlink_metadata(place).ok()?);
            Some(Landed::new(entry, absolute(place).into(), file))
        };
        // With an output gone already, the task has to run again anyway.
        self.pending.extend(outputs.iter().map(landed).collect::<Option<_>>().map(|files| (key, files)));
        if self.pending.len() >= BATCH_MAX || self.flushed.elapsed() >= BATCH_AGE_MAX {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// After this, the records survive `kill -9`. Those of a batch that fails are dropped, and run again.
    pub fn flush(&mut self) -> Result<(), ResumeError> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let committed = commit(&mut self.db, &self.pending);
        self.pending.clear();
        self.flushed = Instant::now();
        committed.map_err(|cause| unusable(&self.path, cause))
    }

    fn find(&self, key: Key) -> Option<u32> {
        // What cannot be read counts as not done, which is always safe.
        let index = self.index.get_or_init(|| load(&self.db).unwrap_or_default());
        index.binary_search_by_key(&key, |entry| entry.0).ok().map(|at| index[at].1)
    }

    /// The task's outputs and where they are now, if it succeeded and all are still there unchanged.
    /// Sees what was committed before the first lookup.
    pub fn lookup(&self, key: Key) -> Option<Vec<(FileEntry, PathBuf)>> {
        let row = self.find(key)?;
        if row == 0 {
            return Some(Vec::new());
        }
        let mut select = self.db.prepare_cached("SELECT files FROM outputs WHERE id = ?").ok()?;
        let bytes: Vec<u8> = select.query_row([row], |row| row.get(0)).ok()?;
        let files: Vec<Landed> = codec::decode_record(&bytes).ok()?;
        let files = files.iter().map(|landed| (landed.entry(), landed));
        files.map(|(entry, landed)| self.locate(&entry, landed).map(|place| (entry, place))).collect()
    }

    fn locate(&self, entry: &FileEntry, landed: &Landed) -> Option<PathBuf> {
        let place = PathBuf::from(&landed.place);
        let is_intact = |place: &Path| {
            fs::symlink_metadata(place).is_ok_and(|found| match &entry.content {
                None => found.is_dir(),
                Some(content) => Key::of_file(place, &found) == landed.file || holds(place, &found, content),
            })
        };
        if is_intact(&place) {
            return Some(place);
        }
        let out = place.ancestors().nth(entry.path.split('/').count())?;
        let mut moved = self.moved.borrow_mut();
        let aside =
            moved.entry(out.to_owned()).or_insert_with(|| files_under_numbers(out)).get(&landed.file)?;
        (aside.ends_with(&entry.path) && is_intact(aside)).then(|| aside.clone())
    }

    /// Whether an earlier run landed this file, and it has not changed since.
    pub fn owns(&self, path: &Path) -> bool {
        fs::symlink_metadata(path)
            .is_ok_and(|found| found.is_file() && self.find(Key::of_file(path, &found)).is_some())
    }
}

impl Drop for Resume {
    fn drop(&mut self) {
        let _ = self.flush();
    }
}

fn connect(path: &Path) -> rusqlite::Result<(Connection, u32)> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(LOCK_WAIT)?;
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")?;
    let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut format: u32 = change.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format == 0 {
        change.execute_batch(SCHEMA)?;
        change.pragma_update(None, "user_version", FORMAT)?;
        format = FORMAT;
    } else if format == FORMAT {
        let newest_to_forget = "SELECT max(id), max(last_output) FROM (SELECT id, last_output, \
            sum(length(keys)) OVER (ORDER BY id DESC) AS bytes FROM batches) WHERE bytes > ?";
        let ids = change.query_row(newest_to_forget, [KEYS_KEPT], |row| Ok((row.get(0)?, row.get(1)?)))?;
        if let (Some::<i64>(batch), Some::<i64>(output)) = ids {
            change.execute("DELETE FROM batches WHERE id <= ?", [batch])?;
            change.execute("DELETE FROM outputs WHERE id <= ?", [output])?;
        }
    }
    change.commit()?;
    Ok((db, format))
}

fn commit(db: &mut Connection, records: &[(Key, Vec<Landed>)]) -> rusqlite::Result<()> {
    let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut entries: Vec<Entry> = Vec::with_capacity(records.len());
    let mut last_output = 0;
    let mut insert = change.prepare_cached("INSERT INTO outputs (files) VALUES (?)")?;
    for (key, files) in records {
        if files.is_empty() {
            entries.push((*key, 0));
            continue;
        }
        let row = insert.insert([codec::encode(files)])?;
        last_output = u32::try_from(row).map_err(|_| rusqlite::Error::IntegralValueOutOfRange(0, row))?;
        entries.push((*key, last_output));
        entries.extend(files.iter().map(|landed| (landed.file, 0)));
    }
    drop(insert);
    change.execute(
        "INSERT INTO batches (last_output, keys) VALUES (?, ?)",
        (last_output, codec::encode(&entries)),
    )?;
    change.commit()
}

/// Every key, sorted, with its newest record.
fn load(db: &Connection) -> rusqlite::Result<Vec<Entry>> {
    let settle = |index: &mut Vec<Entry>| {
        index.sort_unstable_by_key(|(key, row)| (u128::from_be_bytes(key.0), std::cmp::Reverse(*row)));
        index.dedup_by_key(|entry| entry.0);
        index.len()
    };
    let (mut index, mut settled) = (Vec::new(), 1 << 20);
    let mut select = db.prepare("SELECT keys FROM batches")?;
    for bytes in select.query_map([], |row| row.get::<_, Vec<u8>>(0))? {
        index.extend(codec::decode_record::<Vec<Entry>>(&bytes?).unwrap_or_default());
        // A job that ran many times has many records of each key.
        if index.len() > 2 * settled {
            settled = settle(&mut index).max(settled);
        }
    }
    settle(&mut index);
    index.shrink_to_fit();
    Ok(index)
}

fn files_under_numbers(out: &Path) -> FxHashMap<Key, PathBuf> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_number =
        |entry: &fs::DirEntry| entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok());
    let mut pending: Vec<PathBuf> = entries(out).filter(is_number).map(|entry| entry.path()).collect();
    let mut files = FxHashMap::default();
    while let Some(path) = pending.pop() {
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => pending.extend(entries(&path).map(|entry| entry.path())),
            Ok(found) => _ = files.insert(Key::of_file(&path, &found), path),
            Err(_) => {}
        }
    }
    files
}
