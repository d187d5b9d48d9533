//! All keys of the record, sorted in memory. What cannot be read counts as not done, which is always safe.

use super::format1::Format1;
use super::log::{Log, logs_in};
use super::stored::{Key, Landed};
use sapwood_protocol::codec;
use std::cell::RefCell;
use std::cmp::Reverse;
use std::path::PathBuf;

/// Where a list of outputs is.
#[derive(Clone, Copy)]
enum Row {
    None,
    Format1(u32),
    Logged { log: u32, at: u64, length: u64, time: u64 },
}

pub(super) struct Index {
    /// Each key with its newest row.
    keys: Vec<(Key, u32)>,
    settled: usize,
    rows: Vec<Row>,
    logs: Vec<PathBuf>,
    /// The log last read. There may be more logs than descriptors.
    in_hand: RefCell<Option<(u32, Log)>>,
}

impl Index {
    pub fn load(folders: &[PathBuf], old: Option<&Format1>) -> Index {
        let (keys, rows, logs) = (Vec::new(), vec![Row::None], Vec::new());
        let mut index = Index { keys, settled: 1 << 20, rows, logs, in_hand: RefCell::default() };
        let _ = old.map(|old| {
            old.each_batch(|batch| {
                batch
                    .into_iter()
                    .for_each(|(key, row)| index.add(key, (row > 0).then_some(Row::Format1(row))))
            })
        });
        for (path, _) in folders.iter().flat_map(|folder| logs_in(folder)) {
            let Ok(opened) = Log::open(&path) else { continue };
            let log = index.logs.len() as u32;
            index.logs.push(path);
            for head in opened.heads() {
                let (mut at, time) = (head.rows_at, head.time);
                for (key, length) in head.keys(&opened).unwrap_or_default() {
                    index.add(key, (length > 0).then_some(Row::Logged { log, at, length, time }));
                    at = at.saturating_add(length);
                }
            }
        }
        index.settle();
        index.keys.shrink_to_fit();
        index
    }

    fn add(&mut self, key: Key, row: Option<Row>) {
        self.keys.push((key, row.map_or(0, |_| self.rows.len() as u32)));
        self.rows.extend(row);
        // A job that ran many times has many records of each key.
        if self.keys.len() > 2 * self.settled {
            self.settle();
        }
    }

    fn settle(&mut self) {
        let age = |row: u32| match self.rows[row as usize] {
            Row::Logged { time, .. } => Reverse((time, row)),
            _ => Reverse((0, row)),
        };
        let number = |key: &Key| u128::from_be_bytes(key.0);
        self.keys
            .sort_unstable_by(|a, b| number(&a.0).cmp(&number(&b.0)).then_with(|| age(a.1).cmp(&age(b.1))));
        self.keys.dedup_by_key(|entry| entry.0);
        self.settled = self.settled.max(self.keys.len());
    }

    fn row(&self, key: Key) -> Option<Row> {
        let at = self.keys.binary_search_by_key(&key, |entry| entry.0).ok()?;
        Some(self.rows[self.keys[at].1 as usize])
    }

    pub fn has(&self, key: Key) -> bool {
        self.row(key).is_some()
    }

    /// The task's outputs and, where it is known, when they were recorded in nanoseconds since the Unix epoch.
    pub fn outputs(&self, key: Key, old: Option<&Format1>) -> Option<(Vec<Landed>, Option<u64>)> {
        let (bytes, time) = match self.row(key)? {
            Row::None => return Some((Vec::new(), None)),
            Row::Format1(number) => (old?.row(number)?, None),
            Row::Logged { log, at, length, time } => {
                let mut in_hand = self.in_hand.borrow_mut();
                if in_hand.as_ref().is_none_or(|(number, _)| *number != log) {
                    *in_hand = Some((log, Log::open(&self.logs[log as usize]).ok()?));
                }
                (in_hand.as_ref()?.1.read(at, length)?, Some(time))
            }
        };
        // Blocks that a crash left as zeroes would read as an empty list.
        codec::decode_record(&bytes).ok().filter(|files: &Vec<Landed>| !files.is_empty()).zip(Some(time))
    }
}
