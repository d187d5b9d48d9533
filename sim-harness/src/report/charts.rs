//! The three pictures of the page, as SVG.

use super::{Run, Span};
use sapwood_protocol::bound::Limit;
use sapwood_protocol::port::Direction;
use sapwood_protocol::units::{show_bandwidth, show_number, show_seconds};
use sapwood_report::escape_html;

const WIDTH: f64 = 1000.0;
/// With more leaves than this, their labels would overlap.
const LABELLED_LEAVES_MAX: usize = 10;
const RATE_POINTS: usize = 200;
const TRANSFER_ROWS_MAX: usize = 30;
/// The sample is long enough for this many stretches on the busiest link.
const SPANS_IN_ROW: usize = 40;

fn svg(height: f64, label: &str, body: &str) -> String {
    format!("<svg viewBox='0 0 {WIDTH} {height:.0}' role='img' aria-label='{label}'>\n{body}</svg>")
}

fn text(x: f64, y: f64, anchor: &str, class: &str, words: &str) -> String {
    format!(
        "<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}' class='{class}'>{}</text>\n",
        escape_html(words)
    )
}

fn rect(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!("<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='var(--{colour})'/>\n")
}

fn line(points: impl IntoIterator<Item = (f64, f64)>, colour: &str, width: f64) -> String {
    let points: String = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
    format!("<polyline points='{points}' fill='none' stroke='var(--{colour})' stroke-width='{width:.1}'/>\n")
}

fn shortened(name: &str) -> String {
    if name.chars().count() <= 12 { name.to_owned() } else { name.chars().take(11).chain(['…']).collect() }
}

/// Round values from 0 to `most`.
fn ticks(most: f64) -> impl Iterator<Item = f64> {
    let power = 10f64.powf((most / 8.0).log10().floor());
    let step = [1.0, 2.0, 5.0, 10.0].map(|factor| factor * power).into_iter().find(|step| most / step <= 8.0);
    (0..=8).filter_map(move |count| Some(f64::from(count) * step?)).filter(move |&value| value <= most)
}

fn time_axis(seconds: f64, x: impl Fn(f64) -> f64, bottom: f64) -> String {
    let tick = |at: f64| {
        let label = if at > 0.0 { show_seconds(at) } else { "0".into() };
        line([(x(at), 0.0), (x(at), bottom + 4.0)], "rule", 1.0)
            + &text(x(at), bottom + 18.0, "middle", "", &label)
    };
    ticks(seconds).map(tick).collect()
}

pub(super) fn tree(run: &Run) -> String {
    let (tree, loads, rates) = (run.steady_tree(), run.loads(), run.rates());
    let (order, children, bound) = (tree.walk(), tree.children(), tree.bound());
    let shares = &bound.shares;
    let leaves: Vec<usize> = order.iter().map(|&(at, _)| at).filter(|&at| children[at].is_empty()).collect();
    let levels = order.iter().map(|&(_, depth)| depth).max().unwrap_or(0).max(1) as f64;
    let labelled = leaves.len() <= LABELLED_LEAVES_MAX && levels <= 12.0;
    let level_height =
        if labelled { (600.0 / levels).clamp(70.0, 130.0) } else { (480.0 / levels).min(120.0) };
    let mut places = vec![(0.0, 0.0); order.len()];
    for (rank, &leaf) in leaves.iter().enumerate() {
        places[leaf].0 = 10.0 + (WIDTH - 50.0) * (rank as f64 + 0.5) / leaves.len() as f64;
    }
    for &(at, depth) in order.iter().rev() {
        places[at].1 = 24.0 + depth as f64 * level_height;
        if let (Some(&first), Some(&last)) = (children[at].first(), children[at].last()) {
            places[at].0 = (places[first].0 + places[last].0) / 2.0;
        }
    }
    let (mut links, mut nodes) = (String::new(), String::new());
    for &(at, _) in &order {
        let (node, (x, y), limit) = (&tree.nodes[at], places[at], shares[at].limit);
        let mut link = String::new();
        if let Some(parent) = node.parent {
            let is_tightest = bound
                .tightest
                .is_some_and(|(limit, owner)| owner == if limit == Limit::Link { at } else { parent });
            let colour = match loads[at] > 0.002 {
                true if is_tightest => "red",
                true => "blue",
                false => "rule",
            };
            links += &line([places[parent], (x, y)], colour, 0.6 + 6.0 * loads[at].min(1.0));
            let speed = node.bytes_per_s.is_finite().then(|| show_bandwidth(node.bytes_per_s * 8.0));
            link = format!("{}, {:.0}%", speed.as_deref().unwrap_or("no limit"), loads[at] * 100.0);
        }
        let colour = match limit {
            Limit::Compute => "green",
            Limit::Link | Limit::Port | Limit::Uplink => "red",
            Limit::Upstream => "amber",
            Limit::Relay => "grey",
        };
        let figures = format!("{} of {}/s", show_number(rates[at]), show_number(shares[at].rate));
        let tip = escape_html(&format!("{}: {figures}, limit: {limit}\n{link}", node.name));
        let radius = if labelled { 8.0 } else { (500.0 / leaves.len() as f64).clamp(2.5, 7.0) };
        nodes += &format!(
            "<circle cx='{x:.1}' cy='{y:.1}' r='{radius:.1}' fill='var(--{colour})'><title>{tip}</title></circle>\n"
        );
        if labelled {
            let (x_text, y_text, anchor) =
                if children[at].is_empty() { (x, y + 24.0, "middle") } else { (x + 14.0, y - 3.0, "start") };
            nodes += &text(x_text, y_text, anchor, "name halo", &shortened(&node.name));
            nodes += &text(
                x_text,
                y_text + 15.0,
                anchor,
                "halo",
                if limit == Limit::Relay { "" } else { &figures },
            );
            nodes += &text(x, y - 22.0, "middle", "halo", &link);
        }
    }
    svg(levels * level_height + if labelled { 72.0 } else { 36.0 }, "The tree", &(links + &nodes))
}

