//! Runs a topology for real: one process for each node, talking QUIC through emulated links.

mod capacity;
mod executor;
mod load;
pub mod member;
mod messages;
mod poller;
mod processes;
mod relay;
#[cfg(test)]
mod tests;

pub use processes::MEMBER_COMMAND;

use crate::report::{Moved, NodeRecord, Processes, Run, Span};
use crate::sim::Settings;
use crate::topology::{Change, Topology, Ways};
use anyhow::{Context, bail};
use load::CoreTime;
use messages::{FOLDER_PREFIX, Job, MemberConfig, Notice, Order, Report, Role, unix_s};
use processes::MemberProcesses;
use relay::Relay;
use rustc_hash::FxHashMap;
use sapwood_node::shape::Detours;
use sapwood_protocol::NodeId;
use sapwood_protocol::node::uplink::{Direction, LinkEstimate};
use sapwood_protocol::units::show_seconds;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// For a process to start, to join or to report, and beyond the time of the slowest task for a result.
const PATIENCE: Duration = Duration::from_secs(60);
const LATEST_TASKS: usize = 50;

struct Emulation<'a> {
    /// As it is now.
    tree: Topology,
    ways: Ways,
    /// As they are now, and how they came to be, in Unix time.
    parents: Vec<Option<usize>>,
    moves: Vec<Moved>,
    job: Job,
    folder: &'a Path,
    relay: &'a Relay,
    members: &'a mut MemberProcesses,
    numbers: FxHashMap<NodeId, usize>,
    ready: Vec<bool>,
    joined: Vec<bool>,
    reports: Vec<Option<Report>>,
    /// Unix time, node and compute time of each result.
    results: Vec<(f64, usize, f64)>,
}

