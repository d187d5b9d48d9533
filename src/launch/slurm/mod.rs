//! `launch slurm`: keeps as many allocations as the waiting work is worth.

pub mod allocation;
mod commands;
mod launcher;
mod plan;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sapwood_protocol::text::shell_word;
use sapwood_protocol::units::parse_duration;
use sapwood_transport::{DEFAULT_PORT, with_port};

use super::node::{NodeOptions, shell_line};
use super::process::{
    catch_signals, fingerprint, interrupted, launch_folder, private_folder, this_binary, time_argument,
};
use crate::exit::Exit;
use crate::output::{note, print_json};
use crate::pool::PoolArgs;
use launcher::Launcher;

#[derive(clap::Args)]
#[command(after_help = "Runs until Ctrl-C, which cancels its allocations.

Examples:
  sapwood launch slurm --max-allocations 8 -- --time 2:00:00 --cpus-per-task 16 --partition short
  sapwood launch slurm --parent login1:7447 --setup 'module load cuda' -- --time 30 --gres gpu:1")]
pub struct Args {
    /// The most allocations, queued and running together
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    max_allocations: u64,
    /// Exit once nothing waits for an allocation and the last one has ended
    #[arg(long)]
    until_done: bool,
    /// A folder that the compute nodes see too, for the binary, the ticket and the logs [default: in your home]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// How often to look at the work and at the queue
    #[arg(long, value_name = "T", default_value = "5s", value_parser = parse_duration)]
    poll: Duration,
    /// How long sbatch or squeue may take
    #[arg(long, value_name = "T", default_value = "60s", value_parser = parse_duration)]
    slurm_timeout: Duration,
    /// Arguments for sbatch, which say what one allocation is
    #[arg(last = true, value_name = "SBATCH_ARGS")]
    sbatch: Vec<String>,
    #[command(flatten)]
    pool: PoolArgs,
    #[command(flatten)]
    lifetime: Lifetime,
    #[command(flatten)]
    node: NodeOptions,
}

/// Where a node in an allocation joins, and when it gives the allocation back.
#[derive(clap::Args)]
#[command(next_help_heading = "Each node")]
struct Lifetime {
    /// Join below this relay, such as a node on the login machine
    #[arg(long, value_name = "ADDR", value_parser = |text: &str| with_port(text, DEFAULT_PORT))]
    parent: Option<String>,
    /// End an allocation that has had no task for this long
    #[arg(long, value_name = "T", default_value = "2min", value_parser = parse_duration)]
    idle_exit: Duration,
    /// End an allocation that has reached no parent for this long
    #[arg(long, value_name = "T", default_value = "5min", value_parser = parse_duration)]
    orphan_exit: Duration,
}

impl Lifetime {
    fn arguments(&self) -> Vec<String> {
        let idle = format!("--idle-exit={}", time_argument(self.idle_exit));
        let orphan = format!("--orphan-exit={}", time_argument(self.orphan_exit));
        [idle, orphan]
            .into_iter()
            .chain(self.parent.as_ref().map(|parent| format!("--parent={parent}")))
            .collect()
    }
}

pub fn run(args: &Args, json: bool) -> Result<Exit> {
    let is_own =
        |argument: &&String| ["--wrap", "--array", "-a"].iter().any(|option| argument.starts_with(option));
    if let Some(argument) = args.sbatch.iter().find(is_own) {
        bail!(
            "sbatch cannot take `{argument}` here: sapwood writes the script, and --max-allocations sets how many run"
        );
    }
    let client = args.pool.connect()?;
    let ticket = args.pool.node_ticket()?;
    let folder = args.dir.clone().map_or_else(|| launch_folder("slurm"), private_folder)?;
    let binary = copy_binary(&folder)?;
    catch_signals()?;
    let ticket_file = tempfile::Builder::new().suffix(".ticket").tempfile_in(&folder)?.into_temp_path();
    ticket.save(&ticket_file)?;

    let mut launcher = Launcher::new(args, client, batch_script(args, &binary, &ticket_file), folder);
    let ended = launcher.run();
    drop(ticket_file); // the nodes leave when it is gone
    launcher.cancel_all();
    if json {
        print_json(&serde_json::json!({ "allocations": launcher.submitted() }))?;
    }
    Ok(match ended {
        _ if interrupted() => Exit::Interrupted,
        Ok(()) => Exit::Success,
        Err(error) => {
            note(format_args!("{error:#}"));
            Exit::Unreachable
        }
    })
}

/// The running binary may be on this machine's own disk, or be replaced while jobs are queued.
fn copy_binary(folder: &Path) -> Result<PathBuf> {
    let source = this_binary()?;
    let copy = private_folder(folder.join(fingerprint(&source)?))?.join("sapwood");
    if !copy.exists() {
        let draft = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
        std::fs::copy(&source, &draft)
            .with_context(|| format!("cannot copy sapwood to {}", folder.display()))?;
        std::fs::set_permissions(&draft, Permissions::from_mode(0o700))?;
        draft.persist(&copy)?;
    }
    Ok(copy)
}

fn batch_script(args: &Args, binary: &Path, ticket: &Path) -> String {
    let (binary, ticket) = (binary.to_string_lossy(), ticket.to_string_lossy());
    let mut words = vec![binary.to_string(), "launch".into(), "allocation".into(), ticket.into()];
    words.push("--while-ticket-exists".into());
    words.extend([args.lifetime.arguments(), args.node.arguments()].concat());
    words.extend(args.node.setup.as_ref().map(|setup| format!("--setup={setup}")));
    format!(
        r#"#!/bin/sh
[ -x {binary} ] || {{ echo "$(hostname) cannot see" {binary} "; give --dir on a shared file system" >&2; exit 1; }}
set -- {node}
[ "${{SLURM_JOB_NUM_NODES:-1}}" -gt 1 ] || exec "$@"
exec srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --whole --overlap --cpu-bind=none --wait=0 --kill-on-bad-exit=0 "$@"
"#,
        binary = shell_word(&binary),
        node = shell_line(&words),
    )
}
