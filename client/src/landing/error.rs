//! What keeps an output from landing.

use sapwood_protocol::text::printable;
use std::path::{Path, PathBuf};

/// Why an output did not land. The task's other outputs did; the first failure is the one reported.
#[derive(Debug, thiserror::Error)]
pub enum LandError {
    #[error("{} is already there with other content; use --overwrite, or --out for another folder", shown(.0))]
    Clash(PathBuf),
    #[error("the output {} already exists; use --overwrite to replace it, or --out for another folder", shown(.0))]
    Exists(PathBuf),
    #[error("--out needs a folder, but {} is a file", shown(.0))]
    NoFolder(PathBuf),
    #[error("{} is in the way of an output: {why}", shown(.path))]
    Blocked { path: PathBuf, why: &'static str },
    #[error("the output {0:?} would leave its folder")]
    Unsafe(String),
    #[error("cannot write {}: {cause}", shown(.path))]
    Io { path: PathBuf, cause: std::io::Error },
}

impl LandError {
    /// The kind of error, for programs. Messages may change; these do not.
    pub fn code(&self) -> &'static str {
        match self {
            LandError::Clash(_) | LandError::Exists(_) => "output_clash",
            LandError::NoFolder(_) => "bad_option",
            LandError::Blocked { .. } => "output_blocked",
            LandError::Unsafe(_) => "unsafe_output",
            LandError::Io { .. } => "unwritable_file",
        }
    }
}

pub(crate) fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}
