//! What the bridge's threads share: the pool, and the jobs that the package's calls have gone into.

use super::messages::{CallId, Options, Outbox, lock};
use crate::pool::PoolArgs;
use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use sapwood_client::Client;
use sapwood_plan::{JobOptions, Plan, Prepared};
use sapwood_protocol::{JobId, Slots, TaskIndex};
use sapwood_root::Root;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub enum Pool {
    Own {
        root: Mutex<Option<Root>>,
        /// Those on ssh hosts, which end when this is dropped.
        nodes: Mutex<Option<Box<dyn Send>>>,
        /// All that it will ever have, if no other machine can join.
        only_slots: Option<Slots>,
    },
    Standing(PoolArgs),
}

/// Where a command's outputs go.
pub struct Destination {
    pub plan: Arc<Plan>,
    pub out: PathBuf,
    pub overwrite: bool,
    pub keep_failed: Option<PathBuf>,
}

pub struct Unanswered {
    pub id: CallId,
    pub command: Option<Box<Destination>>,
}

#[derive(Default)]
pub struct Job {
    /// The package bounds how many calls it has under way.
    pub unanswered: HashMap<TaskIndex, Unanswered>,
    pub tasks: u32,
    /// What the root keeps for it on disk, roughly.
    pub bytes: u64,
    /// Its values that the package may still fetch or pass on.
    pub stored: u64,
    pub has_ended: bool,
}

pub struct Session {
    pub pool: Pool,
    pub outbox: Outbox,
    /// Where the package leaves its parcels.
    pub folder: PathBuf,
    /// Those that the root has not been told to forget.
    pub jobs: Mutex<BTreeMap<JobId, Job>>,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Words {
    #[command(flatten)]
    job: JobOptions,
}

impl Pool {
    /// A connection serves one request at a time, so each thread has its own.
    pub fn connect(&self) -> Result<Client> {
        match self {
            Pool::Own { root, .. } => lock(root).as_ref().map(Root::client).context("the pool has ended"),
            Pool::Standing(args) => {
                let mut client = args.connect()?;
                client.ride_out_breaks();
                Ok(client)
            }
        }
    }
}

impl Session {
    pub fn plan(&self, options: &Options) -> Result<(Prepared, JobOptions)> {
        let Words { mut job } = Words::try_parse_from(&options.words).map_err(|error| {
            let text = error.to_string();
            anyhow!("{}", text.lines().next().unwrap_or_default().trim_start_matches("error: "))
        })?;
        ensure!(
            job.sources.is_empty() && job.workflow.is_empty(),
            "a call or a command is one task, without items"
        );
        job.command.clone_from(&options.command);
        let mut prepared = sapwood_plan::prepare(&job, &options.folder)?;
        prepared.plan.set_words(&options.command);
        if let Pool::Own { only_slots: Some(slots), .. } = &self.pool {
            for needs in prepared.plan.steps.iter().map(|step| &step.settings.needs) {
                ensure!(
                    slots.fits(needs),
                    "it needs {needs}, but this machine offers {slots}; change slots="
                );
            }
        }
        Ok((prepared, job))
    }

    pub fn with_job<T>(&self, job: JobId, change: impl FnOnce(&mut Job) -> T) -> Option<T> {
        lock(&self.jobs).get_mut(&job).map(change)
    }

    /// Frees the job's room at the root, if it has ended and none of its values is wanted.
    pub fn forget_if_spent(&self, client: &Client, job: JobId) {
        if self.with_job(job, |job| job.has_ended && job.stored == 0) == Some(true) {
            // Someone else may have made the root forget it.
            let _ = client.forget(job, true);
            lock(&self.jobs).remove(&job);
        }
    }
}

pub fn count_slots(client: &Client) -> Result<u64> {
    Ok(client.tree()?.nodes.iter().map(|node| node.slots).sum())
}
