//! `launch agent`: what ssh runs on a host. It starts or stops the node, and carries its packets if need be.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process};
use sapwood_transport::{Ticket, advertised, host_name};
use serde::{Deserialize, Serialize};

use super::channel::{Action, Frame, Message, Order, Outcome, Receiver, Sender, Tunnel};
use super::reach::probe;
use super::session::READY;
use super::tunnel::NodeEnd;
use crate::launch::node::{LEAVE_TIME_MAX, Launch, Node, NodeFolder};
use crate::launch::process::{
    catch_signals, interrupted, launch_folder, tail, temporary_folder_in, wait_for,
};

/// UDP that brings no answer in this time counts as blocked. It allows for three lost packets.
const PROBE_TIME: Duration = Duration::from_millis(2500);
/// After SIGTERM, the time that a node gets to hand in what is about to finish.
const DRAIN_TIME: Duration = Duration::from_secs(3);

/// What a later agent must know of a running node.
#[derive(Serialize, Deserialize)]
struct RunningNode {
    pid: u32,
    tunnel_port: Option<u16>,
}

impl RunningNode {
    const FILE_NAME: &str = "node.json";

    fn find(home: &NodeFolder) -> Option<RunningNode> {
        let bytes = home.is_occupied().then(|| std::fs::read(home.0.join(RunningNode::FILE_NAME)))?;
        serde_json::from_slice(&bytes.ok()?).ok()
    }
}

struct Agent {
    order: Order,
    home: NodeFolder,
    sender: Sender,
    incoming: Arc<Incoming>,
    node: Option<Node>,
}

/// Shared with the thread that reads the channel.
#[derive(Default)]
struct Incoming {
    tunnel: OnceLock<NodeEnd>,
    cut: AtomicBool,
}

impl Incoming {
    fn is_cut(&self) -> bool {
        self.cut.load(Ordering::Relaxed) || interrupted()
    }
}

pub fn run() -> Result<()> {
    catch_signals()?;
    let mut output = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    writeln!(output, "{READY}")?;
    let sender = Sender::new(output);
    let mut receiver = Receiver::new(std::io::stdin().as_fd().try_clone_to_owned()?.into());
    let Frame::Message(Message::Order(order)) = receiver.next()? else { bail!("the launcher sent no order") };
    let incoming = listen(receiver);

    let temporary = (order.action == Action::StartTied).then(|| temporary_folder_in(&std::env::temp_dir()));
    let temporary = temporary.transpose()?;
    let home = NodeFolder(match &temporary {
        Some(folder) => folder.path().to_owned(),
        // Hosts may share a home folder.
        None => launch_folder(&format!("{:016x}-{}-{}", order.pool, host_name(), order.name))?,
    });
    let mut agent = Agent { order, home, sender: sender.clone(), incoming, node: None };
    let outcome = match agent.order.action {
        Action::Stop => agent.stop(),
        // The agent before may not yet have seen its connection break. An exit without `Done` is tried again.
        Action::Resume => Ok(agent.adopt()?.unwrap_or(Outcome::NotRunning)),
        Action::Start | Action::StartTied => agent.adopt().transpose().unwrap_or_else(|| agent.start()),
    };
    let outcome = outcome.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}")));
    let running = matches!(outcome, Outcome::Running { .. });
    if sender.message(&Message::Outcome(outcome)).is_ok() && running {
        agent.serve();
    }
    if let (Some(node), Some(folder)) = (&mut agent.node, temporary) {
        node.let_go();
        drop(folder);
    }
    // One that was killed has not finished, and is called again.
    if !interrupted() {
        sender.message(&Message::Done)?;
    }
    Ok(())
}

fn listen(mut receiver: Receiver) -> Arc<Incoming> {
    let incoming = Arc::new(Incoming::default());
    let shared = incoming.clone();
    std::thread::spawn(move || {
        while let Ok(frame) = receiver.next() {
            match (frame, shared.tunnel.get()) {
                (Frame::Packet { flow, bytes }, Some(tunnel)) => tunnel.deliver(flow, bytes),
                // Packets go on, so that the node can take its leave.
                (Frame::Message(Message::Leave), _) => shared.cut.store(true, Ordering::Relaxed),
                _ => {}
            }
        }
        shared.cut.store(true, Ordering::Relaxed);
    });
    incoming
}

