//! Shows results as they come.

use crate::output::note;
use anyhow::Result;
use sapwood_client::record::TaskRecord;
use sapwood_client::{Audience, DeliveryOptions, Downloads, LandError};
use sapwood_protocol::TaskIndex;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

/// Refusals beyond this many are only counted.
const REFUSALS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct DeliveryArgs {
    /// Print tasks' output in their order, not as they end
    #[arg(long, short = 'k')]
    keep_order: bool,
    /// Put what failed tasks left in this folder, each under its number
    #[arg(long, value_name = "DIR")]
    keep_failed: Option<PathBuf>,
}

impl DeliveryArgs {
    pub fn first_given(&self) -> Option<&'static str> {
        self.keep_order.then_some("--keep-order").or(self.keep_failed.as_ref().map(|_| "--keep-failed"))
    }

    pub fn options(self, refuge: Option<PathBuf>) -> DeliveryOptions {
        DeliveryOptions { keep_order: self.keep_order, keep_failed: self.keep_failed, refuge }
    }
}

pub struct Terminal {
    /// With `--json`, stdout is kept for the document.
    json: bool,
    refusals: usize,
}

impl Terminal {
    pub fn new(json: bool) -> Terminal {
        Terminal { json, refusals: 0 }
    }
}

impl Audience for Terminal {
    type Error = anyhow::Error;

    fn show_logs(&mut self, results: &[&TaskRecord], downloads: &mut Downloads) -> Result<()> {
        let out: Box<dyn Write> =
            if self.json { Box::new(io::stderr()) } else { Box::new(io::stdout().lock()) };
        let mut out = BufWriter::with_capacity(64 << 10, out);
        for record in results {
            record.stdout.iter().try_for_each(|log| downloads.write(log, &mut out))?;
            if !record.stderr.is_empty() {
                out.flush()?;
                record.stderr.iter().try_for_each(|log| downloads.write(log, &mut io::stderr()))?;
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
