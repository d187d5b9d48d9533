//! The tasks that run on the hosts, and the rules for starting one.

use super::fan_out::paths_left;
use super::host::{ROOT, Running};
use super::upgrade::{has_new_field, new_field};
use super::violation::{Verdict, violate};
use super::workload;
use super::world::{Local, SILENCE, World};
use rand::SeedableRng;
use rand::rngs::StdRng;
use sapwood_node::executor::Finished;
use sapwood_protocol::{AttemptId, Blob, Class, Content, End, FileEntry, Mode, Task, Time, Worker};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

impl World {
    pub fn start_task(&mut self, at: usize, task: Arc<Task>, class: Arc<Class>) -> Verdict {
        let (id, host) = (task.id, &self.hosts[at]);
        let everywhere =
            || self.hosts.iter().flat_map(|host| &host.process).flat_map(|process| &process.running);
        let is_twin = |(other, running): (&AttemptId, &Running)| {
            (other.job, other.task) == (id.job, id.task) && running.class.cwd.is_some() && !running.was_frozen
        };
        // One that has just thawed starts what it has before it notices that it is cut off.
        let was_frozen = host.frozen_until > Time::ZERO && self.now < host.frozen_until + 2 * SILENCE;
        if class.cwd.is_some() && !was_frozen && everywhere().any(is_twin) {
            violate!("{id:?} starts in a shared folder while another attempt runs");
        }
        let mut free = host.config.member.slots.clone();
        // The lines of one job may all share one process.
        let is_line = |task: &Task| task.spec.mode != Mode::Process;
        let mut with_process = BTreeSet::from_iter(is_line(&task).then_some(id.job));
        let running = host.process.iter().flat_map(|process| process.running.values());
        for other in running.filter(|it| !is_line(&it.task) || with_process.insert(it.task.id.job)) {
            free.subtract(&other.class.needs);
        }
        if !free.fits(&class.needs) {
            violate!("{id:?} oversubscribes host {at}");
        }
        let by_root = Worker { incarnation: id.epoch, ..self.hosts[ROOT].worker };
        if self.is_later(by_root) && !has_new_field(&task.later) {
            violate!("{id:?} reaches host {at} without its new field");
        }
        let is_whole = |blob: &Blob| host.blobs.get(blob).is_some_and(|stored| stored.held == blob.size);
        if let Some(blob) = task.spec.blobs().find(|blob| !is_whole(blob)) {
            violate!("{id:?} starts on host {at} without the whole of its input {blob:?}");
        }
        let damaged: Vec<_> =
            task.spec.blobs().filter(|&blob| !host.is_sound(blob)).map(|blob| blob.id).collect();
        if !damaged.is_empty() {
            self.tell(at, Duration::ZERO, Local::Unstarted(Finished { id, damaged, ..Finished::default() }));
            return Ok(());
        }
        let takes = self.note_start(&task)?;
        self.tell(at, takes, Local::TaskEnds(id));
        let written = self.write_followers(&task)?;
        let running = Running { task, class, since: self.now, is_stopped: false, was_frozen, written };
        self.hosts[at].process.as_mut().map(|process| process.running.insert(id, running));
        Ok(())
    }

    pub fn stop_task(&mut self, at: usize, id: AttemptId) {
        if let Some(running) =
            self.hosts[at].process.as_mut().and_then(|process| process.running.get_mut(&id))
        {
            running.is_stopped = true;
        }
        let takes = self.up_to(Duration::from_secs(1));
        self.tell(at, takes, Local::TaskEnds(id));
    }

    pub fn end_task(&mut self, at: usize, id: AttemptId) -> Verdict {
        let Some(running) = self.hosts[at].process.as_mut().and_then(|process| process.running.remove(&id))
        else {
            return Ok(());
        };
        let fate = self.workload_of(id).map(|it| (it.tasks[id.task as usize], it.output_seed));
        let (fails, size, seed) =
            fate.map_or((true, 0, None), |(it, seed)| (it.fails, it.output_bytes, seed));
        let mut same_each_time = seed.map(|seed| StdRng::seed_from_u64(seed ^ u64::from(id.task)));
        let spec = &running.task.spec;
        let end = match (running.is_stopped, fails) {
            (true, _) => End::Stopped,
            _ if self.hosts[at].full_until > self.now => End::NodeFault("the disk is full".into()),
            (_, true) => End::Exited(1),
            _ => End::Exited(0),
        };
        let mut finished = Finished::of(id, end);
        let Finished { outcome, staged, .. } = &mut finished;
        outcome.elapsed = self.now - running.since;
        if self.is_later(self.hosts[at].worker) {
            outcome.later = new_field()?;
        }
        let has_succeeded = outcome.end == End::Exited(0);
        if let Some((own, others)) = running.answers().filter(|_| has_succeeded) {
            (outcome.stdout, outcome.followers) = (Content::Inline(own), others);
        }
        let declared = spec.outputs.iter().filter(|_| has_succeeded);
        let left = declared.flat_map(|it| paths_left(it, id.task).into_iter().map(move |path| (it, path)));
        for (declared, path) in left {
            let blob = workload::blob(same_each_time.as_mut().unwrap_or(&mut self.rng), size.max(2000));
            self.disk.origins.note(blob, at, spec.temporary.contains(declared), spec.blobs());
            staged.push((blob, PathBuf::new()));
            outcome.outputs.push(FileEntry {
                path,
                executable: false,
                content: Some(Content::Blob(blob)),
                ..FileEntry::default()
            });
        }
        self.drive(at, |driver| driver.task_ended(finished)).map(drop)
    }
}
