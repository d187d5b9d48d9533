//! Reads a job log in any of its formats.

use super::log::Log;
use super::{sacct, swf};
use crate::files::{self, SizeLimit};
use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use std::path::Path;

const SIZE_LIMIT: SizeLimit = SizeLimit::GIB_1;

impl Log {
    /// Reads Standard Workload Format or `sacct --parsable2` output, plain or gzipped. `-` is stdin.
    pub fn read(path: &Path) -> Result<Log> {
        let read = || {
            let text = decode(unpack(files::read_file_or_stdin(path, SIZE_LIMIT)?)?)?;
            Log::parse(&text)
        };
        read().with_context(|| files::shown(path))
    }

    pub fn parse(text: &str) -> Result<Log> {
        let log = match sacct::Header::find(text) {
            Some(header) => header.parse(text)?,
            None => swf::parse(text),
        };
        if log.records.is_empty() {
            ensure!(
                log.skipped.count() > 0,
                "no jobs found: expected Standard Workload Format (18 numbers a line), or the output of `{}` \
                 with its header",
                sacct::COMMAND
            );
            bail!("no usable record{}", log.skipped.lines());
        }
        Ok(log)
    }
}

fn unpack(bytes: Vec<u8>) -> Result<Vec<u8>> {
    match bytes[..] {
        [0x1f, 0x8b, ..] => {
            files::read(MultiGzDecoder::new(&bytes[..]), SIZE_LIMIT).context("cannot unpack it as gzip")
        }
        [b'P', b'K', 3, 4, ..] | [b'B', b'Z', b'h', ..] | [0xfd, b'7', b'z', ..] | [0x28, 0xb5, 0x2f, ..] => {
            bail!("packed with something other than gzip; unpack it first")
        }
        _ => Ok(bytes),
    }
}

/// Only ASCII matters in a log, so a name in some other encoding does no harm. Nor does padding, or the
/// byte-order mark of each log where several were joined.
fn decode(bytes: Vec<u8>) -> Result<String> {
    let mut text = sapwood_plan::decode_lossy(&bytes);
    drop(bytes);
    text.truncate(text.trim_end_matches(['\0', '\x1a']).len());
    if let Some(at) = text.find('\0') {
        bail!(
            "line {}: a NUL byte; save it as UTF-8 (UTF-16 needs a byte-order mark)",
            text[..=at].lines().count()
        );
    }
    Ok(if text.contains('\u{feff}') { text.replace('\u{feff}', "") } else { text })
}
