//! Following a job to its end, for `run`, `submit --wait` and `wait`.

mod delivery;
mod summary;

pub use delivery::{Delivery, DeliveryArgs, land, land_leftovers};
pub use summary::conclude;

use crate::exit::Exit;
use crate::output::note;
use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use sapwood_protocol::JobId;
use sapwood_protocol::units::{show_number, show_seconds};
use sapwood_root::Client;
use sapwood_root::api::JobView;
use sapwood_root::record::{State, TaskRecord};
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// A job that ends sooner shows no bar, and no word of why it waits.
const QUIET_START: Duration = Duration::from_millis(400);
const NOTES_MAX: usize = 1000;

/// Makes Ctrl-C leave the job running.
pub fn detach_on_stop(job: JobId) -> std::io::Result<()> {
    crate::signals::on_stop(move |_| {
        note(format_args!(
            "job {job} goes on; `sapwood wait {job}` follows it, and `sapwood cancel {job}` stops it"
        ));
        std::process::exit(Exit::Interrupted as i32);
    })
}

pub struct Follower<'a> {
    client: &'a Client,
    job: JobId,
    with_results: bool,
    cancel: Option<&'a AtomicBool>,
    fail_if_stuck: bool,
    /// A bit for each task whose success has been handed on, and how many are set.
    successes: Option<(Vec<u64>, u32)>,
}

impl<'a> Follower<'a> {
    pub fn new(client: &'a Client, job: JobId) -> Follower<'a> {
        Follower { client, job, with_results: false, cancel: None, fail_if_stuck: false, successes: None }
    }

    pub fn with_results(self) -> Self {
        Follower { with_results: true, ..self }
    }

    /// Hands on each success once, even if the root loses part of its journal and with it their order.
    pub fn exactly_once(self, tasks: u32) -> Self {
        Follower { successes: Some((vec![0; tasks.div_ceil(64) as usize], 0)), ..self }
    }

    fn is_news(&mut self, record: &TaskRecord) -> bool {
        let Some((bits, count)) = &mut self.successes else { return true };
        let (Some(word), bit) = (bits.get_mut(record.task as usize / 64), 1 << (record.task % 64)) else {
            return false;
        };
        let is_new = *word & bit == 0;
        if is_new && record.state == State::Done {
            (*word, *count) = (*word | bit, *count + 1);
        }
        is_new
    }

    pub fn cancel_when(self, flag: &'a AtomicBool) -> Self {
        Follower { cancel: Some(flag), ..self }
    }

    /// For a pool that cannot change.
    pub fn fail_if_stuck(self, fail_if_stuck: bool) -> Self {
        Follower { fail_if_stuck, ..self }
    }

    /// Hands each page of results to `take`, and returns the job as it ended.
    pub fn follow(mut self, take: &mut dyn FnMut(&[TaskRecord]) -> Result<()>) -> Result<JobView> {
        let mut display = Display::new()?;
        let (mut cursor, mut is_second_look) = (0, false);
        loop {
            if self.cancel.take_if(|flag| flag.load(Ordering::Relaxed)).is_some() {
                self.client.cancel(self.job)?;
            }
            let mut progress = self.client.watch(self.job, cursor, self.with_results)?;
            let status = progress.status;
            cursor = progress.cursor;
            if !progress.results.is_empty() {
                progress
                    .results
                    .retain(|it| (!is_second_look || it.state == State::Done) && self.is_news(it));
                display.bar.suspend(|| take(&progress.results))?;
            } else if status.state.is_final() {
                if is_second_look || self.successes.as_ref().is_none_or(|(_, count)| *count >= status.done) {
                    return Ok(status);
                }
                (cursor, is_second_look) = (0, true);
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
