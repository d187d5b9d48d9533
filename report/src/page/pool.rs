//! The pages that a root serves about its pool.

use super::table::Table;
use crate::filters;
use askama::Template;
use sapwood_protocol::units::show_size;

/// The pages ask for these as `page.css` and `page.js`.
pub const STYLE: &str = include_str!("../../templates/style.css");
pub const SCRIPT: &str = include_str!("../../templates/refresh.js");

/// Relative links, so that a proxy may serve the pages under any path.
#[derive(Clone, Copy)]
pub struct Links<'a> {
    /// Leads from this page to the first.
    pub top: &'a str,
    /// Letters and digits, which each link passes on.
    pub token: Option<&'a str>,
}

impl Links<'_> {
    fn token_after(&self, separator: char) -> String {
        self.token.map_or_else(String::new, |token| format!("{separator}token={token}"))
    }

    fn to(&self, path: &str) -> String {
        format!("{}{path}{}", self.top, self.token_after('?'))
    }

    fn home(&self) -> String {
        self.to(if self.top.is_empty() { "./" } else { "" })
    }

    fn job(&self, job: &JobRow) -> String {
        self.to(&format!("job/{}", job.id))
    }

    fn after(&self, task: &u32) -> String {
        format!("?after={task}{}", self.token_after('&'))
    }
}

#[derive(Default)]
pub struct JobRow<'a> {
    pub id: u64,
    pub name: &'a str,
    /// Also its class in the style sheet.
    pub state: &'a str,
    pub total: u32,
    pub waiting: u32,
    pub running: u32,
    pub done: u32,
    pub failed: u32,
    pub cancelled: u32,
    pub elapsed_s: f64,
    pub remarks: String,
    pub is_stuck: bool,
}

#[derive(Template)]
#[template(path = "pool/overview.html")]
pub struct OverviewPage<'a> {
    pub links: Links<'a>,
    pub summary: String,
    /// From 0 to 1.
    pub share_of_bound: Option<f64>,
    pub totals: String,
    pub jobs: Vec<JobRow<'a>>,
    pub jobs_left_out: usize,
    pub nodes: Table,
    pub lost: Table,
    pub version: &'a str,
}

/// The end of a log.
#[derive(Default)]
pub struct LogTail {
    pub text: String,
    pub bytes_left_out: u64,
}

impl LogTail {
    fn is_empty(&self) -> bool {
        self.text.is_empty() && self.bytes_left_out == 0
    }

    fn size_left_out(&self) -> String {
        show_size(self.bytes_left_out)
    }
}

pub struct FailedTask {
    pub number: u32,
    pub name: String,
    pub cause: String,
    pub node: Option<String>,
    pub attempts: u32,
    pub stderr: LogTail,
    pub stdout: LogTail,
}

pub struct RunningTask {
    pub number: u32,
    pub name: String,
    pub node: String,
    pub ran_s: f64,
    /// The ends of stderr and stdout, unless its node was late with them.
    pub logs: Option<[LogTail; 2]>,
}

#[derive(Template)]
#[template(path = "pool/job.html")]
pub struct JobPage<'a> {
    pub links: Links<'a>,
    pub job: JobRow<'a>,
    /// Those that have run longest.
    pub running: &'a [RunningTask],
    pub failed: &'a [FailedTask],
    /// The number of a task after which others may have failed.
    pub more_after: Option<u32>,
}

/// Asks for the token.
#[derive(Template)]
#[template(path = "pool/token.html")]
pub struct TokenPage<'a> {
    pub links: Links<'a>,
    /// The name of the file that holds it.
    pub file: &'a str,
    /// Whether another was tried.
    pub was_wrong: bool,
}

/// Says why there is no such page, and leads back.
#[derive(Template)]
#[template(path = "pool/error.html")]
pub struct ErrorPage<'a> {
    pub links: Links<'a>,
    pub message: &'a str,
}
