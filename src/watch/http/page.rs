//! The pages as HTML. Every text from a user or a peer passes through `text` or `log`.

use super::failures::{Failure, Failures, Tail};
use super::guard::TOKEN_FILE;
use crate::commands::tree;
use crate::output::count;
use crate::watch::snapshot::{Snapshot, remarks};
use sapwood_protocol::text::printable;
use sapwood_protocol::units::{show_seconds, show_size};
use sapwood_report::escape_html;
use sapwood_root::api::{JobView, NodeView};

const TEXT_MAX: usize = 1000;

/// Relative links, so that a proxy may serve the pages under any path.
pub struct Links {
    query: String,
}

impl Links {
    pub fn new(token: Option<&str>) -> Links {
        Links { query: token.map_or_else(String::new, |token| format!("?token={token}")) }
    }

    fn to(&self, path: &str) -> String {
        format!("{path}{}", self.query)
    }

    fn after(&self, task: u32) -> String {
        format!("?after={task}{}", self.query.replace('?', "&amp;"))
    }
}

fn text(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(TEXT_MAX)];
    escape_html(&printable(kept)) + if kept.len() < text.len() { "…" } else { "" }
}

/// `top` leads from this page to the first.
fn document(title: &str, top: &str, body: &str) -> String {
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><title>{title}</title>\
         <meta name=viewport content='width=device-width,initial-scale=1'><link rel=icon href='data:,'>\
         <link rel=stylesheet href='{top}page.css'>{body}</html>\n"
    )
}

fn table(class: &str, header: &[&str], rows: impl Iterator<Item = String>) -> String {
    let (header, rows) = (header.join("<th>"), rows.collect::<String>());
    format!("<table class={class}><thead><tr><th>{header}<tbody>{rows}</table>")
}

fn jobs_table(jobs: &[JobView], top: &str, links: &Links) -> String {
    let row = |job: &JobView| {
        let JobView { job: id, total, waiting, running, done, failed, cancelled, .. } = job;
        let (name, state, elapsed) = (text(&job.name), job.state.name(), show_seconds(job.elapsed_s));
        let link = links.to(&format!("{top}job/{id}"));
        let failed =
            if *failed > 0 { format!("<a class=failed href='{link}'>{failed}</a>") } else { "0".into() };
        format!(
            "<tr><td>{id}<td><a href='{link}'>{name}</a><td class={state}>{state}\
             <td><progress max={total} value={done}></progress><td>{total}<td>{waiting}<td>{running}\
             <td>{done}<td>{failed}<td>{cancelled}<td>{elapsed}<td class={}>{}\n",
            if job.stuck { "stuck" } else { "faint" },
            text(&remarks(job))
        )
    };
    let header: Vec<&str> =
        "job,name,state,,total,waiting,running,done,failed,cancelled,elapsed,".split(',').collect();
    table("jobs", &header, jobs.iter().map(row))
}

fn node_row(node: &NodeView) -> String {
    let cells: Vec<String> = tree::row(node).iter().map(|cell| text(cell)).collect();
    let class = if node.trouble.is_some() { " class=failed" } else { "" };
    format!("<tr{class}><td>{}\n", cells.join("<td>"))
}

pub fn overview(snapshot: &Snapshot, links: &Links) -> String {
    let (summary, totals) = (text(&tree::summary(&snapshot.tree)), snapshot.totals());
    let share = snapshot.share_of_bound().map_or_else(String::new, |share| {
        format!("<progress value={share:.3}></progress> {:.0}% of the bound. ", share * 100.0)
    });
    let jobs = match (&snapshot.jobs[..], snapshot.jobs_left_out) {
        ([], _) => "<p>There are none. Start one with <code>sapwood submit</code>.".to_owned(),
        (jobs, 0) => jobs_table(jobs, "", links),
        (jobs, more) => {
            jobs_table(jobs, "", links) + &format!("<p><code>sapwood jobs</code> lists {more} more.")
        }
    };
    let nodes = table("nodes", &tree::HEADER, snapshot.tree.nodes.iter().map(node_row));
    let body = format!(
        "<script defer src=page.js></script><h1>sapwood</h1><p id=alarm role=alert></p>\
         <div id=summary class=live><p class=lead>{summary}<p>{share}{totals}.</div>\
         <h2>Jobs</h2><div id=jobs class='live scroll'>{jobs}</div>\
         <h2>Nodes</h2><div id=nodes class='live scroll'>{nodes}</div>\
         <p class=faint>sapwood {}, <a href='{}'>metrics</a>",
        env!("CARGO_PKG_VERSION"),
        links.to("metrics")
    );
    document("sapwood", "", &body)
}

fn log(stream: &str, tail: &Tail, command: &str) -> String {
    let cut = match tail.bytes_left_out {
        0 if tail.text.is_empty() => return String::new(),
        0 => String::new(),
        bytes => format!(", without its first {}; <code>{command}</code> prints all", show_size(bytes)),
    };
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n";
    let lines: String = tail.text.lines().flat_map(|line| line.split('\r')).map(line).collect();
    format!("<p class=faint>{stream}{cut}<pre>\n{}</pre>", escape_html(&lines))
}

fn failure(job: &JobView, Failure { task, stderr, stdout }: &Failure) -> String {
    let code = task.exit_code.map(|code| format!("exit code {code}"));
    let cause = text(&task.error.clone().or(code).unwrap_or_default());
    let place = task.node.as_ref().map_or_else(String::new, |node| format!(" on {}", text(node)));
    let command = format!("sapwood log {} {}", job.job, task.task);
    format!(
        "<section><h2>Task {}: {}</h2><p><span class=failed>{cause}</span>{place}, after {}{}{}</section>\n",
        task.task,
        text(&task.name),
        count(task.attempts, "attempt"),
        log("stderr", stderr, &format!("{command} --stderr")),
        log("stdout", stdout, &command),
    )
}

pub fn job(Failures { job, found, stopped_at }: &Failures, links: &Links) -> String {
    let title = format!("Job {}: {}", job.job, text(&job.name));
    let table = jobs_table(std::slice::from_ref(job), "../", links);
    let sections: String = found.iter().map(|found| failure(job, found)).collect();
    let end = match stopped_at {
        Some(task) => format!("<a rel=next href='{}'>Failed tasks after task {task}</a>", links.after(*task)),
        None if job.failed == 0 => "No task has failed.".to_owned(),
        None => "No later task has failed.".to_owned(),
    };
    let home = links.to("../");
    let body = format!(
        "<p><a href='{home}'>All jobs</a><h1>{title}</h1><div class=scroll>{table}</div>{sections}<p>{end}"
    );
    document(&title, "../", &body)
}

pub fn token_form(path: &str) -> String {
    let body = format!(
        "<h1>sapwood</h1><form><p><label>Paste the token from <code>{TOKEN_FILE}</code> in the root's state \
         folder: <input name=token type=password size=34 required autofocus></label> <button>Open</button></form>"
    );
    document("sapwood", if path.starts_with("/job/") { "../" } else { "" }, &body)
}
