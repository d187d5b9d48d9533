//! Keeps one persistent process running for as long as there are lines for it.

use super::session::{Close, Session};
use super::{Pool, Seat};
use crate::runner::child::Child;
use crate::runner::context::Context;
use crate::runner::folder::Folder;
use crate::runner::process::take_logs;
use crate::runner::{Alive, Fault, Finished, Launch};
use crate::store::lock;
use sapwood_protocol::End;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

const IDLE_LIFE: Duration = Duration::from_secs(30);
/// While other processes wait for descriptors.
const IDLE_LIFE_WHEN_SHORT: Duration = Duration::from_millis(100);

pub struct Line {
    pub launch: Launch,
    /// It was stopped after it was written. Its task has ended, and its answer will be dropped.
    pub abandoned: bool,
}

pub struct Worker {
    pub context: Arc<Context>,
    pub pool: Arc<Pool>,
    pub seat: Arc<Seat>,
    /// Taken from the pool and not yet answered, oldest first.
    pub lines: VecDeque<Line>,
    idle_since: Instant,
}

pub async fn run(context: Arc<Context>, pool: Arc<Pool>, seat: Arc<Seat>, _alive: Alive) {
    let mut worker = Worker { context, pool, seat, lines: VecDeque::new(), idle_since: Instant::now() };
    let (pool, seat) = (worker.pool.clone(), worker.seat.clone());
    while !seat.control.stop.is_raised() {
        worker.abandon_stopped(0);
        worker.lines.retain(|line| !line.abandoned);
        worker.refill(1);
        if let Some(first) = worker.lines.front().map(|line| line.launch.clone()) {
            if let Err(fault) = worker.run_process(&first).await {
                worker.lines.pop_front();
                worker.context.deliver(fault.finish(first.id));
            }
            continue;
        }
        tokio::select! {
            () = pool.work.notified() => {}
            () = seat.control.stop.raised() => {}
            () = tokio::time::sleep_until(worker.idle_deadline()) => worker.retire(),
        }
    }
    pool.work.notify_one();
    for line in worker.lines.iter().filter(|line| !line.abandoned) {
        worker.context.deliver(Finished::of(line.launch.id, End::Stopped));
    }
}

impl Worker {
    /// Starts a process in a fresh folder and serves lines until it must go. On an error, none was started.
    async fn run_process(&mut self, first: &Launch) -> Result<(), Fault> {
        let (context, seat) = (self.context.clone(), self.seat.clone());
        let folder = Folder::prepare(&context, first).await?;
        let gpus = lock(&seat.state).gpus.visible().map(str::to_owned);
        let served = match Child::start(&context, first, &folder, gpus.as_deref(), &seat.control.stop).await {
            Ok((child, pipes)) => Ok(Session::new(self, folder.path(), child, pipes).serve().await),
            Err(fault) => Err(fault),
        };
        let full = matches!(served, Ok(Close { blame: Some(End::Exited(_) | End::Signalled(_)), .. }))
            .then(|| context.scratch.fullness(false).filter(|_| first.spec.cwd.is_none()));
        folder.release(&context).await;
        let Close { blame, elapsed } = served?;
        let mut finished = Finished::default();
        take_logs(&context, &seat.control, &mut finished).await;
        if let Some(end) = blame
            && let Some(Line { launch, abandoned: false }) = self.lines.pop_front()
        {
            (finished.id, finished.outcome.elapsed) = (launch.id, elapsed);
            if finished.outcome.succeeded() {
                finished.outcome.end = full.flatten().map_or(end, End::NodeFault);
            }
            context.deliver(finished);
        } else {
            discard(&finished);
        }
        Ok(())
    }

    /// Takes lines from the pool until it has `window` of them, and publishes which one is current.
    pub fn refill(&mut self, window: usize) {
        let mut pool = lock(&self.pool.state);
        if self.seat.control.stop.is_raised() {
            return;
        }
        let count = window.saturating_sub(self.lines.len()).min(pool.waiting.len());
        self.lines.extend(pool.waiting.drain(..count).map(|launch| Line { launch, abandoned: false }));
        if !pool.waiting.is_empty() {
            self.pool.work.notify_one();
        }
        let current = self.lines.front().map(|line| line.launch.id);
        match (std::mem::replace(&mut lock(&self.seat.state).current, current), current) {
            (None, Some(_)) => pool.idle -= 1,
            (Some(_), None) => (pool.idle, self.idle_since) = (pool.idle + 1, Instant::now()),
            _ => {}
        }
    }

    /// Ends the tasks that the runner has stopped. Of the first `busy` lines it only says whether one is stopped.
    pub fn abandon_stopped(&mut self, busy: usize) -> bool {
        let to_stop = std::mem::take(&mut lock(&self.seat.state).to_stop);
        if to_stop.is_empty() {
            return false;
        }
        let stopped = |line: &Line| !line.abandoned && to_stop.contains(&line.launch.id);
        for line in self.lines.iter_mut().skip(busy).filter(|line| stopped(line)) {
            line.abandoned = true;
            self.context.deliver(Finished::of(line.launch.id, End::Stopped));
        }
        self.lines.iter().take(busy).any(stopped)
    }

    pub fn idle_deadline(&self) -> Instant {
        let others_wait = self.context.descriptors.available_permits() == 0;
        self.idle_since + if others_wait { IDLE_LIFE_WHEN_SHORT } else { IDLE_LIFE }
    }

    pub fn retire(&self) {
        self.pool.retire(|seat, _| std::ptr::eq(seat, &*self.seat));
    }
}

/// Deletes the files of a result that nobody will get.
pub fn discard(finished: &Finished) {
    finished.staged.iter().for_each(|(_, path)| drop(std::fs::remove_file(path)));
}
