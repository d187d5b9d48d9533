//! Simulates and emulates trees of sapwood nodes, and sets their rate against the bound.

mod command;
mod emulate;
pub mod faults;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub mod topology;
mod wire;

pub use command::{HarnessCommand, TreeSimCommand};
