//! Reads the sources of items.

mod cells;
pub(crate) mod files;
mod layout;
mod range;
mod rows;
pub(crate) mod text;

pub(crate) use range::range;
pub(crate) use rows::rows;

use crate::arena::Texts;
use crate::error::{PlanError, fault, refuse};
use crate::limits::{LINE_MAX, LIST_MAX};
use std::path::Path;

/// The lines that are not blank. They are packed where they were read, so a list is in memory once.
pub(crate) fn lines(name: &str, cwd: &Path) -> Result<Texts, PlanError> {
    let mut bytes = text::read(name, cwd, LIST_MAX)?.into_bytes();
    let mut ends = Vec::with_capacity(bytes.iter().filter(|&&byte| byte == b'\n').count() + 1);
    let (mut start, mut packed, mut number) = (0, 0, 0);
    while start < bytes.len() {
        let length = bytes[start..].iter().position(|&byte| byte == b'\n').unwrap_or(bytes.len() - start);
        number += 1;
        if length > LINE_MAX {
            refuse!(
                OverLimit,
                "{}, line {number}: longer than the limit of {LINE_MAX} bytes",
                text::label(name)
            );
        }
        if !bytes[start..start + length].trim_ascii_start().is_empty() {
            bytes.copy_within(start..start + length, packed);
            packed += length;
            ends.push(packed as u32);
        }
        start += length + 1;
    }
    if ends.is_empty() {
        refuse!(BadList, "{} has no lines, so there are no tasks", text::label(name));
    }
    bytes.truncate(packed);
    bytes.shrink_to_fit();
    Ok(Texts { text: String::from_utf8(bytes).map_err(|cause| fault!(BadList, "{cause}"))?, ends })
}
