//! The machine's account of the blob store: what is there, what tasks pin, and what to evict.

use super::{Action, Machine};
use crate::{Blob, Time, Up};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// A partial blob that nothing pins is spared for this long, as its task may be on the way or come again.
const PARTIAL_GRACE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Entry {
    held: u64,
    pins: u32,
    used: Time,
}

#[derive(Default)]
pub struct Cache {
    entries: FxHashMap<Blob, Entry>,
    held_bytes: u64,
    /// The full size of what is pinned, arrived or not.
    pinned_bytes: u128,
    pinned_files: usize,
    changed: bool,
    next_sweep: Option<Time>,
}

impl Cache {
    pub fn held(&self, blob: Blob) -> u64 {
        self.entries.get(&blob).map_or(0, |entry| entry.held)
    }

    pub fn is_whole(&self, blob: Blob) -> bool {
        self.held(blob) >= blob.size
    }

    pub fn knows(&self, blob: Blob) -> bool {
        self.entries.contains_key(&blob)
    }

    pub fn pinned_bytes(&self) -> u64 {
        u64::try_from(self.pinned_bytes).unwrap_or(u64::MAX)
    }

    pub fn pins(&self) -> u64 {
        self.entries.values().map(|entry| u64::from(entry.pins)).sum()
    }

    pub fn next_sweep(&self) -> Option<Time> {
        self.next_sweep
    }

    pub fn inventory(&self) -> Vec<(Blob, u64)> {
        self.entries
            .iter()
            .filter(|(_, entry)| entry.held > 0)
            .map(|(blob, entry)| (*blob, entry.held))
            .collect()
    }

    pub fn set_held(&mut self, now: Time, blob: Blob, held: u64) {
        let entry = self.entries.entry(blob).or_default();
        self.held_bytes = self.held_bytes.saturating_sub(entry.held).saturating_add(held);
        entry.held = held;
        entry.used = now;
        self.changed = true;
    }

    pub fn pin(&mut self, blobs: impl Iterator<Item = Blob>) {
        for blob in blobs {
            let entry = self.entries.entry(blob).or_default();
            entry.pins += 1;
            if entry.pins == 1 {
                self.pinned_bytes += u128::from(blob.size);
                self.pinned_files += 1;
            }
        }
    }

    pub fn unpin(&mut self, now: Time, blobs: impl Iterator<Item = Blob>) {
        for blob in blobs {
            let Some(entry) = self.entries.get_mut(&blob) else { continue };
            entry.pins -= 1;
            entry.used = now;
            if entry.pins == 0 {
                self.pinned_bytes -= u128::from(blob.size);
                self.pinned_files -= 1;
                self.changed = true;
            }
        }
    }

    /// Forgets the least recently used blobs, down to a little under the limits, and returns them.
    fn sweep(&mut self, now: Time, bytes_max: u64, files_max: usize) -> Vec<Blob> {
        let is_due = std::mem::take(&mut self.changed) || self.next_sweep.is_some_and(|at| at <= now);
        if !is_due {
            return Vec::new();
        }
        self.next_sweep = None;
        let mut spare_files = self.entries.len() - self.pinned_files;
        if spare_files == 0 || (spare_files <= files_max && self.held_bytes <= bytes_max) {
            return Vec::new();
        }
        let spare = self.entries.iter().filter(|(_, entry)| entry.pins == 0);
        let mut spare: Vec<(Time, Blob, u64)> =
            spare.map(|(blob, entry)| (entry.used, *blob, entry.held)).collect();
        spare.sort_unstable();
        let mut evicted = Vec::new();
        for (used, blob, held) in spare {
            if spare_files <= files_max / 8 * 7 && self.held_bytes <= bytes_max / 8 * 7 {
                break;
            }
            if bytes_max > 0 && 0 < held && held < blob.size && now < used + PARTIAL_GRACE {
                self.next_sweep.get_or_insert(used + PARTIAL_GRACE);
                continue;
            }
            self.entries.remove(&blob);
            self.held_bytes = self.held_bytes.saturating_sub(held);
            spare_files -= 1;
            evicted.push(blob);
        }
        evicted
    }
}

impl Machine {
    pub(super) fn evict(&mut self) {
        // A node that is out of room gives up its whole cache.
        let bytes_max = if self.me.trouble.is_some() { 0 } else { self.config.storage };
        for blob in self.cache.sweep(self.now, bytes_max, self.config.cached_files) {
            self.act(Action::Evict(blob));
            self.tell_parent(Up::Lacks { blob, held: 0, damaged: false });
        }
    }
}
