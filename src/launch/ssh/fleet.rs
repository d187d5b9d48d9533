//! Gives the same order to many hosts side by side, after their gateway if they have one.

use std::io::{BufRead, BufReader, IsTerminal, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use sapwood_protocol::Slots;
use sapwood_transport::Ticket;

use super::channel::{Action, Order, Outcome};
use super::client::{SharedLogin, Ssh};
use super::hosts::Host;
use super::link::LinkPlan;
use super::reach::{Reach, probe};
use super::session::{Binary, Login};
use crate::launch::node::NodeOptions;
use crate::launch::process::{fingerprint, this_binary, time_argument};

const LOGINS_AT_ONCE: usize = 32;
/// sshd starts to drop connections when 10 are logging in.
const LOGINS_AT_ONCE_THROUGH_PROXY: usize = 8;
const ROOT_PATIENCE: Duration = Duration::from_secs(5);

pub struct Fleet<'a> {
    pub action: Action,
    pub ticket: &'a Ticket,
    pub hosts: &'a [Host],
    pub reach: &'a Reach,
    pub node: &'a NodeOptions,
    pub orphan_exit: Duration,
}

pub struct Report {
    /// The node's name.
    pub name: String,
    pub outcome: Outcome,
    /// A tied node lives while this process's stdin is open.
    pub link: Option<Child>,
}

impl Fleet<'_> {
    /// Calls `told` as each host answers. The reports are in the order of the hosts, after the gateway's.
    pub fn order(&self, told: impl Fn(&Report) + Sync) -> Result<Vec<Report>> {
        let root =
            (self.action != Action::Stop).then(|| probe(self.ticket, &[], ROOT_PATIENCE)).transpose()?;
        let binary = self.binary()?;
        let at_terminal = std::io::stderr().is_terminal();
        let mut ssh = Ssh {
            program: self.reach.ssh_command.clone(),
            may_prompt: at_terminal,
            gateway: self.reach.via.clone(),
            shared: None,
        };
        let shared = self.reach.via.as_ref().map_or(Ok(None), |gateway| SharedLogin::open(&ssh, gateway));
        ssh.shared = shared.iter().flatten().find_map(SharedLogin::socket);
        let plan = |host: &Host, node: &NodeOptions, parents: &[String], may_prompt| LinkPlan {
            login: Login {
                ssh: Ssh { may_prompt, ..ssh.clone() },
                host: host.clone(),
                binary: binary.clone(),
            },
            order: self.order_for(host, node, parents),
            root,
            patience: self.orphan_exit,
        };
        let for_hosts = |parents: &[String]| {
            let may_prompt = at_terminal && self.hosts.len() == 1;
            let start = |host: &Host| carry_out(&plan(host, self.node, parents, may_prompt), &told);
            side_by_side(self.hosts, self.logins_at_once(&ssh), start)
        };
        let Some(gateway) = &self.reach.via else { return Ok(for_hosts(&[])) };

        let relays_only = NodeOptions {
            slots: Some(Slots::cpus(0)),
            site: self.node.site.clone(),
            ..NodeOptions::default()
        };
        // It has nothing to ask, and a session of a shared login would end with its terminal.
        let mut relay = plan(&Host { slots: None, ..gateway.clone() }, &relays_only, &[], false);
        relay.order.name += "-relay";
        relay.order.arguments.push(format!("--listen=:{}", self.reach.via_port));
        let relay = match &shared {
            Err(error) => {
                let failed = Report {
                    name: relay.order.name,
                    outcome: Outcome::Failed(format!("{error:#}")),
                    link: None,
                };
                told(&failed);
                failed
            }
            Ok(_) if self.action == Action::Stop => {
                // The hosts go first, since their last results pass through the relay.
                let reports = for_hosts(&[]);
                return Ok(std::iter::once(carry_out(&relay, &told)).chain(reports).collect());
            }
            Ok(_) => carry_out(&relay, &told),
        };
        let reports = match &relay.outcome {
            Outcome::Running { addresses, .. } => for_hosts(addresses),
            _ => {
                let outcome = Outcome::Failed("not tried, since the gateway failed".into());
                self.hosts
                    .iter()
                    .map(|host| Report { name: host.label(), outcome: outcome.clone(), link: None })
                    .collect()
            }
        };
        Ok(std::iter::once(relay).chain(reports).collect())
    }

    /// Judges by a sample of the hosts. A login that is dropped all the same is tried again.
    fn logins_at_once(&self, ssh: &Ssh) -> usize {
        if ssh.gateway.is_some() || self.hosts.len() <= LOGINS_AT_ONCE_THROUGH_PROXY {
            return LOGINS_AT_ONCE;
        }
        let sample: Vec<Host> =
            self.hosts.iter().step_by(self.hosts.len().div_ceil(LOGINS_AT_ONCE)).cloned().collect();
        let is_proxied = side_by_side(&sample, LOGINS_AT_ONCE, |host| ssh.is_proxied(host)).contains(&true);
        if is_proxied { LOGINS_AT_ONCE_THROUGH_PROXY } else { LOGINS_AT_ONCE }
    }

    fn order_for(&self, host: &Host, node: &NodeOptions, parents: &[String]) -> Order {
        let mut arguments =
            NodeOptions { slots: host.slots.clone().or(node.slots.clone()), ..node.clone() }.arguments();
        arguments.push(format!("--orphan-exit={}", time_argument(self.orphan_exit)));
        Order {
            action: self.action,
            pool: self.ticket.pool(),
            name: host.label(),
            ticket: if self.action == Action::Stop { String::new() } else { self.ticket.to_line() },
            parents: parents.to_vec(),
            tunnel: self.reach.tunnel,
            setup: node.setup.clone(),
            arguments,
        }
    }

    fn binary(&self) -> Result<Binary> {
        if let Some(installed) = &self.reach.remote_binary {
            return Ok(Binary::Installed(installed.clone()));
        }
        let (path, system) = match &self.reach.binary {
            Some(path) => (std::path::absolute(path)?, None),
            None => (this_binary()?, Some(this_system())),
        };
        Ok(Binary::Copied { fingerprint: fingerprint(&path)?, size: path.metadata()?.len(), path, system })
    }
}

