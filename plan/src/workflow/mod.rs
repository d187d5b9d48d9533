//! Workflows: the file, and the order that its steps' files imply. A plain job is linked as one step.

mod expand;
mod feeders;
mod file;
mod keys;
mod link;
mod values;

pub(crate) use file::read;
pub(crate) use link::link;
