//! `sapwood fetch`.

use crate::exit::Exit;
use crate::follow::{land, land_leftovers};
use crate::output::{count, note, print_json};
use crate::pool::JobArgs;
use anyhow::Result;
use sapwood_plan::Landing;
use sapwood_root::Downloads;
use sapwood_root::record::{State, TaskRecord};
use std::path::PathBuf;

/// Outputs of this many tasks are fetched together.
const PAGE: usize = 1024;

/// Copy the outputs of a job's successful tasks from the root
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sapwood fetch 3 --out results")]
pub struct Args {
    /// Where they land
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Replace files that are there with other content
    #[arg(long)]
    overwrite: bool,
    /// Fetch what failed tasks left instead, each under its number
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    job: JobArgs,
}

pub fn run(args: Args, json: bool) -> Result<Exit> {
    let (client, job) = args.job.connect()?;
    let (status, plan) = (client.status(job)?, client.plan(job)?);
    let wanted = if args.failed { State::Failed } else { State::Done };
    let results =
        || client.results(job).filter(|record| record.as_ref().map_or(true, |record| record.state == wanted));
    let mut landing = Landing::new(plan, &args.out, args.overwrite);
    results().try_for_each(|record| record.map(|record| landing.announce(record.task, &record.outputs)))?;
    let (mut results, mut downloads) = (results().peekable(), Downloads::new(&client));
    let (mut files, mut refused) = (0u64, 0u64);
    while results.peek().is_some() {
        let page: Vec<TaskRecord> = results.by_ref().take(PAGE).collect::<Result<_, _>>()?;
        downloads.expect(
            page.iter().flat_map(|record| &record.outputs).filter_map(|file| file.content.as_ref()?.blob()),
        );
        for record in &page {
            let landed = match args.failed {
                true => land_leftovers(&args.out, args.overwrite, record, &mut downloads),
                false => land(&mut landing, record, &mut downloads),
            };
            match landed {
                Ok(()) => files += record.outputs.iter().filter(|file| file.content.is_some()).count() as u64,
                Err(error) => {
                    // If the root has gone, so would every task after this.
                    client.status(job)?;
                    refused += 1;
                    note(format_args!("task {}: {error}", record.task + 1));
                }
            }
        }
    }
    if refused > 0 {
        note(format_args!(
            "outputs of {} did not land; the root keeps them, and `sapwood retry {job}` makes damaged ones anew",
            count(refused, "task")
        ));
    } else if !args.failed {
        client.fetched(job, status.done)?;
    }
    if json {
        print_json(
            &serde_json::json!({ "job": job, "files": files, "refused": refused, "state": status.state }),
        )?;
    }
    note(format_args!("{} in {}", count(files, "file"), args.out.display()));
    if !status.state.is_final() {
        note(format_args!("job {job} has not ended; fetch again for the rest"));
    }
    Ok(if refused > 0 { Exit::BadInput } else { Exit::Success })
}