/// As `uname -sm` prints it.
fn this_system() -> String {
    match (std::env::consts::OS, std::env::consts::ARCH) {
        ("macos", "aarch64") => "Darwin arm64".to_owned(),
        ("macos", machine) => format!("Darwin {machine}"),
        (_, machine) => format!("Linux {machine}"),
    }
}

fn side_by_side<T: Send>(hosts: &[Host], at_once: usize, work: impl Fn(&Host) -> T + Sync) -> Vec<T> {
    let waiting = Mutex::new(hosts.iter().enumerate());
    let take = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work_on = || std::iter::from_fn(take).map(|(at, host)| (at, work(host))).collect::<Vec<_>>();
    let mut reports: Vec<(usize, T)> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..at_once.min(hosts.len())).map(|_| scope.spawn(work_on)).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    reports.sort_by_key(|(at, _)| *at);
    reports.into_iter().map(|(_, report)| report).collect()
}

fn carry_out(plan: &LinkPlan, told: &impl Fn(&Report)) -> Report {
    let (outcome, link) =
        start_link(plan).unwrap_or_else(|error| (Outcome::Failed(format!("{error:#}")), None));
    let report = Report { name: plan.order.name.clone(), outcome, link };
    told(&report);
    report
}

fn start_link(plan: &LinkPlan) -> Result<(Outcome, Option<Child>)> {
    let mut command = Command::new(this_binary()?);
    command.args(["launch", "link"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut link = command.spawn().context("cannot start a process")?;
    writeln!(link.stdin.as_mut().context("no pipe")?, "{}", serde_json::to_string(plan)?)?;
    let mut line = String::new();
    BufReader::new(link.stdout.take().context("no pipe")?).read_line(&mut line)?;
    if plan.order.action != Action::StartTied {
        drop(link.stdin.take());
    }
    Ok((serde_json::from_str(&line).ok().context("interrupted")?, Some(link)))
}
