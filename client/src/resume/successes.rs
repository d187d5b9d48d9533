//! Records the successes of one run, and finds those of its tasks that earlier runs have done.

use super::copies::Copies;
use super::error::{ResumeError, unusable};
use super::record::Resume;
use super::stored::Key;
use crate::delivery::Delivery;
use crate::landing::Landing;
use crate::record::{State, TaskRecord};
use sapwood_plan::{LocalFile, Plan, Sources};
use sapwood_protocol::{Blob, Content, FileEntry, TaskIndex, codec};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

const LANDING_NOTE: &str = "landing";

/// What need not run again.
#[derive(Default)]
pub struct Earlier {
    /// In order. Each is in `done` or in `results`.
    pub tasks: Vec<TaskIndex>,
    /// Those that nothing waits for.
    pub done: Vec<TaskIndex>,
    pub results: Vec<TaskRecord>,
    /// The files that stand for the outputs in `results`.
    pub outputs: Vec<(Blob, LocalFile)>,
}

pub struct Successes {
    plan: Arc<Plan>,
    copies: Copies,
    resume: Resume,
    hashes: Arc<RwLock<Vec<Blob>>>,
    /// Of the tasks that others depend on.
    outputs: HashMap<TaskIndex, Vec<FileEntry>>,
    /// Lists the files that are landing, with their sizes. If the run is killed before it has recorded them, the
    /// next one still knows that they are not the user's.
    landing_note: PathBuf,
}

impl Sources for Successes {
    fn file(&self, index: u32) -> Option<Blob> {
        self.hashes.read().unwrap_or_else(PoisonError::into_inner).get(index as usize).copied()
    }

    fn outputs(&self, task: TaskIndex) -> Option<&[FileEntry]> {
        self.outputs.get(&task).map(Vec::as_slice)
    }
}

fn successful(results: &[TaskRecord]) -> impl Iterator<Item = &TaskRecord> {
    results.iter().filter(|record| record.state == State::Done)
}

impl Successes {
    /// `hashes` are those of the job's input files, and may fill while it runs.
    pub fn open(
        folder: &Path,
        plan: Arc<Plan>,
        hashes: Arc<RwLock<Vec<Blob>>>,
    ) -> Result<Successes, ResumeError> {
        Ok(Successes {
            copies: Copies::new(&plan),
            plan,
            resume: Resume::open(folder)?,
            hashes,
            outputs: HashMap::new(),
            landing_note: folder.join(LANDING_NOTE),
        })
    }

    /// What runs on other hosts recorded in these folders counts too.
    pub fn also_read(&mut self, folders: &[PathBuf]) {
        self.resume.also_read(folders);
    }

    /// `None` while a parent has not succeeded.
    fn key(&self, task: TaskIndex) -> Option<Key> {
        let has_parents = self.plan.parents(task).iter().all(|parent| self.outputs.contains_key(parent));
        let spec = has_parents.then(|| self.plan.spec(task, self).ok())??;
        Some(Key::of_task(&spec, self.copies.of(task)))
    }

    /// Hashes the job's `files`, and tells `landing` of what earlier runs have left.
    pub fn resume(&mut self, files: &[LocalFile], landing: &mut Landing) -> Result<Earlier, ResumeError> {
        let folders = &self.resume.folders;
        let notes = folders.iter().filter_map(|folder| std::fs::read(folder.join(LANDING_NOTE)).ok());
        let noted = notes.filter_map(|bytes| codec::decode_record::<Vec<_>>(&bytes).ok());
        let noted: HashSet<(String, u64)> = noted.flatten().collect();
        let mut record = Resume::open(&folders[0])?;
        record.also_read(&folders[1..]);
        landing.may_replace(Box::new(move |path| {
            let is_noted = |size| noted.contains(&(path.to_string_lossy().into_owned(), size));
            record.owns(path) || path.symlink_metadata().is_ok_and(|found| is_noted(found.len()))
        }));
        self.find_earlier(files, Some(landing))
    }

