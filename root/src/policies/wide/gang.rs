//! The copies of one wide task, from asking for their slots until the last has ended.

use super::holds::{Claim, from_unix, width_of};
use super::task::{TaskKey, is_awaited};
use crate::memo::{self, Memo, Memos};
use crate::policy::{Decision, Decisions, View};
use crate::state::Phase;
use sapwood_protocol::{AttemptId, Command, HoldId, NodeId, Rank, Time, Worker};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A pulled task can take a slot while the hold is on its way. The gang waits this long for it, and then lets go.
const RACE_PATIENCE: Duration = Duration::from_secs(2);

/// What survives a restart.
struct Saved {
    key: TaskKey,
    claim: Claim,
    /// In order of rank.
    copies: Vec<AttemptId>,
    leader_only: bool,
    /// A Unix time.
    ends: Option<f64>,
}

#[derive(PartialEq)]
enum Stage {
    /// These nodes have yet to grant the hold.
    Gathering(BTreeSet<NodeId>),
    /// It ran before a restart, and not all its copies have been heard of.
    Restored,
    Running,
    /// It will have no result.
    Undoing,
}

pub enum Progress {
    Going,
    Concluded,
    Undone,
}

pub struct Gang {
    saved: Saved,
    stage: Stage,
    /// When it began to gather, and then when it began to run.
    pub since: Time,
    /// How long it should run from then.
    pub length: Option<Duration>,
    is_holding: bool,
    is_saved: bool,
    has_lost_copy: bool,
    /// Nodes that handed a copy back.
    refusals: Vec<NodeId>,
}

impl Gang {
    /// Asks for the slots and sends the copies, which wait there. `None` if the task cannot be handed out.
    pub fn gather(
        view: &View,
        out: &mut Decisions,
        key: TaskKey,
        claim: Claim,
        leader_only: bool,
        length: Option<Duration>,
    ) -> Option<Gang> {
        let seats = claim.seats.iter();
        let nodes: Vec<NodeId> =
            seats.flat_map(|seat| std::iter::repeat_n(seat.worker.node, seat.copies as usize)).collect();
        let hosts: Vec<String> =
            nodes.iter().map(|id| Some(view.nodes.get(id)?.member.host.clone())).collect::<Option<_>>()?;
        let ranks = if leader_only { 1 } else { nodes.len() };
        let place =
            |(&node, rank)| out.place(view, key, node, Some((claim.id, Rank { rank, hosts: hosts.clone() })));
        // Whatever keeps one copy back keeps the first back.
        let copies = nodes.iter().zip(0..).take(ranks).map(place).collect::<Option<_>>()?;
        let mut gang = Gang {
            saved: Saved { key, claim, copies, leader_only, ends: None },
            stage: Stage::Gathering(nodes.into_iter().collect()),
            since: view.now,
            length,
            is_holding: true,
            is_saved: false,
            has_lost_copy: false,
            refusals: Vec::new(),
        };
        gang.renew(view, out);
        Some(gang)
    }

    pub fn restore(view: &View, memos: &Memos) -> BTreeMap<TaskKey, Gang> {
        let gang = |saved: Saved| Gang {
            stage: Stage::Restored,
            since: Time::ZERO,
            length: saved.ends.map(|ends| from_unix(view, ends) - Time::ZERO),
            is_holding: true,
            is_saved: true,
            has_lost_copy: false,
            refusals: Vec::new(),
            saved,
        };
        let saved = memos.gangs.iter().map(|(&key, it)| Saved {
            key,
            claim: Claim::restore(&it.claim),
            copies: it.copies.clone(),
            leader_only: it.leader_only,
            ends: it.ends,
        });
        saved.map(|saved| (saved.key, gang(saved))).collect()
    }

    pub fn claim(&self) -> &Claim {
        &self.saved.claim
    }

    pub fn hold(&self) -> HoldId {
        self.saved.claim.id
    }

    pub fn uses(&self, node: NodeId) -> bool {
        self.saved.claim.uses(node)
    }

    pub fn has_copy(&self, id: AttemptId) -> bool {
        self.saved.copies.binary_search(&id).is_ok()
    }

    /// The nodes that it waits for before it can start.
    pub fn awaited(&self) -> Option<&BTreeSet<NodeId>> {
        if let Stage::Gathering(nodes) = &self.stage { Some(nodes) } else { None }
    }

    pub fn granted(&mut self, node: NodeId) {
        if let Stage::Gathering(nodes) = &mut self.stage {
            nodes.remove(&node);
        }
    }

    pub fn dropped(&mut self, id: AttemptId) {
        let Ok(rank) = self.saved.copies.binary_search(&id) else { return };
        self.has_lost_copy = true;
        if self.awaited().is_some() {
            let seats = self.saved.claim.seats.iter();
            let mut nodes =
                seats.flat_map(|seat| std::iter::repeat_n(seat.worker.node, seat.copies as usize));
            self.refusals.extend(nodes.nth(rank));
        }
    }

    pub fn take_refusals(&mut self) -> BTreeSet<NodeId> {
        self.refusals.drain(..).collect()
    }

    pub fn renew_soon(&mut self) {
        self.saved.claim.renew_at = Time::ZERO;
    }

