//! A list or table before it is decoded: a whole file, or a piece of a stream.

use super::layout::Layout;
use super::text::read_bytes;
use crate::error::PlanError;
use std::path::Path;

#[derive(Clone)]
pub(crate) struct Given {
    pub bytes: Vec<u8>,
    /// Of a table, where an earlier piece has settled it.
    pub layout: Option<Layout>,
}

impl Given {
    pub fn read(name: &str, cwd: &Path, limit: usize) -> Result<Given, PlanError> {
        Ok(Given { bytes: read_bytes(name, cwd, limit)?, layout: None })
    }
}
