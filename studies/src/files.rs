//! Reads and writes whole files.

use anyhow::{Context, Result, ensure};
use sapwood_protocol::text::printable;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The most that is read of one input.
#[derive(Clone, Copy)]
pub struct SizeLimit {
    bytes: u64,
    shown: &'static str,
}

impl SizeLimit {
    pub const MIB_128: SizeLimit = SizeLimit { bytes: 128 << 20, shown: "128 MiB" };
    pub const GIB_1: SizeLimit = SizeLimit { bytes: 1 << 30, shown: "1 GiB" };

    fn check(self, bytes: u64) -> Result<()> {
        ensure!(bytes <= self.bytes, "it is larger than {}", self.shown);
        Ok(())
    }
}

pub fn read(source: impl Read, limit: SizeLimit) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    limit.check(source.take(limit.bytes + 1).read_to_end(&mut bytes)? as u64)?;
    Ok(bytes)
}

pub fn read_file(path: &Path, limit: SizeLimit) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    limit.check(file.metadata()?.len())?;
    read(file, limit)
}

/// `-` is stdin.
pub fn read_file_or_stdin(path: &Path, limit: SizeLimit) -> Result<Vec<u8>> {
    if path == Path::new("-") { read(std::io::stdin(), limit) } else { read_file(path, limit) }
}

pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", shown(path))
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).with_context(|| cannot_write(path))
}
