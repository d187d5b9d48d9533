//! Processes that outlive their tasks: one line in, one line back.
//!
//! Tasks that can share processes wait in one [`Pool`]. Each process has a worker, which takes lines from the
//! pool as fast as its process answers them.

mod session;
mod worker;

use super::context::{Context, Control};
use super::flag::Flag;
use super::gpus::Share;
use super::{Alive, Finished, Launch};
use crate::store::lock;
use sapwood_protocol::text::printable;
use sapwood_protocol::{AttemptId, End, JobId, Mode, Slots, TaskSpec};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use tokio::sync::Notify;

/// Past this many pools, a new one ends the idle processes of the others.
const POOLS_KEPT: usize = 4;
/// While fewer descriptors than this are free, idle processes give up theirs.
const DESCRIPTORS_LOW: usize = 8;

#[derive(Default)]
pub struct Pools(Vec<Arc<Pool>>);

struct Pool {
    /// The first task, which stands for all of them.
    model: Launch,
    state: Mutex<PoolState>,
    /// Wakes one worker that has room for more lines.
    work: Notify,
    warned: Flag,
}

#[derive(Default)]
struct PoolState {
    /// Bounded by what the caller hands over.
    waiting: VecDeque<Launch>,
    seats: Vec<Arc<Seat>>,
    /// How many of those have no line.
    idle: usize,
}

/// How the runner reaches one worker.
#[derive(Default)]
struct Seat {
    /// Its `stop` ends the worker.
    control: Arc<Control>,
    state: Mutex<SeatState>,
    /// Wakes the worker for `to_stop`.
    orders: Notify,
}

#[derive(Default)]
struct SeatState {
    /// The oldest line that has no answer. It changes from or to `None` only under the pool's lock.
    current: Option<AttemptId>,
    to_stop: Vec<AttemptId>,
    gpus: Share,
}

fn line_of(spec: &TaskSpec) -> &str {
    match &spec.mode {
        Mode::Persistent { line } => line,
        _ => "",
    }
}

impl Pool {
    fn serves(&self, launch: &Launch) -> bool {
        let (model, ours, theirs) = (&self.model, &self.model.spec, &launch.spec);
        (model.id.job, &model.needs, &model.rank) == (launch.id.job, &launch.needs, &launch.rank)
            && (&ours.argv, &ours.env, &ours.inputs, &ours.cwd)
                == (&theirs.argv, &theirs.env, &theirs.inputs, &theirs.cwd)
    }

    fn warn_of_silence(&self) {
        self.warned.raise();
        let program = printable(self.model.spec.argv.first().map_or("", String::as_str));
        tracing::warn!(
            "`{program}` has not answered its first line yet; it must flush its output after each line"
        );
    }

    /// Ends idle workers that `chosen` picks, unless there is work for them. Their GPUs are free at once.
    fn retire(&self, chosen: impl Fn(&Seat, &SeatState) -> bool) {
        let mut state = lock(&self.state);
        if !state.waiting.is_empty() {
            return;
        }
        let before = state.seats.len();
        state.seats.retain(|seat| {
            let mut seat_state = lock(&seat.state);
            let retired = seat_state.current.is_none() && chosen(seat, &seat_state);
            if retired {
                seat_state.gpus = Share::default();
                seat.control.stop.raise();
            }
            !retired
        });
        state.idle -= before - state.seats.len();
    }
}

impl Pools {
    pub fn run(&mut self, context: &Arc<Context>, launch: Launch, alive: &Alive) {
        if line_of(&launch.spec).contains('\n') {
            let cause = "the item holds a line break, so it cannot be one line to a persistent process";
            return context.deliver(Finished::of(launch.id, End::Failed(cause.to_owned())));
        }
        let pool = match self.0.iter().find(|pool| pool.serves(&launch)) {
            Some(pool) => pool.clone(),
            None => self.add(&launch),
        };
        let mut state = lock(&pool.state);
        let copies = launch.copies.max(1) as usize;
        state.waiting.push_back(launch);
        pool.work.notify_one();
        if state.waiting.len() > state.idle && state.seats.len() < copies {
            let seat = Arc::new(Seat::default());
            state.seats.push(seat.clone());
            state.idle += 1;
            drop(state);
            self.make_room(context, &pool.model.needs);
            lock(&seat.state).gpus = context.gpus.take(&pool.model.needs);
            tokio::spawn(worker::run(context.clone(), pool, seat, alive.clone()));
        }
    }

    fn add(&mut self, launch: &Launch) -> Arc<Pool> {
        let excess = (self.0.len() + 1).saturating_sub(POOLS_KEPT);
        self.0[..excess].iter().for_each(|pool| pool.retire(|_, _| true));
        self.0.retain(|pool| !lock(&pool.state).seats.is_empty());
        let pool = Arc::new(Pool {
            model: launch.clone(),
            state: Mutex::default(),
            work: Notify::new(),
            warned: Flag::default(),
        });
        self.0.push(pool.clone());
        pool
    }

    /// Ends idle processes that hold what a new process with these needs must have.
    pub fn make_room(&self, context: &Context, needs: &Slots) {
        for pool in &self.0 {
            if context.descriptors.available_permits() < DESCRIPTORS_LOW {
                pool.retire(|_, _| true);
            } else if !context.gpus.have_room(needs) {
                pool.retire(|_, seat| seat.gpus.holds_any());
            }
        }
    }

    pub fn stop(&self, context: &Context, id: AttemptId) {
        for pool in self.0.iter().filter(|pool| pool.model.id.job == id.job) {
            let mut state = lock(&pool.state);
            if let Some(at) = state.waiting.iter().position(|launch| launch.id == id) {
                state.waiting.remove(at);
                return context.deliver(Finished::of(id, End::Stopped));
            }
            for seat in &state.seats {
                let mut seat_state = lock(&seat.state);
                if seat_state.current.is_some() {
                    seat_state.to_stop.push(id);
                    seat.orders.notify_one();
                }
            }
        }
    }

    pub fn end(&mut self, context: &Context, chosen: impl Fn(JobId) -> bool) {
        for pool in self.0.extract_if(.., |pool| chosen(pool.model.id.job)) {
            let mut state = lock(&pool.state);
            state.waiting.drain(..).for_each(|launch| context.deliver(Finished::of(launch.id, End::Stopped)));
            for seat in &state.seats {
                lock(&seat.state).gpus = Share::default();
                seat.control.stop.raise();
            }
        }
    }

    pub fn working_on(&self, id: AttemptId) -> Option<Arc<Control>> {
        self.0.iter().find_map(|pool| {
            let state = lock(&pool.state);
            state
                .seats
                .iter()
                .find(|seat| lock(&seat.state).current == Some(id))
                .map(|seat| seat.control.clone())
        })
    }
}
