//! A sapwood node: a blob store and a task runner around the state machine of `sapwood-protocol`.
//!
//! A [`Hub`] is the part that every node has, the root too. A [`Node`] adds the link to a parent.

mod clock;
mod flags;
mod home;
mod hub;
mod node;
mod pump;
pub mod runner;
pub mod store;
mod uplink;
mod wire;

pub use clock::Clock;
pub use flags::TuningFlags;
pub use home::{Home, HomeError, state_root, write_atomically};
pub use hub::{Hub, HubConfig, HubError, HubEvent, Upstream};
pub use node::{Node, NodeConfig, NodeError, Signal};
pub use pump::watch_machine;
/// Tickets and links, which a [`NodeConfig`] names.
pub use sapwood_transport as net;
