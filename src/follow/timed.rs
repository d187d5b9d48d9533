//! Progress for a stderr that is a file: a timed line each minute, and one when a node is lost or back.

use sapwood_root::api::JobView;
use std::collections::BTreeMap;
use std::time::Duration;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

const LINE_SPACING: Duration = Duration::from_secs(60);
const LOOK_SPACING: Duration = Duration::from_secs(2);
/// Beyond this many names, nodes are not followed.
const NODES_MAX: usize = 100_000;

/// The time in UTC, to the second.
pub fn stamp() -> String {
    let mut text = String::new();
    let _ = SystemTime.format_time(&mut Writer::new(&mut text));
    format!("{}Z", text.split('.').next().unwrap_or_default())
}

/// Times count from when following began.
#[derive(Default)]
pub struct Timed {
    last_line: Duration,
    last_look: Option<Duration>,
    /// Each node that has been seen, and whether it is there.
    nodes: BTreeMap<String, bool>,
}

impl Timed {
    /// The lines that are due. `look` lists the nodes that are there.
    pub fn lines(
        &mut self,
        now: Duration,
        status: &JobView,
        progress: &str,
        look: impl FnOnce() -> Option<Vec<String>>,
    ) -> Vec<String> {
        let mut lines = Vec::new();
        if self.last_look.is_none_or(|last| now >= last + LOOK_SPACING) {
            self.last_look = Some(now);
            lines.extend(look().map(|there| self.changes(there)).unwrap_or_default());
        }
        if now >= self.last_line + LINE_SPACING {
            self.last_line = now;
            lines.push(format!("{} of {} done, {progress}", status.done, status.total));
        }
        lines
    }

    fn changes(&mut self, mut there: Vec<String>) -> Vec<String> {
        there.sort_unstable();
        let mut lines = Vec::new();
        for (name, was_there) in &mut self.nodes {
            let is_there = there.binary_search(name).is_ok();
            if std::mem::replace(was_there, is_there) != is_there {
                lines.push(format!("{name} is {}", if is_there { "back" } else { "lost" }));
            }
        }
        if self.nodes.len() < NODES_MAX {
            self.nodes.extend(there.into_iter().map(|name| (name, true)));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_comes_each_minute_and_when_a_node_is_lost_or_back() {
        let (mut timed, status) = (Timed::default(), JobView { done: 3, total: 9, ..JobView::default() });
        let mut at = |seconds, nodes: &str| {
            let look = || Some(nodes.split(' ').map(str::to_owned).collect());
            timed.lines(Duration::from_secs(seconds), &status, "2 running", look).join("; ")
        };
        assert_eq!([at(0, "a"), at(10, "a b"), at(20, "b"), at(30, "b")], ["", "", "a is lost", ""]);
        assert_eq!(at(60, "a b"), "a is back; 3 of 9 done, 2 running");
        assert_eq!([at(119, "a b"), at(120, "a b")], ["", "3 of 9 done, 2 running"]);
        assert_eq!(stamp().replace(|c: char| c.is_ascii_digit(), "0"), "0000-00-00T00:00:00Z");
    }
}
