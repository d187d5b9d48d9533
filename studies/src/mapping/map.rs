//! Runs mapping policies on one matrix.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rand::SeedableRng;
use rand::rngs::StdRng;
use sapwood_report::table;
use sapwood_schedulers::mapping::{
    Cvb, Distribution, Heuristic, MEASURE_NAMES, Measures, Policy, Search, lower_bound,
};
use serde::Serialize;

use super::read::{Named, read_matrix};
use super::tree::load_tree;
use crate::arguments::{NameList, within};

#[derive(Debug, clap::Args)]
pub struct MapArgs {
    /// A row for each task and a column for each machine (CSV), or one time a line; - is stdin
    #[arg(required_unless_present = "generate", conflicts_with_all = ["generate", "tasks", "task_cov", "machine_cov"])]
    matrix: Option<PathBuf>,
    /// How many machines, for a file that does not show it, or for --generate (8)
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    machines: Option<u32>,
    /// Comma list of min-min, max-min, sufferage, mct, kpb, tree and auto, or all
    #[arg(long, default_value = "all")]
    policy: NameList<Policy>,
    /// How long each machine is still busy, as a comma list in the matrix's unit
    #[arg(long, value_name = "TIMES", value_delimiter = ',')]
    ready: Vec<f64>,
    /// Also list each task's machine
    #[arg(long)]
    assignment: bool,
    /// Moves and swaps that auto may try
    #[arg(long, value_name = "N", default_value_t = Search::default().steps)]
    steps: u64,
    /// A tree from `sim map-tree`, in place of the built-in one
    #[arg(long, value_name = "FILE")]
    tree: Option<PathBuf>,
    /// Make a random matrix with mean 500, by the CVB method
    #[arg(long, value_name = "DISTRIBUTION", ignore_case = true)]
    generate: Option<Distribution>,
    /// Tasks to generate
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = clap::value_parser!(u32).range(1..))]
    tasks: u32,
    /// Coefficient of variation between generated tasks
    #[arg(long, value_name = "COV", default_value_t = 0.6, value_parser = within(0.0, 10.0))]
    task_cov: f64,
    /// Coefficient of variation between generated machines
    #[arg(long, value_name = "COV", default_value_t = 0.6, value_parser = within(0.0, 10.0))]
    machine_cov: f64,
    /// For auto and --generate
    #[arg(long, default_value_t = Search::default().seed)]
    seed: u64,
}

#[derive(Serialize)]
pub(super) struct MapReport {
    tasks: usize,
    machines: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    task_names: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    machine_names: Vec<String>,
    measures: Measures,
    lower_bound: f64,
    runs: Vec<Run>,
    #[serde(skip)]
    list_tasks: bool,
}

#[derive(Serialize)]
struct Run {
    policy: Policy,
    #[serde(skip_serializing_if = "Option::is_none")]
    picked: Option<Heuristic>,
    makespan: f64,
    assignment: Vec<usize>,
}

impl MapArgs {
    fn load(&self) -> Result<Named> {
        let machines = self.machines.map(|count| count as usize);
        let Some(distribution) = self.generate else {
            return read_matrix(self.matrix.as_deref().context("give a matrix or --generate")?, machines);
        };
        let (tasks, machines) = (self.tasks as usize, machines.unwrap_or(8));
        let MapArgs { task_cov, machine_cov, .. } = *self;
        let cvb = Cvb { distribution, tasks, machines, mean: 500.0, task_cov, machine_cov };
        let matrix = cvb.generate(&mut StdRng::seed_from_u64(self.seed))?;
        Ok(Named { matrix, tasks: Vec::new(), machines: Vec::new() })
    }

    pub(super) fn report(self) -> Result<MapReport> {
        let tree = load_tree(self.tree.as_deref())?;
        let Named { mut matrix, tasks, machines } = self.load()?;
        if !self.ready.is_empty() {
            matrix = matrix.with_ready(self.ready).context("--ready")?;
        }
        let measures = Measures::of(&matrix);
        let run = |&policy: &Policy| {
            let mapping = policy.map_with(&matrix, &tree, Search { steps: self.steps, seed: self.seed });
            let picked = (policy == Policy::Tree).then(|| tree.pick(&measures));
            Run { policy, picked, makespan: mapping.makespan, assignment: mapping.assignment }
        };
        Ok(MapReport {
            tasks: matrix.tasks(),
            machines: matrix.machines(),
            task_names: tasks,
            machine_names: machines,
            measures,
            lower_bound: lower_bound(&matrix),
            runs: self.policy.0.iter().map(run).collect(),
            list_tasks: self.assignment,
        })
    }
}

impl fmt::Display for MapReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let MapReport { tasks, machines, lower_bound, .. } = *self;
        writeln!(out, "{tasks} tasks on {machines} machines; no mapping ends before {lower_bound:.3}")?;
        let measures = MEASURE_NAMES.iter().zip(self.measures.values());
        let measures: Vec<String> = measures.map(|(name, value)| format!("{name} {value:.3}")).collect();
        writeln!(out, "{}\n", measures.join("  "))?;
        let summary = |run: &Run| {
            let picked = run.picked.map_or(String::new(), |picked| format!(" ({})", picked.name()));
            let over = (run.makespan / lower_bound - 1.0).max(0.0) * 100.0;
            vec![format!("{}{picked}", run.policy), format!("{:.3}", run.makespan), format!("{over:.2}%")]
        };
        let rows: Vec<_> = self.runs.iter().map(summary).collect();
        write!(out, "{}", table(&["policy", "makespan", "over bound"], &rows))?;
        if !self.list_tasks {
            return Ok(());
        }
        let name = |names: &[String], at: usize| names.get(at).cloned().unwrap_or_else(|| at.to_string());
        let row = |task: usize| {
            let places = self.runs.iter().map(|run| name(&self.machine_names, run.assignment[task]));
            std::iter::once(name(&self.task_names, task)).chain(places).collect()
        };
        let policies: Vec<String> = self.runs.iter().map(|run| run.policy.to_string()).collect();
        let header: Vec<&str> = std::iter::once("task").chain(policies.iter().map(String::as_str)).collect();
        write!(out, "\n{}", table(&header, &(0..tasks).map(row).collect::<Vec<_>>()))
    }
}
