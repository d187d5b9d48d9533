//! `sapwood gantt`, and the run times that `run` keeps for workflows.

use crate::exit::Exit;
use crate::output::print_either;
use crate::pool::JobArgs;
use anyhow::{Context, Result, ensure};
use sapwood_plan::{Plan, Step};
use sapwood_protocol::{JobId, Slots};
use sapwood_root::Client;
use sapwood_root::policies::workflow::Times;
use sapwood_schedulers::dag::scarcest;
use sapwood_studies::dag::{GanttRow, gantt_html};
use std::path::{Path, PathBuf};

const TIMES_FILE: &str = "workflow-times-1.json";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Draw when a job's tasks ran: a chart for each kind of slot, with the critical path marked
    #[command(after_help = "Example:\n  sapwood gantt 3 --html chart.html")]
    Gantt {
        /// The page to write
        #[arg(long, value_name = "FILE")]
        html: PathBuf,
        #[command(flatten)]
        job: JobArgs,
    },
}

impl Command {
    pub fn run(self, json: bool) -> Result<Exit> {
        let Command::Gantt { html, job } = self;
        let (client, job) = job.connect()?;
        write_gantt(&client, job, &*client.plan(job)?, &html)?;
        print_either(
            json,
            &serde_json::json!({ "job": job, "html": html.to_string_lossy() }),
            html.display(),
        )?;
        Ok(Exit::Success)
    }
}

/// The slots of the connected nodes.
pub fn pool_slots(client: &Client) -> Result<Slots> {
    let mut total = Slots::default();
    let nodes = client.tree()?.nodes;
    nodes.iter().filter_map(|node| node.resources.parse().ok()).for_each(|slots| total.add(&slots));
    Ok(total)
}

/// Draws the last attempt of each task that has ended.
pub fn write_gantt(client: &Client, job: JobId, plan: &Plan, path: &Path) -> Result<()> {
    let pool = pool_slots(client)?;
    let pool: Vec<_> = pool.iter().collect();
    let kind =
        |step: &Step| scarcest(&step.settings.needs.iter().collect::<Vec<_>>(), &pool).map(str::to_owned);
    let kinds: Vec<String> = plan.steps.iter().map(|step| kind(step).unwrap_or_default()).collect();
    let (mut tasks, mut rows) = (Vec::new(), Vec::new());
    for result in client.results(job) {
        let result = result?;
        let (Some(start_s), Some(end_s)) = (result.started, result.finished) else { continue };
        let failed = if result.error.is_some() { " (failed)" } else { "" };
        let (name, kind) = (plan.task_name(result.task) + failed, kinds[plan.step_of(result.task)].clone());
        tasks.push(result.task);
        rows.push(GanttRow { name, kind, start_s, end_s, parents: Vec::new() });
    }
    ensure!(!rows.is_empty(), "no task of job {job} has run to its end, so there is nothing to draw");
    for (row, &task) in rows.iter_mut().zip(&tasks) {
        row.parents.extend(plan.parents(task).iter().filter_map(|parent| tasks.binary_search(parent).ok()));
    }
    std::fs::write(path, gantt_html(&plan.name, &rows))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// What earlier runs have left in this folder. Without it a workflow only starts from guesses.
pub fn earlier_times(folder: &Path) -> Times {
    let bytes = std::fs::read(folder.join(TIMES_FILE)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

/// Leaves what the root has learned for [`earlier_times`].
pub fn keep_times(client: &Client, folder: &Path) -> Result<()> {
    let Some(times) = client.ask_policy(Times::TOPIC)? else { return Ok(()) };
    let file = tempfile::NamedTempFile::new_in(folder)?;
    std::fs::write(&file, times.to_string())?;
    file.persist(folder.join(TIMES_FILE))?;
    Ok(())
}
