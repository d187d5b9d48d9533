//! `launch link`: the process that stands for one host on this machine.
//!
//! It reads a [`LinkPlan`] from stdin and prints one [`Outcome`]. Then it stays for as long as the node needs the
//! ssh connection, which may be long after the launcher has gone.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::channel::{Action, Frame, Message, Order, Outcome, SILENCE, Sender};
use super::session::Login;
use super::tunnel::RootEnd;
use crate::launch::node::LEAVE_TIME_MAX;

const PAUSE_MIN: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct LinkPlan {
    pub login: Login,
    pub order: Order,
    /// Where tunnelled packets go.
    pub root: Option<SocketAddr>,
    /// How long a broken connection is tried again.
    pub patience: Duration,
}

/// The open channel, if any, for the thread that watches the launcher.
type Current = Arc<Mutex<Option<Sender>>>;

struct Link {
    plan: LinkPlan,
    current: Current,
    /// When the node was last known to be served. `None` until the outcome is printed.
    served: Option<Instant>,
}

pub fn run() -> Result<()> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    let mut link = Link { plan: serde_json::from_str(&line)?, current: Current::default(), served: None };
    let (leaving, left) = mpsc::channel::<()>();
    let _never_leaving = match link.plan.order.action {
        Action::StartTied => {
            watch_launcher(link.current.clone(), leaving);
            None
        }
        _ => Some(leaving),
    };
    while let Err(error) = link.connect() {
        let Some(served) = link.served else {
            link.report(&Outcome::Failed(format!("{error:#}")));
            break;
        };
        let pause = served.elapsed().clamp(PAUSE_MIN, PAUSE_MAX);
        if served.elapsed() > link.plan.patience + SILENCE
            || left.recv_timeout(pause) != Err(mpsc::RecvTimeoutError::Timeout)
        {
            break;
        }
    }
    Ok(())
}

/// The launcher holds our stdin open for as long as it wants the node.
fn watch_launcher(current: Current, leaving: mpsc::Sender<()>) {
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink()); // an error ends it too
        drop(leaving);
        let sender = current.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some(sender) = sender {
            // On a thread of its own, since a write to a dead connection may wait.
            std::thread::spawn(move || sender.message(&Message::Leave));
            std::thread::sleep(LEAVE_TIME_MAX);
        }
        std::process::exit(0);
    });
}

impl Link {
    /// `Ok` means that the far end is done.
    fn connect(&mut self) -> Result<()> {
        let (mut session, sender, mut receiver) = self.plan.login.open()?;
        sender
            .message(&Message::Order(self.plan.order.clone()))
            .map_err(|error| anyhow!(session.explain(&error.to_string())))?;
        *self.current.lock().unwrap_or_else(PoisonError::into_inner) = Some(sender.clone());
        let mut root_end = self.plan.root.map(|root| RootEnd::new(root, sender));
        let mut serving = false;
        let ended = loop {
            match receiver.next() {
                Ok(Frame::Packet { flow, bytes }) => {
                    // Without a socket, as between two networks, the packet is lost like any other.
                    let _ = root_end.as_mut().map(|end| end.deliver(flow, bytes));
                }
                Ok(Frame::Message(Message::Outcome(outcome))) => {
                    serving = matches!(outcome, Outcome::Running { .. });
                    self.report(&outcome);
                }
                Ok(Frame::Message(Message::Done)) => break Ok(()),
                Ok(Frame::Message(_)) => {}
                Err(error) => break Err(anyhow!(session.explain(&error.to_string()))),
            }
        };
        *self.current.lock().unwrap_or_else(PoisonError::into_inner) = None;
        if serving {
            self.served = Some(Instant::now());
        }
        ended
    }

    /// Prints the first outcome only, and then leaves the terminal.
    fn report(&mut self, outcome: &Outcome) {
        if self.served.is_some() {
            return;
        }
        self.served = Some(Instant::now());
        self.plan.login.ssh.may_prompt = false;
        // Its folder goes with the launcher, and anyone could make that path anew.
        self.plan.login.ssh.shared = None;
        if self.plan.order.action == Action::Start {
            self.plan.order.action = Action::Resume;
        }
        let _ = rustix::process::setsid(); // it fails only if this process leads a group already
        let line = serde_json::to_string(outcome).unwrap_or_default();
        let _ = writeln!(std::io::stdout(), "{line}"); // the launcher may have been interrupted
    }
}
