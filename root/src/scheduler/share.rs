//! Equal slot-seconds for jobs of equal priority.

use super::Core;
use super::job::Job;
use sapwood_protocol::{JobId, Kind, KindId, Time, WHOLE};

/// What a task is taken to last before any has ended.
const FIRST_GUESS: f64 = 1.0;
const MEAN_WEIGHT: f64 = 0.1;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// Slot-seconds up to `at`.
    used: f64,
    at: Time,
    running: f64,
    buffered: f64,
    task_time: Option<f64>,
}

impl Usage {
    fn used(&self, now: Time) -> f64 {
        self.used + self.running * (now - self.at).as_secs_f64()
    }

    /// Changes the slots that its running and its buffered tasks take.
    pub fn change(&mut self, now: Time, running: f64, buffered: f64) {
        (self.used, self.at) = (self.used(now), now);
        self.running = (self.running + running).max(0.0);
        self.buffered = (self.buffered + buffered).max(0.0);
    }

    pub fn note_task_time(&mut self, seconds: f64) {
        self.task_time = Some(self.task_time.map_or(seconds, |mean| mean + MEAN_WEIGHT * (seconds - mean)));
    }
}

pub fn weight(kind: &Kind) -> f64 {
    kind.needs.slot_total() as f64 / WHOLE as f64
}

impl Job {
    pub(super) fn standing(&self) -> (i32, i32) {
        (self.plan.settings.priority, self.boost)
    }

    /// The slot-microseconds that it has used, and that its tasks in the tree are expected to.
    pub(super) fn turn(&self, now: Time) -> u64 {
        let usage = &self.usage;
        let estimate = || self.plan.steps.first()?.settings.estimate.map(|lasts| lasts.as_secs_f64());
        let task_time = usage.task_time.or_else(estimate).unwrap_or(FIRST_GUESS);
        ((usage.used(now) + (usage.buffered + usage.running / 2.0) * task_time) * 1e6) as u64
    }

    fn competes_with(&self, other: &Job) -> bool {
        self.steps.iter().any(|step| other.steps.iter().any(|theirs| theirs.kind.needs == step.kind.needs))
    }
}

impl Core {
    /// A new job starts level with those that it competes with: it is owed nothing for the time before it came.
    pub(super) fn starting_usage(&self, job: &Job) -> Usage {
        let peers =
            || self.jobs.values().filter(|other| other.standing() == job.standing() && other.attempts > 0);
        let used = |other: &Job| other.usage.used(self.now);
        let level = peers().filter(|other| other.competes_with(job)).map(used).reduce(f64::min);
        let used = level.or_else(|| peers().map(used).reduce(f64::max)).unwrap_or(0.0);
        Usage { used, at: self.now, ..Usage::default() }
    }

    /// Recalls buffered tasks of the kinds for which `contends` holds of a job that has one ready.
    fn displace(&mut self, contends: impl Fn(&Job, &Job) -> bool) {
        let mut losers: Vec<(JobId, KindId)> = Vec::new();
        for kind in self.kinds.iter().filter(|kind| kind.jobs.len() > 1) {
            let jobs = || kind.jobs.iter().filter_map(|id| self.jobs.get(id));
            for loser in jobs().filter(|job| job.attempts > job.running) {
                let mut winners =
                    jobs().filter(|job| job.record.id != loser.record.id && contends(job, loser));
                losers.extend(
                    winners
                        .any(|job| self.pick(job, kind.id).is_some())
                        .then_some((loser.record.id, kind.id)),
                );
            }
        }
        if !losers.is_empty() {
            self.recall_where(|core, id| {
                let kind = core.jobs.get(&id.job).and_then(|job| job.step_state(id.task).kind_id);
                core.attempts[&id].route.is_none()
                    && kind.is_some_and(|kind| losers.contains(&(id.job, kind)))
            });
        }
    }

    pub(super) fn displace_lower_priorities(&mut self) {
        self.displace(|winner, loser| winner.standing() > loser.standing());
    }

    /// Buffers were filled without regard to a job that has only now come, so they are filled anew.
    pub(super) fn displace_for_newcomers(&mut self) {
        let has_come = |job: &Job| job.is_newcomer && job.steps.iter().any(|step| step.ready > 0);
        if self.jobs.values().any(has_come) {
            let now = self.now;
            self.displace(|winner, loser| {
                let is_behind = winner.standing() == loser.standing() && winner.turn(now) < loser.turn(now);
                has_come(winner) && (is_behind || winner.standing() > loser.standing())
            });
            self.jobs.values_mut().for_each(|job| job.is_newcomer &= !has_come(job));
        }
    }
}
