//! Logs, on stderr.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::writer::MakeWriterExt;

static IS_SILENT: AtomicBool = AtomicBool::new(false);

/// For a command that draws on the whole terminal. Logs that go elsewhere go on.
pub fn silence() {
    IS_SILENT.store(std::io::stderr().is_terminal(), Ordering::Relaxed);
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct LogArgs {
    /// off, error, warn, info or debug [default: info for root and node, otherwise warn]
    #[arg(long, global = true, env = "SAPWOOD_LOG", value_name = "LEVEL", help_heading = "Output")]
    log_level: Option<LevelFilter>,
    /// How log lines are written
    #[arg(long, global = true, env = "SAPWOOD_LOG_FORMAT", value_enum, default_value = "text")]
    #[arg(value_name = "FORMAT", help_heading = "Output")]
    log_format: Format,
}

impl LogArgs {
    pub fn install(&self, is_server: bool) {
        let level = self.log_level.unwrap_or(if is_server { LevelFilter::INFO } else { LevelFilter::WARN });
        let stderr = std::io::stderr.with_filter(|_| !IS_SILENT.load(Ordering::Relaxed));
        let logs = tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(stderr);
        // A node's stderr may be an ssh connection that has gone.
        let logs = logs.log_internal_errors(false);
        match self.log_format {
            Format::Json => logs.json().flatten_event(true).init(),
            Format::Text if is_server || !std::io::stderr().is_terminal() => logs.init(),
            Format::Text => logs.without_time().init(),
        }
    }
}
