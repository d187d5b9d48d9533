//! How templates show values. Escaping comes after these, and is the engine's.

use askama::{Result, Values};
use sapwood_protocol::text;
use sapwood_protocol::units::show_seconds;
use std::borrow::Cow;
use std::fmt::Display;

const BRIEF_BYTES_MAX: usize = 1000;

pub fn printable<'a>(words: &'a str, _: &dyn Values) -> Result<Cow<'a, str>> {
    Ok(text::printable(words))
}

/// Printable, and cut to a length that a page can bear many times over.
pub fn brief<'a>(words: &'a str, _: &dyn Values) -> Result<Cow<'a, str>> {
    let kept = &words[..words.floor_char_boundary(BRIEF_BYTES_MAX)];
    Ok(text::printable(kept) + if kept.len() < words.len() { "…" } else { "" })
}

/// Keeps lines and tabs. A progress bar's returns start new lines.
pub fn printable_lines(words: &str, _: &dyn Values) -> Result<String> {
    let line = |line: &str| line.split('\t').map(text::printable).collect::<Vec<_>>().join("\t");
    Ok(words.lines().flat_map(|line| line.split('\r')).map(line).collect::<Vec<_>>().join("\n"))
}

/// As `printable_lines`, without a terminal's colours and other codes.
pub fn log_lines(words: &str, values: &dyn Values) -> Result<String> {
    printable_lines(&anstream::adapter::strip_str(words).to_string(), values)
}

pub fn seconds(seconds: &f64, _: &dyn Values) -> Result<String> {
    Ok(show_seconds(*seconds))
}

pub fn tenths(number: impl Display, _: &dyn Values) -> Result<String> {
    Ok(format!("{number:.1}"))
}
