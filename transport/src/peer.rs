//! A connection whose other end is known: the greeting that opens it, and the ways to end it.

use std::time::{Duration, SystemTime};

use quinn::{Connection, RecvStream, SendStream};
use rustls::pki_types::CertificateDer;
use sapwood_protocol::Versions;
use sapwood_protocol::units::show_seconds;

use crate::error::{CLOSED, REFUSED};
use crate::ticket::Claims;
use crate::{FrameReader, FrameWriter, NetError, Role, greeting};

/// How long a close may wait for its packet to leave.
pub(crate) const CLOSE_WAIT: Duration = Duration::from_millis(20);

/// The fields may be moved apart: the socket lives as long as the connection or one of its streams.
#[derive(Debug)]
pub struct Peer {
    pub connection: Connection,
    pub role: Role,
    /// The id of the peer's ticket.
    pub ticket: u64,
    pub expires: Option<SystemTime>,
    /// The protocol version that both sides speak.
    pub version: u32,
    pub reader: FrameReader,
    pub writer: FrameWriter,
}

impl Peer {
    /// See [`close`].
    pub async fn close(self) {
        close(&self.connection).await;
    }

    fn new(
        connection: Connection,
        claims: Claims,
        version: u32,
        send: SendStream,
        receive: RecvStream,
    ) -> Peer {
        let Claims { role, id, expires } = claims;
        Peer {
            connection,
            role,
            ticket: id,
            expires,
            version,
            reader: FrameReader::new(receive),
            writer: FrameWriter::new(send),
        }
    }

    /// The dialling side's half of the greeting.
    pub(crate) async fn greet(
        connection: Connection,
        claims: Claims,
        ours: Versions,
    ) -> Result<Peer, NetError> {
        let (mut send, mut receive) = connection.open_bi().await?;
        let version = greeting::offer(ours, &mut send, &mut receive)
            .await
            .inspect_err(|error| refuse_for(&connection, error))?;
        Ok(Peer::new(connection, claims, version, send, receive))
    }

    /// The listening side's half.
    pub(crate) async fn answer(connection: Connection, ours: Versions) -> Result<Peer, NetError> {
        let (mut send, mut receive) = connection.accept_bi().await?;
        let checked = greeting::read(&mut receive).await.and_then(|theirs| {
            let version = greeting::agree(theirs, ours)?;
            let claims = claims_of(&connection)?;
            match overdue(claims) {
                Some(time) => Err(NetError::Refused(format!(
                    "the ticket expired {} ago; make another with `sapwood ticket`",
                    show_seconds(time.as_secs_f64())
                ))),
                None => Ok((claims, version)),
            }
        });
        let (claims, version) = checked.inspect_err(|error| refuse_for(&connection, error))?;
        greeting::write(&mut send, ours).await?;
        Ok(Peer::new(connection, claims, version, send, receive))
    }
}

/// Closes so that the other side's reads and writes give [`NetError::Refused`] with this reason.
pub fn refuse(connection: &Connection, reason: &str) {
    connection.close(REFUSED, reason.as_bytes());
}

/// Closes, and returns once the packet that says so has left, so that the process may exit.
/// Data still on its way is dropped; [`FrameWriter::finish`] waits for it.
pub async fn close(connection: &Connection) {
    let sent = || connection.stats().udp_tx.datagrams;
    let (before, was_open) = (sent(), connection.close_reason().is_none());
    if was_open {
        connection.close(CLOSED, b"");
    }
    let deadline = tokio::time::Instant::now() + CLOSE_WAIT;
    tokio::task::yield_now().await;
    while was_open && sent() == before && tokio::time::Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

fn refuse_for(connection: &Connection, error: &NetError) {
    if let NetError::Refused(reason) = error {
        refuse(connection, reason);
    }
}

pub(crate) fn claims_of(connection: &Connection) -> Result<Claims, NetError> {
    let chain = connection.peer_identity().and_then(|any| any.downcast::<Vec<CertificateDer>>().ok());
    chain
        .and_then(|chain| Claims::of(chain.first()?))
        .ok_or(NetError::Refused("the ticket names no role".into()))
}

/// How long ago the ticket expired, by this machine's clock.
pub(crate) fn overdue(claims: Claims) -> Option<Duration> {
    claims.expires?.elapsed().ok()
}
