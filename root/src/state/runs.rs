//! A value for every task, kept as runs, so that a million tasks in one state cost as much as one.

use sapwood_protocol::TaskIndex;
use std::collections::BTreeMap;
use std::ops::Range;

/// Each run by its first task; it ends where the next begins. Neighbours differ, and before the first run every
/// task has the default.
#[derive(Debug, Default)]
pub struct Runs<T>(BTreeMap<TaskIndex, T>);

impl<T: Copy + Default + PartialEq> Runs<T> {
    pub fn get(&self, task: TaskIndex) -> T {
        self.0.range(..=task).next_back().map_or_else(T::default, |(_, &value)| value)
    }

    pub fn set(&mut self, tasks: Range<TaskIndex>, value: T) {
        if tasks.is_empty() {
            return;
        }
        let after = self.get(tasks.end);
        self.0.extract_if(tasks.start..=tasks.end, |_, _| true).for_each(drop);
        if self.get(tasks.start) != value {
            self.0.insert(tasks.start, value);
        }
        if after != value {
            self.0.insert(tasks.end, after);
        }
    }

    /// The runs that cover `tasks`, cut to it.
    pub fn within(&self, tasks: Range<TaskIndex>) -> impl Iterator<Item = (Range<TaskIndex>, T)> {
        let mut later = self.0.range(tasks.start.saturating_add(1)..);
        let mut next = (tasks.start, self.get(tasks.start));
        std::iter::from_fn(move || {
            let (start, value) = Some(next).filter(|next| next.0 < tasks.end)?;
            next = later.next().map_or((tasks.end, value), |(&start, &value)| (start, value));
            Some((start..next.0.min(tasks.end), value))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng};

    #[test]
    fn runs_agree_with_a_plain_list_and_stay_merged() {
        let mut rng = rand::rngs::StdRng::seed_from_u64(1);
        let (mut runs, mut plain) = (Runs::<u8>::default(), [0u8; 40]);
        for _ in 0..2000 {
            let (start, value) = (rng.random_range(0..30), rng.random_range(0..3));
            let end = start + rng.random_range(0..8);
            runs.set(start..end, value);
            plain[start as usize..end as usize].fill(value);
            let from = rng.random_range(0..40);
            let listed: Vec<u8> = runs.within(from..40).flat_map(|(run, it)| run.map(move |_| it)).collect();
            assert_eq!(listed, plain[from as usize..]);
            assert_eq!(runs.within(0..40).count(), plain.chunk_by(u8::eq).count());
        }
    }
}
