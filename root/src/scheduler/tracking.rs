//! Following attempts through the tree: started, handed back, lost, or turning up again.

use super::Core;
use super::job::Phase;
use super::policy::Notice;
use super::share::weight;
use sapwood_protocol::{AttemptId, Down, Finished, JobId, Kind, NodeId, TaskIndex, Time, Worker};
use std::sync::Arc;
use std::time::Duration;

/// A task fails once it has lost this many nodes, if it alone is to blame for the last; at twice that regardless.
const LOSSES_MAX: u32 = 3;
/// Tasks that have lost nodes together are tried again this far apart, to tell which of them kills nodes.
const SUSPECT_SPACING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub worker: Worker,
    pub since: Time,
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub kind: Arc<Kind>,
    pub route: Option<NodeId>,
    /// For a copy of a wide task. Unknown for one that was adopted.
    pub rank: Option<u32>,
    pub run: Option<Run>,
    /// When it will be given up, if its node is out of reach.
    pub lost_until: Option<Time>,
    pub recalled: bool,
    pub stopping: bool,
    /// For a copy of a wide task that has ended.
    pub result: Option<Arc<Finished>>,
}

impl Attempt {
    pub(super) fn new(kind: Arc<Kind>) -> Attempt {
        Attempt {
            kind,
            route: None,
            rank: None,
            run: None,
            lost_until: None,
            recalled: false,
            stopping: false,
            result: None,
        }
    }
}

impl Core {
    pub(super) fn track(&mut self, id: AttemptId, attempt: Attempt) {
        let Some(job) = self.jobs.get_mut(&id.job) else { return };
        if matches!(job.phase(id.task), Phase::Ready | Phase::Delayed) {
            job.enter(id.task, Phase::Out, &mut self.notices);
        }
        job.live.entry(id.task).or_default().push(id);
        job.attempts += 1;
        job.usage.change(self.now, 0.0, weight(&attempt.kind));
        self.attempts.insert(id, attempt);
    }

    pub(super) fn started(&mut self, id: AttemptId, worker: Worker, ran: Duration) {
        if !self.attempts.contains_key(&id) && !self.adopt(id) {
            return self.downs.push(Down::Stop(id));
        }
        let (Some(attempt), Some(job)) = (self.attempts.get_mut(&id), self.jobs.get_mut(&id.job)) else {
            return;
        };
        attempt.lost_until = None;
        if attempt.stopping {
            self.downs.push(Down::Stop(id));
        }
        if attempt.run.is_some() {
            return;
        }
        attempt.run = Some(Run { worker, since: Time(self.now.0.saturating_sub((Time::ZERO + ran).0)) });
        job.running += 1;
        job.usage.change(self.now, weight(&attempt.kind), -weight(&attempt.kind));
        job.order.started(id.task);
        if let Some(node) = self.nodes.get_mut(&worker.node) {
            node.busy.add(&attempt.kind.needs);
            node.running += 1;
        }
        self.notices.push(Notice::Started(id));
    }

    /// Takes on an attempt that was given up, or handed out before a restart, if its task still wants it.
    fn adopt(&mut self, id: AttemptId) -> bool {
        let Some(job) = self.jobs.get(&id.job).filter(|job| id.epoch >= job.record.epoch) else {
            return false;
        };
        let is_spent = job.tries.get(&id.task).is_some_and(|tries| tries.spent.contains(&id));
        if is_spent || !matches!(job.phase(id.task), Phase::Ready | Phase::Delayed | Phase::Out) {
            return false;
        }
        let others = job.attempts_of(id.task).to_vec();
        let is_wide = job.settings_of(id.task).wide.is_some();
        let stopping = !is_wide && job.is_exclusive(job.plan.step_of(id.task)) && !others.is_empty();
        self.track(id, Attempt { stopping, ..Attempt::new(job.step_state(id.task).kind.clone()) });
        if !stopping && !is_wide {
            others.into_iter().for_each(|other| self.recall(other));
        }
        true
    }

    /// Asks for an attempt back, unless it has started.
    pub fn recall(&mut self, id: AttemptId) {
        if let Some(attempt) = self.attempts.get_mut(&id).filter(|it| it.run.is_none() && !it.recalled) {
            attempt.recalled = true;
            self.downs.push(Down::Recall(id));
        }
    }

    pub fn recall_where(&mut self, pick: impl Fn(&Core, AttemptId) -> bool) {
        let waiting = self.attempts.iter().filter(|(_, attempt)| attempt.run.is_none() && !attempt.recalled);
        let mut picked: Vec<AttemptId> = waiting.map(|(&id, _)| id).filter(|&id| pick(self, id)).collect();
        picked.sort_unstable();
        picked.into_iter().for_each(|id| self.recall(id));
    }

    /// Ends an attempt, started or not. Its task is then ready again, with no retry used up.
    pub fn stop(&mut self, id: AttemptId) {
        match self.attempts.get_mut(&id) {
            Some(Attempt { result: Some(_), .. }) => self.abandon(id),
            Some(attempt) if !attempt.stopping => {
                attempt.stopping = true;
                self.downs.push(Down::Stop(id));
            }
            _ => {}
        }
    }

    /// Forgets an attempt without waiting for it to end, and throws away its result.
    pub fn abandon(&mut self, id: AttemptId) {
        match self.attempts.get(&id) {
            Some(Attempt { result: Some(_), .. }) => self.batch.releases.push(id),
            Some(Attempt { stopping: false, .. }) => self.downs.push(Down::Stop(id)),
            _ => {}
        }
        self.drop_attempt(id);
    }

