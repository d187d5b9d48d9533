//! One module for each command, or family of commands.

pub mod access;
mod dry_run;
pub mod fetch;
pub mod history;
pub mod jobs;
pub mod learned;
pub mod log;
pub mod manual;
pub mod node;
mod results;
pub mod root;
pub mod run;
pub mod submit;
pub mod tasks;
pub mod tree;
pub mod unsent;
pub mod workflow;

use crate::follow::feed::Feeder;
use anyhow::{Context, Result, ensure};
use sapwood_plan::{JobOptions, Piece, Plan, Prepared};
use sapwood_protocol::units::parse_duration;
use std::time::Duration;

/// Plans a job in the working folder, and passes on what looks doubtful in its items.
fn prepare(options: &JobOptions) -> Result<Prepared> {
    let folder = std::env::current_dir().context("the working folder")?;
    let prepared = sapwood_plan::prepare(options, &folder)?;
    for warning in prepared.plan.warnings().into_iter().chain(unsent::warning(&prepared.plan, &folder)) {
        crate::output::note(format_args!("warning: {warning}"));
    }
    Ok(prepared)
}

/// For `--dry-run`: all tasks of `--pipe`, without their blocks.
fn plan_blocks(options: &JobOptions) -> Result<Plan> {
    let (mut feeder, Piece { mut plan, .. }) = Feeder::start(options)?;
    while !feeder.is_spent() {
        feeder.next_piece()?.into_iter().for_each(|piece| plan.append(piece.plan));
    }
    Ok(plan)
}

/// True if it had something to say.
fn warn_of_stdin() -> bool {
    unsent::stdin_warning()
        .inspect(|warning| crate::output::note(format_args!("warning: {warning}")))
        .is_some()
}

fn parse_silence(text: &str) -> Result<Duration> {
    let silence = parse_duration(text).map_err(anyhow::Error::msg)?;
    ensure!(
        (Duration::from_millis(500)..=Duration::from_secs(3600)).contains(&silence),
        "give from 500ms to 1h"
    );
    Ok(silence)
}

/// A node's name, site or tag, which `--on` must be able to name.
fn parse_label(text: &str) -> Result<String> {
    let is_fit =
        !text.trim().is_empty() && text.len() <= 255 && !text.contains(|c: char| c == ',' || c.is_control());
    ensure!(is_fit, "give 1 to 255 bytes, without commas or control characters");
    Ok(text.trim().to_owned())
}
