//! The pieces of a streamed job whose tasks have not all been shown yet.

use crate::follow::feed::Consumer;
use sapwood_client::record::TaskRecord;
use sapwood_client::resume::{Copies, Key};
use sapwood_plan::{LocalFile, Piece, Plan, Sources};
use sapwood_protocol::{Blob, FileEntry, TaskIndex};
use sapwood_root::Root;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

struct Part {
    plan: Plan,
    /// Without those of blocks, so that a task of `--pipe` has no key.
    hashes: Vec<Blob>,
    copies: Copies,
    has_ended: Vec<bool>,
    left: u32,
}

impl Sources for Part {
    fn file(&self, index: u32) -> Option<Blob> {
        self.hashes.get(index as usize).copied()
    }

    fn outputs(&self, _: TaskIndex) -> Option<&[FileEntry]> {
        None
    }
}

#[derive(Default)]
struct State {
    /// By their first tasks.
    parts: BTreeMap<TaskIndex, Part>,
    finished: u32,
    is_stopped: bool,
    whole: Option<Plan>,
}

pub struct Parts<'a> {
    root: &'a Root,
    is_stopping: &'a AtomicBool,
    keeps_order: bool,
    state: Mutex<State>,
}

impl<'a> Parts<'a> {
    /// All parts are appended to `whole`, if it is given.
    pub fn new(
        root: &'a Root,
        is_stopping: &'a AtomicBool,
        keeps_order: bool,
        whole: Option<Plan>,
    ) -> Parts<'a> {
        Parts { root, is_stopping, keeps_order, state: Mutex::new(State { whole, ..State::default() }) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn of_task<T>(&self, task: TaskIndex, read: impl FnOnce(&Part, TaskIndex) -> Option<T>) -> Option<T> {
        self.state().parts.range(..=task).next_back().and_then(|(first, part)| read(part, task - first))
    }

    pub fn name(&self, task: TaskIndex) -> Option<String> {
        self.of_task(task, |part, task| Some(part.plan.task_name(task)))
    }

    /// Of tasks that are alike in several parts, fewer count as done than were. That is safe.
    pub fn key(&self, task: TaskIndex) -> Option<Key> {
        self.of_task(task, |part, task| {
            Some(Key::of_task(&part.plan.spec(task, part).ok()?, part.copies.of(task)))
        })
    }

    /// These have been delivered.
    pub fn pass(&self, results: &[TaskRecord]) {
        let State { parts, finished, .. } = &mut *self.state();
        for record in results.iter().filter(|record| record.state.is_final()) {
            let Some((&first, part)) = parts.range_mut(..=record.task).next_back() else { continue };
            if let Some(has_ended @ false) = part.has_ended.get_mut((record.task - first) as usize) {
                (*has_ended, part.left, *finished) = (true, part.left - 1, *finished + 1);
            }
            if part.left == 0 && !self.keeps_order {
                parts.remove(&first);
            }
        }
        while let Some(shown) = parts.first_entry().filter(|part| part.get().left == 0) {
            shown.remove();
        }
    }

    pub fn stop(&self) {
        self.state().is_stopped = true;
    }

    pub fn whole(&self) -> Option<Plan> {
        self.state().whole.take()
    }
}

impl Consumer for Parts<'_> {
    fn finished(&self) -> Option<u32> {
        Some(self.state())
            .filter(|state| !state.is_stopped && !self.is_stopping.load(Ordering::Relaxed))
            .map(|state| state.finished)
    }

    fn expect(&self, first: TaskIndex, piece: &Piece, files: &[(Blob, LocalFile)]) {
        self.root.lend(files.to_vec());
        let (plan, hashes) = (piece.plan.clone(), files.iter().map(|(blob, _)| *blob).collect());
        let (copies, left) = (Copies::new(&plan), plan.len());
        let mut state = self.state();
        state.whole.iter_mut().for_each(|whole| whole.append(plan.clone()));
        state.parts.insert(first, Part { plan, hashes, copies, has_ended: vec![false; left as usize], left });
    }
}
