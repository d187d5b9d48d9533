//! The latest tasks of one flow on one node.

use sapwood_protocol::Time;
use std::collections::VecDeque;
use std::time::Duration;

/// Means are taken over at least this many tasks, where there are as many.
pub const SAMPLE: usize = 48;
/// No task is taken to be faster.
pub const TASK_S_MIN: f64 = 1e-9;
/// Tasks that end within this time are kept as one batch. [`SAMPLE`] batches outlast the rate's window.
const BATCH_SPAN: Duration = Duration::from_millis(250);

struct Batch {
    first_end: Time,
    last_end: Time,
    tasks: f64,
    /// Sums over its tasks.
    ran_s: f64,
    ran_squares: f64,
    delay_s: f64,
    longest_s: f64,
}

impl Batch {
    /// The share of it that falls after `from`, if it began `lead_s` before its first end.
    fn share_after(&self, from: Time, lead_s: f64) -> f64 {
        let whole_s = (self.last_end - self.first_end).as_secs_f64() + lead_s;
        ((self.last_end - from).as_secs_f64() / whole_s.max(1e-9)).min(1.0)
    }
}

/// What a task is like.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usual {
    pub ran_s: f64,
    /// From its end until the root has its result.
    pub delay_s: f64,
    pub longest_s: f64,
    /// How many tasks show that, and the sum of their squared deviations as shares of `ran_s`.
    pub tasks: f64,
    pub squares: f64,
}

#[derive(Default)]
pub struct History(VecDeque<Batch>);

impl History {
    pub(super) fn add(&mut self, now: Time, ran_s: f64, delay_s: f64) {
        match self.0.back_mut().filter(|batch| now < batch.first_end + BATCH_SPAN) {
            Some(batch) => {
                (batch.last_end, batch.longest_s) = (now, batch.longest_s.max(ran_s));
                batch.tasks += 1.0;
                batch.ran_s += ran_s;
                batch.ran_squares += ran_s * ran_s;
                batch.delay_s += delay_s;
            }
            None => {
                if self.0.len() == SAMPLE {
                    self.0.pop_front();
                }
                let (first_end, last_end, ran_squares, longest_s) = (now, now, ran_s * ran_s, ran_s);
                self.0.push_back(Batch {
                    first_end,
                    last_end,
                    tasks: 1.0,
                    ran_s,
                    ran_squares,
                    delay_s,
                    longest_s,
                });
            }
        }
    }

    pub(super) fn has_ended_since(&self, since: Time) -> bool {
        self.0.back().is_some_and(|batch| batch.last_end >= since)
    }

    fn after(&self, from: Time) -> impl Iterator<Item = &Batch> {
        self.0.iter().rev().take_while(move |batch| batch.last_end > from)
    }

    /// Of the tasks that ended after `from`, and earlier ones if those are few.
    pub fn usual(&self, from: Time) -> Usual {
        let (mut sum, mut tasks) = (Usual::default(), 0.0);
        for batch in self.0.iter().rev() {
            if batch.last_end <= from && tasks >= SAMPLE as f64 {
                break;
            }
            tasks += batch.tasks;
            sum.ran_s += batch.ran_s;
            sum.squares += batch.ran_squares;
            sum.delay_s += batch.delay_s;
            sum.longest_s = sum.longest_s.max(batch.longest_s);
        }
        let ran_s = (sum.ran_s / tasks).max(TASK_S_MIN);
        let squares = (sum.squares / (ran_s * ran_s) - tasks).max(0.0);
        Usual { ran_s, delay_s: sum.delay_s / tasks, tasks, squares, ..sum }
    }

    pub fn ended_after(&self, from: Time) -> f64 {
        self.after(from).map(|batch| batch.tasks * batch.share_after(from, 0.0)).sum()
    }

    /// The seconds that its tasks spent running after `from`.
    pub fn busy_s_after(&self, from: Time) -> f64 {
        self.after(from).map(|batch| batch.ran_s * batch.share_after(from, batch.ran_s / batch.tasks)).sum()
    }
}
