//! Runs a [`Scheduler`] against estimated durations.

use super::queue::lowest_first;
use super::{Graph, Piece, Schedule, Scheduler, TaskIndex};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Ends this close, as a share of the time so far, are one instant that rounding has split.
const SAME_INSTANT: f64 = 1e-13;

/// The conditions of one simulation.
pub(super) struct Run<'a> {
    pub graph: &'a Graph,
    pub slots: &'a [u64],
    /// Children run before their parents.
    pub backward: bool,
    pub quantum: Option<f64>,
}

impl<'a> Run<'a> {
    pub fn forward(graph: &'a Graph) -> Run<'a> {
        Run { graph, slots: &graph.slots, backward: false, quantum: None }
    }

    pub fn play(&self, mut scheduler: Scheduler) -> Schedule {
        let graph = self.graph;
        let before = |task| if self.backward { graph.children(task) } else { graph.parents(task) };
        let after = |task| if self.backward { graph.parents(task) } else { graph.children(task) };
        let mut missing: Vec<u32> = graph.tasks().map(|task| before(task).len() as u32).collect();
        graph.tasks().filter(|&task| missing[task as usize] == 0).for_each(|task| scheduler.ready(task));
        let kinds = graph.kinds_in_use();
        let mut floor = Floor::new(graph, self.slots, self.quantum.is_some());
        loop {
            for &kind in &kinds {
                while let Some(task) = scheduler.next_of_kind(kind, |class| floor.fits(class)) {
                    scheduler.started(task);
                    floor.start(task);
                }
            }
            let Some(first_end) = floor.next_end() else { break };
            let tick = self.quantum.map(|quantum| floor.now + quantum).filter(|&tick| tick > floor.now);
            let (since, until) = (floor.now, tick.map_or(first_end, |tick| tick.min(first_end)));
            floor.now = until;
            while let Some(task) = floor.finish_by(until * (1.0 + SAME_INSTANT)) {
                scheduler.finished(task);
                for &next in after(task) {
                    missing[next as usize] -= 1;
                    if missing[next as usize] == 0 {
                        scheduler.ready(next);
                    }
                }
            }
            if self.quantum.is_some() {
                while let Some(task) = floor.interrupt() {
                    scheduler.preempt(task, floor.now - since);
                }
            }
        }
        // A task that was preempted the instant it started has not run.
        floor
            .pieces
            .retain(|piece| piece.end > piece.start || graph.seconds(piece.task) <= piece.end * SAME_INSTANT);
        Schedule { pieces: floor.pieces, makespan: floor.now }
    }
}

/// The slots and what runs on them.
struct Floor<'a> {
    graph: &'a Graph,
    now: f64,
    free: Vec<u64>,
    pieces: Vec<Piece>,
    /// Indexes into `pieces`, by their end.
    running: BinaryHeap<Reverse<(u64, usize)>>,
    /// For each preempted task, its last piece and the seconds left. Empty without preemption.
    paused: Vec<Option<(usize, f64)>>,
}

impl<'a> Floor<'a> {
    fn new(graph: &'a Graph, slots: &[u64], preemptive: bool) -> Floor<'a> {
        Floor {
            graph,
            now: 0.0,
            free: slots.to_vec(),
            pieces: Vec::with_capacity(graph.len()),
            running: BinaryHeap::new(),
            paused: vec![None; if preemptive { graph.len() } else { 0 }],
        }
    }

    fn fits(&self, class: usize) -> bool {
        self.graph.classes[class].takes.iter().all(|&(kind, take)| take <= self.free[kind])
    }

    fn start(&mut self, task: TaskIndex) {
        self.graph.takes(task).iter().for_each(|&(kind, take)| self.free[kind] -= take);
        let paused = self.paused.get(task as usize).copied().flatten();
        let end = self.now + paused.map_or(self.graph.seconds(task), |(_, left)| left);
        let piece = match paused {
            Some((piece, _)) if self.pieces[piece].end == self.now => piece,
            _ => {
                self.pieces.push(Piece { task, start: self.now, end });
                self.pieces.len() - 1
            }
        };
        self.pieces[piece].end = end;
        self.running.push(Reverse((lowest_first(end), piece)));
    }

    fn next_end(&self) -> Option<f64> {
        self.running.peek().map(|&Reverse((_, piece))| self.pieces[piece].end)
    }

    fn release_first(&mut self) -> Option<usize> {
        let Reverse((_, piece)) = self.running.pop()?;
        self.graph.takes(self.pieces[piece].task).iter().for_each(|&(kind, take)| self.free[kind] += take);
        Some(piece)
    }

    fn finish_by(&mut self, time: f64) -> Option<TaskIndex> {
        self.now = self.now.max(self.next_end().filter(|&end| end <= time)?);
        self.release_first().map(|piece| self.pieces[piece].task)
    }

    fn interrupt(&mut self) -> Option<TaskIndex> {
        let index = self.release_first()?;
        let piece = &mut self.pieces[index];
        self.paused[piece.task as usize] = Some((index, piece.end - self.now));
        piece.end = self.now;
        Some(piece.task)
    }
}
