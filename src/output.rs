//! Printing. Results go to stdout; everything said about them goes to stderr.

use sapwood_protocol::text::printable;
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

/// Whether stdout has had its one document.
static HAS_DOCUMENT: AtomicBool = AtomicBool::new(false);

/// A line for the user. A closed stderr is no reason to stop.
pub fn note(message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "sapwood: {}", lines.join("\n"));
}

pub fn print(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", text.to_string().trim_end_matches('\n'))
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let document = serde_json::to_string(value)?;
    HAS_DOCUMENT.store(true, Ordering::Relaxed);
    print(document)
}

/// The document of a command that has failed, unless it has printed another.
pub fn print_error(code: &str, message: impl Display) {
    if !HAS_DOCUMENT.load(Ordering::Relaxed) {
        let _ = print_json(&serde_json::json!({ "error": { "code": code, "message": message.to_string() } }));
    }
}

/// As JSON, or in words.
pub fn print_either(json: bool, value: &impl Serialize, words: impl Display) -> io::Result<()> {
    if json { print_json(value) } else { print(words) }
}

/// `1 task`, `2 tasks`.
pub fn count(number: impl Into<u64>, thing: &str) -> String {
    let number = number.into();
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
