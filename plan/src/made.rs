//! An index of the outputs that a workflow's tasks declare.

use crate::error::PlanError;
use crate::glob::{EndsIndex, Glob, Pattern, reversed, shorter};
use crate::paths::with_folders;
use std::cell::{Cell, OnceCell};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

/// Globs may go through all paths this often before the paths are indexed by their endings.
const SCANS_MAX: usize = 16;

/// A task, before tasks have their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Maker {
    pub step: u32,
    pub index: u32,
}

#[derive(Default)]
pub(crate) struct Made {
    paths: BTreeMap<Box<str>, Maker>,
    /// Outputs written with a slash at the end, which several tasks may fill.
    folders: BTreeMap<Box<str>, Vec<Maker>>,
    globs: EndsIndex<(Glob, Maker)>,
    /// Each path, and each folder that one is in, backwards. Most workflows never need it.
    endings: OnceCell<BTreeSet<Box<[u8]>>>,
    /// The paths that were looked at for want of `endings`.
    scanned: Cell<usize>,
}

fn starting_with<'a, T>(
    map: &'a BTreeMap<Box<str>, T>,
    prefix: &str,
) -> impl Iterator<Item = (&'a str, &'a T)> {
    let onward = map.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    onward.map(|(path, value)| (&**path, value)).take_while(move |(path, _)| path.starts_with(prefix))
}

fn endings_of(path: &str) -> impl Iterator<Item = Box<[u8]>> {
    with_folders(path).map(|path| reversed(path.as_bytes()))
}

impl Made {
    /// Fails with the task that already makes the path.
    pub fn add_path(&mut self, path: String, is_folder: bool, maker: Maker) -> Result<(), Maker> {
        let other = match is_folder {
            true => self.paths.get(path.as_str()),
            false => self.folders.get(path.as_str()).and_then(|makers| makers.first()),
        };
        if let Some(&other) = other.filter(|&&other| other != maker) {
            return Err(other);
        }
        if let Some(endings) = self.endings.get_mut() {
            endings.extend(endings_of(&path));
        }
        if is_folder {
            self.folders.entry(path.into()).or_default().push(maker);
            return Ok(());
        }
        match self.paths.entry(path.into()) {
            Entry::Occupied(entry) if *entry.get() != maker => return Err(*entry.get()),
            entry => entry.or_insert(maker),
        };
        Ok(())
    }

    pub fn add_glob(&mut self, text: &str, maker: Maker) -> Result<(), PlanError> {
        let Glob { patterns, captures } = Glob::parse(text)?;
        for pattern in patterns {
            self.globs.insert(pattern, |pattern| {
                (Glob { patterns: vec![pattern], captures: captures.clone() }, maker)
            });
        }
        Ok(())
    }