pub(super) fn rate(run: &Run) -> String {
    let (left, bottom, tasks) = (50.0, 230.0, run.finishes.len());
    let (phases, makespan) = (run.phases(), run.makespan_s().max(1e-9));
    let reach = (tasks / 50).max(10);
    let point = |done: usize| {
        (run.time_of(done), run.rate_between(done.saturating_sub(reach), (done + reach).min(tasks)))
    };
    let points: Vec<(f64, f64)> =
        (1..=tasks).step_by(tasks.div_ceil(RATE_POINTS).max(1)).map(point).collect();
    let top = 1.25 * phases.iter().map(|phase| phase.bound).fold(run.rate(), f64::max).max(1e-9);
    let x = |seconds: f64| left + (WIDTH - left - 25.0) * seconds / makespan;
    let y = |rate: f64| bottom - (bottom - 8.0) * (rate / top).min(1.0);
    let (from, to) = run.steady_s();
    let mut body = rect(x(from), 0.0, x(to) - x(from), bottom, "band") + &time_axis(makespan, x, bottom);
    for value in ticks(top) {
        body += &line([(left, y(value)), (x(makespan), y(value))], "rule", 1.0);
        body += &text(left - 8.0, y(value) + 4.0, "end", "", &show_number(value));
    }
    body += &line(
        phases.iter().flat_map(|phase| [phase.from_s, phase.to_s].map(|at| (x(at), y(phase.bound)))),
        "ink",
        1.2,
    );
    body += &line(points.iter().map(|&(at, rate)| (x(at), y(rate))), "blue", 2.2);
    svg(bottom + 26.0, "Rate over time against the bound", &body)
}

pub(super) fn transfers(run: &Run) -> String {
    let (left, row_height, nodes) = (170.0, 20.0, &run.topology.nodes);
    let ((from, steady_to), loads) = (run.steady_s(), run.loads());
    let mut rows: Vec<Vec<&Span>> = vec![Vec::new(); nodes.len()];
    run.spans.iter().filter(|span| span.to_s > from).for_each(|span| rows[span.node].push(span));
    let to =
        rows.iter().filter_map(|row| row.get(SPANS_IN_ROW)).fold(steady_to, |to, span| to.min(span.from_s));
    let mut shown: Vec<usize> = (0..nodes.len()).filter(|&at| nodes[at].parent.is_some()).collect();
    shown.sort_by(|&a, &b| loads[b].total_cmp(&loads[a]));
    shown.truncate(TRANSFER_ROWS_MAX);
    shown.sort_by(|&a, &b| {
        nodes[a].parent.cmp(&nodes[b].parent).then(nodes[b].bytes_per_s.total_cmp(&nodes[a].bytes_per_s))
    });
    if to <= from || rows.iter().all(Vec::is_empty) {
        return "<p>No bytes moved in the steady stretch.</p>".into();
    }
    let x = |seconds: f64| left + (WIDTH - left - 25.0) * (seconds / (to - from)).clamp(0.0, 1.0);
    let bottom = shown.len() as f64 * row_height;
    let mut body = time_axis(to - from, x, bottom);
    for (row, &at) in shown.iter().enumerate() {
        let (top, parent) = (row as f64 * row_height, nodes[at].parent.unwrap_or(at));
        if row > 0 && nodes[shown[row - 1]].parent != nodes[at].parent {
            body += &line([(0.0, top), (WIDTH, top)], "rule", 1.0);
        }
        let label = format!("{} → {}", shortened(&nodes[parent].name), shortened(&nodes[at].name));
        body += &text(left - 8.0, top + 14.0, "end", "", &label);
        for span in rows[at].iter().filter(|span| span.from_s < to) {
            let (start, end) = (x(span.from_s - from), x(span.to_s - from));
            let (colour, below, height) =
                if span.direction == Direction::Down { ("blue", 3.0, 9.0) } else { ("green", 12.0, 6.0) };
            body += &rect(start, top + below, (end - start - 0.7).max(1.2), height, colour);
            if span.shelved && span.to_s < to {
                body += &rect(end - 0.7, top + 2.0, 1.8, 16.0, "red");
            }
        }
    }
    svg(bottom + 26.0, "Transfers over time", &body)
}
