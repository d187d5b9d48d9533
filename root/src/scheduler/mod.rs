//! The root's state machine: it decides what runs next, and the tree decides who runs it, by asking.
//!
//! It is the parent of the root's own node, hears [`Up`] and says [`Down`]. It sees no connection, file or
//! clock. Its records must be durable before [`Core::committed`] is called, and until then neither a client nor
//! a node is told that a task is done.

mod control;
mod dispatch;
mod explain;
mod health;
mod job;
mod ledger;
mod meter;
mod order;
mod policy;
mod pool;
mod results;
mod share;
mod speculate;
mod tracking;
mod validate;
mod views;

pub use crate::record::Stored;
pub use control::NewJob;
pub use job::{Job, Phase, StepState};
pub use order::{InOrder, Order, Pick};
pub use policy::{Notice, Policy, Wait};
pub use pool::NodeState;
pub use tracking::{Attempt, Run};
pub use views::CANCELLED;

use crate::memo::Memo;
use crate::policies;
use crate::record::{Batch, JobRecord};
use dispatch::KindState;
use meter::Meter;
use pool::Roster;
use rustc_hash::FxHashMap;
use sapwood_protocol::{
    Answer, AttemptId, Blob, Command, Context, Down, JobId, NodeId, TaskIndex, Time, Tuning, Up,
};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How often overdue things are looked for, while there is work.
const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Settings {
    pub tuning: Tuning,
    pub silence: Duration,
    /// The root's own node.
    pub node: NodeId,
    pub policies: policies::Choices,
}

/// Jobs, nodes and attempts: all of the scheduler but its policies, which act on it.
pub struct Core {
    pub settings: Settings,
    pub now: Time,
    /// The Unix time at [`Time::ZERO`].
    began: f64,
    pub epoch: u32,
    serial: u64,
    /// Those with work left, or with attempts that have not ended.
    pub jobs: BTreeMap<JobId, Job>,
    /// Every job as the journal has it.
    shown: BTreeMap<JobId, JobRecord>,
    /// Jobs that are no longer active, as last changed.
    ended: BTreeMap<JobId, JobRecord>,
    next_job: JobId,
    pub attempts: FxHashMap<AttemptId, Attempt>,
    pub nodes: BTreeMap<NodeId, NodeState>,
    roster: Roster,
    revoked: Vec<u64>,
    kinds: Vec<KindState>,
    kinds_changed: bool,
    has_too_many_kinds: bool,
    /// Tasks that wait for a time, not for a slot.
    delayed: BTreeSet<(Time, JobId, TaskIndex)>,
    /// Inputs that the root can no longer read, and why.
    unreadable: FxHashMap<Blob, String>,
    meter: Meter,
    next_tick: Option<Time>,
    batch: Batch,
    changed_jobs: BTreeSet<JobId>,
    /// Whether a client waits for the batch.
    urgent: bool,
    /// Why the journal cannot be written.
    pub journal_trouble: Option<String>,
    downs: Vec<Down>,
    notices: Vec<Notice>,
}

pub struct Scheduler {
    pub core: Core,
    policies: Vec<Box<dyn Policy>>,
    /// Scratch space.
    notices: Vec<Notice>,
}

impl Scheduler {
    /// `began` is the Unix time at [`Time::ZERO`], and `epoch` is higher than at any earlier start.
    /// Unfinished jobs must then be added again with [`Scheduler::add_job`].
    pub fn new(settings: Settings, began: f64, epoch: u32, stored: Stored) -> Scheduler {
        let records: BTreeMap<JobId, JobRecord> = stored.jobs.into_iter().map(|job| (job.id, job)).collect();
        let after_last = records.last_key_value().map_or(1, |(id, _)| id.saturating_add(1));
        let mut core = Core {
            now: Time::ZERO,
            began,
            epoch: epoch.max(stored.memos.epoch.saturating_add(1)),
            serial: 0,
            jobs: BTreeMap::new(),
            shown: records.clone(),
            ended: records,
            next_job: after_last.max(stored.memos.next_job),
            attempts: FxHashMap::default(),
            nodes: BTreeMap::new(),
            roster: Roster::restore(stored.memos.roster.clone()),
            revoked: stored.memos.revoked.iter().copied().collect(),
            kinds: Vec::new(),
            kinds_changed: false,
            has_too_many_kinds: false,
            delayed: BTreeSet::new(),
            unreadable: FxHashMap::default(),
            meter: Meter::default(),
            next_tick: None,
            batch: Batch::default(),
            changed_jobs: BTreeSet::new(),
            urgent: true,
            journal_trouble: None,
            downs: Vec::new(),
            notices: Vec::new(),
            settings,
        };
        core.save(Memo::Epoch(core.epoch));
        core.send_context();
        let policies = policies::all(&core, &stored.memos);
        Scheduler { core, policies, notices: Vec::new() }
    }

