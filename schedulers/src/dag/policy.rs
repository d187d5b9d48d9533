//! The names of the policies, and the fixed ranks that three of them use.

use super::Graph;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// `FromStr` and `Display` by the names that the command line uses.
macro_rules! named_as_flags {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                <Self as ValueEnum>::from_str(&text.trim().replace('_', "-"), true).map_err(|_| {
                    let names: Vec<String> = Self::value_variants().iter().map(Self::to_string).collect();
                    format!("`{}` is not one of {}", text.escape_debug(), names.join(", "))
                })
            }
        }
    )*};
}
pub(super) use named_as_flags;

named_as_flags!(Policy, Lookahead, Estimates);

/// Which ready task of a kind goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "lower")]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// The one that became ready first
    KGreedy,
    /// The one with the longest path still ahead
    LSpan,
    /// The one with the most work among its descendants
    MaxDp,
    /// The one closest to a task of another kind
    DType,
    /// Shifting bottleneck: order the kind that delays the job most, then the next
    ShiftBt,
    /// Multi-Queue Balancing: the one whose descendants fill the shortest queues
    Mqb,
    /// Simulate the others, and improve on the best
    #[default]
    Auto,
}

impl Policy {
    /// The paper's policies.
    pub const SIX: [Policy; 6] =
        [Policy::KGreedy, Policy::LSpan, Policy::MaxDp, Policy::DType, Policy::ShiftBt, Policy::Mqb];
}

/// How far MQB sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Lookahead {
    /// All descendants
    #[default]
    All,
    /// Children only
    #[value(alias = "1", alias = "1step")]
    OneStep,
}

/// How well MQB knows the work among a task's descendants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Estimates {
    /// The true value
    #[default]
    Exact,
    /// Drawn from an exponential distribution with the true mean
    #[value(alias = "exp")]
    Exponential,
    /// Times 0.5 to 1.5, plus up to one mean task
    #[value(alias = "noise")]
    Noisy,
}

/// The forms of a policy that exist only in simulation. The default is the live form.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Variant {
    /// Reassign every slot whenever a task ends, and after this many seconds.
    pub quantum: Option<f64>,
    pub lookahead: Lookahead,
    pub estimates: Estimates,
    /// For inexact estimates.
    pub seed: u64,
}

/// MaxDP's measure: each task passes its work and its descendants' to its parents, in equal shares.
pub(super) fn descendant_work(graph: &Graph) -> Vec<f64> {
    let mut work = vec![0.0; graph.len()];
    for &task in graph.topological_order().iter().rev() {
        let parents = graph.parents(task);
        let share = (work[task as usize] + graph.seconds(task)) / parents.len() as f64;
        parents.iter().for_each(|&parent| work[parent as usize] += share);
    }
    work
}

/// DType's measure: the least work from a task's start to that of a descendant of another kind.
pub(super) fn distance_to_other_kind(graph: &Graph) -> Vec<f64> {
    let mut distance = vec![0.0; graph.len()];
    for &task in graph.topological_order().iter().rev() {
        let beyond =
            |&child: &u32| if graph.kind(child) == graph.kind(task) { distance[child as usize] } else { 0.0 };
        let nearest = graph.children(task).iter().map(beyond).fold(f64::INFINITY, f64::min);
        distance[task as usize] = graph.seconds(task) + nearest;
    }
    distance
}
