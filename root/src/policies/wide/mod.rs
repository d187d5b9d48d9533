//! Wide tasks in a live pool.
//!
//! The batch scheduler that `sim batch` replays chooses the task, the sites and the width (`queue`). This module
//! turns that into nodes (`floor`), starts the copies together (`gang`), and keeps pulled tasks off the slots of
//! the task that starts next (`reservation`).

mod explain;
mod floor;
mod gang;
mod holds;
mod pass;
mod queue;
mod reservation;
mod sites;
mod want;

use crate::memo::Memos;
use crate::scheduler::{Core, Notice, Phase, Policy, Wait};
use gang::{Gang, Progress};
use holds::HoldIds;
use queue::Queue;
use reservation::Reservation;
use sapwood_plan::{Plan, Step};
use sapwood_protocol::{AttemptId, JobId, TaskIndex, Time};
use sites::Sites;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How often estimates, leases and the nodes' remaining time are looked at again.
const REVIEW: Duration = Duration::from_millis(250);
/// Pulled tasks may end by the thousand each second, so they bring on a pass only this often.
const PASS_SPACING: Duration = Duration::from_millis(20);

type TaskKey = (JobId, TaskIndex);

struct Wide {
    sites: Sites,
    queue: Queue,
    gangs: BTreeMap<TaskKey, Gang>,
    /// By the kind of slot that their tasks queue for.
    reservations: BTreeMap<String, Reservation>,
    hold_ids: HoldIds,
    /// Gangs that something has happened to.
    touched: BTreeSet<TaskKey>,
    last_pass: Time,
    next_pass: Option<Time>,
    next_review: Option<Time>,
}

pub(super) fn open(core: &Core, memos: &Memos) -> Option<Box<dyn Policy>> {
    let choices = &core.settings.policies.batch;
    Some(Box::new(Wide {
        sites: Sites::restore(&choices.site_speeds, memos),
        queue: Queue::new(choices),
        gangs: Gang::restore(core, memos),
        reservations: Reservation::restore(core, memos),
        hold_ids: HoldIds::new(core.epoch),
        touched: BTreeSet::new(),
        last_pass: Time::ZERO,
        next_pass: None,
        next_review: Some(Time::ZERO),
    }))
}

fn is_wide(core: &Core, id: AttemptId) -> bool {
    core.jobs.get(&id.job).is_some_and(|job| job.settings_of(id.task).wide.is_some())
}

fn is_ready(core: &Core, (job, task): TaskKey) -> bool {
    core.jobs.get(&job).is_some_and(|job| job.phase(task) == Phase::Ready)
}

/// After a restart, whether the job has yet to be read back, or its nodes to say what they run.
fn is_awaited(core: &Core, (id, task): TaskKey) -> bool {
    match core.jobs.get(&id) {
        Some(job) => job.record.epoch < core.epoch && !core.may_hand_out(id, job.plan.step_of(task)),
        None => core.record(id).is_some_and(|record| record.finished.is_none()),
    }
}

impl Wide {
    fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.gangs.is_empty() && self.reservations.is_empty()
    }

    fn pass_by(&mut self, at: Time) {
        self.next_pass = Some(self.next_pass.map_or(at, |planned| planned.min(at)));
    }

    fn attempt_changed(&mut self, core: &mut Core, id: AttemptId) {
        let key = (id.job, id.task);
        if self.gangs.get(&key).is_some_and(|gang| gang.has_copy(id)) {
            self.touched.insert(key);
        } else if is_wide(core, id) {
            // The rest of its gang was given up, or the root stopped before it had saved the gang.
            core.stop(id);
        } else if self.queue.has_waiting() {
            self.pass_by(self.last_pass + PASS_SPACING);
        }
    }

    fn tend_gangs(&mut self, core: &mut Core) {
        for key in std::mem::take(&mut self.touched) {
            let Some(gang) = self.gangs.get_mut(&key) else { continue };
            let progress = gang.advance(core);
            for node in gang.take_refusals() {
                self.queue.shun(core, key, node);
            }
            match progress {
                Progress::Going => continue,
                Progress::Concluded => self.queue.remove(core.now, key),
                Progress::Undone if is_ready(core, key) => self.queue.put_back(core, key),
                Progress::Undone => self.queue.remove(core.now, key),
            }
            self.gangs.remove(&key);
            self.pass_by(core.now);
        }
    }
}

impl Policy for Wide {
    fn claims(&self, _: &Plan, step: &Step) -> bool {
        step.settings.wide.is_some()
    }

    fn notice(&mut self, core: &mut Core, notice: &Notice) {
        match *notice {
            Notice::Ready(job, task) if is_wide(core, AttemptId { job, task, ..AttemptId::default() }) => {
                self.queue.ready(core, (job, task));
                self.pass_by(core.now);
            }
            Notice::JobEnded(job) => {
                self.sites.job_ended(core, job);
                if self.queue.job_ended(core, job, &self.gangs) {
                    self.pass_by(core.now);
                }
                self.touched.extend(self.gangs.range((job, 0)..=(job, TaskIndex::MAX)).map(|(&key, _)| key));
            }
            Notice::Started(id) | Notice::Lost(id) => self.attempt_changed(core, id),
            Notice::Finished(ref finished) => {
                self.sites.observe(core, finished);
                self.attempt_changed(core, finished.id);
            }
            Notice::Dropped(id) => {
                if let Some(gang) = self.gangs.get_mut(&(id.job, id.task)) {
                    gang.dropped(id);
                }
                // If it is tracked, it has turned up again since, and another notice follows.
                if !core.attempts.contains_key(&id) {
                    self.attempt_changed(core, id);
                }
            }
            Notice::Granted { hold, node } => {
                if let Some((&key, gang)) = self.gangs.iter_mut().find(|(_, gang)| gang.hold() == hold) {
                    gang.granted(node);
                    self.touched.insert(key);
                }
            }
            Notice::Node(node) => {
                self.sites.node_seen(core, node);
                self.queue.is_stale = true;
                for (&key, gang) in self.gangs.iter_mut().filter(|(_, gang)| gang.uses(node)) {
                    gang.renew_soon();
                    self.touched.insert(key);
                }
                self.reservations.values_mut().for_each(|reservation| reservation.node_changed(node));
                if !self.is_idle() {
                    self.pass_by(self.last_pass + PASS_SPACING);
                }
            }
            Notice::JobAdded(_) | Notice::Ready(..) | Notice::Survey(_) => {}
        }
    }

    fn act(&mut self, core: &mut Core) {
        let now = core.now;
        if self.next_review.take_if(|at| *at <= now).is_some() {
            self.touched.extend(self.gangs.keys());
            self.queue.is_stale = true;
            self.pass_by(now);
        }
        self.tend_gangs(core);
        if self.next_pass.take_if(|at| *at <= now).is_some() && !self.is_idle() {
            self.last_pass = now;
            self.pass(core);
        }
        self.next_review = (!self.is_idle()).then(|| self.next_review.unwrap_or(now + REVIEW));
    }

    fn next_deadline(&self) -> Option<Time> {
        self.next_pass.into_iter().chain(self.next_review).min()
    }

    fn explain(&self, core: &Core, job: JobId) -> Option<Wait> {
        self.why_wide_waits(core, job).or_else(|| self.why_pulled_waits(core, job))
    }

    fn notes(&self, core: &Core, job: JobId) -> Vec<String> {
        self.notes_on(core, job)
    }

    fn answer(&self, _: &Core, topic: &str) -> Option<serde_json::Value> {
        (topic == "sites").then(|| self.sites.describe())
    }
}
