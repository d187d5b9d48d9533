//! What `top` shows, and what its keys do.

use super::lines::job_lines;
use super::pane::Pane;
use crate::commands::tree;
use crate::exit::Exit;
use crate::watch::snapshot::Snapshot;
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Sparkline, Wrap};
use sapwood_protocol::text::printable;
use sapwood_report::table;
use sapwood_root::api::{JobView, NodeView};
use std::collections::VecDeque;

const HISTORY_MAX: usize = 512;
const FILTER_MAX: usize = 100;
const SUMMARY_LINES_MAX: u16 = 4;
/// The latest, above the keys.
const LOST_MAX: usize = 3;
const KEYS: &str = "q quit   arrows, PgUp, PgDn scroll   Tab jobs or nodes   s sort   / find nodes";

/// A name, and a key that puts the least first. The first leaves the tree as it is.
type Order = (&'static str, fn(&NodeView) -> f64);
const ORDERS: [Order; 5] = [
    ("as a tree", |_| 0.0),
    ("most running first", |node| -f64::from(tree::running(node))),
    ("most done first", |node| -(node.done as f64)),
    ("slowest link first", |node| node.bandwidth_bit_s.unwrap_or(f64::INFINITY)),
    ("in trouble first", |node| {
        -f64::from(4 * u8::from(node.silent) + 2 * u8::from(node.trouble.is_some()) + u8::from(node.draining))
    }),
];

fn job_style(job: &JobView) -> Style {
    match job {
        JobView { failed: 1.., .. } => Style::new().red(),
        JobView { stuck: true, .. } => Style::new().yellow(),
        _ if job.state.is_final() => Style::new().dim(),
        _ => Style::new(),
    }
}

fn node_style(node: &NodeView) -> Style {
    match node {
        NodeView { trouble: Some(_), .. } | NodeView { silent: true, .. } => Style::new().red(),
        NodeView { draining: true, .. } => Style::new().yellow(),
        _ => Style::new(),
    }
}

/// The lines that a text takes when it is wrapped between words.
fn wrapped_height(text: &str, width: u16) -> u16 {
    let add = |(lines, used): (u16, usize), word: &str| match used + word.chars().count() {
        end if end > width.into() => (SUMMARY_LINES_MAX.min(lines + 1), word.chars().count() + 1),
        end => (lines, end + 1),
    };
    text.split(' ').fold((1, 0), add).0
}

#[derive(Default)]
pub struct Screen {
    /// Shown in place of the keys.
    pub alarm: Option<String>,
    snapshot: Snapshot,
    /// Thousandths of the bound, the latest last.
    history: VecDeque<u64>,
    jobs: Pane,
    nodes: Pane,
    is_on_jobs: bool,
    order: usize,
    filter: String,
    is_typing: bool,
}

impl Screen {
    pub fn new(snapshot: Snapshot) -> Screen {
        let mut screen = Screen::default();
        screen.update(snapshot);
        screen
    }

    pub fn update(&mut self, snapshot: Snapshot) {
        if self.history.len() == HISTORY_MAX {
            self.history.pop_front();
        }
        self.history.push_back((snapshot.share_of_bound().unwrap_or(0.0) * 1000.0) as u64);
        self.jobs.fill(job_lines(&snapshot).into_iter(), snapshot.jobs.iter().map(job_style));
        self.snapshot = snapshot;
        self.list_nodes();
    }

    fn list_nodes(&mut self) {
        let (filter, key) = (self.filter.to_lowercase(), ORDERS[self.order].1);
        let is_wanted = |(node, row): &(&NodeView, Vec<String>)| {
            row.iter().chain(&node.tags).any(|text| text.to_lowercase().contains(&filter))
        };
        let all = self.snapshot.tree.nodes.iter().map(|node| (node, tree::row(node)));
        let mut wanted: Vec<_> = all.filter(is_wanted).collect();
        wanted.sort_by(|a, b| key(a.0).total_cmp(&key(b.0)));
        if self.order > 0 || !filter.is_empty() {
            // Indents would suggest the wrong parents.
            wanted.iter_mut().for_each(|(_, row)| row[0] = row[0].trim_start().to_owned());
        }
        let (nodes, rows): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
        let text = table(&tree::HEADER, &rows);
        self.nodes.fill(text.lines().map(str::to_owned), nodes.into_iter().map(node_style));
    }

    /// Returns how to exit, if the key says to.
    pub fn press(&mut self, key: KeyEvent) -> Option<Exit> {
        let before = (self.order, self.filter.len());
        match (key.code, self.is_typing) {
            (KeyCode::Char('c'), _) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Some(Exit::Interrupted);
            }
            (KeyCode::Esc, _) => (self.filter, self.is_typing) = (String::new(), false),
            (KeyCode::Enter, true) => self.is_typing = false,
            (KeyCode::Backspace, true) => _ = self.filter.pop(),
            (KeyCode::Char(letter), true) => self.filter.extend((before.1 < FILTER_MAX).then_some(letter)),
            (KeyCode::Char('q'), _) => return Some(Exit::Success),
            (KeyCode::Char('/'), _) => (self.is_typing, self.is_on_jobs) = (true, false),
            (KeyCode::Char('s'), _) => self.order = (self.order + 1) % ORDERS.len(),
            (KeyCode::Tab | KeyCode::BackTab, _) => self.is_on_jobs = !self.is_on_jobs,
            (code, _) if self.is_on_jobs => self.jobs.scroll(code),
            (code, _) => self.nodes.scroll(code),
        }
        if before != (self.order, self.filter.len()) {
            self.nodes.scroll_to_top();
            self.list_nodes();
        }
        None
    }

    fn draw_history(&self, frame: &mut Frame, area: Rect) {
        let label = match self.snapshot.share_of_bound() {
            Some(share) => format!("{:3.0}% of the bound ", share * 100.0),
            None => return,
        };
        let [left, right] =
            Layout::horizontal([Constraint::Length(label.len() as u16), Constraint::Fill(1)]).areas(area);
        let shown = self.history.iter().skip(self.history.len().saturating_sub(right.width.into()));
        frame.render_widget(Line::from(label), left);
        frame.render_widget(Sparkline::default().data(shown).max(1000).green(), right);
    }

    fn lost_lines(&self) -> Vec<Line<'static>> {
        let rows: Vec<_> = self.snapshot.tree.lost.iter().take(LOST_MAX).map(tree::lost_row).collect();
        let text = if rows.is_empty() { String::new() } else { table(&tree::LOST_HEADER, &rows) };
        text.lines().map(|line| Line::from(line.to_owned())).collect()
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let (area, summary) = (frame.area(), tree::summary(&self.snapshot.tree));
        let (counts, lost_lines) = (self.snapshot.totals(), self.lost_lines());
        let [summary_height, totals_height] =
            [&summary, &counts].map(|text| wrapped_height(text, area.width));
        let lost_height = lost_lines.len() as u16;
        let height = area.height.saturating_sub(summary_height + totals_height + lost_height + 2);
        let wanted = |pane: &Pane| pane.full_height().min(height.into()) as u16;
        let jobs_share = if self.is_on_jobs { height - height / 3 } else { height / 3 };
        let jobs_height = wanted(&self.jobs).min(jobs_share.max(height - wanted(&self.nodes)));
        let heights = [summary_height, 1, totals_height, jobs_height, height - jobs_height, lost_height, 1];
        let [top, history, totals, jobs, nodes, lost, bottom] = Layout::vertical(heights).areas(area);

        frame.render_widget(Paragraph::new(summary).wrap(Wrap { trim: true }).bold(), top);
        self.draw_history(frame, history);
        frame.render_widget(Paragraph::new(counts).wrap(Wrap { trim: true }), totals);
        frame.render_widget(Paragraph::new(lost_lines).red(), lost);
        let left_out = match self.snapshot.jobs_left_out {
            0 => String::new(),
            more => format!(", and {more} more in `sapwood jobs`"),
        };
        self.jobs.draw(frame, jobs, ["jobs", &left_out], self.is_on_jobs);
        let filter = printable(&self.filter);
        let with = if filter.is_empty() { String::new() } else { format!(" with `{filter}`") };
        self.nodes.draw(
            frame,
            nodes,
            ["nodes", &format!("{with}, {}", ORDERS[self.order].0)],
            !self.is_on_jobs,
        );
        let last_line = match &self.alarm {
            _ if self.is_typing => Line::from(format!("find: {filter}_   Enter keeps, Esc clears")),
            Some(alarm) => Line::from(printable(alarm)).red().bold(),
            None => Line::from(KEYS).dim(),
        };
        frame.render_widget(last_line, bottom);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ratatui::{Terminal, backend::TestBackend};
    use sapwood_root::api::{LostNode, TreeView};

    fn pool(nodes: u64) -> Snapshot {
        let node = |at| NodeView { name: format!("n{at:03}"), done: at % 400, ..NodeView::default() };
        let nodes = (0..nodes).map(node).collect();
        let tree = TreeView {
            rate: 9.0,
            bound: Some(12.0),
            bottleneck: Some("the link to x".into()),
            nodes,
            ..TreeView::default()
        };
        Snapshot::new(tree, vec![JobView { job: 1, name: "a\x1b[2J\nb".into(), ..JobView::default() }])
    }

    fn look(screen: &mut Screen, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| screen.draw(frame)).unwrap();
        // The backend cannot print a screen without columns.
        if width == 0 { String::new() } else { terminal.backend().to_string() }
    }

    #[track_caller]
    fn check(screen: &mut Screen, keys: &str, shown: &[&str], hidden: &str) {
        keys.chars().for_each(|key| assert_eq!(screen.press(KeyCode::Char(key).into()), None));
        let text = look(screen, 80, 24);
        assert!(shown.iter().all(|part| text.contains(part)) && !text.contains(hidden), "{text}");
    }

    #[test]
    fn five_hundred_nodes_can_be_scrolled_sorted_and_searched() {
        let screen = &mut Screen::new(pool(500));
        check(screen, "", &["75% of the bound", "the link to x", r"a\u{1b}[2J\nb", "n000", "n014"], "n015");
        check(screen, " ", &["nodes 16-30 of 500", "n015"], "n014");
        check(screen, "Gjj", &["nodes 486-500 of 500", "n499", "received"], "n484");
        check(screen, "ss", &["most done first", "n399"], "n499");
        check(screen, "/N49", &["of 10 with `N49`", "n490"], "n399");
        check(screen, "q", &["nodes 0-0 of 0"], "n490");
        screen.press(KeyCode::Esc.into());
        assert_eq!(screen.press(KeyCode::Char('q').into()), Some(Exit::Success));
    }

    #[test]
    fn lost_nodes_long_names_and_a_long_summary_fit_a_small_screen() {
        let mut tree = pool(500).tree;
        tree.lost = vec![LostNode { name: "gone".into(), for_s: 12.0, ..LostNode::default() }];
        (tree.caveat, tree.nodes[0].silent) = (Some("many words ".repeat(14)), true);
        let job = JobView { name: format!("{}-end", "x".repeat(200)), ..JobView::default() };
        let shown = ["1 of them silent, 1 lost", "gone", "12 s ago", "link to x", "x-end  waiting"];
        check(&mut Screen::new(Snapshot::new(tree, vec![job])), "", &shown, "n499");
    }

    #[test]
    fn the_pool_and_the_terminal_may_shrink() {
        let screen = &mut Screen::new(pool(500));
        check(screen, "G", &["n499"], "n000");
        screen.update(pool(3));
        for (width, height) in [(1, 0), (1, 1), (10, 5), (200, 6)] {
            look(screen, width, height);
        }
        check(screen, "", &["nodes 1-3 of 3", "n000"], "n499");
    }
}
