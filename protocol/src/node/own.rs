//! The node's own slots.

use super::attempts::{Held, State};
use super::feed::SEARCH_DEPTH;
use super::holds::HoldState;
use super::link::Paths;
use super::{Action, Machine};
use crate::{
    AttemptId, CPU, Finished, JobId, Kind, KindId, MEMORY, Member, Mode, Outcome, Slots, Task, Time, Up,
};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// Lines in flight to one persistent process, at most.
const PIPELINE_MAX: u32 = 256;
/// The pipeline deepens while a line is answered within this time, and shrinks at four times it.
const PIPELINE_DELAY: Duration = Duration::from_millis(5);

pub struct Own {
    pub free: Slots,
    pub running: usize,
    /// Tasks that were routed to this node.
    pub placed: VecDeque<Arc<Task>>,
    pub holds: Vec<HoldState>,
    /// When the node's allocation ends.
    pub ends: Option<Time>,
    pub crews: Vec<Crew>,
}

/// The persistent processes of one job and kind. Each takes a slot, and may be given several lines at once.
pub struct Crew {
    job: JobId,
    kind: KindId,
    pub needs: Slots,
    pub processes: u32,
    lines: u32,
    depth: u32,
}

impl Own {
    pub fn new(now: Time, member: &Member) -> Own {
        Own {
            free: member.slots.clone(),
            running: 0,
            placed: VecDeque::new(),
            holds: Vec::new(),
            ends: member.ends_in.map(|left| now + left),
            crews: Vec::new(),
        }
    }

    fn crew_of(&self, task: &Task) -> Option<usize> {
        let is_its = |crew: &Crew| crew.job == task.id.job && crew.kind == task.kind;
        is_persistent(task).then(|| self.crews.iter().position(is_its))?
    }

    /// Returns how many processes the task's crew has.
    fn occupy(&mut self, task: &Task, needs: &Slots, in_new_slot: bool) -> u32 {
        self.running += 1;
        if in_new_slot {
            self.free.subtract(needs);
        }
        if !is_persistent(task) {
            return 1;
        }
        let at = self.crew_of(task).unwrap_or_else(|| {
            let (job, kind, needs) = (task.id.job, task.kind, needs.clone());
            self.crews.push(Crew { job, kind, needs, processes: 0, lines: 0, depth: 1 });
            self.crews.len() - 1
        });
        let crew = &mut self.crews[at];
        crew.lines += 1;
        crew.processes += u32::from(in_new_slot);
        crew.processes
    }

    fn vacate(&mut self, task: &Task, needs: &Slots, took: Duration) {
        self.running -= 1;
        let Some(at) = self.crew_of(task) else { return self.free.add(needs) };
        let crew = &mut self.crews[at];
        if took < PIPELINE_DELAY {
            crew.depth = (crew.depth + 1).min(PIPELINE_MAX);
        } else if took > 4 * PIPELINE_DELAY {
            crew.depth = (crew.depth / 2).max(1);
        }
        crew.lines -= 1;
        if crew.lines < crew.processes {
            crew.processes -= 1;
            self.free.add(needs);
        }
    }
}

pub fn is_persistent(task: &Task) -> bool {
    matches!(task.spec.mode, Mode::Persistent { .. })
}

/// Where a task waits: in a kind's buffer, or else among the placed ones.
#[derive(Clone, Copy)]
struct Spot {
    kind: usize,
    is_placed: bool,
    at: usize,
}

impl Machine {
    /// Starts tasks in order of priority. One that does not fit holds slots back from those behind it.
    pub(super) fn start_own(&mut self) {
        self.kinds.iter_mut().for_each(|kind| kind.blocked = false);
        let mut held_back = Slots::default();
        let mut is_contended = !self.own.holds.is_empty();
        while let Some(spot) = self.next_to_start() {
            let queue = if spot.is_placed { &self.own.placed } else { &self.kinds[spot.kind].buffer };
            let (task, needs) = (&queue[spot.at], &self.kinds[spot.kind].kind.needs);
            let fits = self.room(needs, task.estimate, &held_back) > 0;
            let crew = self.own.crew_of(task).map(|at| &self.own.crews[at]);
            let rides = !is_contended && crew.is_some_and(|crew| crew.lines < crew.processes * crew.depth);
            if fits || rides {
                self.start_waiting(spot, fits);
                continue;
            }
            // One that waits only for a reservation must leave the gap to shorter tasks.
            if self.kinds.len() > 1 && self.room_beside_holds(needs, task.estimate) > 0 {
                held_back.add(&self.worth_holding(needs));
                is_contended |=
                    needs.iter().any(|(name, need)| name == CPU && self.own.free.get(name) < need);
            }
            self.kinds[spot.kind].blocked = true;
        }
        // A crew outlives its lines only for as long as its kind does, to remember its depth.
        let is_current =
            |crew: &Crew| self.kinds.iter().any(|kind| kind.id == crew.kind && !kind.buffer.is_empty());
        self.own.crews.retain(|crew| crew.lines > 0 || crew.depth > 1 && is_current(crew));
    }

