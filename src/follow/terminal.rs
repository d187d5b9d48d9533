//! Shows results as they come.

use crate::output::note;
use anyhow::Result;
use sapwood_client::record::TaskRecord;
use sapwood_client::{Audience, DeliveryOptions, Downloads, LandError};
use sapwood_protocol::text::printable;
use sapwood_protocol::{Content, TaskIndex};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

/// Refusals beyond this many are only counted.
const REFUSALS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct DeliveryArgs {
    /// Print tasks' output in their order, not as they end
    #[arg(long, short = 'k')]
    pub keep_order: bool,
    /// Start each line of output with its task's item and a tab
    #[arg(long)]
    prefix: bool,
    /// Put what failed tasks left in this folder, each under its number
    #[arg(long, value_name = "DIR")]
    keep_failed: Option<PathBuf>,
}

impl DeliveryArgs {
    pub fn first_given(&self) -> Option<&'static str> {
        (self.keep_order.then_some("--keep-order"))
            .or(self.prefix.then_some("--prefix"))
            .or(self.keep_failed.as_ref().map(|_| "--keep-failed"))
    }

    pub fn options(&self, refuge: Option<PathBuf>) -> DeliveryOptions {
        DeliveryOptions { keep_order: self.keep_order, keep_failed: self.keep_failed.clone(), refuge }
    }
}

/// Starts each line with the prefix.
struct Prefixed<'a> {
    out: &'a mut dyn Write,
    prefix: &'a str,
    is_in_line: bool,
}

impl Write for Prefixed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::replace(&mut self.is_in_line, !line.ends_with(b"\n")) {
                write!(self.out, "{}\t", self.prefix)?;
            }
            self.out.write_all(line)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub struct Terminal<'a> {
    /// With `--json`, stdout is kept for the document.
    json: bool,
    prefix: Option<&'a dyn Fn(TaskIndex) -> String>,
    refusals: usize,
}

impl<'a> Terminal<'a> {
    /// `name` gives a task's.
    pub fn new(json: bool, how: &DeliveryArgs, name: &'a dyn Fn(TaskIndex) -> String) -> Terminal<'a> {
        Terminal { json, prefix: how.prefix.then_some(name), refusals: 0 }
    }

    fn show(
        &self,
        task: TaskIndex,
        logs: &[Content],
        downloads: &mut Downloads,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let Some(name) = self.prefix.map(|name| name(task)) else {
            return logs.iter().try_for_each(|log| downloads.write(log, out));
        };
        for log in logs {
            let mut lines = Prefixed { out, prefix: &printable(&name), is_in_line: false };
            downloads.write(log, &mut lines)?;
            // The next task's prefix starts a line too.
            if lines.is_in_line {
                out.write_all(b"\n")?;
            }
        }
        Ok(())
    }
}

impl Audience for Terminal<'_> {
    type Error = anyhow::Error;

    fn show_logs(&mut self, results: &[&TaskRecord], downloads: &mut Downloads) -> Result<()> {
        let out: Box<dyn Write> =
            if self.json { Box::new(io::stderr()) } else { Box::new(io::stdout().lock()) };
        let mut out = BufWriter::with_capacity(64 << 10, out);
        for record in results {
            self.show(record.task, &record.stdout, downloads, &mut out)?;
            if !record.stderr.is_empty() {
                out.flush()?;
                let mut errors = BufWriter::new(io::stderr());
                self.show(record.task, &record.stderr, downloads, &mut errors)?;
                errors.flush()?;
            }
        }
        out.flush()?;
        Ok(())
    }

    fn tell_refusal(&mut self, task: TaskIndex, error: &LandError) {
        self.refusals += 1;
        if self.refusals <= REFUSALS_SHOWN {
            note(format_args!("task {}: {error}", task + 1));
        }
    }
}
