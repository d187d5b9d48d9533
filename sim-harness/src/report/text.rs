//! A run as sentences and a table.

use super::run::{Processes, Run, ratio};
use sapwood_protocol::bound::Share;
use sapwood_protocol::text::printable;
use sapwood_protocol::units::{show_number, show_seconds, show_size};
use sapwood_report::table;

const TABLE_ROWS_MAX: usize = 40;
pub(super) const COLUMNS: [&str; 10] = [
    "node",
    "done",
    "tasks/s",
    "bound",
    "limit",
    "shelved",
    "transfer",
    "measured",
    "round trip",
    "measured",
];

impl Run {
    /// The findings, a sentence each.
    pub(super) fn findings(&self) -> Vec<String> {
        let (tree, rate, measured) = (self.steady_tree(), self.rate(), self.measured_bound());
        let (bound, measured_bound) = (show_number(self.bound()), show_number(measured));
        let (verdict, of_measured) = match self.is_steady() {
            true => (
                format!(
                    "{} tasks/s in the steady state: {:.3} of the bound of {bound}.",
                    show_number(rate),
                    self.ratio()
                ),
                format!("; the rate is {:.3} of it", ratio(rate, measured)),
            ),
            false => (
                format!(
                    "Too few tasks to tell a steady rate: give more --tasks. The bound is {bound} tasks/s."
                ),
                String::new(),
            ),
        };
        let mut lines = vec![
            verdict,
            format!("Limited by {}.", tree.bound().bottleneck(&tree.names())),
            format!("From their own measurements the nodes give a bound of {measured_bound}{of_measured}."),
            format!("{} tasks took {}.", self.finishes.len(), show_seconds(self.makespan_s())),
        ];
        for wave in self.moves.chunk_by(|one, next| one.why == next.why) {
            let name = |at: usize| &self.topology.nodes[at].name;
            let what = match wave {
                [only] => format!("{} had moved below {}", name(only.node), name(only.parent)),
                _ => format!("{} nodes had moved", wave.len()),
            };
            let by = show_seconds(wave.iter().map(|it| it.at_s).fold(0.0, f64::max));
            lines.push(format!("After {by}, {what}: {}.", wave[0].why));
        }
        for ((change, phase), settled) in
            self.topology.changes.iter().zip(&self.phases()[1..]).zip(self.settling_s())
        {
            let outcome = settled.map_or("did not settle within 10% of it".into(), |s| {
                format!("was within 10% of it in {}", show_seconds(s))
            });
            let (name, bound) = (&change.becomes.name, show_number(phase.bound));
            lines.push(format!(
                "After {} tasks {name} changed: the bound became {bound}, and the rate {outcome}.",
                change.after
            ));
        }
        if let Some(processes) = &self.processes {
            let Processes { count, timers, late_timers, cores_busy, memory_max, .. } = processes;
            let memory = memory_max
                .map_or(String::new(), |bytes| format!(", the nodes with at most {} each", show_size(bytes)));
            lines.push(format!(
                "{count} processes{memory}; {late_timers} of {timers} packets were delivered late."
            ));
            if processes.overloaded() {
                let busy = cores_busy.map_or(String::new(), |it| format!(" (cores {:.0}% busy)", 100.0 * it));
                lines.push(format!(
                    "This machine was overloaded{busy}, so the rate may be lower than the protocol's. \
                     `sapwood sim tree` needs no idle machine."
                ));
            }
        }
        lines
    }

    /// The cells under [`COLUMNS`], in the order of the nodes.
    pub(super) fn rows(&self) -> Vec<Vec<String>> {
        let (tree, done, rates) = (self.steady_tree(), self.done(), self.rates());
        let is_steady = self.is_steady();
        let row = |(at, share): (usize, &Share)| {
            let mut cells = vec![
                tree.nodes[at].name.clone(),
                done[at].to_string(),
                if is_steady { show_number(rates[at]) } else { "-".into() },
                show_number(share.rate),
                share.limit.to_string(),
                self.nodes[at].interruptions.to_string(),
            ];
            cells.extend(
                self.link_times(&tree, at).as_flattened().iter().map(|s| s.map_or("-".into(), show_seconds)),
            );
            cells
        };
        tree.bound().shares.iter().enumerate().map(row).collect()
    }

    pub fn to_text(&self) -> String {
        let mut rows = self.rows();
        let left_out = rows.len().saturating_sub(TABLE_ROWS_MAX);
        rows.truncate(TABLE_ROWS_MAX);
        let mut text = table(&COLUMNS, &rows);
        if left_out > 0 {
            text += &format!("... and {left_out} more nodes: see --json or --html\n");
        }
        self.findings().iter().fold(text, |text, line| text + "\n" + &printable(line)) + "\n"
    }
}
