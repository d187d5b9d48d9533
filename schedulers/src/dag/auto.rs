//! `auto`: the best of the six policies, then improved by scheduling backward and forward in turn.
//!
//! The budget counts simulated tasks, not seconds, so the result does not depend on the machine.

use super::run::Run;
use super::{Graph, Policy, Schedule, Scheduler};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Past this [`Graph::effort`], only two cheap policies are tried.
const ALL_SIX_EFFORT_MAX: usize = 500_000;
const IMPROVEMENT_EFFORT: usize = 1_000_000;
const ROUNDS_MAX: usize = 150;
/// A schedule this close to the lower bound is not worth more search.
const NEAR_BOUND: f64 = 1.0005;

pub(super) fn search(graph: &Graph, simulate: impl Fn(Policy) -> Schedule) -> Schedule {
    let bound = graph.lower_bound();
    let policies: &[Policy] =
        if graph.effort() <= ALL_SIX_EFFORT_MAX { &Policy::SIX } else { &[Policy::LSpan, Policy::DType] };
    let mut tried: Vec<Schedule> = policies.iter().copied().map(simulate).collect();
    tried.sort_by(|a, b| a.makespan.total_cmp(&b.makespan));
    let mut random = StdRng::seed_from_u64(0);
    let mean_seconds = graph.total_seconds() / graph.len() as f64;
    let rounds = (IMPROVEMENT_EFFORT / (2 * graph.effort())).min(ROUNDS_MAX);
    let mut others = tried.split_off(1);
    let mut best = tried.swap_remove(0);
    let mut stuck = false;
    for _ in 0..rounds {
        if best.makespan <= bound * NEAR_BOUND {
            break;
        }
        // When the best gives no more, start from another policy's schedule, and after those from a shaken best.
        let other = (stuck && !others.is_empty()).then(|| others.remove(0));
        let shake = if stuck && other.is_none() {
            mean_seconds * random.random_range(-1.0..2.5f64).exp()
        } else {
            0.0
        };
        let backward =
            mirror(graph, other.as_ref().unwrap_or(&best), true, || shake * random.random::<f64>());
        let forward = mirror(graph, &backward, false, || 0.0);
        stuck = forward.makespan >= best.makespan;
        if forward.makespan <= best.makespan {
            best = forward;
        }
    }
    best
}

/// Schedules in the other direction, starting with what `schedule` ends with. This closes its gaps.
fn mirror(graph: &Graph, schedule: &Schedule, backward: bool, mut noise: impl FnMut() -> f64) -> Schedule {
    let mut ranks = vec![0.0; graph.len()];
    schedule.pieces.iter().for_each(|piece| ranks[piece.task as usize] = noise() - piece.end);
    Run { backward, ..Run::forward(graph) }.play(Scheduler::ranked(graph, ranks))
}
