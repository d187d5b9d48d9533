//! A Gantt chart for each kind of task, and the critical path.

use super::table::Table;
use crate::chart::axis::time_ticks;
use crate::chart::lanes::{GanttTask, Panel};
use crate::filters;
use askama::Template;
use sapwood_protocol::units::show_seconds;
use std::collections::BTreeMap;

/// With more tasks than this, neighbours in a lane are drawn as one bar, so that a browser can still open the page.
const BARS_MAX: usize = 10_000;
const LISTED_MAX: usize = 500;

#[derive(Template)]
#[template(path = "gantt.html")]
pub struct GanttPage<'a> {
    title: &'a str,
    /// Sentences that say why the chart is not the whole job, and what held the job up.
    pub shortfall: Option<&'a str>,
    pub limit: Option<&'a str>,
    tasks: usize,
    span_s: f64,
    /// Each a place in percent of the width, and its label.
    ticks: Vec<(f64, String)>,
    panels: Vec<Panel<'a>>,
    path_s: f64,
    path: Table,
    path_left_out: usize,
}

impl<'a> GanttPage<'a> {
    /// `path` is the critical path in order, and takes `path_s`.
    pub fn new(title: &'a str, tasks: &'a [GanttTask], path: &[GanttTask], path_s: f64) -> GanttPage<'a> {
        let span_s = tasks.iter().map(|task| task.end_s).fold(0.0, f64::max);
        let (drawn_s, joins) = (span_s.max(1e-6), tasks.len() > BARS_MAX);
        let mut by_kind: BTreeMap<&str, Vec<&GanttTask>> = BTreeMap::new();
        tasks.iter().for_each(|task| by_kind.entry(task.kind).or_default().push(task));
        let mut ready_s = 0.0;
        let row = |task: &GanttTask| {
            let gap_s = task.start_s - std::mem::replace(&mut ready_s, task.end_s);
            let times = [task.start_s, gap_s.max(0.0), task.seconds()].map(show_seconds);
            [task.name, task.kind].map(str::to_owned).into_iter().chain(times).collect()
        };
        let header = ["Task", "Kind", "Start", "Gap before", "Ran"];
        GanttPage {
            title,
            shortfall: None,
            limit: None,
            tasks: tasks.len(),
            span_s,
            ticks: time_ticks(drawn_s).map(|(at, label)| (100.0 * at / drawn_s, label)).collect(),
            panels: by_kind
                .into_iter()
                .map(|(kind, tasks)| Panel::new(kind, tasks, drawn_s, joins))
                .collect(),
            path_s,
            path: Table::new(&header, header.len(), path.iter().take(LISTED_MAX).map(row)),
            path_left_out: path.len().saturating_sub(LISTED_MAX),
        }
    }
}
