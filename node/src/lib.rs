//! A sapwood node: QUIC links, blob store and task runner.

pub mod net;
pub mod runner;
pub mod store;
