//! Simulates and emulates trees of sapwood nodes, and sets their rate against the bound.

mod command;
mod emulate;
pub mod faults;
pub mod report;
pub mod sim;
pub mod topology;
mod wire;

pub use command::{HarnessCommand, TreeSimCommand};