impl Emulation<'_> {
    fn folder_of(&self, at: usize) -> PathBuf {
        self.folder.join(at.to_string())
    }

    /// Takes in what the processes say until `is_over`.
    async fn wait(
        &mut self,
        patience: Duration,
        what: &str,
        is_over: impl Fn(&Self) -> bool,
    ) -> anyhow::Result<()> {
        let began = Instant::now();
        while !is_over(self) {
            match self.members.next(patience.saturating_sub(began.elapsed())).await? {
                Some((at, Notice::Ready { id, listens })) => {
                    self.numbers.insert(id, at);
                    self.ready[at] = true;
                    listens.into_iter().for_each(|address| self.relay.listens(at, address));
                }
                Some((at, Notice::Joined)) => self.joined[at] = true,
                Some((node, Notice::Moved(at_s, parent, why))) => {
                    let Some(&parent) = self.numbers.get(&parent) else { continue };
                    self.parents[node] = Some(parent);
                    self.moves.extend(why.map(|why| Moved { at_s, node, parent, why }));
                }
                Some((at, Notice::Report(report))) => self.reports[at] = Some(report),
                Some((_, Notice::Done(time, done))) => {
                    self.results.extend(done.into_iter().map(|(node, compute_s)| (time, node, compute_s)));
                }
                _ => bail!("waited {} in vain for {what}", show_seconds(patience.as_secs_f64())),
            }
        }
        Ok(())
    }

    fn detours(&self, at: usize) -> Option<Detours> {
        let peer =
            |to: usize| Some((to.to_string(), self.relay.addresses[self.ways.between(at, to)?].to_string()));
        Some(Detours {
            name: at.to_string(),
            subnet: self.ways.island[at]?.to_string(),
            peers: (0..self.tree.nodes.len()).filter_map(peer).collect(),
            home: self.relay.second_addresses[at]?.to_string(),
        })
    }

    async fn start(&mut self, at: usize) -> anyhow::Result<()> {
        self.parents[at] = self.tree.nodes[at].parent;
        let node = &self.tree.nodes[at];
        let role = match node.parent {
            None => Role::Root(self.job),
            Some(_) => Role::Node {
                ticket: self.folder_of(self.tree.root()).join("node.ticket"),
                parent: self.relay.addresses[at],
                has_children: self.tree.nodes.iter().any(|other| other.parent == Some(at)),
                detours: self.detours(at),
            },
        };
        let (slots, compute) = (node.working_slots(), node.compute.unwrap_or_default());
        // The root first writes and hashes every input.
        let patience = PATIENCE
            + Duration::from_secs_f64(f64::from(self.job.tasks) * (1e-3 + self.job.input as f64 * 1e-8));
        self.ready[at] = false;
        self.members
            .start(&MemberConfig { number: at, folder: self.folder_of(at), slots, compute, role })
            .await?;
        self.wait(patience, "a process to start", |this| this.ready[at]).await
    }

    async fn form_tree(&mut self) -> anyhow::Result<()> {
        let mut expected = vec![false; self.tree.nodes.len()];
        for (at, _) in self.tree.walk() {
            let node = &self.tree.nodes[at];
            expected[at] = node.alive && node.parent.is_none_or(|parent| expected[parent]);
            if node.alive {
                self.start(at).await?;
            }
        }
        self.joined[self.tree.root()] = true;
        let missing = |this: &Self| (0..expected.len()).find(|&at| expected[at] && !this.joined[at]);
        let joined = self.wait(PATIENCE, "the tree to form", |this| missing(this).is_none()).await;
        joined.with_context(|| {
            let name = missing(self).map_or("a node", |at| &self.tree.nodes[at].name);
            format!("{name} could not join; its link may be too slow, long or lossy for a handshake")
        })
    }

    async fn change(&mut self, Change { node: at, becomes, .. }: Change) -> anyhow::Result<()> {
        let was = std::mem::replace(&mut self.tree.nodes[at], becomes.clone());
        let restarts = becomes.working_slots() != was.working_slots();
        if !becomes.alive || restarts {
            self.relay.change(at, crate::topology::Node { alive: false, ..becomes.clone() });
            self.members.kill(at).await;
            let _ = std::fs::remove_dir_all(self.folder_of(at)); // it comes back as a new machine
        }
        if becomes.alive && (!was.alive || restarts) {
            self.start(at).await?;
        }
        self.members.order(at, Order::Compute(becomes.compute.unwrap_or_default())).await;
        self.relay.change(at, becomes);
        Ok(())
    }

    /// Runs until `done` results are in, making the changes that are due on the way.
    async fn run_until(&mut self, done: usize) -> anyhow::Result<()> {
        let mut shown = Instant::now();
        loop {
            let count = self.results.len();
            if self
                .tree
                .changes
                .first()
                .is_some_and(|change| change.after <= count.min(self.job.tasks as usize - 1) as u64)
            {
                let change = self.tree.changes.remove(0);
                self.change(change).await?;
                continue;
            }
            if count >= done {
                return Ok(());
            }
            if shown.elapsed() > Duration::from_millis(250) && std::io::stderr().is_terminal() {
                eprint!("\r{count} of {} tasks", self.job.tasks);
                shown = Instant::now();
            }
            let slowest = |at: usize| {
                self.tree.transfer_s(at) + self.tree.nodes[at].compute.unwrap_or_default().as_secs_f64()
            };
            let slowest = (0..self.tree.nodes.len()).map(slowest).fold(0.0, f64::max).min(1e6);
            self.wait(PATIENCE + Duration::from_secs_f64(10.0 * slowest), "a result", |this| {
                this.results.len() > count
            })
            .await?;
        }
    }

    async fn order_all(&mut self, order: Order) {
        for at in self.members.living() {
            self.members.order(at, order).await;
        }
    }

    async fn collect_reports(&mut self) -> anyhow::Result<Vec<Report>> {
        self.order_all(Order::Report).await;
        let living = self.members.living();
        self.wait(PATIENCE, "the nodes' reports", |this| living.iter().all(|&at| this.reports[at].is_some()))
            .await?;
        Ok(self.reports.iter_mut().map(|report| report.take().unwrap_or_default()).collect())
    }

    async fn run(&mut self) -> anyhow::Result<Run> {
        let (topology, tasks) = (self.tree.clone(), self.job.tasks as usize);
        self.form_tree().await?;
        let began = unix_s();
        self.members.order(topology.root(), Order::Submit).await;
        self.run_until(Run::steady_start(tasks)).await?;
        self.order_all(Order::RecordTurns).await;
        let cores_before = CoreTime::now();
        self.run_until(Run::steady_end(tasks)).await?;
        let cores_busy = CoreTime::now().and_then(|now| now.busy_share_since(cores_before?));
        let steady = self.collect_reports().await?;
        let topology = topology.with_parents(&self.parents);
        self.run_until(tasks).await?;
        let last = self.collect_reports().await?;
        if std::io::stderr().is_terminal() {
            eprint!("\r\x1b[K");
        }

        let mut nodes = vec![NodeRecord::default(); topology.nodes.len()];
        let mut spans = Vec::new();
        for (at, report) in steady.iter().enumerate() {
            nodes[at].uplink = report.survey.uplink;
            for (link, &child) in
                report.survey.links.iter().filter_map(|link| Some((link, self.numbers.get(&link.child)?)))
            {
                nodes[child].link =
                    Some(LinkEstimate { bytes_per_s: link.bytes_per_s, rtt: link.rtt, loss: link.loss });
            }
            spans.extend(report.turns.iter().filter_map(|turn| {
                Some(Span {
                    node: *self.numbers.get(&turn.child)?,
                    direction: if turn.is_up { Direction::Up } else { Direction::Down },
                    from_s: turn.from_s - began,
                    to_s: turn.to_s - began,
                    shelved: turn.shelved,
                })
            }));
        }
        for link in last.iter().flat_map(|report| &report.survey.links) {
            self.numbers
                .get(&link.child)
                .into_iter()
                .for_each(|&child| nodes[child].interruptions = link.interruptions);
        }
        let mut times = vec![Vec::new(); nodes.len()];
        self.results[..Run::steady_end(tasks)].iter().for_each(|&(_, at, took)| times[at].push(took));
        for (node, times) in nodes.iter_mut().zip(&mut times) {
            // The median of the latest, as a node's speed may have changed.
            let latest = times.rchunks_mut(LATEST_TASKS).next().unwrap_or_default();
            latest.sort_by(f64::total_cmp);
            node.compute_s = latest.get(latest.len() / 2).copied();
        }
        let memory_of = |is_root: bool, figure: fn(&Report) -> Option<u64>| {
            last.iter()
                .enumerate()
                .filter(|&(at, _)| (at == topology.root()) == is_root)
                .filter_map(|(_, report)| figure(report))
                .max()
        };
        let count = self.ready.iter().filter(|&&ready| ready).count();
        let processes = Processes {
            count,
            cores_busy,
            memory_max: memory_of(false, |report| report.memory),
            own_memory_max: memory_of(false, |report| report.own_memory),
            root_memory: memory_of(true, |report| report.memory),
            ..Processes::default()
        };
        let finishes = self.results.iter().map(|&(time, at, _)| (time - began, at)).collect();
        let moves =
            self.moves.iter().map(|it| Moved { at_s: (it.at_s - began).max(0.0), ..it.clone() }).collect();
        Ok(Run { topology, moves, finishes, nodes, spans, processes: Some(processes) })
    }
}