impl Agent {
    /// Takes up a node that runs already, and its tunnel if nobody holds that.
    fn adopt(&self) -> Result<Option<Outcome>> {
        let Some(record) = RunningNode::find(&self.home) else { return Ok(None) };
        if let Some(port) = record.tunnel_port
            && self.open_tunnel(port)?.is_none()
            && self.order.action == Action::Resume
        {
            bail!("port {port} is still held");
        }
        Ok(Some(self.running(false, record.tunnel_port.is_some())))
    }

    fn open_tunnel(&self, port: u16) -> Result<Option<&NodeEnd>> {
        let end = NodeEnd::open(port, self.sender.clone()).context("cannot open a UDP port on loopback")?;
        Ok(end.map(|end| self.incoming.tunnel.get_or_init(|| end)))
    }

    fn running(&self, fresh: bool, tunnelled: bool) -> Outcome {
        let bound = self.home.joined().and_then(|joined| joined.listen?.parse().ok());
        Outcome::Running { fresh, tunnelled, addresses: bound.map(advertised).unwrap_or_default() }
    }

    fn start(&mut self) -> Result<Outcome> {
        let mut arguments = self.order.arguments.clone();
        arguments.push(format!("--name={}", self.order.name));
        let tunnel_port = self.choose_route(&mut arguments)?;
        let log = self.home.log();
        let node = self.node.insert(
            Launch {
                home: &self.home,
                ticket: &self.order.ticket,
                setup: self.order.setup.as_deref(),
                arguments,
                tied: self.order.action == Action::StartTied,
                log: File::create(&log).with_context(|| format!("cannot write {}", log.display()))?.into(),
            }
            .start()?,
        );
        std::fs::write(
            self.home.0.join(RunningNode::FILE_NAME),
            serde_json::to_vec(&RunningNode { pid: node.id(), tunnel_port })?,
        )?;
        node.wait_until_joined(&self.home, || self.incoming.is_cut()).map_err(|error| {
            anyhow!("{error}: {}", File::open(&log).map(|log| tail(&log)).unwrap_or_default())
        })?;
        Ok(self.running(true, tunnel_port.is_some()))
    }

    /// Adds the arguments that lead the node to its parent, and returns the tunnel's port if it needs one.
    fn choose_route(&self, arguments: &mut Vec<String>) -> Result<Option<u16>> {
        let Order { parents, tunnel, ticket, .. } = &self.order;
        if *tunnel != Tunnel::Always {
            let ticket = Ticket::parse(ticket)?;
            let patience = if *tunnel == Tunnel::Never { 4 * PROBE_TIME } else { PROBE_TIME };
            match probe(&ticket, parents, patience) {
                Ok(parent) => {
                    arguments.extend((!parents.is_empty()).then(|| format!("--parent={parent}")));
                    return Ok(None);
                }
                Err(error) if *tunnel == Tunnel::Never => return Err(error),
                // A refusal too: on this host, the root's address may be another machine's.
                Err(_) => {}
            }
        }
        let address = self.open_tunnel(0)?.context("no UDP port is free")?.address()?;
        arguments.extend([format!("--parent={address}"), "--via-note=ssh".to_owned()]);
        Ok(Some(address.port()))
    }

    /// Stays while the node depends on this connection.
    fn serve(&mut self) {
        if self.order.action == Action::StartTied || self.incoming.tunnel.get().is_some() {
            let mut has_ended = || match &mut self.node {
                Some(node) => node.exit_status().is_some(),
                None => !self.home.is_occupied(),
            };
            while !self.incoming.is_cut() && !has_ended() {
                std::thread::sleep(Duration::from_millis(100));
            }
        }
    }

    fn stop(&self) -> Result<Outcome> {
        let record = RunningNode::find(&self.home);
        let pid = record.as_ref().and_then(|record| Pid::from_raw(record.pid.try_into().ok()?));
        if let Some(pid) = pid.filter(|pid| !pid.is_init()) {
            let steps =
                [(Signal::TERM, DRAIN_TIME), (Signal::INT, LEAVE_TIME_MAX), (Signal::KILL, DRAIN_TIME)];
            let stopped = steps.into_iter().any(|(signal, time)| {
                // The lock was held just now, so the id is still the node's. The lock also tells whether this worked.
                let _ = kill_process(pid, signal);
                wait_for(time, || (!self.home.is_occupied()).then_some(())).is_some()
            });
            if !stopped {
                bail!("process {} does not end", pid.as_raw_nonzero());
            }
        }
        std::fs::remove_dir_all(&self.home.0)
            .with_context(|| format!("cannot remove {}", self.home.0.display()))?;
        Ok(record.map_or(Outcome::NotRunning, |_| Outcome::Stopped))
    }
}
