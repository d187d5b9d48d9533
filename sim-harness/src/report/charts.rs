//! The figures for the three charts of a run's page.

use super::run::{Phase, Run, Span};
use sapwood_protocol::bound::Limit;
use sapwood_protocol::node::uplink::Direction;
use sapwood_protocol::units::{show_bandwidth, show_number};
use sapwood_report::chart::{self, Colour, Drawing, RateChart, Transfer, TransferRow, TreeLink, TreeNode};

const RATE_POINTS: usize = 200;
const TRANSFER_ROWS_MAX: usize = 30;
/// The sample is long enough for this many stretches on the busiest link.
const SPANS_IN_ROW: usize = 40;

pub(super) fn tree(run: &Run) -> Drawing {
    let (tree, loads, rates) = (run.steady_tree(), run.loads(), run.rates());
    let bound = tree.bound();
    let link = |at: usize, parent: usize| {
        let (load, bytes_per_s) = (loads[at], tree.nodes[at].bytes_per_s);
        let is_tightest = bound
            .tightest
            .is_some_and(|(limit, owner)| owner == if limit == Limit::Link { at } else { parent });
        let colour = match load > 0.002 {
            true if is_tightest => Colour::Red,
            true => Colour::Blue,
            false => Colour::Rule,
        };
        let speed =
            if bytes_per_s.is_finite() { show_bandwidth(bytes_per_s * 8.0) } else { "no limit".into() };
        TreeLink { load, colour, caption: format!("{speed}, {:.0}%", load * 100.0) }
    };
    let node = |(at, depth): (usize, usize)| {
        let (name, limit) = (&tree.nodes[at].name, bound.shares[at].limit);
        let link = tree.nodes[at].parent.map(|parent| link(at, parent));
        let colour = match limit {
            Limit::Compute => Colour::Green,
            Limit::Link | Limit::Port | Limit::Uplink => Colour::Red,
            Limit::Upstream => Colour::Amber,
            Limit::Relay => Colour::Grey,
        };
        let figures = format!("{} of {}/s", show_number(rates[at]), show_number(bound.shares[at].rate));
        let tip =
            format!("{name}: {figures}, limit: {limit}\n{}", link.as_ref().map_or("", |link| &link.caption));
        let caption = if limit == Limit::Relay { String::new() } else { figures };
        TreeNode { name, depth, colour, caption, tip, link }
    };
    chart::tree(&tree.walk().into_iter().map(node).collect::<Vec<_>>())
}

pub(super) fn rate(run: &Run) -> Drawing {
    let (tasks, phases) = (run.finishes.len(), run.phases());
    let reach = (tasks / 50).max(10);
    let point = |done: usize| {
        (run.time_of(done), run.rate_between(done.saturating_sub(reach), (done + reach).min(tasks)))
    };
    let ends = |phase: &Phase| [(phase.from_s, phase.bound), (phase.to_s, phase.bound)];
    let chart = RateChart {
        span_s: run.makespan_s(),
        shaded_s: run.steady_s(),
        highest: phases.iter().map(|phase| phase.bound).fold(run.rate(), f64::max),
        rate: (1..=tasks).step_by(tasks.div_ceil(RATE_POINTS).max(1)).map(point).collect(),
        bound: phases.iter().flat_map(ends).collect(),
    };
    chart.draw()
}

pub(super) fn transfers(run: &Run) -> Option<Drawing> {
    let nodes = &run.topology.nodes;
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
        return None;
    }
    let transfer = |span: &&Span| Transfer {
        from_s: span.from_s - from,
        to_s: span.to_s - from,
        is_down: span.direction == Direction::Down,
        was_interrupted: span.shelved,
    };
    let row = |at: usize| TransferRow {
        parent: &nodes[nodes[at].parent.unwrap_or(at)].name,
        child: &nodes[at].name,
        transfers: rows[at].iter().filter(|span| span.from_s < to).map(transfer).collect(),
    };
    Some(chart::transfers(&shown.into_iter().map(row).collect::<Vec<_>>(), to - from))
}
