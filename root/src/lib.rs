//! The root of a sapwood pool: jobs, journal and client API.
//!
//! The [`scheduler`] is a state machine without I/O that acts as the parent of the root's own node. [`Root`]
//! runs it, commits its records to the journal, and answers each [`Client`].

mod actor;
mod in_place;
pub mod journal;
mod local;
pub mod memo;
pub mod policies;
pub mod record;
mod restore;
pub mod scheduler;
mod service;
mod start;

pub use in_place::InPlace;
pub use sapwood_client::{Client, ClientError, Downloads, api};
pub use start::{Root, RootConfig, RootError};
