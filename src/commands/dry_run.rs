//! `--dry-run`: what a job would do.

use crate::exit::Exit;
use crate::output::{count, note};
use anyhow::Result;
use sapwood_plan::{Plan, describe};
use sapwood_protocol::Slots;
use sapwood_protocol::units::show_size;
use std::io::{BufWriter, Write};

/// `_pool` is what would run it, where that is known.
pub fn show(plan: &Plan, _pool: &dyn Fn() -> Option<Slots>, json: bool) -> Result<Exit> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    let bytes = (0..plan.file_count()).map(|file| plan.file_size(file)).fold(0, u64::saturating_add);
    if json {
        write!(out, r#"{{"total":{},"input_bytes":{bytes},"tasks":["#, plan.len())?;
        for task in 0..plan.len() {
            let view = serde_json::json!({ "task": task + 1, "name": plan.task_name(task), "command": describe(plan, task) });
            write!(out, "{}{view}", if task == 0 { "" } else { "," })?;
        }
        writeln!(out, "]}}")?;
    } else {
        (0..plan.len()).try_for_each(|task| writeln!(out, "{}", describe(plan, task)))?;
    }
    out.flush()?;
    note(format_args!(
        "{}, with {} of {}",
        count(plan.len(), "task"),
        count(plan.file_count(), "input file"),
        show_size(bytes)
    ));
    Ok(Exit::Success)
}
