//! How a command finds the root, and a job on it.

use crate::exit::NoRoot;
use anyhow::{Result, bail};
use sapwood_protocol::JobId;
use sapwood_root::{Client, ClientError};
use sapwood_transport::{NetError, Role, Ticket};
use std::path::PathBuf;

pub fn default_root_state() -> PathBuf {
    sapwood_node::state_root().join("root")
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Finding the root")]
pub struct PoolArgs {
    /// The root's state folder, on the root's machine [env: SAPWOOD_STATE]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// A client ticket, as a file or as its text [env: SAPWOOD_TICKET]
    #[arg(long, value_name = "TICKET")]
    pub join: Option<String>,
}

enum Source {
    Ticket(String),
    Folder(PathBuf),
}

impl PoolArgs {
    /// A flag wins over any variable, and a ticket over a folder.
    fn source(&self) -> Source {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        match (&self.join, &self.state) {
            (Some(ticket), _) => Source::Ticket(ticket.clone()),
            (None, Some(state)) => Source::Folder(state.clone()),
            (None, None) => match variable("SAPWOOD_TICKET") {
                Some(ticket) => Source::Ticket(ticket),
                None => {
                    Source::Folder(variable("SAPWOOD_STATE").map_or_else(default_root_state, PathBuf::from))
                }
            },
        }
    }

    fn ticket(&self, role: Role) -> Result<Ticket> {
        let state = match self.source() {
            Source::Ticket(ticket) => return Ok(Ticket::load(&ticket)?),
            Source::Folder(state) => state,
        };
        let path = state.join(format!("{role}.ticket"));
        if !path.exists() {
            let help = "start one with `sapwood root`, or give --state DIR or --join TICKET";
            bail!(NoRoot(format!("no root has run in {}; {help}", state.display())));
        }
        Ok(Ticket::load(&path.to_string_lossy())?)
    }

    pub fn connect(&self) -> Result<Client> {
        match (Client::connect(self.ticket(Role::Client)?), self.source()) {
            (Err(ClientError::Net(NetError::Unreachable { tried })), Source::Folder(state)) => {
                bail!(NoRoot(format!(
                    "the root of {} is not running, or does not answer at {}; `sapwood root` starts it, and its jobs go on",
                    state.display(),
                    tried.join(", ")
                )))
            }
            (connected, _) => Ok(connected?),
        }
    }

    /// The root's own on its machine; elsewhere a new one.
    pub fn node_ticket(&self) -> Result<Ticket> {
        match self.source() {
            Source::Folder(_) => self.ticket(Role::Node),
            Source::Ticket(_) => Ok(self.connect()?.ticket(Role::Node, None)?),
        }
    }
}

#[derive(clap::Args, Debug)]
pub struct JobArgs {
    /// The job's number, or its name for the latest of that name
    #[arg(value_name = "JOB")]
    job: String,
    #[command(flatten)]
    pool: PoolArgs,
}

impl JobArgs {
    pub fn connect(&self) -> Result<(Client, JobId)> {
        let client = self.pool.connect()?;
        let job = find_job(&client, &self.job)?;
        Ok((client, job))
    }
}

/// By its number, or by its name for the latest of that name.
pub fn find_job(client: &Client, name: &str) -> Result<JobId> {
    let by_name = || Ok(client.jobs()?.into_iter().rev().find(|job| job.name == name).map(|job| job.job));
    let found: Result<Option<JobId>> = name.trim().parse().map_or_else(|_| by_name(), |id| Ok(Some(id)));
    match found? {
        Some(job) => Ok(job),
        None => bail!(ClientError::invalid(
            "no_such_job",
            format!("there is no job `{}`; `sapwood jobs` lists them", name)
        )),
    }
}
