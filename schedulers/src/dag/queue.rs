//! Ready tasks in the order of their ranks.

use super::TaskIndex;
use std::collections::BTreeSet;

/// Ready tasks by [`lowest_first`] of their rank.
pub(super) type Queue = BTreeSet<(u64, TaskIndex)>;

/// An integer that sorts as the number does.
pub(super) fn lowest_first(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
}
