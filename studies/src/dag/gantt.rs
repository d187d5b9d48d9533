//! The tasks of a workflow that ran, as a page with their critical path.

use sapwood_report::chart::GanttTask;
use sapwood_report::page::GanttPage;
use sapwood_schedulers::dag::{Graph, Task, free_transfer};

/// A task that ran. Times are seconds from any origin.
#[derive(Clone, Debug, PartialEq)]
pub struct GanttRow {
    pub name: String,
    pub kind: String,
    pub start_s: f64,
    pub end_s: f64,
    /// Indexes of other rows.
    pub parents: Vec<usize>,
}

/// The critical path is the chain of rows whose durations add up to most. Rows whose times are not finite are left out.
pub fn gantt_html(title: &str, rows: &[GanttRow]) -> String {
    gantt_html_with(title, rows, None, None)
}

/// With a sentence on what the rows leave out, and one on what held them up.
pub fn gantt_html_with(
    title: &str,
    rows: &[GanttRow],
    shortfall: Option<&str>,
    limit: Option<&str>,
) -> String {
    let is_timed = |&at: &usize| rows[at].start_s.is_finite() && rows[at].end_s.is_finite();
    let timed = || (0..rows.len()).filter(is_timed);
    let origin = timed().map(|at| rows[at].start_s).fold(f64::INFINITY, f64::min);
    let (path_s, path) = critical_path(rows);
    let mut is_critical = vec![false; rows.len()];
    path.iter().for_each(|&at| is_critical[at] = true);
    let task = |at: usize| {
        let GanttRow { name, kind, start_s, end_s, .. } = &rows[at];
        GanttTask {
            name,
            kind,
            start_s: start_s - origin,
            end_s: end_s - origin,
            is_critical: is_critical[at],
        }
    };
    let tasks: Vec<_> = timed().map(task).collect();
    let path: Vec<_> = path.into_iter().filter(is_timed).map(task).collect();
    let mut page = GanttPage::new(title, &tasks, &path, path_s);
    (page.shortfall, page.limit) = (shortfall, limit);
    page.to_string()
}

/// Its length, and its rows in order. Rows that form a cycle have none.
pub fn critical_path(rows: &[GanttRow]) -> (f64, Vec<usize>) {
    let seconds = |row: &GanttRow| {
        Some((row.end_s - row.start_s).max(0.0)).filter(|seconds| seconds.is_finite()).unwrap_or(0.0)
    };
    let tasks = rows.iter().map(|row| Task { class: 0, seconds: seconds(row) }).collect();
    let edges = rows.iter().zip(0..).flat_map(|(row, child)| {
        row.parents.iter().filter(|&&parent| parent < rows.len()).map(move |&parent| (parent as u32, child))
    });
    let graph = Graph::new(&[], &[vec![("", 1)]], tasks, edges.collect());
    let (length, path) = graph.map(|graph| graph.critical_path(free_transfer)).unwrap_or_default();
    (length, path.into_iter().map(|task| task as usize).collect())
}