    /// Cores are not kept idle for a task that also waits for something rarer, such as a GPU.
    fn worth_holding(&self, needs: &Slots) -> Slots {
        let mut rare = Slots::default();
        for (name, need) in needs.iter() {
            if name != CPU && name != MEMORY && self.own.free.get(name) < need {
                rare.set(name, need);
            }
        }
        if rare.slot_total() > 0 { rare } else { needs.clone() }
    }

    fn next_to_start(&self) -> Option<Spot> {
        let is_open = |kind: usize| !self.kinds[kind].blocked && self.runs_here(kind);
        let pulled = (0..self.kinds.len()).filter(|&kind| is_open(kind)).filter_map(|kind| {
            let mut buffer = self.kinds[kind].buffer.iter().enumerate().take(SEARCH_DEPTH);
            let (at, task) = buffer.find(|(_, task)| self.has_inputs(task))?;
            Some((task, Spot { kind, is_placed: false, at }))
        });
        let placed = self.own.placed.iter().enumerate().find_map(|(at, task)| {
            let kind = self.kind_index(task.kind)?;
            let is_ready = task.gang.is_none() && is_open(kind) && self.has_inputs(task);
            is_ready.then_some((task, Spot { kind, is_placed: true, at }))
        });
        let order = |task: &Task| (task.priority.key(), task.id.serial);
        placed.into_iter().chain(pulled).min_by_key(|(task, _)| order(task)).map(|(_, spot)| spot)
    }

    pub(super) fn has_inputs(&self, task: &Task) -> bool {
        task.spec.blobs().all(|blob| self.cache.is_whole(blob))
    }

    /// How many more tasks of the kind this node could start now.
    pub(super) fn own_room(&self, at: usize) -> u64 {
        let state = &self.kinds[at];
        if state.blocked || !self.runs_here(at) {
            return 0;
        }
        self.room(&state.kind.needs, state.kind.lasts, &Slots::default())
    }

    fn room(&self, needs: &Slots, estimate: Option<Duration>, held_back: &Slots) -> u64 {
        let spare = |(name, need): (&str, u64)| {
            self.own.free.get(name).saturating_sub(held_back.get(name)).checked_div(need)
        };
        let room = needs.iter().filter_map(spare).min().unwrap_or(0);
        if room == 0 { 0 } else { room.min(self.room_beside_holds(needs, estimate)) }
    }

    fn start_waiting(&mut self, spot: Spot, in_new_slot: bool) {
        let state = &mut self.kinds[spot.kind];
        let task =
            if spot.is_placed { self.own.placed.remove(spot.at) } else { state.buffer.remove(spot.at) };
        if !spot.is_placed {
            state.demand.depart();
        }
        let kind = state.kind.clone();
        task.into_iter().for_each(|task| self.start(task, kind.clone(), in_new_slot));
    }

    pub(super) fn start(&mut self, task: Arc<Task>, kind: Arc<Kind>, in_new_slot: bool) {
        if self.attempts.contains_key(&task.id) {
            return self.cache.unpin(self.now, task.spec.blobs());
        }
        let copies = self.own.occupy(&task, &kind.needs, in_new_slot);
        let state =
            State::Running { task: task.clone(), kind: kind.clone(), since: self.now, released: false };
        self.attempts.insert(task.id, Held { state, paths: Paths::default() });
        self.tell_parent(Up::Started { id: task.id, worker: self.me.worker, ran: Duration::ZERO });
        self.act(Action::Start { task, kind, copies });
    }

    pub(super) fn ended(&mut self, id: AttemptId, outcome: Option<Outcome>) {
        if !matches!(self.attempts.get(&id), Some(Held { state: State::Running { .. }, .. })) {
            return;
        }
        let Some(Held { state: State::Running { task, kind, since, released }, .. }) =
            self.attempts.remove(&id)
        else {
            return;
        };
        self.own.vacate(&task, &kind.needs, self.now - since);
        self.cache.unpin(self.now, task.spec.blobs());
        for blob in outcome.iter().flat_map(Outcome::blobs) {
            self.cache.set_held(self.now, blob, blob.size);
        }
        match outcome {
            _ if released => {}
            Some(outcome) => {
                self.keep_result(
                    Arc::new(Finished { id, worker: self.me.worker, outcome }),
                    Paths::default(),
                );
            }
            None => self.tell_parent(Up::Returned(id)),
        }
    }

    pub(super) fn stop_running(&mut self, pick: impl Fn(&Task) -> bool) {
        let is_picked = |held: &Held| matches!(&held.state, State::Running { task, .. } if pick(task));
        let mut ids: Vec<AttemptId> =
            self.attempts.iter().filter(|(_, held)| is_picked(held)).map(|(&id, _)| id).collect();
        ids.sort_unstable();
        self.actions.extend(ids.into_iter().map(Action::Stop));
    }
}
