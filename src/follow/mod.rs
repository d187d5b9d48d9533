//! Following a job to its end, for `run`, `submit --wait` and `wait`.

mod summary;
mod terminal;

pub use summary::conclude;
pub use terminal::{DeliveryArgs, Terminal};

use crate::output::note;
use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use sapwood_client::{Follower, News};
use sapwood_protocol::JobId;
use sapwood_protocol::units::{show_number, show_seconds};
use sapwood_root::api::JobView;
use sapwood_root::record::TaskRecord;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// A job that ends sooner shows no bar, and no word of why it waits.
const QUIET_START: Duration = Duration::from_millis(400);
const NOTES_MAX: usize = 1000;

/// Makes Ctrl-C leave the job running.
pub fn detach_on_stop(job: JobId, json: bool) -> std::io::Result<()> {
    crate::signals::on_stop(move |_| {
        note(format_args!(
            "job {job} goes on; `sapwood wait {job}` follows it, and `sapwood cancel {job}` stops it"
        ));
        crate::exit::interrupted(json);
    })
}

/// Shows a job's progress until it ends.
#[derive(Default)]
pub struct Watch<'a> {
    /// The job is cancelled once this is set.
    pub cancel: Option<&'a AtomicBool>,
    /// For a pool that cannot change.
    pub fail_if_stuck: bool,
}

impl Watch<'_> {
    /// Hands each page of results to `take`, and returns the job as it ended.
    pub fn follow(
        mut self,
        mut follower: Follower,
        take: &mut dyn FnMut(&[TaskRecord]) -> Result<()>,
    ) -> Result<JobView> {
        let mut display = Display::new()?;
        loop {
            if self.cancel.take_if(|flag| flag.load(Ordering::Relaxed)).is_some() {
                follower.cancel()?;
            }
            let News { status, results, is_last } = follower.wait()?;
            if is_last {
                return Ok(status);
            }
            if !results.is_empty() {
                display.bar.suspend(|| take(&results))?;
            }
            if self.fail_if_stuck
                && status.stuck
                && status.notes.is_empty()
                && display.began.elapsed() > QUIET_START
            {
                bail!("{}", status.reason.unwrap_or_default());
            }
            display.show(&status);
        }
    }
}

struct Display {
    bar: ProgressBar,
    began: Instant,
    is_drawn: bool,
    said: HashSet<String>,
}

impl Display {
    fn new() -> Result<Display> {
        let bar = ProgressBar::hidden()
            .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")?);
        Ok(Display { bar, began: Instant::now(), is_drawn: false, said: HashSet::new() })
    }

    fn show(&mut self, status: &JobView) {
        let ended = status.done + status.failed + status.cancelled;
        self.bar.set_length(status.total.into());
        self.bar.set_position(ended.into());
        if self.began.elapsed() < QUIET_START {
            // What had ended before is no measure of the rate.
            return self.bar.reset_eta();
        }
        if !std::mem::replace(&mut self.is_drawn, true) {
            self.bar.set_draw_target(indicatif::ProgressDrawTarget::stderr());
        }
        let mut message = format!("{} running", status.running);
        if status.failed > 0 {
            message += &format!(", {} failed", status.failed);
        }
        let rate = self.bar.per_sec();
        if rate > 0.0 && rate.is_finite() && ended > 0 {
            message += &format!(
                ", {} tasks/s, {} left",
                show_number(rate),
                show_seconds(f64::from(status.total - ended) / rate)
            );
        }
        self.bar.set_message(message);
        let stuck = status.reason.as_ref().filter(|_| status.stuck).map(|why| format!("waiting: {why}"));
        for line in stuck.iter().chain(&status.notes) {
            if self.said.len() < NOTES_MAX && self.said.insert(line.clone()) {
                self.bar.suspend(|| note(line));
            }
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
