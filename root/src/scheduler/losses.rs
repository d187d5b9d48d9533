//! Attempts that went down with their nodes, and tasks that keep taking nodes down.

use super::core::Core;
use super::results::fail_unrun;
use super::tracking::{requeue, untrack};
use crate::policy::Notice;
use crate::state::Phase;
use rustc_hash::{FxHashMap, FxHashSet};
use sapwood_protocol::{AttemptId, NodeId};
use std::time::Duration;

/// A task fails once it has lost this many nodes, if it alone is to blame for the last; at twice that regardless.
const LOSSES_MAX: u32 = 3;
/// Tasks that have lost nodes together are tried again this far apart, to tell which of them kills nodes.
const SUSPECT_SPACING: Duration = Duration::from_secs(1);

pub fn give_up(core: &mut Core, mut attempts: Vec<AttemptId>) {
    attempts.sort_unstable();
    let (mut suspects, mut counted) = (Vec::new(), FxHashSet::default());
    let mut per_node: FxHashMap<NodeId, u32> = FxHashMap::default();
    for id in attempts {
        let Some(attempt) = untrack(core, id) else { continue };
        core.notices.push(Notice::Dropped(id));
        metrics::counter!("sapwood_attempts_lost_total").increment(1);
        let node = attempt.run.map(|run| run.worker.node).filter(|&node| !core.nodes.was_cut_off(node));
        if let (Some(node), Some(job)) = (node, core.jobs.get_mut(&id.job))
            && job.phase(id.task) == Phase::Out
            && !counted.contains(&(id.job, id.task))
        {
            let tries = job.tries.entry(id.task).or_default();
            tries.losses += 1;
            if tries.losses > 1 {
                let before = per_node.entry(node).or_default();
                suspects.push((id, node, tries.losses, *before));
                *before += 1;
                counted.insert((id.job, id.task));
                continue;
            }
        }
        requeue(core, id.job, id.task, Duration::ZERO);
    }
    for (id, node, losses, before) in suspects {
        if losses >= if per_node[&node] == 1 { LOSSES_MAX } else { 2 * LOSSES_MAX } {
            let last = core.nodes.name_of(node);
            let error =
                format!("its node was lost each of the {losses} times that it ran, the last being {last}");
            fail_unrun(core, id.job, id.task, error);
        } else {
            requeue(core, id.job, id.task, SUSPECT_SPACING * before);
        }
    }
}
