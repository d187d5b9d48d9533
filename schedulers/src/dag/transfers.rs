//! List scheduling where data takes time to move between slots, and none within one.

use super::{Graph, Piece, Policy, Schedule, TaskIndex, Variant, simulate};
use std::collections::BTreeSet;

/// Takes tasks in the order in which `policy` starts them, and puts each on the slot where it starts earliest.
/// `auto` also tries the order of bottom levels with transfers. There is no preemption.
///
/// Gives each task's slot within its kind too. `None` unless all tasks of a kind take the same, and nothing else.
pub fn schedule_with_transfers(
    graph: &Graph,
    policy: Policy,
    variant: &Variant,
    transfer: impl Fn(TaskIndex, TaskIndex) -> f64,
) -> Option<(Schedule, Vec<u32>)> {
    let mut widths = vec![None; graph.kinds().len()];
    for task in graph.tasks() {
        let width = graph.width(task);
        if graph.takes(task).len() > 1 || *widths[graph.kind(task)].get_or_insert(width) != width {
            return None;
        }
    }
    let count =
        |(slots, width): (&u64, Option<u64>)| width.map_or(0, |width| slots / width).min(graph.len() as u64);
    let counts: Vec<u32> = graph.slots.iter().zip(widths).map(|kind| count(kind) as u32).collect();
    let variant = Variant { quantum: None, ..*variant };
    let list_of = |policy| simulate(graph, policy, &variant).pieces.iter().map(|piece| piece.task).collect();
    let mut lists: Vec<Vec<TaskIndex>> = vec![list_of(policy)];
    if policy == Policy::Auto {
        let levels = graph.bottom_levels(&transfer);
        let mut by_level = graph.topological_order().to_vec();
        by_level.sort_by(|&a, &b| levels[b as usize].total_cmp(&levels[a as usize]));
        lists.extend(Policy::SIX.map(list_of).into_iter().chain([by_level]));
    }
    let placed = lists.iter().map(|list| place(graph, list, &counts, &transfer));
    placed.min_by(|a, b| a.0.makespan.total_cmp(&b.0.makespan))
}

fn place(
    graph: &Graph,
    list: &[TaskIndex],
    counts: &[u32],
    transfer: impl Fn(TaskIndex, TaskIndex) -> f64,
) -> (Schedule, Vec<u32>) {
    let mut free_at: Vec<Vec<f64>> = counts.iter().map(|&count| vec![0.0; count as usize]).collect();
    // Times are never negative, so their bits sort as they do.
    let mut by_time: Vec<BTreeSet<(u64, u32)>> =
        counts.iter().map(|&count| (0..count).map(|slot| (0, slot)).collect()).collect();
    let (mut ends, mut slots) = (vec![0.0; graph.len()], vec![0; graph.len()]);
    let mut pieces = Vec::with_capacity(graph.len());
    for &task in list {
        let (kind, parents) = (graph.kind(task), graph.parents(task));
        let arrival = |parent: TaskIndex| ends[parent as usize] + transfer(parent, task);
        let start_on = |slot: u32| {
            let remote = parents
                .iter()
                .filter(|&&parent| (graph.kind(parent), slots[parent as usize]) != (kind, slot));
            (remote.map(|&parent| arrival(parent)).fold(free_at[kind][slot as usize], f64::max), slot)
        };
        // Only the slot of the parent whose data comes last can start the task before that data would arrive.
        let last = parents.iter().copied().max_by(|&a, &b| arrival(a).total_cmp(&arrival(b)));
        let beside = last.filter(|&parent| graph.kind(parent) == kind).map(|parent| slots[parent as usize]);
        let in_time = by_time[kind].range(..=(last.map_or(0.0, arrival).to_bits(), u32::MAX)).next_back();
        let elsewhere = in_time.or(by_time[kind].first()).map(|entry| entry.1);
        let options = beside.into_iter().chain(elsewhere).map(start_on);
        let Some((start, slot)) = options.min_by(|a, b| a.0.total_cmp(&b.0)) else { continue };
        let end = start + graph.seconds(task);
        by_time[kind].remove(&(free_at[kind][slot as usize].to_bits(), slot));
        by_time[kind].insert((end.to_bits(), slot));
        free_at[kind][slot as usize] = end;
        (ends[task as usize], slots[task as usize]) = (end, slot);
        pieces.push(Piece { task, start, end });
    }
    pieces.sort_by(|a, b| a.start.total_cmp(&b.start));
    (Schedule { pieces, makespan: ends.into_iter().fold(0.0, f64::max) }, slots)
}
