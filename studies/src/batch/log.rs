//! A job log, whatever its format.

use super::{sacct, swf};
use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use sapwood_protocol::text::printable;
use serde::Serialize;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const BYTES_MAX: u64 = 1 << 30;
/// Times past this are no times: Unix time reaches it in the year 5138.
pub(super) const SECONDS_MAX: f64 = 1e11;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub id: String,
    pub line: usize,
    pub submit: f64,
    pub runtime: f64,
    pub processors: u32,
    pub requested_time: Option<f64>,
    pub completed: bool,
    pub queue: Option<u32>,
}

/// The records left out for one reason.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Skip {
    pub reason: String,
    pub count: usize,
    pub first_line: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Skipped(pub Vec<Skip>);

impl Skipped {
    pub(super) fn add(&mut self, reason: &str, line: usize) {
        match self.0.iter_mut().find(|skip| skip.reason == reason) {
            Some(skip) => skip.count += 1,
            None => self.0.push(Skip { reason: reason.to_owned(), count: 1, first_line: line }),
        }
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|skip| skip.count).sum()
    }

    /// One indented line for each reason.
    pub(super) fn lines(&self) -> String {
        let line =
            |skip: &Skip| format!("\n  {}: {} (first on line {})", skip.reason, skip.count, skip.first_line);
        self.0.iter().map(line).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Log {
    pub records: Vec<Record>,
    pub skipped: Skipped,
    /// The size of the machine, if the log says.
    pub processors: Option<u32>,
    /// The names of queues 1, 2 and so on, where the log names them rather than numbers them.
    pub queue_names: Vec<String>,
}

impl Log {
    /// Reads Standard Workload Format or `sacct --parsable2` output, plain or gzipped. `-` is stdin.
    pub fn read(path: &Path) -> Result<Log> {
        let read = || {
            let bytes = match path.to_str() {
                Some("-") => read_bounded(std::io::stdin())?,
                _ => {
                    let file = File::open(path)?;
                    ensure!(file.metadata()?.len() <= BYTES_MAX, "larger than 1 GiB");
                    read_bounded(file)?
                }
            };
            Log::parse(&decode(unpack(bytes)?)?)
        };
        read().with_context(|| printable(&path.to_string_lossy()).into_owned())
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

    pub(super) fn add(&mut self, record: Result<Record, String>, line: usize) {
        match record {
            Ok(record) => self.records.push(record),
            Err(reason) => self.skipped.add(&reason, line),
        }
    }
}

fn read_bounded(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(BYTES_MAX + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= BYTES_MAX, "larger than 1 GiB");
    Ok(bytes)
}

fn unpack(bytes: Vec<u8>) -> Result<Vec<u8>> {
    match bytes[..] {
        [0x1f, 0x8b, ..] => read_bounded(MultiGzDecoder::new(&bytes[..])).context("cannot unpack it as gzip"),
        [b'P', b'K', 3, 4, ..] | [b'B', b'Z', b'h', ..] | [0xfd, b'7', b'z', ..] | [0x28, 0xb5, 0x2f, ..] => {
            bail!("packed with something other than gzip; unpack it first")
        }
        _ => Ok(bytes),
    }
}

fn decode(mut bytes: Vec<u8>) -> Result<String> {
    let is_utf16 = bytes.iter().take(4).any(|&byte| matches!(byte, 0 | 0xfe | 0xff));
    if !is_utf16 {
        // Only ASCII matters in a log, so a name in some other encoding does no harm. Nor does padding.
        if str::from_utf8(&bytes).is_err() {
            bytes = String::from_utf8_lossy(&bytes).into_owned().into_bytes();
        }
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    }
    let text = sapwood_plan::decode_text(bytes, "the log")?;
    // Logs that were joined end to end have a byte order mark each.
    Ok(if text.contains('\u{feff}') { text.replace('\u{feff}', "") } else { text })
}
