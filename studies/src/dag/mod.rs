//! `sim dag` and `sim workflows`, and the Gantt chart of a workflow.

mod arrivals;
mod compare;
mod gantt;
mod generate;
mod options;
mod report;
mod sharing;
mod wfformat;
mod workflow_file;
mod workload;

pub use gantt::{GanttRow, gantt_html};

use clap::Subcommand;
use serde::Serialize;
use std::io::{self, Write};
use std::str::FromStr;

#[derive(Debug, Subcommand)]
pub enum DagCommand {
    /// Compare policies on one workflow that needs several kinds of slot
    Dag(Box<options::DagOptions>),
    /// Compare ways to share clusters among workflows that keep arriving
    Workflows(sharing::WorkflowsOptions),
}

impl DagCommand {
    pub fn run(self, json: bool) -> anyhow::Result<()> {
        match io::stdout().write_all(self.output(json)?.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// What [`DagCommand::run`] prints.
    pub fn output(self, json: bool) -> anyhow::Result<String> {
        match self {
            DagCommand::Dag(options) => show(&compare::run(&options)?, json),
            DagCommand::Workflows(options) => show(&sharing::run(&options)?, json),
        }
    }
}

fn show(report: &(impl Serialize + ToString), json: bool) -> anyhow::Result<String> {
    Ok(if json { serde_json::to_string(report)? + "\n" } else { report.to_string() })
}

/// A comma list, or `all`.
#[derive(Clone, Debug)]
struct Choices<T>(Vec<T>);

impl<T: clap::ValueEnum + FromStr<Err = String>> FromStr for Choices<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut chosen = Vec::new();
        for name in text.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            match name.eq_ignore_ascii_case("all") {
                true => chosen.extend_from_slice(T::value_variants()),
                false => chosen.push(name.parse()?),
            }
        }
        if chosen.is_empty() { Err("name a policy, or `all`".to_owned()) } else { Ok(Choices(chosen)) }
    }
}
