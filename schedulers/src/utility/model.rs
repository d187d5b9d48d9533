//! A simulated pool that obeys a scheduler. The studies measure with it, and the learner rehearses in it.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::decider::Decider;
use super::pool::Pool;
use super::{Action, Capacity, Job, JobId};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    /// Since the arrival before it.
    pub gap_s: f64,
    pub job: Job,
    /// The slot-seconds that it really takes, which the scheduler is not told.
    pub work_s: f64,
    /// The pool's size from this arrival on.
    pub capacity: Capacity,
}

/// A job that is being staged (`width` 0) or run.
#[derive(Clone, Debug)]
struct Busy {
    id: JobId,
    width: u32,
    since: f64,
    end: f64,
}

#[derive(Clone, Debug)]
pub(super) struct Model<D> {
    scheduler: D,
    /// Each job, with its true work left as of its last change of width.
    jobs: FxHashMap<JobId, (Arrival, f64)>,
    busy: Vec<Busy>,
    next_id: JobId,
    now: f64,
}

impl<D: Decider> Model<D> {
    pub fn new(scheduler: D) -> Model<D> {
        Model { scheduler, jobs: FxHashMap::default(), busy: Vec::new(), next_id: 0, now: 0.0 }
    }

    pub fn scheduler(&mut self) -> &mut D {
        &mut self.scheduler
    }

    /// Runs until every job has finished or been given up.
    pub fn finish(mut self) -> D {
        self.run_until(f64::INFINITY, &mut |_| ());
        self.scheduler
    }

    /// Runs up to the next arrival and takes it in. `observe` sees the pool after each decision.
    pub fn feed(&mut self, arrival: &Arrival, observe: &mut dyn FnMut(&Pool)) {
        let time = self.now + arrival.gap_s;
        self.run_until(time, observe);
        self.now = time;
        self.next_id += 1;
        let pool = self.scheduler.pool();
        pool.advance(time);
        pool.capacity = arrival.capacity;
        // A refused job earns nothing, here as in a live pool.
        if self.scheduler.admit(time, self.next_id, arrival.job, 0.0).is_ok() {
            self.jobs.insert(self.next_id, (*arrival, arrival.work_s));
        }
        self.decide(observe);
    }

    fn run_until(&mut self, limit: f64, observe: &mut dyn FnMut(&Pool)) {
        loop {
            let ends = self.busy.iter().map(|busy| busy.end);
            let next = ends.chain(self.scheduler.pool().next_wakeup()).min_by(f64::total_cmp);
            let Some(next) = next.filter(|&next| next < limit) else { return };
            let now = next.max(self.now);
            self.now = now;
            for busy in self.busy.extract_if(.., |busy| busy.end <= now) {
                if busy.width == 0 {
                    self.scheduler.pool().staged(now, busy.id);
                } else {
                    self.scheduler.finish(now, busy.id);
                    self.jobs.remove(&busy.id);
                }
            }
            self.decide(observe);
        }
    }

    fn decide(&mut self, observe: &mut dyn FnMut(&Pool)) {
        self.scheduler.actions(self.now).into_iter().for_each(|action| self.obey(action));
        observe(self.scheduler.pool());
    }

    fn obey(&mut self, action: Action) {
        let (id, now) = (action.job(), self.now);
        let Some((arrival, work_left)) = self.jobs.get_mut(&id) else { return };
        let was = self.busy.iter().position(|busy| busy.id == id).map(|at| self.busy.swap_remove(at));
        let (was_width, since) = was.as_ref().map_or((0, now), |busy| (busy.width, busy.since));
        if let Some(busy) = was.filter(|busy| busy.width > 0) {
            *work_left = (busy.end - now) * f64::from(busy.width);
        }
        match action {
            Action::Stage(_) => {
                self.busy.push(Busy { id, width: 0, since, end: now + arrival.job.staging_s })
            }
            Action::Run { width, .. } => {
                self.busy.push(Busy { id, width, since, end: now + *work_left / f64::from(width) });
            }
            Action::Preempt(_) => {
                *work_left = (*work_left + arrival.job.lost_work(was_width, now - since)).min(arrival.work_s);
            }
            Action::Evict(_) => {}
            Action::GiveUp(_) => drop(self.jobs.remove(&id)),
        }
    }
}
