//! A run as one page.

use super::charts;
use super::run::Run;
use super::text::COLUMNS;
use sapwood_report::page::{RunPage, Table};

impl Run {
    fn node_table(&self) -> Table {
        let (mut rows, loads) = (self.rows(), self.loads());
        let row = |(at, depth): (usize, usize)| {
            let mut cells = std::mem::take(&mut rows[at]);
            cells[0].insert_str(0, &"  ".repeat(depth.min(20)));
            cells.push(if depth > 0 { format!("{:.0}%", loads[at] * 100.0) } else { "-".into() });
            cells
        };
        Table::new(&[&COLUMNS[..], &["link load"]].concat(), 1, self.topology.walk().into_iter().map(row))
    }

    pub fn to_html(&self, title: &str) -> String {
        let page = RunPage {
            title,
            findings: self.findings(),
            tree: charts::tree(self),
            rate: charts::rate(self),
            transfers: charts::transfers(self),
            nodes: self.node_table(),
        };
        page.to_string()
    }
}
