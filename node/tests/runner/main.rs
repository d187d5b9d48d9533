//! The task runner, with real processes.

mod files;
mod hardship;
mod persistent;
mod processes;
mod speed;
mod support;
