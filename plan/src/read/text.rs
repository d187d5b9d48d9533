//! Text files as people save them: UTF-8 or UTF-16, with or without a BOM, with any line ending.

use crate::PlanError;
use crate::error::refuse;
use crate::limits::LINE_MAX;
use sapwood_protocol::units::show_size;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(crate) fn label(name: &str) -> &str {
    if name == "-" { "stdin" } else { name }
}

/// The file, or stdin for `-`, with every line ending as `\n`.
pub(crate) fn read(name: &str, cwd: &Path, limit: usize) -> Result<String, PlanError> {
    let bytes = match name {
        "-" => read_within(io::stdin().lock(), 0, limit),
        _ => File::open(cwd.join(name)).and_then(|file| read_within(&file, file.metadata()?.len(), limit)),
    };
    let name = label(name);
    decode_text(bytes.map_err(|cause| PlanError::new(format!("cannot read {name}: {cause}")))?, name)
}

fn read_within(mut from: impl Read, size: u64, limit: usize) -> io::Result<Vec<u8>> {
    // Room for the longest line in UTF-16.
    const CHUNK: usize = 4 * LINE_MAX;
    let too_large = || io::Error::other(format!("it is over the limit of {}", show_size(limit as u64)));
    if size > limit as u64 {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    loop {
        let start = bytes.len();
        let length = from.by_ref().take(CHUNK as u64).read_to_end(&mut bytes)?;
        if bytes.len() > limit {
            return Err(too_large());
        }
        if length < CHUNK {
            return Ok(bytes);
        }
        if !bytes[start..].iter().any(|byte| b"\n\r".contains(byte)) {
            let line = line_at(&bytes, start);
            return Err(io::Error::other(format!(
                "line {line} is longer than the limit of {LINE_MAX} bytes"
            )));
        }
    }
}

pub(crate) fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

/// The text of a file as people save it, with every line ending as `\n`. Errors start with `name`.
pub fn decode_text(bytes: Vec<u8>, name: &str) -> Result<String, PlanError> {
    let mut bytes = match bytes[..] {
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            refuse!("{name} is a spreadsheet or an archive; save it as CSV or plain text")
        }
        [0x1f, 0x8b, ..] => refuse!("{name} is compressed; unpack it first"),
        [0xff, 0xfe, ..] => from_utf16(&bytes, u16::from_le_bytes, name)?,
        [0xfe, 0xff, ..] => from_utf16(&bytes, u16::from_be_bytes, name)?,
        [1..=255, 0, 1..=255, 0, ..] if bytes.windows(2).any(|pair| pair == b"\n\0") => {
            from_utf16(&bytes, u16::from_le_bytes, name)?
        }
        [0, 1..=255, 0, 1..=255, ..] => from_utf16(&bytes, u16::from_be_bytes, name)?,
        _ => bytes,
    };
    while bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    // DOS programs end a file with Ctrl-Z.
    bytes.pop_if(|last| *last == 0x1a);
    if bytes.contains(&b'\r') {
        let mut previous = 0;
        bytes.retain_mut(|byte| {
            let follows_return = std::mem::replace(&mut previous, *byte) == b'\r';
            let keep = !(follows_return && b"\r\n".contains(byte));
            *byte = if *byte == b'\r' { b'\n' } else { *byte };
            keep
        });
    }
    if bytes.contains(&0) {
        let line = line_at(&bytes, bytes.iter().position(|&byte| byte == 0).unwrap_or(0));
        refuse!("{name}, line {line}: a NUL byte; this must be text with a line break after each entry");
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        PlanError::new(format!("{name}, line {line}: the encoding is not UTF-8; save the file as UTF-8"))
    })
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16, name: &str) -> Result<Vec<u8>, PlanError> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    match char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>() {
        Ok(text) if odd.is_empty() => Ok(text.into_bytes()),
        _ => refuse!("{name} starts as UTF-16 but is damaged; save it as UTF-8"),
    }
}
