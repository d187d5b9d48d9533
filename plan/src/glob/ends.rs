//! Finds patterns by the text that they start and end with, so that a step does not look at every other.

use super::pattern::Pattern;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

pub(crate) fn reversed(text: &[u8]) -> Box<[u8]> {
    text.iter().rev().copied().collect()
}

/// The items of whichever ends first, at the cost of that one.
pub(crate) fn shorter<T>(mut one: impl Iterator<Item = T>, mut other: impl Iterator<Item = T>) -> Vec<T> {
    let (mut ones, mut others) = (Vec::new(), Vec::new());
    loop {
        let Some(item) = one.next() else { return ones };
        ones.push(item);
        let Some(item) = other.next() else { return others };
        others.push(item);
    }
}

#[derive(Default)]
struct ByStart {
    entries: BTreeMap<Box<[u8]>, Vec<u32>>,
    lengths: BTreeSet<usize>,
}

impl ByStart {
    fn insert(&mut self, key: Box<[u8]>, entry: u32) {
        self.lengths.insert(key.len());
        self.entries.entry(key).or_default().push(entry);
    }

    fn starting_with(&self, start: &[u8]) -> impl Iterator<Item = &u32> {
        let onward = self.entries.range::<[u8], _>((Bound::Included(start), Bound::Unbounded));
        onward.take_while(move |(key, _)| key.starts_with(start)).flat_map(|(_, entries)| entries)
    }

    /// Those whose key starts `text`, or starts with it.
    fn near(&self, text: &[u8]) -> impl Iterator<Item = &u32> {
        let keys = self.lengths.range(..text.len()).filter_map(|&length| self.entries.get(&text[..length]));
        keys.flatten().chain(self.starting_with(text))
    }
}

pub(crate) struct EndsIndex<T> {
    values: Vec<T>,
    by_prefix: ByStart,
    by_reversed_suffix: ByStart,
}

impl<T> Default for EndsIndex<T> {
    fn default() -> Self {
        EndsIndex {
            values: Vec::new(),
            by_prefix: ByStart::default(),
            by_reversed_suffix: ByStart::default(),
        }
    }
}

impl<T> EndsIndex<T> {
    /// Keeps what `value` makes of the pattern.
    pub fn insert(&mut self, pattern: Pattern, value: impl FnOnce(Pattern) -> T) {
        let entry = self.values.len() as u32;
        self.by_prefix.insert(pattern.prefix().as_bytes().into(), entry);
        self.by_reversed_suffix.insert(reversed(pattern.suffix().as_bytes()), entry);
        self.values.push(value(pattern));
    }

    /// At least those that may match a path with these ends.
    pub fn near(&self, prefix: &str, suffix: &str) -> impl Iterator<Item = &T> {
        let suffix = reversed(suffix.as_bytes());
        let entries = shorter(
            self.by_prefix.near(prefix.as_bytes()).copied(),
            self.by_reversed_suffix.near(&suffix).copied(),
        );
        entries.into_iter().map(|entry| &self.values[entry as usize])
    }

    /// Those whose every match starts with `prefix`.
    pub fn starting_with(&self, prefix: &str) -> impl Iterator<Item = &T> {
        self.by_prefix.starting_with(prefix.as_bytes()).map(|&entry| &self.values[entry as usize])
    }
}
