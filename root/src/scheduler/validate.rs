//! Checks the scheduler's counters and indexes against its tasks. The fault simulation calls it after every step.

use super::Core;
use super::job::Phase;

impl Core {
    pub fn validate(&self) -> Result<(), String> {
        let mut tracked = 0;
        for (id, job) in &self.jobs {
            let ensure =
                |holds: bool, rule: &str| if holds { Ok(()) } else { Err(format!("job {id}: {rule}")) };
            let count = |phase: Phase| job.phases.iter().filter(|&&known| known == phase).count() as u32;
            let counts = job.record.counts;
            let counted = [count(Phase::Done), count(Phase::Failed), count(Phase::Cancelled)];
            ensure(
                counted == [counts.done, counts.failed, counts.cancelled],
                "a task is counted twice, or not at all",
            )?;
            ensure(
                count(Phase::Ready) == job.steps.iter().map(|step| step.ready).sum::<u32>(),
                "the ready count is off",
            )?;
            for task in 0..job.plan.len() {
                let has_attempt = !job.attempts_of(task).is_empty();
                match job.phase(task) {
                    Phase::Out => ensure(has_attempt, "a task is out with no attempt")?,
                    Phase::Ready => ensure(!has_attempt, "a ready task has an attempt")?,
                    Phase::Delayed => {
                        let is_queued =
                            self.delayed.iter().any(|&(_, job, delayed)| (job, delayed) == (*id, task));
                        ensure(is_queued, "a task is delayed for ever")?;
                    }
                    _ => {}
                }
            }
            let live: Vec<_> = job.live.values().flatten().filter_map(|id| self.attempts.get(id)).collect();
            ensure(live.len() == job.attempts as usize, "the count of attempts is off")?;
            let running = live.iter().filter(|attempt| attempt.run.is_some()).count();
            ensure(running == job.running as usize, "the count of running attempts is off")?;
            tracked += live.len();
        }
        if tracked == self.attempts.len() { Ok(()) } else { Err("an attempt belongs to no job".to_owned()) }
    }
}
