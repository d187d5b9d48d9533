//! Whether tasks are long enough to be chosen at the last moment.

use std::collections::VecDeque;

const SAMPLES_MAX: usize = 15;
const WAITS_MIN: usize = 5;
/// The share of a task's time for which its slot may stand idle while the task is fetched.
const IDLE_SHARE_MAX: f64 = 0.05;
/// Buffers must promise to save this many seconds.
const SAVING_MIN: f64 = 1.0;
/// Tasks shorter than this leave a buffer sooner than they can be recalled from it.
const RECALL_SECONDS_MIN: f64 = 0.02;

/// The latest samples, in seconds.
#[derive(Default)]
pub struct Pace {
    /// From being handed to an idle slot to starting there.
    waits: VecDeque<f64>,
    runs: VecDeque<f64>,
}

fn note(samples: &mut VecDeque<f64>, seconds: f64) {
    samples.truncate(SAMPLES_MAX - 1);
    samples.push_front(seconds);
}

impl Pace {
    pub fn waited(&mut self, seconds: f64) {
        note(&mut self.waits, seconds);
    }

    pub fn ran(&mut self, seconds: f64) {
        note(&mut self.runs, seconds);
    }

    fn mean_run(&self) -> Option<f64> {
        (self.runs.len() >= WAITS_MIN).then(|| self.runs.iter().sum::<f64>() / self.runs.len() as f64)
    }

    /// `expected` stands for the mean task until some have ended.
    pub fn wants_buffers(&self, expected: f64, tasks_per_slot: f64, levels: u32) -> bool {
        if self.waits.len() < WAITS_MIN {
            return false;
        }
        // The median, since the first task on a node also waits for inputs that the others share.
        let mut waits = [0.0; SAMPLES_MAX];
        waits.iter_mut().zip(&self.waits).for_each(|(to, from)| *to = *from);
        let wait = *waits[..self.waits.len()].select_nth_unstable_by(self.waits.len() / 2, f64::total_cmp).1;
        let (run, saving) = (self.mean_run().unwrap_or(expected), wait * tasks_per_slot);
        // A slot refills from its buffer before the last task's children are known to be ready, so at each level
        // the critical path may wait for one more task.
        wait > IDLE_SHARE_MAX * run && saving > SAVING_MIN.max(run * f64::from(levels))
    }

    pub fn is_worth_recalling(&self) -> bool {
        self.mean_run().is_none_or(|seconds| seconds >= RECALL_SECONDS_MIN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_for_many_tasks_that_are_short_against_their_delivery() {
        let mut pace = Pace::default();
        [30.0, 0.1, 0.1, 0.1, 0.1].into_iter().for_each(|wait| pace.waited(wait));
        assert!(!pace.wants_buffers(60.0, 1000.0, 2));
        assert!(pace.wants_buffers(1.0, 1000.0, 2));
        assert!(!pace.wants_buffers(1.0, 5.0, 2));
        assert!(!pace.wants_buffers(1.0, 50.0, 8));
        (0..5).for_each(|_| pace.ran(0.5));
        assert!(pace.wants_buffers(60.0, 1000.0, 2));
    }
}
