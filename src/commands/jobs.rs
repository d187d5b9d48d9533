//! Commands about whole jobs.

use crate::exit::Exit;
use crate::follow::{self, Watch};
use crate::output::{count, note, print, print_either, print_json};
use crate::pool::{JobArgs, PoolArgs};
use anyhow::Result;
use sapwood_client::Follower;
use sapwood_protocol::text::printable;
use sapwood_protocol::units::show_seconds;
use sapwood_report::table;
use sapwood_root::api::JobView;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the root's jobs
    #[command(after_help = "Example:\n  sapwood jobs --json")]
    Jobs(PoolArgs),
    /// Show how far a job is, and why its tasks wait
    #[command(after_help = "Example:\n  sapwood status 3")]
    Status(JobArgs),
    /// Wait until a job has ended; exit 1 unless every task succeeded
    #[command(after_help = "Example:\n  sapwood wait 3 && sapwood fetch 3 --out results")]
    Wait(JobArgs),
    /// Stop a job's running tasks, and start no more
    #[command(after_help = "Example:\n  sapwood cancel 3")]
    Cancel(JobArgs),
    /// Run a job's failed and cancelled tasks again, and those whose outputs the root has lost
    #[command(after_help = "Example:\n  sapwood retry 3")]
    Retry(JobArgs),
    /// Delete a job and its files from the root
    #[command(after_help = "Example:\n  sapwood forget 3")]
    Forget {
        /// Even if it is running, or has outputs that were never fetched
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        job: JobArgs,
    },
}

pub fn jobs_table(jobs: &[JobView]) -> String {
    let row = |job: &JobView| {
        let counts =
            [job.total, job.waiting, job.running, job.done, job.failed, job.cancelled].map(|n| n.to_string());
        let words = [job.job.to_string(), job.name.clone(), job.state.name().to_owned()];
        words.into_iter().chain(counts).chain([show_seconds(job.elapsed_s)]).collect()
    };
    let header =
        ["job", "name", "state", "total", "waiting", "running", "done", "failed", "cancelled", "elapsed"];
    table(&header, &jobs.iter().map(row).collect::<Vec<_>>())
}

fn describe(status: &JobView) -> String {
    let starts =
        status.starts_in_s.map(|seconds| format!("the next should start in {}", show_seconds(seconds)));
    let lines = status.reason.iter().chain(&starts).chain(&status.notes);
    jobs_table(std::slice::from_ref(status))
        + &lines.map(|line| format!("{}\n", printable(line))).collect::<String>()
}

impl Command {
    pub fn run(self, json: bool) -> Result<Exit> {
        match self {
            Command::Jobs(pool) => match pool.connect()?.jobs()? {
                jobs if json => print_json(&jobs)?,
                jobs if jobs.is_empty() => note("there are no jobs; start one with `sapwood submit`"),
                jobs => print(jobs_table(&jobs))?,
            },
            Command::Status(args) => {
                let (client, job) = args.connect()?;
                let status = client.status(job)?;
                print_either(json, &status, describe(&status))?;
            }
            Command::Wait(args) => {
                let (mut client, job) = args.connect()?;
                client.ride_out_breaks();
                follow::detach_on_stop(job, json)?;
                let status = Watch::default().follow(Follower::new(&client, job), &mut |_| Ok(()))?;
                return follow::conclude(&client, &status, json);
            }
            Command::Cancel(args) => {
                let (client, job) = args.connect()?;
                client.cancel(job)?;
                let status = client.status(job)?;
                print_either(
                    json,
                    &status,
                    format_args!("job {job}: {} cancelled", count(status.cancelled, "task")),
                )?;
            }
            Command::Retry(args) => {
                let (client, job) = args.connect()?;
                let tasks = count(client.retry(job)?, "task");
                print_either(json, &client.status(job)?, format_args!("job {job}: {tasks} will run again"))?;
            }
            Command::Forget { job: args, force } => {
                let (client, job) = args.connect()?;
                client.forget(job, force)?;
                print_either(
                    json,
                    &serde_json::json!({ "job": job }),
                    format_args!("job {job} is forgotten"),
                )?;
            }
        }
        Ok(Exit::Success)
    }
}