    pub(super) fn drop_attempt(&mut self, id: AttemptId) {
        if self.untrack(id).is_some() {
            self.notices.push(Notice::Dropped(id));
            self.requeue(id.job, id.task, Duration::ZERO);
        }
    }

    pub(super) fn untrack(&mut self, id: AttemptId) -> Option<Attempt> {
        let attempt = self.attempts.remove(&id)?;
        if attempt.result.is_none() {
            self.vacate(&attempt);
        }
        let job = self.jobs.get_mut(&id.job)?;
        job.attempts -= 1;
        job.live.entry(id.task).or_default().retain(|&other| other != id);
        if job.attempts_of(id.task).is_empty() {
            job.live.remove(&id.task);
        }
        if attempt.run.is_none() {
            job.usage.change(self.now, 0.0, -weight(&attempt.kind));
        } else {
            job.running -= 1;
            job.usage.change(self.now, -weight(&attempt.kind), 0.0);
            // The copies of a wide task make one attempt.
            if job.phase(id.task) != Phase::Done && attempt.rank.unwrap_or(0) == 0 {
                job.tries.entry(id.task).or_default().started += 1;
            }
        }
        if job.has_ended {
            self.changed_jobs.insert(id.job);
        }
        Some(attempt)
    }

    pub(super) fn vacate(&mut self, attempt: &Attempt) {
        if let Some(node) = attempt.run.and_then(|run| self.nodes.get_mut(&run.worker.node)) {
            node.busy.subtract(&attempt.kind.needs);
            node.running = node.running.saturating_sub(1);
        }
    }

    /// Makes a task ready again once it has no attempt left.
    pub(super) fn requeue(&mut self, id: JobId, task: TaskIndex, delay: Duration) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if job.phase(task) == Phase::Out && job.attempts_of(task).is_empty() {
            job.enter(task, if delay.is_zero() { Phase::Ready } else { Phase::Delayed }, &mut self.notices);
            self.delayed.extend((!delay.is_zero()).then_some((self.now + delay, id, task)));
        }
    }

    pub(super) fn end_delays(&mut self) {
        while let Some(&(_, id, task)) = self.delayed.first().filter(|(at, ..)| *at <= self.now) {
            self.delayed.pop_first();
            if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.phase(task) == Phase::Delayed) {
                job.enter(task, Phase::Ready, &mut self.notices);
            }
        }
    }

    pub(super) fn lost(&mut self, id: AttemptId) {
        let (grace, fence_time) = (self.grace(), self.fence_time());
        let Some(attempt) = self.attempts.get_mut(&id).filter(|attempt| attempt.result.is_none()) else {
            return;
        };
        let wait = match (&attempt.kind.cwd, attempt.run) {
            (Some(_), _) => fence_time,
            (None, Some(_)) => grace,
            (None, None) => return self.drop_attempt(id),
        };
        attempt.lost_until.get_or_insert(self.now + wait);
        self.notices.push(Notice::Lost(id));
    }

    pub(super) fn give_up_on_lost(&mut self) {
        let is_overdue = |attempt: &Attempt| attempt.lost_until.is_some_and(|until| until <= self.now);
        let mut overdue: Vec<AttemptId> =
            self.attempts.iter().filter(|(_, attempt)| is_overdue(attempt)).map(|(&id, _)| id).collect();
        overdue.sort_unstable();
        self.count_losses(&overdue);
    }

    /// These attempts went down with their nodes.
    pub(super) fn count_losses(&mut self, ids: &[AttemptId]) {
        let mut suspects: Vec<(NodeId, AttemptId, u32)> = Vec::new();
        for &id in ids {
            let Some(attempt) = self.untrack(id) else { continue };
            self.notices.push(Notice::Dropped(id));
            metrics::counter!("sapwood_attempts_lost_total").increment(1);
            let node = attempt.run.map(|run| run.worker.node).filter(|&node| !self.was_cut_off(node));
            if let (Some(node), Some(job)) = (node, self.jobs.get_mut(&id.job))
                && job.phase(id.task) == Phase::Out
                && !suspects.iter().any(|(_, other, _)| (other.job, other.task) == (id.job, id.task))
            {
                let tries = job.tries.entry(id.task).or_default();
                tries.losses += 1;
                if tries.losses > 1 {
                    suspects.push((node, id, tries.losses));
                    continue;
                }
            }
            self.requeue(id.job, id.task, Duration::ZERO);
        }
        for (at, &(node, id, losses)) in suspects.iter().enumerate() {
            let beside =
                |others: &[(NodeId, AttemptId, u32)]| others.iter().filter(|other| other.0 == node).count();
            if losses >= if beside(&suspects) == 1 { LOSSES_MAX } else { 2 * LOSSES_MAX } {
                let last = self.node_name(node);
                let error = format!(
                    "its node was lost each of the {losses} times that it ran, the last being {last}"
                );
                self.fail_unrun(id.job, id.task, error);
            } else {
                self.requeue(id.job, id.task, SUSPECT_SPACING * beside(&suspects[..at]) as u32);
            }
        }
    }

    /// Whether the node went because its parent did, or by its own choice. Its tasks are not to blame for that.
    fn was_cut_off(&self, id: NodeId) -> bool {
        let Some(node) = self.nodes.get(&id).filter(|node| node.left.is_some()) else { return false };
        let parent = node.member.parent.and_then(|parent| self.nodes.get(&parent));
        node.member.draining || parent.is_some_and(|parent| parent.left.is_some())
    }
}
