//! A client's connection. It lives on a thread of its own, so that it stays alive while the caller is busy.

use crate::api::{Reply, Request};
use sapwood_transport::{self as net, LinkSettings, NetError, Peer, Role, Ticket};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};
use tokio::sync::mpsc;

const DIAL_PATIENCE: Duration = Duration::from_secs(4);
const BREAK_PATIENCE: Duration = Duration::from_secs(30);
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

struct Call {
    request: Request,
    patience: Option<Duration>,
    reply: SyncSender<Result<Reply, NetError>>,
}

pub struct Remote {
    /// How long to go on dialling a root that was lost.
    pub patience: Option<Duration>,
    calls: Option<mpsc::Sender<Call>>,
    thread: Option<std::thread::JoinHandle<()>>,
}

fn gone<E>(_: E) -> NetError {
    NetError::Lost("the connection's thread has ended".into())
}

impl Remote {
    pub fn connect(ticket: Ticket) -> Result<Remote, NetError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| NetError::Lost(error.to_string()))?;
        let (calls, mut inbox) = mpsc::channel::<Call>(1);
        let (connected, outcome) = sync_channel(1);
        let thread = std::thread::spawn(move || {
            runtime.block_on(async {
                let mut peer = match dial(&ticket).await {
                    Ok(peer) => Some(peer),
                    Err(error) => return drop(connected.send(Err(error))),
                };
                let _ = connected.send(Ok(()));
                while let Some(call) = inbox.recv().await {
                    let _ = call.reply.send(exchange(&ticket, &mut peer, &call.request, call.patience).await);
                }
                if let Some(peer) = peer {
                    peer.close().await;
                }
            });
            runtime.shutdown_background();
        });
        outcome.recv().map_err(gone)??;
        Ok(Remote { patience: Some(BREAK_PATIENCE), calls: Some(calls), thread: Some(thread) })
    }

    pub fn call(&self, request: Request) -> Result<Reply, NetError> {
        let (reply, outcome) = sync_channel(1);
        let calls = self.calls.as_ref().ok_or_else(|| gone(()))?;
        calls.blocking_send(Call { request, patience: self.patience, reply }).map_err(gone)?;
        outcome.recv().map_err(gone)?
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.calls = None;
        self.thread.take().into_iter().for_each(|thread| drop(thread.join()));
    }
}

async fn dial(ticket: &Ticket) -> Result<Peer, NetError> {
    net::dial(ticket.addresses(), ticket, &[Role::Root], LinkSettings::default(), DIAL_PATIENCE).await
}

/// Sends the request again after a break, which every request can bear.
async fn exchange(
    ticket: &Ticket,
    peer: &mut Option<Peer>,
    request: &Request,
    patience: Option<Duration>,
) -> Result<Reply, NetError> {
    let mut broken: Option<Instant> = None;
    loop {
        let attempt = async {
            let mut live = match peer.take() {
                Some(live) => live,
                None => dial(ticket).await?,
            };
            live.writer.send(request).await?;
            let reply = live.reader.next().await?;
            *peer = Some(live);
            Ok(reply)
        };
        match attempt.await {
            Err(error @ (NetError::Lost(_) | NetError::Unreachable { .. })) => {
                if broken.is_none() {
                    tracing::warn!("{error}; waiting for the root");
                }
                if patience
                    .is_some_and(|patience| broken.get_or_insert_with(Instant::now).elapsed() > patience)
                {
                    return Err(error);
                }
                broken.get_or_insert_with(Instant::now);
                tokio::time::sleep(REDIAL_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}
