//! The task runner, with real processes.

mod files;
mod hardship;
mod memory;
mod persistent;
mod processes;
mod speed;
mod support;
mod surroundings;
