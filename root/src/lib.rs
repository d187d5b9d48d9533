//! The root of a sapwood pool: jobs, journal and client API.
//!
//! The [`scheduler`] is a state machine without I/O that acts as the parent of the root's own node. [`Root`]
//! runs it, commits its records to the journal, and answers each [`Client`].

mod actor;
pub mod api;
mod client;
mod in_place;
pub mod journal;
pub mod policies;
pub mod record;
pub mod scheduler;
mod service;
mod start;

pub use client::{Client, ClientError, Downloads};
pub use in_place::InPlace;
pub use start::{Root, RootConfig, RootError};
