//! Text files as people save them: UTF-8, or UTF-16 with a byte-order mark, with any line ending.

use crate::error::{PlanError, fault, refuse};
use crate::limits::{LINE_MAX, TASKS_MAX};
use sapwood_protocol::units::show_size;
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(crate) fn label(name: &str) -> &str {
    if name == "-" { "stdin" } else { name }
}

/// The file, or stdin for `-`.
pub(crate) fn read_bytes(name: &str, cwd: &Path, limit: usize) -> Result<Vec<u8>, PlanError> {
    let bytes = match name {
        "-" => read_within(io::stdin().lock(), 0, limit),
        _ => File::open(cwd.join(name)).and_then(|file| read_within(&file, file.metadata()?.len(), limit)),
    };
    bytes.map_err(|cause| fault!(UnreadableFile, "cannot read {}: {cause}", label(name)))
}

/// A list's text, with every line ending as `\n`.
pub(crate) fn of_list(bytes: Vec<u8>, name: &str, remarks: &mut Vec<String>) -> Result<String, PlanError> {
    // Where the other lines end in a line feed, a lone return is more likely a slip than the end of a line.
    let is_lone = |three: &[u8]| {
        three[0] == b'\r' && !b"\r\n".contains(&three[1]) && three[1..] != *b"\0\n" && three[1..] != *b"\0\r"
    };
    if bytes.contains(&b'\r')
        && bytes.contains(&b'\n')
        && let Some(at) = bytes.windows(3).position(is_lone)
    {
        let (name, line) = (label(name), line_at(&bytes, at));
        remarks.push(format!("{name}, line {line}: a carriage return within it is taken for a line break"));
    }
    decode_text(bytes, label(name))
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
        if !bytes[start..].iter().any(|byte| b"\n\r".contains(byte)) && !ends_record(&bytes[start..]) {
            let line = line_at(&bytes, start);
            return Err(io::Error::other(format!(
                "line {line} is longer than the limit of {LINE_MAX} bytes"
            )));
        }
    }
}

/// Whether a NUL follows text, which `/dev/zero` never gives.
fn ends_record(bytes: &[u8]) -> bool {
    bytes.windows(2).any(|pair| pair[0] != 0 && pair[1] == 0)
}

pub(crate) fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

/// The text of a file as people save it, with every line ending as `\n`. Errors start with `name`.
pub fn decode_text(bytes: Vec<u8>, name: &str) -> Result<String, PlanError> {
    match bytes[..] {
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            refuse!(BadList, "{name} is a spreadsheet or an archive; save it as CSV or plain text")
        }
        [0x1f, 0x8b, ..] => refuse!(BadList, "{name} is compressed; unpack it first"),
        _ => {}
    }
    let (text, encoding, is_damaged) = decode(bytes);
    let line = |at| line_at(text.as_bytes(), at);
    if let Some(line) = text.find('\0').map(line) {
        refuse!(
            BadList,
            "{name}, line {line}: a NUL byte; save it as UTF-8, with a line break after each entry \
             (UTF-16 needs a byte-order mark, and a list from `find -print0` needs -0)"
        );
    }
    if is_damaged {
        let (line, encoding) = (text.find(char::REPLACEMENT_CHARACTER).map_or(1, line), encoding.name());
        refuse!(BadList, "{name}, line {line}: the encoding is not {encoding}; save the file as UTF-8");
    }
    Ok(text)
}

/// As [`decode_text`], but it refuses nothing: what cannot be decoded becomes U+FFFD.
pub fn decode_lossy(bytes: &[u8]) -> String {
    decode(bytes.to_vec()).0
}

/// The text, its encoding, and whether it broke that encoding's rules.
fn decode(bytes: Vec<u8>) -> (String, &'static encoding_rs::Encoding, bool) {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    // Text that needed no change stays where it was read.
    let mut bytes = if let Cow::Owned(text) = text { text.into_bytes() } else { bytes };
    let marks = bytes.chunks(3).take_while(|start| *start == "\u{feff}".as_bytes()).count();
    bytes.drain(..3 * marks);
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
    (String::from_utf8(bytes).expect("only whole characters were taken out"), encoding, is_damaged)
}

pub(super) fn check_count(items: usize, name: &str) -> Result<(), PlanError> {
    if items >= TASKS_MAX as usize {
        refuse!(OverLimit, "{} has more than the limit of {TASKS_MAX} lines or cells", label(name));
    }
    Ok(())
}
