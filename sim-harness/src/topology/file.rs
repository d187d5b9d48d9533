//! Loads a topology file, and refuses a faulty one with its line.

use super::Topology;
use super::read::read;
use super::section::Fault;
use sapwood_protocol::text::printable;
use std::io::{self, Read};
use std::path::Path;

const FILE_BYTES_MAX: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TopologyError {
    #[error("cannot read {file}")]
    Unreadable { file: String, source: io::Error },
    #[error("{file}: a topology file may have {} MiB", FILE_BYTES_MAX >> 20)]
    TooLarge { file: String },
    #[error("{file}:{line}: {}", printable(cause))]
    Invalid { file: String, line: usize, cause: String },
}

impl Topology {
    /// `file` names the text in messages.
    pub fn parse(text: &str, file: &str) -> Result<Topology, TopologyError> {
        read(text).map_err(|Fault(at, cause)| {
            let line = 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count();
            TopologyError::Invalid { file: file.to_owned(), line, cause }
        })
    }

    pub fn load(path: &Path) -> Result<Topology, TopologyError> {
        let (file, mut bytes) = (path.display().to_string(), Vec::new());
        match std::fs::File::open(path).and_then(|open| open.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        {
            Err(source) => Err(TopologyError::Unreadable { file, source }),
            Ok(size) if size as u64 > FILE_BYTES_MAX => Err(TopologyError::TooLarge { file }),
            // A comment in some other encoding does no harm.
            Ok(_) => Topology::parse(&sapwood_plan::decode_lossy(&bytes), &file),
        }
    }
}
