//! `launch slurm`: keeps as many allocations as the waiting work is worth.

pub mod allocation;
mod args;
mod commands;
mod launcher;
mod options;
mod pace;
mod plan;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sapwood_protocol::text::shell_word;

use super::node::shell_line;
use super::process::{catch_signals, fingerprint, interrupted, launch_folder, private_folder, this_binary};
use crate::exit::Exit;
use crate::output::{note, print_json};
pub use args::Args;
use launcher::Launcher;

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
[ -e {binary} ] || {{ echo "$(hostname) cannot see" {binary} "; give --dir on a shared file system" >&2; exit 1; }}
[ -x {binary} ] || {{ echo "$(hostname) cannot run" {binary} "; give a --dir that is not mounted noexec" >&2; exit 1; }}
set -- {node}
{spread}"#,
        spread = include_str!("spread.sh"),
        binary = shell_word(&binary),
        node = shell_line(&words),
    )
}
