//! Prints, trains and tests the tree that picks a heuristic.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sapwood_schedulers::mapping::{Distribution, Growth, Heuristic, Tree};
use serde::Serialize;

use super::read::read_text;
use super::train::{Score, Study, Ties};
use crate::arguments::{NameList, within};

const MATRICES: std::ops::RangeInclusive<i64> = 1..=2_000_000;

#[derive(Debug, clap::Args)]
pub struct TreeArgs {
    /// A tree that this command printed earlier; the default is the built-in one
    #[arg(conflicts_with = "train")]
    file: Option<PathBuf>,
    /// Grow a new tree; the defaults give the built-in one
    #[arg(long)]
    train: bool,
    /// Random matrices to train on
    #[arg(long, value_name = "N", default_value_t = 100_000, requires = "train")]
    #[arg(value_parser = clap::value_parser!(u32).range(MATRICES))]
    matrices: u32,
    /// Split only nodes with more matrices than this
    #[arg(long, value_name = "N", default_value_t = 100, requires = "train")]
    min_node: usize,
    /// The share of the squared error that a split must remove
    #[arg(long, value_name = "SHARE", default_value_t = 0.002, requires = "train", value_parser = within(0.0, 1.0))]
    min_gain: f64,
    /// Heuristics to choose from, in training and in testing
    #[arg(long, value_name = "HEURISTICS", default_value = "max-min,sufferage")]
    between: NameList<Heuristic>,
    /// Comma list of uniform, gamma, exponential, chi-square, cauchy, normal and modified-gamma
    #[arg(long, value_name = "NAMES", default_value = "all")]
    distributions: NameList<Distribution>,
    /// How to count equal makespans
    #[arg(long, value_name = "RULE", default_value = "free")]
    ties: Ties,
    /// Count wrong picks on this many matrices that no tree is trained on
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(MATRICES))]
    test: Option<u32>,
    /// For the random matrices
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Serialize)]
pub(super) struct TreeReport {
    tree: Tree,
    #[serde(skip_serializing_if = "Option::is_none")]
    test: Option<Score>,
}

pub(super) fn load_tree(file: Option<&Path>) -> Result<Tree> {
    let Some(path) = file else { return Ok(Tree::built_in().clone()) };
    read_text(path)?.parse::<Tree>().with_context(|| path.display().to_string())
}

impl TreeArgs {
    pub(super) fn report(self) -> Result<TreeReport> {
        let (between, distributions) = (self.between.0, self.distributions.0);
        ensure!(between.len() > 1, "--between needs at least two heuristics");
        let study = Study { between, distributions, ties: self.ties, seed: self.seed };
        let growth = Growth { min_node: self.min_node, min_gain: self.min_gain };
        let tree = match self.train {
            true => study.train(self.matrices, growth)?,
            false => load_tree(self.file.as_deref())?,
        };
        let test = self.test.map(|matrices| study.test(&tree, matrices)).transpose()?;
        Ok(TreeReport { tree, test })
    }
}

/// The score is printed as comments, so that the output stays a tree file.
impl fmt::Display for TreeReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.tree)?;
        let Some(Score { matrices, always, always_wrong, tree_wrong, reduction }) = self.test else {
            return Ok(());
        };
        let (always, fewer) = (always.name(), reduction * 100.0);
        writeln!(out, "\n# Wrong picks on {matrices} unseen matrices:")?;
        writeln!(out, "# the tree {tree_wrong}, always {always} {always_wrong}; {fewer:.1}% fewer")
    }
}
