//! Persistent processes. Each answers a line with that line, and takes any number of a bundle's followers along.

use super::host::Running;
use super::violation::{Verdict, Violation};
use super::world::{Local, World};
use rand::Rng;
use sapwood_node::executor::Finished;
use sapwood_protocol::{AttemptId, Mode, Task, TaskSpec};
use std::sync::Arc;

fn followers(task: &Task) -> impl Iterator<Item = &[u8]> {
    task.spec.followers.split_inclusive(|byte| *byte == b'\n')
}

impl Running {
    /// To its own line, and to those that were written after it.
    pub fn answers(&self) -> Option<(Vec<u8>, Vec<u8>)> {
        let Mode::Persistent { line } = &self.task.spec.mode else { return None };
        let others = followers(&self.task).take(self.written as usize).flatten().copied().collect();
        Some((format!("{line}\n").into_bytes(), others))
    }
}

impl World {
    /// Returns how many of the task's followers its process is given.
    pub fn write_followers(&mut self, task: &Task) -> Verdict<u32> {
        let all = followers(task).count() as u32;
        let written = if all == 0 || self.rng.random_bool(0.7) { all } else { self.rng.random_range(0..all) };
        for id in (1..=written).filter_map(|offset| task.id.follower(offset)) {
            self.note_start(&Task { id, ..task.clone() })?;
        }
        self.tally.bundled += u64::from(written);
        Ok(written)
    }

    /// Makes each line of a bundle an attempt of its own, if one of them fails or is slow. Returns whether it did.
    pub fn split(&mut self, at: usize, lead: AttemptId) -> Verdict<bool> {
        let running = self.hosts[at].process.as_ref().and_then(|process| process.running.get(&lead));
        let Some(running) = running.filter(|it| it.written > 0 && !it.is_stopped).cloned() else {
            return Ok(false);
        };
        let workload = self.workload_of(lead).ok_or(Violation::of("a bundle of no job runs"))?;
        let fates = workload.tasks[lead.task as usize..][..=running.written as usize].to_vec();
        let is_troubled = fates.iter().any(|fate| fate.fails) || self.hosts[at].full_until > self.now;
        if !is_troubled && self.rng.random_bool(0.7) {
            return Ok(false);
        }
        let own = running.answers().unwrap_or_default().0;
        let lines = [&own[..]].into_iter().chain(followers(&running.task));
        for ((line, fate), offset) in lines.zip(fates).zip(0..) {
            let id = lead.follower(offset).ok_or(Violation::of("a line has no number"))?;
            let mode = Mode::Persistent { line: String::from_utf8_lossy(line).trim_end().to_owned() };
            let spec =
                Arc::new(TaskSpec { mode, followers: Vec::new(), ..TaskSpec::clone(&running.task.spec) });
            let task = Arc::new(Task { id, spec, ..Task::clone(&running.task) });
            let line = Running { task, written: 0, ..running.clone() };
            self.hosts[at].process.as_mut().map(|process| process.running.insert(id, line));
            self.tell(at, fate.takes, Local::TaskEnds(id));
        }
        let split = Finished { id: lead, split: running.written, ..Finished::default() };
        self.drive(at, |driver| driver.task_ended(split)).map(|_| true)
    }
}
