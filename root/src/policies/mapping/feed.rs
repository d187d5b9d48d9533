//! Placing tasks by the plan, with only a short queue at each node.

use super::Mapper;
use super::bag::BagId;
use crate::scheduler::{Core, Phase};
use sapwood_protocol::{AttemptId, JobId, Kind, NodeId, Slots, Time};
use std::cmp::Reverse;

/// How many nodes `status` names.
const SHOWN_MAX: usize = 4;

/// What the plan has in store for one node.
#[derive(Default)]
pub struct Queue {
    pub allotments: Vec<Allotment>,
    /// What its placed tasks need, started or not.
    taken: Slots,
    tasks: u32,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.tasks == 0
    }
}

pub struct Allotment {
    pub bag: BagId,
    pub tasks: u32,
    /// Its job's, then its step's.
    pub priority: (i32, i32),
    /// The step has never run here, so one task goes first.
    pub is_trial: bool,
    pub task_s: f64,
    /// How many rounds of tasks wait at the node, besides one task. `None` keeps none waiting.
    pub ahead: Option<f64>,
}

pub struct Placed {
    pub bag: BagId,
    pub node: NodeId,
    pub at: Time,
    pub is_recalled: bool,
    kind: std::sync::Arc<Kind>,
}

impl Mapper {
    pub(super) fn feed(&mut self, core: &mut Core, node: NodeId) {
        let (Some(queue), Some(state)) = (self.queues.get_mut(&node), core.nodes.get(&node)) else { return };
        let member = state.member.clone();
        let mut open: Vec<usize> = (0..queue.allotments.len()).collect();
        // What a step waits for is kept from the steps behind it, so that small tasks cannot starve it.
        let mut awaited: Vec<String> = Vec::new();
        loop {
            open.retain(|&at| {
                queue.allotments[at].tasks > 0 && self.bags.contains_key(&queue.allotments[at].bag)
            });
            let turn = |&place: &usize| {
                let it = &queue.allotments[open[place]];
                (Reverse(it.priority), !it.is_trial, self.bags[&it.bag].served_s.to_bits())
            };
            let Some(place) = (0..open.len()).min_by_key(turn) else { break };
            let allotment = &mut queue.allotments[open[place]];
            let (id, step) = allotment.bag;
            let (Some(job), Some(bag)) = (core.jobs.get(&id), self.bags.get_mut(&allotment.bag)) else {
                open.remove(place);
                continue;
            };
            let kind = job.steps[step].kind.clone();
            if !core.nodes[&node].can_run(&kind, core.now) || bag.shuns(node, core.now) {
                self.is_stale = true;
                open.remove(place);
                continue;
            }
            let Some(task) = bag.next_ready(job) else {
                bag.awaited_by.insert(node);
                open.remove(place);
                continue;
            };
            let is_full = |name: &&str| {
                let (taken, slots) = (queue.taken.get(name), member.slots.get(name));
                allotment.ahead.map_or(taken >= slots, |ahead| taken as f64 > slots as f64 * (1.0 + ahead))
            };
            let names = || kind.needs.iter().map(|(name, _)| name);
            awaited.extend(names().filter(is_full).map(str::to_owned));
            if names().any(|name| awaited.iter().any(|full| full == name)) {
                open.remove(place);
                continue;
            }
            let Some(attempt) = core.place(id, task, node, None) else {
                if core.jobs.get(&id).is_none_or(|job| job.phase(task) == Phase::Ready) {
                    open.remove(place);
                }
                continue;
            };
            (allotment.tasks, allotment.is_trial) = (allotment.tasks - 1, false);
            bag.allotted = bag.allotted.saturating_sub(1);
            bag.served_s += allotment.task_s;
            bag.visited.insert(node);
            queue.taken.add(&kind.needs);
            queue.tasks += 1;
            self.placed
                .insert(attempt, Placed { bag: allotment.bag, node, at: core.now, is_recalled: false, kind });
        }
    }

    pub(super) fn unplace(&mut self, id: AttemptId) -> Option<Placed> {
        let placed = self.placed.remove(&id)?;
        let queue = self.queues.get_mut(&placed.node)?;
        queue.taken.subtract(&placed.kind.needs);
        queue.tasks -= 1;
        self.hungry.insert(placed.node);
        // It is through with its part, and may be able to take over some of another's.
        let has_more =
            |it: &Allotment| it.tasks > 0 && self.bags.get(&it.bag).is_some_and(|bag| !bag.ready.is_empty());
        self.is_stale |= !queue.allotments.iter().any(has_more);
        Some(placed)
    }

    /// The nodes that are to get most of the job's waiting tasks, in words.
    pub(super) fn shares(&self, core: &Core, job: JobId) -> Vec<String> {
        let share = |(node, queue): (&NodeId, &Queue)| {
            let tasks: u64 =
                queue.allotments.iter().filter(|it| it.bag.0 == job).map(|it| u64::from(it.tasks)).sum();
            (tasks > 0).then_some((Reverse(tasks), &core.nodes.get(node)?.name))
        };
        let mut shares: Vec<_> = self.queues.iter().filter_map(share).collect();
        shares.sort();
        let named = shares.iter().take(SHOWN_MAX).map(|(Reverse(tasks), name)| format!("{tasks} for {name}"));
        named
            .chain((shares.len() > SHOWN_MAX).then(|| format!("and {} more", shares.len() - SHOWN_MAX)))
            .collect()
    }
}
