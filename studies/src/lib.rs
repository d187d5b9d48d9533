//! Simulators that compare sapwood's scheduling policies.
//!
//! The binary uses what is documented here. What is hidden is public only for this crate's tests.

mod arguments;
pub mod batch;
pub mod dag;
mod files;
pub mod mapping;
mod output;
pub mod utility;
