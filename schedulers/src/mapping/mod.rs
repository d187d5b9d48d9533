//! Puts independent tasks on unequal machines so that the last one ends early.
//!
//! The measures, heuristics, generator and tree follow Al-Qawasmeh et al., "Statistical measures for
//! quantifying task and machine heterogeneities". The search behind `auto` and the table of learned
//! times are sapwood's own.

mod cart;
mod generate;
mod heuristics;
mod matrix;
mod measures;
mod prices;
mod search;
mod table;
mod tree;

pub use cart::{Example, Growth, grow};
pub use generate::{Cvb, Distribution};
pub use heuristics::Heuristic;
pub use matrix::{CELLS_MAX, Mapping, Matrix, MatrixError};
pub use measures::{MEASURE_NAMES, Measures};
pub use prices::lower_bound;
pub use search::{Search, auto};
pub use table::{Estimate, Learned, PAIRS_MAX, TimeTable};
pub use tree::{Tree, TreeError};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    /// The task that can end first goes first
    MinMin,
    /// The task whose earliest end is latest goes first
    MaxMin,
    /// Each machine takes the task that would lose most without it
    Sufferage,
    /// In order, each task to the machine that ends it first
    Mct,
    /// Like mct, among the task's fastest 75% of machines
    Kpb,
    /// The heuristic that a regression tree picks from the measures
    Tree,
    /// The best heuristic, improved by moves and swaps
    Auto,
}

impl Policy {
    /// The heuristic behind this policy; `auto` has no single one.
    pub fn heuristic(self, matrix: &Matrix, tree: &Tree) -> Option<Heuristic> {
        match self {
            Policy::MinMin => Some(Heuristic::MinMin),
            Policy::MaxMin => Some(Heuristic::MaxMin),
            Policy::Sufferage => Some(Heuristic::Sufferage),
            Policy::Mct => Some(Heuristic::Mct),
            Policy::Kpb => Some(Heuristic::Kpb),
            Policy::Tree => Some(tree.pick(&Measures::of(matrix))),
            Policy::Auto => None,
        }
    }

    /// Maps with the built-in tree. Only `auto` uses `search`.
    pub fn map(self, matrix: &Matrix, search: Search) -> Mapping {
        self.map_with(matrix, Tree::built_in(), search)
    }

    pub fn map_with(self, matrix: &Matrix, tree: &Tree, search: Search) -> Mapping {
        match self.heuristic(matrix, tree) {
            Some(heuristic) => heuristic.map(matrix),
            None => auto(matrix, search),
        }
    }
}

impl std::fmt::Display for Policy {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        clap::ValueEnum::to_possible_value(self).map_or(Ok(()), |value| out.pad(value.get_name()))
    }
}