    fn under<'a>(&'a self, prefix: &str) -> impl Iterator<Item = (&'a str, Maker)> {
        let folders = starting_with(&self.folders, prefix);
        let folders = folders.flat_map(|(path, makers)| makers.iter().map(move |maker| (path, *maker)));
        starting_with(&self.paths, prefix).map(|(path, maker)| (path, *maker)).chain(folders)
    }

    fn at(&self, path: &str) -> impl Iterator<Item = Maker> {
        self.paths.get(path).into_iter().chain(self.folders.get(path).into_iter().flatten()).copied()
    }

    /// The declared paths and the folders of such that end like the pattern, if its start tells less.
    fn ending_like(&self, pattern: &Pattern) -> Option<Vec<String>> {
        let suffix = reversed(pattern.suffix().as_bytes());
        let all = self.paths.len() + self.folders.len();
        if suffix.is_empty() || (self.endings.get().is_none() && self.scanned.get() <= SCANS_MAX * all) {
            return None;
        }
        let paths = self.paths.keys().chain(self.folders.keys());
        let endings = self.endings.get_or_init(|| paths.flat_map(|path| endings_of(path)).collect());
        let onward = endings.range::<[u8], _>((Bound::Included(&*suffix), Bound::Unbounded));
        let by_end = onward.take_while(|ending| ending.starts_with(&suffix)).map(Some);
        let endings = shorter(self.under(pattern.prefix()).map(|_| None), by_end);
        endings.into_iter().map(|ending| String::from_utf8(reversed(ending?).into()).ok()).collect()
    }

    /// At least the declared paths that match the pattern, or lie in a folder that does.
    fn candidates<'a>(&'a self, pattern: &'a Pattern) -> Box<dyn Iterator<Item = (&'a str, Maker)> + 'a> {
        let Some(names) = self.ending_like(pattern) else {
            return Box::new(
                self.under(pattern.prefix()).inspect(|_| self.scanned.update(|count| count + 1)),
            );
        };
        let mut found = Vec::new();
        for name in names {
            found.extend(self.paths.get_key_value(&*name).map(|(path, maker)| (&**path, *maker)));
            if let Some((path, makers)) = self.folders.get_key_value(&*name) {
                found.extend(makers.iter().map(|maker| (&**path, *maker)));
            }
            found.extend(self.under(&(name + "/")));
        }
        Box::new(found.into_iter())
    }

    pub fn declares(&self, path: &str) -> bool {
        self.paths.contains_key(path)
    }

    /// The declared paths that match.
    pub fn matching<'a>(&'a self, glob: &'a Glob) -> impl Iterator<Item = (&'a str, Maker)> {
        let candidates = glob.patterns.iter().flat_map(|pattern| self.candidates(pattern));
        candidates.filter(|(path, _)| glob.capture(path).is_some())
    }

    /// The tasks that make this path, a folder that it is in, or something in it. True if the path itself
    /// is made, so that nothing on disk counts.
    pub fn makers_of_path(&self, path: &str, found: &mut Vec<Maker>) -> bool {
        found.extend(with_folders(path).flat_map(|path| self.at(path)));
        if !found.is_empty() && self.folders.is_empty() {
            return true;
        }
        if found.is_empty() {
            for path in with_folders(path) {
                let matching = self.globs.near(path, path).filter(|(glob, _)| glob.capture(path).is_some());
                found.extend(matching.map(|(_, maker)| *maker));
            }
        }
        let is_made = !found.is_empty();
        let folder = if path.is_empty() { String::new() } else { format!("{path}/") };
        found.extend(self.under(&folder).map(|(_, maker)| maker));
        found.extend(self.globs.starting_with(&folder).map(|(_, maker)| *maker));
        is_made
    }

    /// The tasks whose declared paths match, or lie in a folder that matches.
    pub fn makers_of_glob(&self, glob: &Glob, found: &mut Vec<Maker>) {
        let candidates = glob.patterns.iter().flat_map(|pattern| self.candidates(pattern));
        found.extend(candidates.filter(|(path, _)| glob.covers(path)).map(|(_, maker)| maker));
        self.unlisted_makers(glob, found);
    }

    /// The tasks that may make matches without naming them: in an output folder, or by an output glob.
    pub fn unlisted_makers(&self, glob: &Glob, found: &mut Vec<Maker>) {
        for pattern in &glob.patterns {
            let prefix = pattern.prefix();
            found.extend(with_folders(prefix).skip(1).flat_map(|folder| self.at(folder)));
            let overlapping = self
                .globs
                .near(prefix, pattern.suffix())
                .filter(|(output, _)| output.patterns[0].may_overlap(pattern));
            found.extend(overlapping.map(|(_, maker)| *maker));
            // An output is taken for a folder if it is written as one, or its name has no extension.
            let parts = pattern.parts();
            let may_hold_matches = |path: &str| {
                let is_folder = self.folders.contains_key(path);
                let mut names = path.split('/').zip(&parts);
                let depth = path.split('/').count();
                match names.find(|(name, part)| part.recurses() || part.capture(name, 0).is_none()) {
                    Some((_, part)) => part.recurses() && is_folder,
                    None => {
                        depth < parts.len()
                            && (is_folder || !path.rsplit('/').take(1).any(|name| name.contains('.')))
                    }
                }
            };
            if parts.len() > prefix.split('/').count() {
                found.extend(
                    self.under(prefix).filter(|(path, _)| may_hold_matches(path)).map(|(_, maker)| maker),
                );
            }
        }
    }
}
