//! What one job has shown of each node, to tell a broken node from a broken command.
//!
//! A node that has failed the job's first few tasks is avoided while one of them is tried on another node. If it
//! passes there, the node is set aside for this job and its failures are undone. If not, the node was not at fault.

use sapwood_protocol::{NodeId, TaskIndex, Time};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Failures without a success that make a node suspect.
const SUSPECT_AFTER: usize = 3;

#[derive(Debug, PartialEq)]
enum Record {
    /// The tasks that it has failed, with no success so far.
    OnlyFailures(Vec<TaskIndex>),
    HasSucceeded,
    /// Its failures were not its fault, as far as can be told.
    Cleared,
    /// After so many failures.
    SetAside(usize),
}

#[derive(Debug, Default)]
pub struct Health {
    records: BTreeMap<NodeId, Record>,
    /// The suspect, and its task that is being tried elsewhere.
    cross_check: Option<(NodeId, TaskIndex)>,
    has_failures: bool,
    /// Since when no node has been left for some task.
    stranded: Option<Time>,
}

impl Health {
    /// `node` is absent where no one node ran the task.
    pub fn note(&mut self, task: TaskIndex, node: Option<NodeId>, succeeded: bool) {
        self.has_failures |= !succeeded;
        let Some(node) = node else { return };
        match self.records.entry(node).or_insert(Record::OnlyFailures(Vec::new())) {
            record @ (Record::OnlyFailures(_) | Record::Cleared) if succeeded => {
                *record = Record::HasSucceeded
            }
            Record::OnlyFailures(failed) => failed.push(task),
            _ => {}
        }
    }

    pub fn has_failures(&self) -> bool {
        self.has_failures
    }

    /// Whether a result on this node would tell anything of a suspect.
    pub fn is_sound(&self, node: NodeId) -> bool {
        matches!(self.records.get(&node), None | Some(Record::HasSucceeded))
    }

    pub fn is_set_aside(&self, node: NodeId) -> bool {
        matches!(self.records.get(&node), Some(Record::SetAside(_)))
    }

    /// A line for each node that is set aside.
    pub fn notes(&self, name_of: impl Fn(NodeId) -> Arc<str>) -> Vec<String> {
        let note = |(&node, record): (&NodeId, &Record)| {
            let Record::SetAside(failures) = record else { return None };
            Some(format!(
                "node {} is set aside: it failed {failures} tasks that pass elsewhere",
                name_of(node)
            ))
        };
        self.records.iter().filter_map(note).collect()
    }

    pub fn with_only_failures(&self) -> impl Iterator<Item = (NodeId, &[TaskIndex])> {
        self.records.iter().filter_map(|(&node, record)| match record {
            Record::OnlyFailures(failed) => Some((node, failed.as_slice())),
            _ => None,
        })
    }

    /// None while a cross-check is under way.
    pub fn suspects(&self) -> impl Iterator<Item = (NodeId, &[TaskIndex])> {
        self.with_only_failures()
            .filter(|(_, failed)| failed.len() >= SUSPECT_AFTER && self.cross_check.is_none())
    }

    /// During a cross-check, every node without a success, so that the task goes to one that can tell.
    pub fn avoided(&self) -> Vec<NodeId> {
        let is_avoided = |record: &Record| match record {
            Record::SetAside(_) => true,
            Record::OnlyFailures(_) => self.cross_check.is_some(),
            Record::HasSucceeded | Record::Cleared => false,
        };
        self.records.iter().filter(|(_, record)| is_avoided(record)).map(|(&node, _)| node).collect()
    }

    pub fn begin_cross_check(&mut self, suspect: NodeId, task: TaskIndex) {
        self.cross_check = Some((suspect, task));
    }

    /// The suspect, if this task was its cross-check.
    pub fn end_cross_check(&mut self, task: TaskIndex) -> Option<NodeId> {
        self.cross_check.take_if(|(_, tried)| *tried == task).map(|(suspect, _)| suspect)
    }

    /// Returns the failures to undo.
    pub fn decide(&mut self, suspect: NodeId, is_at_fault: bool) -> Vec<TaskIndex> {
        let Some(record) = self.records.get_mut(&suspect) else { return Vec::new() };
        let Record::OnlyFailures(tasks) = record else { return Vec::new() };
        let undone = if is_at_fault { std::mem::take(tasks) } else { Vec::new() };
        *record = if is_at_fault { Record::SetAside(undone.len()) } else { Record::Cleared };
        undone
    }

    /// Clears every avoided node once the job has had no other for `patience`. Returns whether it did.
    pub fn relent(&mut self, is_stranded: bool, now: Time, patience: Duration) -> bool {
        self.stranded = is_stranded.then(|| self.stranded.unwrap_or(now));
        if self.stranded.is_none_or(|since| now < since + patience) {
            return false;
        }
        self.avoided().into_iter().for_each(|node| drop(self.records.insert(node, Record::Cleared)));
        self.cross_check = None;
        true
    }
}
