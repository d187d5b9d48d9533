//! What `sim dag` prints.

use sapwood_protocol::text::printable;
use sapwood_protocol::units::{show_number, show_seconds};
use sapwood_report::table;
use sapwood_schedulers::dag::Policy;
use serde::Serialize;
use std::fmt;

const PATH_SHOWN_MAX: usize = 8;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Report {
    Single(Single),
    Averages(Averages),
}

#[derive(Serialize)]
pub struct Single {
    pub tasks: usize,
    pub edges: usize,
    pub levels: u32,
    pub slots: String,
    pub total_runtime_s: f64,
    pub critical_path_s: f64,
    pub critical_path: Vec<String>,
    pub critical_path_with_transfers_s: Option<f64>,
    pub granularity: Option<f64>,
    pub weak_granularity: Option<f64>,
    pub ccr: Option<f64>,
    pub lower_bound_s: f64,
    pub runs: Vec<Run>,
}

#[derive(Serialize)]
pub struct Run {
    pub policy: Policy,
    pub makespan_s: f64,
    pub ratio: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Vec<Row>>,
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<u32>,
    pub start_s: f64,
    pub end_s: f64,
    pub top_level_s: f64,
    pub bottom_level_s: f64,
}

/// Means over many jobs.
#[derive(Serialize)]
pub struct Averages {
    pub jobs: u32,
    pub tasks: usize,
    pub lower_bound_s: f64,
    pub runs: Vec<Mean>,
}

#[derive(Serialize)]
pub struct Mean {
    pub policy: Policy,
    pub makespan_s: f64,
    pub ratio: f64,
    pub max_ratio: f64,
}

fn cells(policy: Policy, makespan_s: f64, ratios: &[f64]) -> Vec<String> {
    let ratios = ratios.iter().map(|ratio| format!("{ratio:.3}"));
    [policy.to_string(), show_seconds(makespan_s)].into_iter().chain(ratios).collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Report::Single(single) => single.fmt(f),
            Report::Averages(Averages { jobs, tasks, lower_bound_s, runs }) => {
                writeln!(
                    f,
                    "{jobs} jobs; on average {tasks} tasks and a lower bound of {}\n",
                    show_seconds(*lower_bound_s)
                )?;
                let rows: Vec<_> = runs
                    .iter()
                    .map(|run| cells(run.policy, run.makespan_s, &[run.ratio, run.max_ratio]))
                    .collect();
                f.write_str(&table(&["policy", "mean makespan", "mean over bound", "worst"], &rows))
            }
        }
    }
}

impl fmt::Display for Single {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Single { tasks, edges, levels, slots, .. } = self;
        writeln!(f, "{tasks} tasks, {edges} edges and {levels} levels, on {slots}")?;
        writeln!(f, "total runtime  {}", show_seconds(self.total_runtime_s))?;
        let mut path: Vec<_> =
            self.critical_path.iter().take(PATH_SHOWN_MAX).map(|name| printable(name)).collect();
        if let more @ 1.. = self.critical_path.len() - path.len() {
            path.push(format!("{more} more").into());
        }
        writeln!(f, "critical path  {}: {}", show_seconds(self.critical_path_s), path.join(" -> "))?;
        if let Some(seconds) = self.critical_path_with_transfers_s {
            let [ccr, strong, weak] = [self.ccr, self.granularity, self.weak_granularity]
                .map(|ratio| ratio.map_or("-".to_owned(), show_number));
            let path = show_seconds(seconds);
            writeln!(
                f,
                "transfers      CCR {ccr}, granularity {strong} (weak {weak}), critical path {path}"
            )?;
        }
        writeln!(f, "lower bound    {}\n", show_seconds(self.lower_bound_s))?;
        let rows: Vec<_> =
            self.runs.iter().map(|run| cells(run.policy, run.makespan_s, &[run.ratio])).collect();
        f.write_str(&table(&["policy", "makespan", "over bound"], &rows))?;
        for (policy, schedule) in
            self.runs.iter().filter_map(|run| Some((run.policy, run.schedule.as_ref()?)))
        {
            let line = |row: &Row| {
                let times = [row.start_s, row.end_s, row.top_level_s, row.bottom_level_s]
                    .map(|time| format!("{time:.3}"));
                let name = row.id.as_ref().map_or(row.name.clone(), |id| format!("{} ({id})", row.name));
                let kind = row.slot.map_or(row.kind.clone(), |slot| format!("{} {slot}", row.kind));
                [name, kind].into_iter().chain(times).collect()
            };
            let header = ["task", "kind", "start s", "end s", "top level s", "bottom level s"];
            write!(f, "\n{policy}\n{}", table(&header, &schedule.iter().map(line).collect::<Vec<_>>()))?;
        }
        Ok(())
    }
}
