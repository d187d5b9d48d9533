//! The messages and the node state machine of sapwood, without I/O.
//!
//! Events and the time go in, actions come out. Nothing here opens a socket, reads a clock or starts a
//! thread, so the simulators and the live processes drive the same code.

pub mod bound;
pub mod codec;
mod dispatch;
mod fixed;
mod ids;
mod message;
pub mod node;
pub mod port;
mod slots;
pub mod stored;
mod task;
pub mod text;
mod time;
mod tuning;
pub mod units;

pub use dispatch::*;
pub use ids::*;
pub use message::*;
pub use slots::*;
pub use task::*;
pub use time::*;
pub use tuning::*;

/// Peers with different versions refuse each other. Raise it whenever a message changes.
pub const PROTOCOL_VERSION: u32 = 1;
