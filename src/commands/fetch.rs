//! `sapwood fetch`.

use crate::exit::Exit;
use crate::output::{count, note, print_json};
use crate::pool::JobArgs;
use anyhow::Result;
use sapwood_client::{FetchOptions, Fetched};
use std::path::PathBuf;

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
    crate::signals::on_stop(move |_| crate::follow::leave(json))?;
    let (client, job) = args.job.connect()?;
    let options = FetchOptions { out: &args.out, overwrite: args.overwrite, failed: args.failed };
    let tell_refusal = &mut |task, error: &_| note(format_args!("task {}: {error}", task + 1));
    let Fetched { status, files, refused } = client.fetch(job, options, tell_refusal)?;
    if refused > 0 {
        note(format_args!(
            "outputs of {} did not land; the root keeps them, and `sapwood retry {job}` makes damaged ones anew",
            count(refused, "task")
        ));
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
