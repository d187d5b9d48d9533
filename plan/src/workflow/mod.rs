//! Workflows: the file, and the order that its steps' files imply. A plain job is linked as one step.

mod expand;
mod file;
mod link;

pub(crate) use file::read;
pub(crate) use link::link;
