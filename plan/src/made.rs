//! An index of the outputs that a workflow's tasks declare.

use crate::error::PlanError;
use crate::glob::Glob;
use crate::paths::with_folders;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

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
    /// By the text that all their matches start with.
    globs: BTreeMap<Box<str>, Vec<(Glob, Maker)>>,
    prefix_lengths: BTreeSet<usize>,
}

fn starting_with<'a, T>(
    map: &'a BTreeMap<Box<str>, T>,
    prefix: &str,
) -> impl Iterator<Item = (&'a str, &'a T)> {
    let onward = map.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    onward.map(|(path, value)| (&**path, value)).take_while(move |(path, _)| path.starts_with(prefix))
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
            self.prefix_lengths.insert(pattern.prefix().len());
            let makers = self.globs.entry(pattern.prefix().into()).or_default();
            makers.push((Glob { patterns: vec![pattern], captures: captures.clone() }, maker));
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

    /// The output globs whose matches could start with `prefix`, or hold something that does.
    fn globs_near(&self, prefix: &str) -> impl Iterator<Item = &(Glob, Maker)> {
        let shorter = self.prefix_lengths.range(..prefix.len());
        let shorter = shorter.filter_map(|&length| self.globs.get(prefix.get(..length)?));
        shorter.chain(starting_with(&self.globs, prefix).map(|(_, globs)| globs)).flatten()
    }

    pub fn declares(&self, path: &str) -> bool {
        self.paths.contains_key(path)
    }

    /// The declared paths that match.
    pub fn matching<'a>(&'a self, glob: &'a Glob) -> impl Iterator<Item = (&'a str, Maker)> {
        let candidates = glob.patterns.iter().flat_map(|pattern| self.under(pattern.prefix()));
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
            found
                .extend(self.globs_near(path).filter(|(glob, _)| glob.covers(path)).map(|(_, maker)| *maker));
        }
        let is_made = !found.is_empty();
        let folder = if path.is_empty() { String::new() } else { format!("{path}/") };
        found.extend(self.under(&folder).map(|(_, maker)| maker));
        found.extend(
            starting_with(&self.globs, &folder).flat_map(|(_, globs)| globs).map(|(_, maker)| *maker),
        );
        is_made
    }

    /// The tasks whose declared paths match, or lie in a folder that matches.
    pub fn makers_of_glob(&self, glob: &Glob, found: &mut Vec<Maker>) {
        let candidates = glob.patterns.iter().flat_map(|pattern| self.under(pattern.prefix()));
        found.extend(candidates.filter(|(path, _)| glob.covers(path)).map(|(_, maker)| maker));
        self.unlisted_makers(glob, found);
    }

    /// The tasks that may make matches without naming them: in an output folder, or by an output glob.
    pub fn unlisted_makers(&self, glob: &Glob, found: &mut Vec<Maker>) {
        for pattern in &glob.patterns {
            let prefix = pattern.prefix();
            found.extend(with_folders(prefix).skip(1).flat_map(|folder| self.at(folder)));
            let overlapping = self.globs_near(prefix).filter(|(output, _)| output.may_overlap(glob));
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
