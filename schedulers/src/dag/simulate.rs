//! From the name of a policy to its scheduler, and to what that does with estimated durations.

use super::run::Run;
use super::{Graph, Policy, Schedule, Scheduler, Variant, auto, bottleneck, policy};

impl Scheduler {
    /// `auto` and ShiftBT simulate the workflow here.
    pub fn new(graph: &Graph, policy: Policy) -> Scheduler {
        scheduler(graph, policy, &Variant::default())
    }
}

fn scheduler(graph: &Graph, policy: Policy, variant: &Variant) -> Scheduler {
    match policy {
        Policy::KGreedy => Scheduler::by_arrival(graph),
        Policy::LSpan => Scheduler::by_span(graph),
        Policy::MaxDp => {
            Scheduler::ranked(graph, policy::descendant_work(graph).into_iter().map(|work| -work).collect())
        }
        Policy::DType => Scheduler::ranked(graph, policy::distance_to_other_kind(graph)),
        Policy::ShiftBt => Scheduler::ranked(graph, bottleneck::ranks(graph)),
        Policy::Mqb => Scheduler::balancing(graph, variant),
        Policy::Auto => Scheduler::following(graph, &simulate(graph, policy, variant)),
    }
}

/// What `policy` does if every estimate is right. The same graph always gives the same schedule.
pub fn forecast(graph: &Graph, policy: Policy) -> Schedule {
    simulate(graph, policy, &Variant::default())
}

pub fn simulate(graph: &Graph, policy: Policy, variant: &Variant) -> Schedule {
    if policy == Policy::Auto {
        return auto::search(graph, |policy| simulate(graph, policy, variant));
    }
    Run { quantum: variant.quantum, ..Run::forward(graph) }.play(scheduler(graph, policy, variant))
}
