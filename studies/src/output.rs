//! What a simulator prints.

use anyhow::Result;
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, Write};

pub fn show(report: &(impl Serialize + Display), json: bool) -> Result<String> {
    Ok(if json { serde_json::to_string(report)? + "\n" } else { report.to_string() })
}

/// A reader that has left, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
