//! The nodes of the pool, and waiting for them after a restart.

use super::Core;
use super::policy::Notice;
use crate::memo::Memo;
use sapwood_protocol::{Command, JobId, Kind, Member, NodeId, Slots, Time, text};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// More than a stopped task takes to end.
const STOP_TIME: Duration = Duration::from_secs(6);
const REVOKED_MAX: usize = 100_000;

pub struct NodeState {
    pub member: Arc<Member>,
    pub name: Arc<str>,
    /// When it must have finished its tasks.
    pub ends: Option<Time>,
    /// What its running tasks take.
    pub busy: Slots,
    pub running: u32,
    pub done: u64,
    /// When its link broke. It is remembered for a while, as its results may still come.
    pub left: Option<Time>,
    /// The slot-seconds of its recent tasks.
    pub(super) task_cost: Option<f64>,
}

impl NodeState {
    pub fn can_run(&self, kind: &Kind, now: Time) -> bool {
        let has_time = self.ends.is_none_or(|ends| now + kind.lasts.unwrap_or_default() < ends);
        self.left.is_none() && has_time && self.member.accepts(kind)
    }

    pub fn free(&self) -> Slots {
        let mut free = self.member.slots.clone();
        free.subtract(&self.busy);
        free
    }
}

/// The journal does not record what is handed out, only which nodes there are. After a restart, older jobs
/// wait until those nodes have said what they hold, or are given up.
#[derive(Default)]
pub struct Roster {
    /// Each node from before the restart that is not back, and whether it was connected then.
    awaited: BTreeMap<NodeId, bool>,
    saved: Vec<(NodeId, bool)>,
    /// Versions that are not yet durable.
    pub unsaved: u32,
    has_absent: bool,
}

impl Roster {
    pub fn restore(saved: Vec<(NodeId, bool)>) -> Roster {
        Roster { awaited: saved.iter().copied().collect(), has_absent: !saved.is_empty(), saved, unsaved: 0 }
    }

    pub fn is_waiting(&self) -> bool {
        self.has_absent
    }
}

impl Core {
    /// How long the running tasks of a lost node are waited for, so that its children can find a new parent.
    pub fn grace(&self) -> Duration {
        self.settings.silence / 2
    }

    /// After this, a node that is cut off has noticed, waited, and stopped its tasks in shared folders.
    pub fn fence_time(&self) -> Duration {
        self.settings.silence * 3 + STOP_TIME
    }

    /// Whether a step's tasks may be handed out: after a restart, not before the nodes are back.
    pub fn may_hand_out(&self, id: JobId, step: usize) -> bool {
        let Some(job) = self.jobs.get(&id) else { return false };
        if job.is_exclusive(step) {
            // A job that is not on record yet would be submitted again after a crash, beside its own tasks.
            let is_on_record = self.roster.unsaved == 0 && self.shown.contains_key(&id);
            return is_on_record && (!job.restored || self.roster.awaited.is_empty());
        }
        !job.restored || !self.roster.awaited.values().any(|&was_connected| was_connected)
    }

    pub fn connected(&self) -> impl Iterator<Item = &NodeState> {
        self.nodes.values().filter(|node| node.left.is_none())
    }

    pub(super) fn node_name(&self, id: NodeId) -> Arc<str> {
        self.nodes.get(&id).map_or_else(|| format!("{:016x}", id.0).into(), |node| node.name.clone())
    }

