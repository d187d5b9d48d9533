//! What `run` remembers of tasks that succeeded, and what `--resume` makes of it.

use crate::follow::Delivery;
use anyhow::{Context, Result};
use sapwood_plan::{Copies, Key, Landing, LocalFile, Plan, Resume, Sources};
use sapwood_protocol::{Blob, Content, FileEntry, TaskIndex, codec};
use sapwood_root::InPlace;
use sapwood_root::record::{State, TaskRecord};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

pub struct Successes {
    plan: Arc<Plan>,
    copies: Copies,
    path: PathBuf,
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
    pub fn open(folder: &Path, job: &InPlace) -> Result<Successes> {
        let path = folder.join("resume.sqlite");
        Ok(Successes {
            plan: job.plan.clone(),
            copies: job.plan.copies(),
            resume: Resume::open(&path)?,
            path,
            hashes: job.hashes.clone(),
            outputs: HashMap::new(),
            landing_note: folder.join("landing"),
        })
    }

    /// `None` while a parent has not succeeded.
    fn key(&self, task: TaskIndex) -> Option<Key> {
        let has_parents = self.plan.parents(task).iter().all(|parent| self.outputs.contains_key(parent));
        let spec = has_parents.then(|| self.plan.spec(task, self).ok())??;
        Some(Resume::key(&spec, self.copies.of(task)))
    }

    /// Marks what need not run again as done in `job`, and returns those tasks in order.
    pub fn resume(&mut self, job: &mut InPlace, landing: &mut Landing) -> Result<Vec<TaskIndex>> {
        let hashes: Vec<Blob> = job.files.iter().map(LocalFile::hash).collect::<Result<_, _>>()?;
        *self.hashes.write().unwrap_or_else(PoisonError::into_inner) = hashes;
        let noted =
            std::fs::read(&self.landing_note).ok().and_then(|bytes| codec::decode_record(&bytes).ok());
        let (noted, earlier): (HashSet<(String, u64)>, _) =
            (noted.unwrap_or_default(), Resume::open(&self.path)?);
        landing.may_replace(Box::new(move |path| {
            let is_noted = |size| noted.contains(&(path.to_string_lossy().into_owned(), size));
            earlier.owns(path) || path.symlink_metadata().is_ok_and(|found| is_noted(found.len()))
        }));
        let plan = self.plan.clone();
        let mut unmet: HashMap<TaskIndex, usize> = HashMap::new();
        let (mut skipped, mut next) = (Vec::new(), Vec::new());
        for first in (0..plan.len()).filter(|&task| plan.parents(task).is_empty()) {
            next.push(first);
            while let Some(task) = next.pop() {
                let Some(found) = self.key(task).and_then(|key| self.resume.lookup(key)) else { continue };
                landing.adopt(task, &found)?;
                self.pass_on(task, found, job)?;
                skipped.push(task);
                for &child in plan.children(task) {
                    let left = unmet.entry(child).or_insert(plan.parents(child).len());
                    *left -= 1;
                    next.extend((*left == 0).then_some(child));
                }
            }
        }
        skipped.sort_unstable();
        Ok(skipped)
    }

    /// The files that a skipped task once left stand for its outputs.
    fn pass_on(
        &mut self,
        task: TaskIndex,
        found: Vec<(FileEntry, PathBuf)>,
        job: &mut InPlace,
    ) -> Result<()> {
        if self.plan.children(task).is_empty() {
            job.done.push(task);
            return Ok(());
        }
        let mut outputs = Vec::new();
        for (entry, path) in found {
            if let Some(blob) = entry.content.as_ref().and_then(Content::blob) {
                let modified =
                    path.metadata().and_then(|found| found.modified()).context(path.display().to_string())?;
                job.outputs.push((blob, LocalFile { path, size: blob.size, modified }));
            }
            outputs.push(entry);
        }
        self.outputs.insert(task, outputs.clone());
        job.results.push(TaskRecord { task, state: State::Done, outputs, ..TaskRecord::default() });
        Ok(())
    }

    pub fn before_landing(&self, results: &[TaskRecord], delivery: &Delivery) -> Result<()> {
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
                .context(self.landing_note.display().to_string())?;
        }
        Ok(())
    }

    pub fn after_landing(&mut self, results: &[TaskRecord], delivery: &Delivery) -> Result<()> {
        for record in successful(results) {
            if let Some(key) = self.key(record.task).filter(|_| !delivery.was_refused(record.task)) {
                self.resume.record(key, &delivery.places(record))?;
            }
            if !self.plan.children(record.task).is_empty() {
                self.outputs.insert(record.task, record.outputs.clone());
            }
        }
        Ok(self.resume.flush()?)
    }

    pub fn finish(mut self) -> Result<()> {
        self.resume.flush()?;
        let _ = std::fs::remove_file(&self.landing_note);
        Ok(())
    }
}
