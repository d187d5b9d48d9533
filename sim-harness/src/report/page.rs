//! A run as one page, with no scripts and nothing to fetch.

use super::{Run, charts};
use sapwood_report::escape_html;

fn key(entries: &[(&str, &str)], note: &str) -> String {
    let entry =
        |(colour, meaning): &(&str, &str)| format!("<b style='--colour:var(--{colour})'>{meaning}</b> ");
    format!("<p class='key'>{}{note}</p>", entries.iter().map(entry).collect::<String>())
}

impl Run {
    /// For each node, the share of the steady stretch in which the link above it was in use.
    pub(super) fn loads(&self) -> Vec<f64> {
        let (tree, mut flow) = (self.steady_tree(), self.rates());
        for (at, _) in tree.walk().into_iter().rev() {
            if let Some(parent) = tree.nodes[at].parent {
                flow[parent] += flow[at];
            }
        }
        flow.iter().enumerate().map(|(at, rate)| rate * tree.transfer_s(at)).collect()
    }

    fn html_table(&self) -> String {
        let (rows, loads) = (self.rows(), self.loads());
        let mut html = "<div class='scroll'><table><tr>".to_owned();
        html.extend(Run::COLUMNS.iter().chain(&["link load"]).map(|title| format!("<th>{title}</th>")));
        for (at, depth) in self.topology.walk() {
            let cells: Vec<String> = rows[at].iter().map(|cell| escape_html(cell)).collect();
            let load = if depth > 0 { format!("{:.0}%", loads[at] * 100.0) } else { "-".into() };
            html += &format!(
                "</tr>\n<tr><td>{}{}</td><td>{load}</td>",
                "  ".repeat(depth.min(20)),
                cells.join("</td><td>")
            );
        }
        html + "</tr></table></div>"
    }

    pub fn to_html(&self, title: &str) -> String {
        let title = escape_html(title);
        let summary: String =
            self.summary().iter().map(|line| format!("<p>{}</p>\n", escape_html(line))).collect();
        let limits = [
            ("green", "slots always busy"),
            ("red", "held back by its link or its parent's port"),
            ("amber", "starved further up"),
            ("grey", "only relays"),
        ];
        let sections = [
            "<h2>The tree</h2>".to_owned(),
            key(
                &limits,
                "<br>A thicker link is busier, and red links are the bottleneck. Point at a node for its figures.",
            ),
            charts::tree(self),
            "<h2>Rate over time</h2>".to_owned(),
            key(
                &[("blue", "tasks a second"), ("ink", "the bound")],
                "The steady rate is taken in the shaded stretch.",
            ),
            charts::rate(self),
            "<h2>Who sent to whom</h2>".to_owned(),
            key(
                &[("blue", "inputs, down"), ("green", "outputs, up"), ("red", "interrupted")],
                "The busiest links, in a sample of the steady stretch.",
            ),
            charts::transfers(self),
            "<h2>Nodes</h2>".to_owned(),
            self.html_table(),
        ];
        format!(
            "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>\
             <meta name='viewport' content='width=device-width,initial-scale=1'>\
             <title>{title}</title><style>\n{}</style></head>\n<body><h1>{title}</h1>\n{summary}{}\n</body></html>\n",
            include_str!("page.css"),
            sections.join("\n"),
        )
    }
}
