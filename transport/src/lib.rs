//! Links between the processes of a pool: tickets, mutual TLS over QUIC, and framed streams.
//!
//! A [`Listener`] and [`dial`] each end in a [`Peer`] whose ticket and protocol version are checked.

mod address;
mod authority;
mod buffer;
mod dial;
mod endpoint;
mod error;
mod frame;
mod greeting;
mod identity;
mod listener;
mod peer;
mod ticket;

pub use address::{
    AddressError, DEFAULT_PORT, advertised, first_subnet, host_name, parse_listen, subnet_toward, with_port,
};
pub use authority::Authority;
#[doc(hidden)]
pub use buffer::Buffer;
pub use dial::{dial, dial_speaking};
pub use endpoint::{LinkSettings, udp_socket};
pub use error::NetError;
pub use frame::{BYTES_MAX, FrameReader, FrameWriter, split_frame};
pub use identity::Identity;
pub use listener::Listener;
pub use peer::{Peer, close, refuse};
pub use ticket::{Role, Ticket, TicketError};
