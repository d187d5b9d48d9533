//! Why a link could not be made, or ended.

use std::net::SocketAddr;

use quinn::{ConnectionError, ReadError, VarInt, WriteError};
use sapwood_protocol::codec::CodecError;
use sapwood_protocol::text::printable;

/// QUIC close codes. Like the greeting, these never change.
pub(crate) const CLOSED: VarInt = VarInt::from_u32(0);
pub(crate) const REFUSED: VarInt = VarInt::from_u32(1);

#[derive(Clone, Debug, thiserror::Error)]
pub enum NetError {
    /// Each of `tried` is an address, with the cause where one is known.
    #[error(
        "no answer from {}. The root or parent may be down, or UDP may be blocked on the way: check that it \
         runs and open its UDP port, or start nodes with `sapwood launch ssh`, which needs only ssh",
        tried.join(", ")
    )]
    Unreachable { tried: Vec<String> },
    #[error("refused: {0}")]
    Refused(String),
    #[error("connection lost: {0}")]
    Lost(String),
    #[error("a frame of {size} bytes is over the limit of {limit}")]
    Oversized { size: usize, limit: usize },
    #[error("the peer sent {0}")]
    Malformed(String),
    #[error("cannot open UDP port {address}: {cause}")]
    Bind { address: SocketAddr, kind: std::io::ErrorKind, cause: String },
}

impl NetError {
    /// A name for the cause that stays the same from release to release.
    pub fn code(&self) -> &'static str {
        match self {
            NetError::Unreachable { .. } => "unreachable",
            NetError::Refused(_) => "refused",
            NetError::Lost(_) => "connection_lost",
            NetError::Oversized { .. } => "over_limit",
            NetError::Malformed(_) => "bad_message",
            NetError::Bind { .. } => "cannot_listen",
        }
    }

    /// Whether trying again would get the same answer.
    pub fn is_final(&self) -> bool {
        matches!(self, NetError::Refused(_))
    }
}

fn is_tls_alert(code: quinn::TransportErrorCode) -> bool {
    (0x100..0x200).contains(&u64::from(code))
}

impl From<ConnectionError> for NetError {
    fn from(error: ConnectionError) -> Self {
        let foreign =
            || NetError::Refused("the ticket belongs to another pool; get a new one from this root".into());
        let lost = |why: &str| NetError::Lost(printable(why).into_owned());
        match error {
            ConnectionError::ApplicationClosed(close) if close.error_code == REFUSED => {
                NetError::Refused(printable(&String::from_utf8_lossy(&close.reason)).into_owned())
            }
            ConnectionError::ApplicationClosed(_) => lost("the peer closed it"),
            ConnectionError::TransportError(error) if is_tls_alert(error.code) => foreign(),
            ConnectionError::ConnectionClosed(close) if is_tls_alert(close.error_code) => foreign(),
            ConnectionError::TimedOut => lost("the peer fell silent"),
            ConnectionError::Reset => lost("the peer restarted"),
            ConnectionError::LocallyClosed => lost("closed on this side"),
            other => lost(&other.to_string()),
        }
    }
}

impl From<ReadError> for NetError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::ConnectionLost(error) => error.into(),
            other => NetError::Lost(other.to_string()),
        }
    }
}

impl From<WriteError> for NetError {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::ConnectionLost(error) => error.into(),
            other => NetError::Lost(other.to_string()),
        }
    }
}

impl From<CodecError> for NetError {
    fn from(error: CodecError) -> Self {
        NetError::Malformed(printable(&error.to_string()).into_owned())
    }
}