    /// The tasks that [`Successes::resume`] would skip, in order. It changes no file.
    pub fn would_skip(mut self, files: &[LocalFile]) -> Result<Vec<TaskIndex>, ResumeError> {
        Ok(self.find_earlier(files, None)?.tasks)
    }

    fn find_earlier(
        &mut self,
        files: &[LocalFile],
        mut landing: Option<&mut Landing>,
    ) -> Result<Earlier, ResumeError> {
        let hashes: Vec<Blob> = files.iter().map(LocalFile::hash).collect::<Result<_, _>>()?;
        *self.hashes.write().unwrap_or_else(PoisonError::into_inner) = hashes;
        let plan = self.plan.clone();
        let mut unmet: HashMap<TaskIndex, usize> = HashMap::new();
        let (mut earlier, mut next) = (Earlier::default(), Vec::new());
        for first in (0..plan.len()).filter(|&task| plan.parents(task).is_empty()) {
            next.push(first);
            while let Some(task) = next.pop() {
                let Some(found) = self.key(task).and_then(|key| self.resume.lookup(key)) else { continue };
                landing.iter_mut().try_for_each(|landing| landing.adopt(task, &found))?;
                self.pass_on(task, found, &mut earlier)?;
                earlier.tasks.push(task);
                for &child in plan.children(task) {
                    let left = unmet.entry(child).or_insert(plan.parents(child).len());
                    *left -= 1;
                    next.extend((*left == 0).then_some(child));
                }
            }
        }
        earlier.tasks.sort_unstable();
        Ok(earlier)
    }

    /// The files that a skipped task once left stand for its outputs.
    fn pass_on(
        &mut self,
        task: TaskIndex,
        found: Vec<(FileEntry, PathBuf)>,
        earlier: &mut Earlier,
    ) -> Result<(), ResumeError> {
        if self.plan.children(task).is_empty() {
            earlier.done.push(task);
            return Ok(());
        }
        let mut outputs = Vec::new();
        for (entry, path) in found {
            if let Some(blob) = entry.content.as_ref().and_then(Content::blob) {
                let modified = path
                    .metadata()
                    .and_then(|found| found.modified())
                    .map_err(|cause| ResumeError::Output { path: path.clone(), cause })?;
                earlier.outputs.push((blob, LocalFile { path, size: blob.size, modified }));
            }
            outputs.push(entry);
        }
        self.outputs.insert(task, outputs.clone());
        earlier.results.push(TaskRecord { task, state: State::Done, outputs, ..TaskRecord::default() });
        Ok(())
    }

    pub fn before_landing(&self, results: &[TaskRecord], delivery: &Delivery) -> Result<(), ResumeError> {
        let mut files: Vec<(String, u64)> = Vec::new();
        for record in successful(results) {
            let new =
                delivery.places(record).into_iter().filter(|(_, place)| place.symlink_metadata().is_err());
            files.extend(new.filter_map(|(entry, place)| {
                Some((place.to_string_lossy().into_owned(), entry.content?.size()))
            }));
        }
        if !files.is_empty() {
            std::fs::write(&self.landing_note, codec::encode(&files))
                .map_err(|cause| unusable(&self.landing_note, cause))?;
        }
        Ok(())
    }

    /// `appended` gives the keys of tasks that came after the plan's.
    pub fn after_landing(
        &mut self,
        results: &[TaskRecord],
        delivery: &Delivery,
        appended: &dyn Fn(TaskIndex) -> Option<Key>,
    ) -> Result<(), ResumeError> {
        for record in successful(results) {
            let key =
                if record.task < self.plan.len() { self.key(record.task) } else { appended(record.task) };
            if let Some(key) = key.filter(|_| !delivery.was_refused(record.task)) {
                self.resume.record(key, &delivery.places(record))?;
            }
            if !self.plan.children(record.task).is_empty() {
                self.outputs.insert(record.task, record.outputs.clone());
            }
        }
        self.resume.flush()
    }

    pub fn finish(mut self) -> Result<(), ResumeError> {
        self.resume.flush()?;
        let _ = std::fs::remove_file(&self.landing_note);
        Ok(())
    }
}
