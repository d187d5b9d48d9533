//! A Gantt chart for each kind, as one HTML page that loads nothing.

use sapwood_protocol::text::printable;
use sapwood_protocol::units::show_seconds;
use sapwood_report::escape_html;
use sapwood_schedulers::dag::{Graph, Task, free_transfer};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

/// With more tasks than this, neighbours in a lane are drawn as one bar, so that a browser can still open the page.
const BARS_MAX: usize = 10_000;
const LANES_MAX: usize = 200;
const LISTED_MAX: usize = 500;
const STYLE: &str = "
:root { color-scheme: light dark; --bar: #7ba7d1; --critical: #b3400c; --rule: #8884 }
body { font: 15px/1.4 system-ui, sans-serif; margin: 2em auto; padding: 0 1em; max-width: 75em }
h1 { font-size: 1.4em; overflow-wrap: anywhere } h2 { font-size: 1.1em; margin: 1.4em 0 .3em }
h2 small { font-weight: normal; margin-left: .6em }
svg { width: 100%; overflow: visible } svg svg { overflow: hidden; width: auto }
rect { fill: var(--bar); stroke: Canvas; stroke-width: .4 } rect:hover { opacity: .6 }
rect.critical { fill: var(--critical) } .critical text { fill: #fff }
line { stroke: var(--rule) } text { fill: #111; font-size: 11px; pointer-events: none } text.time { fill: CanvasText }
b { color: #fff; background: var(--critical); padding: 0 .3em }
table { border-collapse: collapse } td, th { padding: .2em .8em; text-align: left; border-bottom: 1px solid var(--rule) }
";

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

impl GanttRow {
    fn seconds(&self) -> f64 {
        (self.end_s - self.start_s).max(0.0)
    }
}

/// The critical path is the chain of rows whose durations add up to most. Rows whose times are not finite are left out.
pub fn gantt_html(title: &str, rows: &[GanttRow]) -> String {
    let is_timed = |row: &GanttRow| row.start_s.is_finite() && row.end_s.is_finite();
    let timed = || rows.iter().enumerate().filter(|(_, row)| is_timed(row));
    let origin = timed().map(|(_, row)| row.start_s).fold(f64::INFINITY, f64::min);
    let span = timed().map(|(_, row)| row.end_s - origin).fold(0.0, f64::max);
    let (length, mut path) = critical_path(rows);
    path.retain(|&at| is_timed(&rows[at]));
    let mut chart = Chart { rows, critical: vec![false; rows.len()], origin, span: span.max(1e-6) };
    path.iter().for_each(|&at| chart.critical[at] = true);
    let mut by_kind: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    timed().for_each(|(at, row)| by_kind.entry(&row.kind).or_default().push(at));
    let panels: String = by_kind.into_iter().map(|(kind, members)| chart.panel(kind, members)).collect();

    let (mut listed, mut ready) = (String::new(), origin);
    for row in path.iter().take(LISTED_MAX).map(|&at| &rows[at]) {
        let [start, waited, ran] =
            [row.start_s - origin, (row.start_s - ready).max(0.0), row.seconds()].map(show_seconds);
        listed +=
            &format!("<tr><td>{}<td>{}<td>{start}<td>{waited}<td>{ran}\n", html(&row.name), html(&row.kind));
        ready = row.end_s;
    }
    if path.len() > LISTED_MAX {
        listed += &format!("<tr><td colspan=5>and {} more\n", path.len() - LISTED_MAX);
    }
    let (title, count, span, length) =
        (html(title), timed().count(), show_seconds(span), show_seconds(length));
    format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\n\
         <title>{title}</title><style>{STYLE}</style>\n<h1>{title}</h1>\n\
         <p>{count} tasks in {span}. The <b>critical path</b> takes {length}. Point at a bar for its task.</p>\n{panels}\
         <h2>Critical path</h2>\n<table><tr><th>Task<th>Kind<th>Start<th>Gap before<th>Ran\n{listed}</table></html>\n"
    )
}

fn html(text: &str) -> String {
    escape_html(&printable(text))
}

/// Rows that form a cycle have none.
fn critical_path(rows: &[GanttRow]) -> (f64, Vec<usize>) {
    let seconds = |row: &GanttRow| Some(row.seconds()).filter(|seconds| seconds.is_finite()).unwrap_or(0.0);
    let tasks = rows.iter().map(|row| Task { class: 0, seconds: seconds(row) }).collect();
    let edges = rows.iter().zip(0..).flat_map(|(row, child)| {
        row.parents.iter().filter(|&&parent| parent < rows.len()).map(move |&parent| (parent as u32, child))
    });
    let graph = Graph::new(&[], &[vec![("", 1)]], tasks, edges.collect());
    let (length, path) = graph.map(|graph| graph.critical_path(free_transfer)).unwrap_or_default();
    (length, path.into_iter().map(|task| task as usize).collect())
}

struct Chart<'a> {
    rows: &'a [GanttRow],
    critical: Vec<bool>,
    origin: f64,
    span: f64,
}

struct Bar {
    /// The row of its first task.
    row: usize,
    count: usize,
    end_s: f64,
}

impl Chart<'_> {
    fn panel(&self, kind: &str, mut members: Vec<usize>) -> String {
        let times = |at: usize| (self.rows[at].start_s, self.rows[at].end_s);
        members.sort_by(|&a, &b| times(a).0.total_cmp(&times(b).0).then(times(a).1.total_cmp(&times(b).1)));
        let (lanes, at_once) = self.lanes(&members);
        let busy: f64 = members.iter().map(|&at| self.rows[at].seconds()).sum();
        let lane_height = (400 / lanes.len()).clamp(2, 20);
        let height = lanes.len() * lane_height;
        let (mut plain, mut marked) = (String::new(), String::new());
        for (lane, bars) in lanes.iter().enumerate() {
            for bar in bars {
                let layer = if self.critical[bar.row] { &mut marked } else { &mut plain };
                *layer += &self.draw(bar, lane * lane_height, lane_height);
            }
        }
        format!(
            "<h2>{kind}<small>{} tasks, up to {at_once} at once, busy {:.0}% of the time</small></h2>\n\
             <svg height={} role=img aria-label='Tasks of kind {kind} over time'>{}\n{plain}{marked}</svg>\n",
            members.len(),
            100.0 * busy / self.span / at_once as f64,
            height + 20,
            self.axis(height),
            kind = html(kind),
        )
    }

    /// Puts each task in the lowest lane that is free. Also gives how many lanes that takes before any are folded.
    fn lanes(&self, by_start: &[usize]) -> (Vec<Vec<Bar>>, usize) {
        let (mut busy, mut free) = (BinaryHeap::new(), BinaryHeap::new());
        let (mut lanes, mut at_once) = (Vec::<Vec<Bar>>::new(), 0);
        // Offsets from the origin are never negative, so their bits sort as they do.
        let key = |time: f64| (time - self.origin).abs().to_bits();
        for &at in by_start {
            let row = &self.rows[at];
            while let Some(&Reverse((_, lane))) =
                busy.peek().filter(|Reverse((end, _))| *end <= key(row.start_s))
            {
                busy.pop();
                free.push(Reverse(lane));
            }
            let lane = free.pop().map_or(at_once, |Reverse(lane)| lane);
            at_once = at_once.max(lane + 1);
            busy.push(Reverse((key(row.end_s), lane)));
            lanes.resize_with(at_once.min(LANES_MAX), Vec::new);
            let bars = &mut lanes[lane % LANES_MAX];
            let joins = |bar: &&mut Bar| {
                self.rows.len() > BARS_MAX
                    && self.critical[bar.row] == self.critical[at]
                    && row.start_s - bar.end_s < self.span / 1000.0
            };
            match bars.last_mut().filter(joins) {
                Some(bar) => (bar.count, bar.end_s) = (bar.count + 1, bar.end_s.max(row.end_s)),
                None => bars.push(Bar { row: at, count: 1, end_s: row.end_s }),
            }
        }
        (lanes, at_once)
    }

    fn draw(&self, bar: &Bar, top: usize, height: usize) -> String {
        let row = &self.rows[bar.row];
        let (start, seconds) = (row.start_s - self.origin, (bar.end_s - row.start_s).max(0.0));
        let narrowest = if self.critical[bar.row] { 0.25 } else { 0.08 };
        let (left, width) = (100.0 * start / self.span, (100.0 * seconds / self.span).max(narrowest));
        let more = if bar.count > 1 { format!(" and {} more", bar.count - 1) } else { String::new() };
        let name = html(&row.name) + &more;
        let class = if self.critical[bar.row] { " class=critical" } else { "" };
        let frame = format!("{class} x='{left:.3}%' y={top} width='{width:.3}%' height={height}");
        let label = match height >= 14 && width >= 2.5 {
            true => format!("<svg{frame}><text x=3 y={}>{name}</text></svg>", height / 2 + 4),
            false => String::new(),
        };
        let (start, seconds) = (show_seconds(start), show_seconds(seconds));
        format!("<rect{frame}><title>{name}: {seconds}, from {start}</title></rect>{label}\n")
    }

    /// Rules at round times in the unit that labels them.
    fn axis(&self, height: usize) -> String {
        let rough = self.span / 8.0;
        let unit = [86_400.0, 3600.0, 60.0].into_iter().find(|&unit| rough >= unit).unwrap_or(1.0);
        let decade = unit * 10f64.powf((rough / unit).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|times| times * decade)
            .find(|&step| step >= rough)
            .unwrap_or(10.0 * decade);
        let rule = |time: f64| {
            let (left, label) =
                (100.0 * time / self.span, if time > 0.0 { show_seconds(time) } else { "0".to_owned() });
            format!(
                "<line x1='{left:.3}%' x2='{left:.3}%' y2={height}></line>\
                 <text class=time x='{left:.3}%' y={} text-anchor=middle>{label}</text>",
                height + 14
            )
        };
        (0..=8).map(|count| f64::from(count) * step).filter(|&time| time <= self.span).map(rule).collect()
    }
}