    pub(super) fn member_seen(&mut self, member: Arc<Member>) {
        let (id, worker) = (member.id(), member.worker);
        let is_namesake = |node: &NodeState| node.member.id() != id && *node.name == member.name;
        let name = match self.nodes.get(&id) {
            Some(known) if known.member.name == member.name => known.name.clone(),
            _ if self.connected().any(is_namesake) => format!("{}~{:04x}", member.name, id.0 & 0xffff).into(),
            _ => member.name.as_str().into(),
        };
        let known = self.nodes.remove(&id);
        let is_new = known.as_ref().is_none_or(|node| node.left.is_some() || node.member.worker != worker);
        if is_new && id != self.settings.node {
            tracing::info!("node {} joined with {}", text::printable(&name), member.slots);
        }
        if let Some(trouble) = &member.trouble {
            tracing::warn!("node {} is paused: {}", text::printable(&name), text::printable(trouble));
        }
        let (done, task_cost) = known.as_ref().map_or((0, None), |node| (node.done, node.task_cost));
        let ends = member.ends_in.map(|left| self.now + left);
        let mut node =
            NodeState { member, name, ends, busy: Slots::default(), running: 0, done, left: None, task_cost };
        // What it runs was reported before it was.
        let mut dead = Vec::new();
        for (&attempt, state) in &self.attempts {
            if let Some(run) = state.run.filter(|run| run.worker.node == id && state.result.is_none()) {
                node.busy.add(&state.kind.needs);
                node.running += 1;
                dead.extend((run.worker.incarnation < worker.incarnation).then_some(attempt));
            }
        }
        self.nodes.insert(id, node);
        dead.sort_unstable();
        self.count_losses(&dead);
        self.roster.awaited.remove(&id);
        self.notices.push(Notice::Node(id));
        self.roster.has_absent = true;
        if is_new {
            self.save_roster();
        }
    }

    pub(super) fn member_left(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        tracing::info!("node {} left", text::printable(&node.name));
        node.left = Some(self.now);
        self.roster.has_absent = true;
        self.notices.push(Notice::Node(id));
    }

    pub(super) fn trim_roster(&mut self) {
        if !self.roster.has_absent {
            return;
        }
        let (now, fence_time) = (self.now, self.fence_time());
        if now >= Time::ZERO + fence_time {
            self.roster.awaited.clear();
        } else if now >= Time::ZERO + self.settings.silence {
            self.roster.awaited.values_mut().for_each(|was_connected| *was_connected = false);
        }
        self.nodes.retain(|_, node| node.left.is_none_or(|left| now < left + fence_time));
        self.roster.has_absent =
            !self.roster.awaited.is_empty() || self.nodes.values().any(|node| node.left.is_some());
        self.save_roster();
    }

    fn save_roster(&mut self) {
        let may_hold_tasks = |node: &NodeState| {
            let has_said_goodbye = node.left.is_some() && node.member.draining && node.running == 0;
            node.member.slots.slot_total() > 0 && node.member.id() != self.settings.node && !has_said_goodbye
        };
        let is_near = |node: &NodeState| node.left.is_none_or(|left| self.now < left + self.grace());
        let present = self
            .nodes
            .values()
            .filter(|node| may_hold_tasks(node))
            .map(|node| (node.member.id(), is_near(node)));
        let roster: Vec<(NodeId, bool)> = present.chain(self.roster.awaited.clone()).collect();
        if roster != self.roster.saved {
            self.save(Memo::Roster(roster.clone()));
            self.roster.saved = roster;
            self.roster.unsaved += 1;
        }
    }

    /// Returns how many nodes answer to the label.
    pub fn drain(&mut self, label: &str) -> u32 {
        let labels = [label.to_owned()];
        let is_meant = |node: &&NodeState| *node.name == *label || node.member.answers_to(&labels);
        let meant: Vec<NodeId> = self.connected().filter(is_meant).map(|node| node.member.id()).collect();
        meant.iter().for_each(|&node| self.command(Some(node), Command::Drain));
        meant.len() as u32
    }

    pub fn is_revoked(&self, ticket: u64) -> bool {
        self.revoked.contains(&ticket)
    }

    pub fn revoke(&mut self, ticket: u64) -> Result<(), String> {
        if self.revoked.len() >= REVOKED_MAX {
            return Err(format!("a pool can revoke at most {REVOKED_MAX} tickets"));
        }
        if !self.is_revoked(ticket) {
            self.revoked.push(ticket);
            self.save(Memo::Revoked(ticket));
            self.send_context();
        }
        Ok(())
    }
}