/// Starts this very program once for each node, so it must offer [`crate::HarnessCommand`].
pub fn emulate(topology: &Topology, settings: Settings) -> anyhow::Result<Run> {
    let Settings { tasks, tuning, seed, .. } = settings;
    topology.check_finishes(tasks.into())?;
    capacity::check(topology, tasks, &std::env::temp_dir())?;
    let folder = tempfile::Builder::new()
        .prefix(FOLDER_PREFIX)
        .tempdir()
        .context("cannot make a folder for the run")?;
    let ways = topology.ways();
    let relay = Relay::start(&ways, seed).context("cannot open the emulated links")?;
    let count = topology.nodes.len();
    let run = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut members = MemberProcesses::new(&topology.names());
        let mut emulation = Emulation {
            tree: topology.clone(),
            ways,
            parents: topology.parents(),
            moves: Vec::new(),
            job: Job { tasks, input: topology.input, output: topology.output, tuning },
            folder: folder.path(),
            relay: &relay,
            members: &mut members,
            numbers: FxHashMap::default(),
            ready: vec![false; count],
            joined: vec![false; count],
            reports: vec![None; count],
            results: Vec::new(),
        };
        let run = emulation.run().await;
        members.end().await;
        run
    });
    let punctuality = relay.stop().context("the emulated links failed")?;
    let mut run = run?;
    if let Some(processes) = &mut run.processes {
        (processes.timers, processes.late_timers) = (punctuality.packets, punctuality.late);
    }
    Ok(run)
}
