//! Peers that dial the root: nodes go to the hub, and each client gets a session.

use super::handle::Service;
use super::refusal::unable;
use crate::api::Request;
use sapwood_transport::{self as net, Listener, NetError, Peer, Role};
use std::sync::Arc;
use std::time::SystemTime;
use tokio::task::JoinSet;

const SESSIONS_MAX: usize = 1024;

impl Service {
    pub async fn accept(self: Arc<Self>, listener: &mut Listener) {
        let mut sessions = JoinSet::new();
        while let Some(peer) = listener.accept().await {
            while sessions.try_join_next().is_some() {}
            match peer.role {
                Role::Client if sessions.len() >= SESSIONS_MAX => {
                    net::refuse(
                        &peer.connection,
                        &format!("the root serves at most {SESSIONS_MAX} clients at once"),
                    );
                }
                Role::Client => drop(sessions.spawn(self.clone().serve(peer))),
                _ => drop(self.with(|actor| actor.hub.admit(peer)).await),
            }
        }
    }

    async fn serve(self: Arc<Self>, mut peer: Peer) {
        let reason = match self.converse(&mut peer).await {
            Err(NetError::Refused(reason)) => reason,
            Err(error @ (NetError::Oversized { .. } | NetError::Malformed(_))) => error.to_string(),
            _ => return,
        };
        net::refuse(&peer.connection, &reason);
    }

    async fn converse(self: &Arc<Self>, peer: &mut Peer) -> Result<(), NetError> {
        loop {
            let request = peer.reader.next_known::<Request>().await?;
            let ticket = peer.ticket;
            let Ok(is_revoked) = self.with(move |actor| actor.scheduler().is_revoked(ticket)).await else {
                return Ok(());
            };
            if is_revoked {
                return Err(NetError::Refused("the ticket has been revoked".into()));
            }
            // A ticket must not outlive itself through the tickets that it makes.
            let left = peer.expires.map(|at| at.duration_since(SystemTime::now()).unwrap_or_default());
            let reply = match request {
                Some(Request::Ticket { role, expires }) => {
                    self.answer(Request::Ticket { role, expires: expires.into_iter().chain(left).min() })
                        .await
                }
                Some(request) => self.answer(request).await,
                None => {
                    *unable("unknown_request", "the root's sapwood is too old for this; upgrade the root")
                }
            };
            if self.calls.is_closed() {
                // The client tries again with the next root.
                return Ok(());
            }
            if let Err(error) = peer.writer.queue(&reply) {
                peer.writer.queue(&*unable(error.code(), error))?;
            }
            peer.writer.flush().await?;
        }
    }
}