    pub fn advance(&mut self, view: &View, out: &mut Decisions) -> Progress {
        if self.stage == Stage::Restored {
            self.recognise_copies(view, out);
        }
        if self.stage != Stage::Undoing && self.is_broken(view) {
            self.stage = Stage::Undoing;
        }
        match &self.stage {
            Stage::Gathering(awaited) if awaited.is_empty() => self.go(view, out),
            Stage::Gathering(_) | Stage::Restored => {}
            Stage::Running => {
                if self.collect(view, out) {
                    return self.disband(out, Progress::Concluded);
                }
            }
            Stage::Undoing => {
                self.saved.copies.iter().for_each(|&copy| out.push(Decision::Stop(copy)));
                if self.saved.copies.iter().all(|copy| !view.attempts.contains(copy)) {
                    return self.disband(out, Progress::Undone);
                }
                if !self.is_saved {
                    self.release(out);
                }
            }
        }
        if self.is_holding && self.saved.claim.renew_at <= view.now {
            self.renew(view, out);
        }
        Progress::Going
    }

    fn recognise_copies(&mut self, view: &View, out: &mut Decisions) {
        for (copy, rank) in self.saved.copies.iter().zip(0..) {
            out.push(Decision::SetRank(*copy, rank));
        }
        if !is_awaited(view, self.saved.key) {
            self.stage = Stage::Running;
        }
    }

    fn is_broken(&self, view: &View) -> bool {
        let Saved { key: (job, task), claim, copies, leader_only, .. } = &self.saved;
        if self.has_lost_copy || self.stage == Stage::Restored {
            return self.has_lost_copy;
        }
        let is_gathering = self.awaited().is_some();
        let patience = if is_gathering { Duration::ZERO } else { view.timing.grace() };
        let is_gone = |worker: Worker| {
            view.nodes.get(&worker.node).is_none_or(|node| {
                node.member.worker != worker || node.left.is_some_and(|left| left + patience <= view.now)
            })
        };
        let is_crowded_out = |awaited: &BTreeSet<NodeId>| {
            let mut seats = claim.seats.iter().filter(|seat| awaited.contains(&seat.worker.node));
            seats.any(|seat| {
                view.nodes
                    .get(&seat.worker.node)
                    .is_some_and(|node| !view.free(node).fits(&claim.slots_of(seat)))
            })
        };
        // The scheduler follows the nodes that run a copy. Those that only lend slots to a leader are watched here.
        let has_ended =
            copies.iter().all(|copy| view.attempts.get(copy).is_some_and(|it| it.result.is_some()));
        let watched = match (is_gathering, *leader_only && !has_ended) {
            (true, _) => &claim.seats[..],
            (false, true) => claim.seats.get(1..).unwrap_or_default(),
            (false, false) => &[],
        };
        view.jobs.get(job).is_none_or(|job| job.phase(*task) != Phase::Out)
            || copies.iter().any(|copy| !view.attempts.contains(copy))
            || watched.iter().any(|seat| is_gone(seat.worker))
            || self.since + RACE_PATIENCE <= view.now && self.awaited().is_some_and(is_crowded_out)
    }

    fn go(&mut self, view: &View, out: &mut Decisions) {
        self.saved.claim.tell(out, Command::Go);
        (self.stage, self.since, self.is_saved) = (Stage::Running, view.now, true);
        self.saved.ends = self.length.map(|length| view.timing.unix_time(view.now + length));
        out.save(Memo::Gang(self.saved.key, Some(Box::new(self.memo()))));
        if !self.saved.leader_only {
            self.release(out);
        }
    }

    /// Stops the rest if a copy has failed. Returns whether all have ended, and the task has its result.
    fn collect(&mut self, view: &View, out: &mut Decisions) -> bool {
        let result = |copy| view.attempts.get(copy).and_then(|attempt| attempt.result.clone());
        let results: Vec<_> = self.saved.copies.iter().map(result).collect();
        if results.iter().all(Option::is_some) {
            let width = width_of(&self.saved.claim.seats);
            out.push(Decision::Conclude { copies: self.saved.copies.clone(), width });
            return true;
        }
        if results.iter().flatten().any(|finished| !finished.outcome.succeeded()) {
            let running = self.saved.copies.iter().zip(&results).filter(|(_, result)| result.is_none());
            running.for_each(|(&copy, _)| out.push(Decision::Stop(copy)));
        }
        false
    }

    fn renew(&mut self, view: &View, out: &mut Decisions) {
        let (leader_only, is_gathering) = (self.saved.leader_only, self.awaited().is_some());
        self.saved.claim.send(view, out, view.now, |at, seat| {
            let ranks = if leader_only { u32::from(at == 0) } else { seat.copies };
            if is_gathering { (seat.copies, Some(ranks)) } else { (seat.copies - ranks, Some(0)) }
        });
    }

    fn release(&mut self, out: &mut Decisions) {
        if std::mem::take(&mut self.is_holding) {
            self.saved.claim.tell(out, Command::Unhold);
        }
    }

    fn disband(&mut self, out: &mut Decisions, progress: Progress) -> Progress {
        self.release(out);
        if self.is_saved {
            out.save(Memo::Gang(self.saved.key, None));
        }
        progress
    }

    fn memo(&self) -> memo::Gang {
        let Saved { leader_only, ends, .. } = self.saved;
        memo::Gang { claim: self.saved.claim.memo(), copies: self.saved.copies.clone(), leader_only, ends }
    }
}
