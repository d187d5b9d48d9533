//! The shifting bottleneck heuristic.
//!
//! Each open kind is scheduled by earliest due date while the other open kinds have unlimited slots. The kind that
//! is then latest keeps its order, which moves the due dates of the rest.

use super::run::Run;
use super::{Graph, Schedule, Scheduler, free_transfer};
use std::collections::VecDeque;

/// Seeking each bottleneck afresh takes K(K+1)/2 simulations. Past this effort, the first round's order stands.
const SEARCH_EFFORT_MAX: usize = 4_000_000;

/// Ranks, lowest first, for a [`Scheduler`].
pub(super) fn ranks(graph: &Graph) -> Vec<f64> {
    let mut open = graph.kinds_in_use();
    let searches_each_round = open.len() * (open.len() + 1) / 2 * graph.effort() <= SEARCH_EFFORT_MAX;
    let mut slots = graph.slots.clone();
    open.iter().for_each(|&kind| slots[kind] = u64::MAX);
    let mut fixed = vec![false; slots.len()];
    // A due date is the job's span less the task's, so the longest span is due first.
    let mut spans = graph.bottom_levels(free_transfer);
    let mut ranks: Vec<f64> = spans.iter().map(|span| -span).collect();
    let mut first_round = true;
    while !open.is_empty() {
        let attempt = |kind: usize| {
            let mut slots = slots.clone();
            slots[kind] = graph.slots[kind];
            Run { slots: &slots, ..Run::forward(graph) }.play(Scheduler::ranked(graph, ranks.clone()))
        };
        if open.len() > 1 && (first_round || searches_each_round) {
            open.sort_by_cached_key(|&kind| {
                let pieces = attempt(kind).pieces.into_iter().filter(|piece| graph.kind(piece.task) == kind);
                let lateness =
                    pieces.map(|piece| piece.start + spans[piece.task as usize]).fold(0.0, f64::max);
                lateness.to_bits()
            });
        }
        first_round = false;
        let Some(kind) = open.pop() else { break };
        let schedule = attempt(kind);
        slots[kind] = graph.slots[kind];
        fixed[kind] = true;
        spans = spans_through_slots(graph, &schedule, &fixed);
        for (position, piece) in schedule.pieces.iter().enumerate() {
            let task = piece.task as usize;
            ranks[task] = if fixed[graph.kind(piece.task)] { position as f64 } else { -spans[task] };
        }
    }
    ranks
}

/// Remaining spans, where a task of a fixed kind also comes before the next one on its slot.
fn spans_through_slots(graph: &Graph, schedule: &Schedule, fixed: &[bool]) -> Vec<f64> {
    let mut by_end: Vec<usize> = (0..schedule.pieces.len()).collect();
    by_end.sort_by(|&a, &b| schedule.pieces[a].end.total_cmp(&schedule.pieces[b].end));
    let mut by_end = by_end.into_iter().peekable();
    let mut vacated = vec![VecDeque::new(); fixed.len()];
    let mut unused = graph.slots.clone();
    let mut next_on_slot = vec![None; graph.len()];
    for (position, piece) in schedule.pieces.iter().enumerate() {
        while let Some(ended) = by_end.next_if(|&at| at < position && schedule.pieces[at].end <= piece.start)
        {
            let task = schedule.pieces[ended].task;
            vacated[graph.kind(task)].push_back(task);
        }
        let kind = graph.kind(piece.task);
        if let Some(left) = unused[kind].checked_sub(graph.width(piece.task)) {
            unused[kind] = left;
        } else if let Some(previous) = vacated[kind].pop_front().filter(|_| fixed[kind]) {
            next_on_slot[previous as usize] = Some(piece.task);
        }
    }
    let mut spans = vec![0.0; graph.len()];
    for piece in schedule.pieces.iter().rev() {
        let later = graph.children(piece.task).iter().chain(&next_on_slot[piece.task as usize]);
        let longest = later.map(|&task| spans[task as usize]).fold(0.0, f64::max);
        spans[piece.task as usize] = graph.seconds(piece.task) + longest;
    }
    spans
}