    /// Takes a message from the root's own node. Returns those answers that are for the driver.
    pub fn hear(&mut self, now: Time, message: Up) -> Option<Answer> {
        let core = &mut self.core;
        core.now = now;
        match message {
            Up::Request(request) => core.requested(request),
            Up::Member(member) => core.member_seen(member),
            Up::Left(node) => core.member_left(node),
            Up::Started { id, worker, ran } => core.started(id, worker, ran),
            Up::Finished(finished) => core.finished(finished),
            Up::Returned(id) => core.drop_attempt(id),
            Up::Lost(id) => core.lost(id),
            Up::Lacks { blob, damaged: true, .. } => core.input_lost(blob, "the root's copy is damaged"),
            Up::Lacks { .. } => {}
            Up::Answer(Answer::Granted { hold, node }) => core.notices.push(Notice::Granted { hold, node }),
            Up::Answer(Answer::Survey { token: 0, survey }) => core.notices.push(Notice::Survey(survey)),
            Up::Answer(answer) => return Some(answer),
        }
        None
    }

    /// Makes every decision that the events so far allow.
    pub fn settle(&mut self, now: Time) {
        self.core.now = now;
        if self.core.next_tick.is_none_or(|at| at <= now) {
            self.core.tick();
        }
        self.core.end_delays();
        self.core.close_jobs();
        self.core.update_kinds();
        loop {
            std::mem::swap(&mut self.notices, &mut self.core.notices);
            for policy in &mut self.policies {
                self.notices.iter().for_each(|notice| policy.notice(&mut self.core, notice));
                policy.act(&mut self.core);
            }
            self.notices.clear();
            self.core.dispatch();
            self.core.close_jobs();
            self.core.update_kinds();
            if self.core.notices.is_empty() {
                break;
            }
        }
        let is_busy = !self.core.jobs.is_empty() || self.core.roster.is_waiting();
        self.core.next_tick =
            is_busy.then(|| self.core.next_tick.filter(|&at| at > now).unwrap_or(now + TICK));
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let delayed = self.core.delayed.first().map(|&(at, ..)| at);
        let policies = self.policies.iter().filter_map(|policy| policy.next_deadline());
        self.core.next_tick.into_iter().chain(delayed).chain(policies).min()
    }

    /// Messages for the root's own node.
    pub fn take_messages(&mut self, into: &mut Vec<Down>) {
        into.append(&mut self.core.downs);
    }

    pub fn ask_policy(&self, topic: &str) -> Option<serde_json::Value> {
        self.policies.iter().find_map(|policy| policy.answer(&self.core, topic))
    }
}

impl Core {
    fn tick(&mut self) {
        self.kinds_changed |= self.has_too_many_kinds;
        self.give_up_on_lost();
        self.trim_roster();
        self.lift_needless_bans();
        self.displace_lower_priorities();
        self.speculate();
    }

    pub fn unix_time(&self, at: Time) -> f64 {
        self.began + at.as_secs_f64()
    }

    /// Sends a command to one node, or to all.
    pub fn command(&mut self, node: Option<NodeId>, command: Command) {
        self.downs.push(Down::Command(node, command));
    }

    fn send_context(&mut self) {
        self.downs.push(Down::Context(std::sync::Arc::new(Context {
            tuning: self.settings.tuning,
            rooted: true,
            silence: self.settings.silence,
            revoked: self.revoked.clone(),
            ..Context::default()
        })));
    }
}
