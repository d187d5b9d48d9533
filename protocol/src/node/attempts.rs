//! Attempts that have left the buffers: sent on, running, or finished and waiting for the root.

use super::kinds::enqueue;
use super::link::Paths;
use super::{Action, Machine};
use crate::{AttemptId, Down, Finished, Kind, LinkId, Task, Time, Up, Worker};
use std::sync::Arc;
use std::time::Duration;

/// The most attempts in one subtree.
const ATTEMPTS_MAX: usize = 1 << 22;

pub struct Held {
    pub state: State,
    /// The children that hold it too.
    pub paths: Paths,
}

pub enum State {
    /// Handed to a child. Its inputs stay pinned, in case it comes back.
    Sent {
        task: Arc<Task>,
        recalled: Recalled,
    },
    StartedBelow {
        worker: Worker,
        since: Time,
    },
    Running {
        task: Arc<Task>,
        kind: Arc<Kind>,
        since: Time,
        released: bool,
    },
    Done(Arc<Finished>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Recalled {
    No,
    /// To be given to another child.
    ByUs,
    ByParent,
}

pub fn output_bytes(finished: &Finished) -> u64 {
    finished.outcome.blobs().fold(0, |sum, blob| sum.saturating_add(blob.size))
}

impl Machine {
    /// Tells a new parent what has started or finished in the subtree.
    pub(super) fn report_attempts(&mut self) {
        let mut ids: Vec<AttemptId> = self.attempts.keys().copied().collect();
        ids.sort_unstable();
        for id in ids {
            let (worker, ran, finished) = match &self.attempts[&id].state {
                State::Sent { .. } | State::Running { released: true, .. } => continue,
                State::StartedBelow { worker, since } => (*worker, self.now - *since, None),
                State::Running { since, .. } => (self.me.worker, self.now - *since, None),
                State::Done(finished) => (finished.worker, finished.outcome.elapsed, Some(finished.clone())),
            };
            self.tell_parent(Up::Started { id, worker, ran });
            finished.into_iter().for_each(|finished| self.tell_parent(Up::Finished(finished)));
        }
    }

    pub(super) fn recall(&mut self, id: AttemptId, even_if_started: bool) {
        let Some(held) = self.attempts.get_mut(&id) else {
            let taken = self.take_buffered(|task| task.id == id);
            taken.iter().for_each(|task| self.hand_back(task));
            // The parent may know of it only from a stale report, and would otherwise wait for ever.
            if taken.is_empty() && even_if_started {
                self.tell_parent(Up::Returned(id));
            }
            return;
        };
        match &mut held.state {
            State::Sent { task, recalled } => {
                if std::mem::replace(recalled, Recalled::ByParent) == Recalled::ByUs
                    && let Some(kind) = self.kinds.iter_mut().find(|kind| kind.id == task.kind)
                {
                    kind.stealing -= 1;
                }
            }
            State::StartedBelow { .. } if even_if_started => {}
            State::Running { .. } if even_if_started => return self.act(Action::Stop(id)),
            _ => return,
        }
        let message = if even_if_started { Down::Stop(id) } else { Down::Recall(id) };
        self.actions.extend(held.paths.iter().map(|link| Action::Down(link, message.clone())));
    }

    pub(super) fn release(&mut self, id: AttemptId) {
        let Some(mut held) = self.attempts.remove(&id) else {
            for task in self.take_buffered(|task| task.id == id) {
                self.cache.unpin(self.now, task.spec.blobs());
            }
            return;
        };
        if let State::Running { released, .. } = &mut held.state {
            // Its slots are not free until it has ended.
            *released = true;
            self.attempts.insert(id, held);
            return self.act(Action::Stop(id));
        }
        for link in held.paths.iter() {
            self.act(Action::Down(link, Down::Release(id)));
            self.abandon_collection(link, id);
        }
        self.leave_state(held.paths.newest(), &held.state);
    }

    /// Undoes the bookkeeping of a state that an attempt was in.
    pub(super) fn leave_state(&mut self, link: Option<LinkId>, state: &State) {
        match state {
            State::Sent { task, recalled } => {
                link.into_iter().for_each(|link| self.stop_delivering(link, task));
                self.cache.unpin(self.now, task.spec.blobs());
                if let (Recalled::ByUs, Some(at)) = (recalled, self.kind_index(task.kind)) {
                    self.kinds[at].stealing -= 1;
                }
            }
            State::Done(finished) => {
                self.cache.unpin(self.now, finished.outcome.blobs());
                self.waiting_results.0 -= 1;
                self.waiting_results.1 = self.waiting_results.1.saturating_sub(output_bytes(finished));
            }
            State::StartedBelow { .. } | State::Running { .. } => {}
        }
    }

    pub(super) fn started_below(&mut self, link: LinkId, id: AttemptId, worker: Worker, ran: Duration) {
        let since = Time(self.now.0.saturating_sub((Time::ZERO + ran).0));
        let started = State::StartedBelow { worker, since };
        let is_full = self.attempts.len() >= ATTEMPTS_MAX;
        match self.attempts.get_mut(&id) {
            None if is_full => {
                let reason = format!("more than {ATTEMPTS_MAX} tasks are under way below one node");
                return self.act(Action::Refuse { link: Some(link), reason });
            }
            None => drop(self.attempts.insert(id, Held { state: started, paths: Paths::one(link) })),
            Some(held @ Held { state: State::Sent { .. }, .. }) => {
                let sent_on = held.paths.newest();
                held.paths.add(link);
                let sent = std::mem::replace(&mut held.state, started);
                self.leave_state(sent_on, &sent);
            }
            Some(Held { state: State::Running { .. }, .. }) => return,
            Some(held @ Held { state: State::Done(_), .. }) => return held.paths.add(link),
            // Passed on although it is known, as an order to stop may have gone down the old path.
            Some(held) => held.paths.add(link),
        }
        self.tell_parent(Up::Started { id, worker, ran });
    }

    /// Takes a result whose outputs are all here.
    pub(super) fn keep_result(&mut self, finished: Arc<Finished>, paths: Paths) {
        self.cache.pin(finished.outcome.blobs());
        self.waiting_results.0 += 1;
        self.waiting_results.1 = self.waiting_results.1.saturating_add(output_bytes(&finished));
        self.attempts.insert(finished.id, Held { state: State::Done(finished.clone()), paths });
        self.tell_parent(Up::Finished(finished));
    }

    /// The child no longer holds the attempt. Returns its last state if that leaves nobody holding it.
    pub(super) fn drop_path(&mut self, link: LinkId, id: AttemptId) -> Option<State> {
        let held = self.attempts.get_mut(&id)?;
        let is_gone =
            held.paths.remove(link) && held.paths.newest().is_none() && !matches!(held.state, State::Done(_));
        self.abandon_collection(link, id);
        let state = is_gone.then(|| self.attempts.remove(&id))??.state;
        self.leave_state(Some(link), &state);
        Some(state)
    }

    pub(super) fn returned(&mut self, link: LinkId, id: AttemptId) {
        match self.drop_path(link, id) {
            Some(State::Sent { task, recalled: Recalled::No | Recalled::ByUs }) if task.route.is_none() => {
                match self.kind_index(task.kind) {
                    Some(at) => {
                        self.cache.pin(task.spec.blobs());
                        enqueue(&mut self.kinds[at].buffer, task);
                    }
                    None => self.tell_parent(Up::Returned(id)),
                }
            }
            Some(_) => self.tell_parent(Up::Returned(id)),
            None => {}
        }
    }

    pub(super) fn lost_below(&mut self, link: LinkId, id: AttemptId) {
        if self.drop_path(link, id).is_some() {
            self.tell_parent(Up::Lost(id));
        }
    }
}
