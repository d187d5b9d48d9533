//! A client of a sapwood pool: the root's API, uploads, and landing outputs. It links neither the scheduler nor
//! the journal.

pub mod api;
mod client;
mod files;
pub mod record;
mod remote;

pub use client::{Client, ClientError, LocalRoot};
pub use files::Downloads;
