//! Grows a regression tree (CART) on "was this heuristic the best?", one output for each heuristic.

use super::tree::DEPTH_MAX;
use super::{Heuristic, MEASURE_NAMES, Measures, Tree};

/// Thresholds are multiples of one over this, so that they print short and parse back exactly.
const RESOLUTION: f64 = 1e4;

#[derive(Clone, Copy, Debug)]
pub struct Example {
    pub measures: Measures,
    pub best: Heuristic,
}

/// When to stop splitting.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    /// Only a node with more examples is split.
    pub min_node: usize,
    /// A split must remove this share of the root's squared error.
    pub min_gain: f64,
}

type Wins = [usize; Heuristic::ALL.len()];

pub fn grow(examples: &[Example], growth: Growth) -> Tree {
    let least_gain = (growth.min_gain * squared_error(&wins_in(examples))).max(1e-9);
    branch(&mut examples.to_vec(), growth.min_node, least_gain, 0)
}

fn wins_in(examples: &[Example]) -> Wins {
    Heuristic::ALL.map(|heuristic| examples.iter().filter(|example| example.best == heuristic).count())
}

/// Of predicting each 0-or-1 output by its mean.
fn squared_error(wins: &Wins) -> f64 {
    let total = wins.iter().sum::<usize>().max(1) as f64;
    wins.iter().map(|&count| count as f64 * (1.0 - count as f64 / total)).sum()
}

fn branch(examples: &mut [Example], min_node: usize, least_gain: f64, depth: usize) -> Tree {
    let wins = wins_in(examples);
    let pick = Heuristic::ALL.into_iter().max_by_key(|&heuristic| wins[heuristic as usize]);
    let pick = pick.unwrap_or(Heuristic::Sufferage);
    let leaf = Tree::Leaf { pick, wins: wins[pick as usize], examples: examples.len() };
    if examples.len() <= min_node || depth == DEPTH_MAX {
        return leaf;
    }
    let cuts = (0..MEASURE_NAMES.len()).filter_map(|measure| best_cut(examples, measure, wins));
    let Some(cut) = cuts.min_by(|a, b| a.error.total_cmp(&b.error)) else { return leaf };
    if squared_error(&wins) - cut.error < least_gain {
        return leaf;
    }
    sort_by_measure(examples, cut.measure);
    let (yes, no) = examples.split_at_mut(cut.left);
    match [yes, no].map(|side| branch(side, min_node, least_gain, depth + 1)) {
        // A question that changes no pick is not worth printing.
        [Tree::Leaf { pick: a, .. }, Tree::Leaf { pick: b, .. }] if a == b => leaf,
        [yes, no] => Tree::Split {
            measure: MEASURE_NAMES[cut.measure],
            at_most: cut.at_most,
            yes: Box::new(yes),
            no: Box::new(no),
        },
    }
}

struct Cut {
    measure: usize,
    at_most: f64,
    left: usize,
    error: f64,
}

fn sort_by_measure(examples: &mut [Example], measure: usize) {
    examples.sort_by(|a, b| a.measures.values()[measure].total_cmp(&b.measures.values()[measure]));
}

fn best_cut(examples: &mut [Example], measure: usize, mut right: Wins) -> Option<Cut> {
    sort_by_measure(examples, measure);
    let mut left = Wins::default();
    let cuts = examples.windows(2).enumerate().filter_map(|(at, pair)| {
        left[pair[0].best as usize] += 1;
        right[pair[0].best as usize] -= 1;
        let (low, high) = (pair[0].measures.values()[measure], pair[1].measures.values()[measure]);
        let at_most = ((low + high) / 2.0 * RESOLUTION).round() / RESOLUTION;
        let error = squared_error(&left) + squared_error(&right);
        (low <= at_most && at_most < high).then_some(Cut { measure, at_most, left: at + 1, error })
    });
    cuts.min_by(|a, b| a.error.total_cmp(&b.error))
}
