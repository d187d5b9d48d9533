//! Every page, with markup in each text that it takes.

use sapwood_report::chart::{self, Colour, GanttTask, RateChart, Transfer, TransferRow, TreeLink, TreeNode};
use sapwood_report::page::pool::{
    ErrorPage, FailedTask, JobPage, JobRow, Links, LogTail, OverviewPage, RunningTask, TokenPage,
};
use sapwood_report::page::{GanttPage, ReplayPage, ReplayRun, RunPage, Table, Tone};
use std::fmt::Display;

/// Short enough that no chart shortens it.
const MARKUP: &str = "'\"<script>&";
const ESCAPED: &str = "&#39;&#34;&#60;script&#62;&#38;";
const PLAIN: &str = "plainwords";

/// Wherever a page shows plain words, it must show markup escaped, and differ in nothing else.
#[track_caller]
fn check(places: usize, page: impl Fn(&'static str) -> String) {
    let plain = page(PLAIN);
    assert_eq!(plain.matches(PLAIN).count(), places, "{plain}");
    assert_eq!(page(MARKUP), plain.replace(PLAIN, ESCAPED));
}

#[track_caller]
fn has(page: impl Display, parts: &[&str]) {
    let page = page.to_string();
    parts.iter().for_each(|part| assert!(page.contains(part), "no `{part}` in {page}"));
}

fn table(text: &'static str) -> Table {
    Table::new(&[text], 1, [vec![text.to_owned()]])
}

fn job(text: &str) -> JobRow<'_> {
    JobRow { id: 7, name: text, state: text, failed: 1, remarks: text.into(), ..JobRow::default() }
}

fn overview(text: &'static str) -> OverviewPage<'static> {
    OverviewPage {
        links: Links { top: "", token: Some(text) },
        summary: text.into(),
        share_of_bound: Some(0.5),
        totals: text.into(),
        jobs: vec![job(text)],
        jobs_left_out: 3,
        nodes: table(text),
        lost: table(text),
        version: text,
    }
}

fn job_page(text: &str) -> String {
    let tail = |bytes_left_out| LogTail { text: text.into(), bytes_left_out };
    let failed = &[FailedTask {
        number: 2,
        name: text.into(),
        cause: text.into(),
        node: Some(text.into()),
        attempts: 1,
        stderr: tail(2000),
        stdout: tail(0),
    }];
    let logs = Some([tail(0), tail(9)]);
    let running = &[RunningTask { number: 3, name: text.into(), node: text.into(), ran_s: 1.0, logs }];
    let links = Links { top: "../", token: Some("t0") };
    JobPage { links, job: job(text), running, failed, more_after: Some(2) }.to_string()
}

#[test]
fn the_pages_of_a_pool_keep_text_as_text() {
    check(14, |text| overview(text).to_string());
    check(15, job_page);
    check(1, |file| TokenPage { links: Links { top: "", token: None }, file, was_wrong: true }.to_string());
    check(2, |message| ErrorPage { links: Links { top: "", token: Some(message) }, message }.to_string());
}

#[test]
fn the_page_of_a_run_keeps_text_as_text() {
    check(14, |text| {
        let node = |depth| TreeNode {
            name: text,
            depth,
            colour: Colour::Green,
            caption: text.into(),
            tip: text.into(),
            link: (depth > 0).then(|| TreeLink { load: 1.0, colour: Colour::Red, caption: text.into() }),
        };
        let rate = RateChart { span_s: 1.0, shaded_s: (0.0, 1.0), highest: 1.0, rate: vec![], bound: vec![] };
        let transfers = vec![Transfer { from_s: 0.0, to_s: 0.5, is_down: true, was_interrupted: true }];
        let page = RunPage {
            title: text,
            findings: vec![text.into()],
            tree: chart::tree(&[node(0), node(1)]),
            rate: rate.draw(),
            transfers: Some(chart::transfers(&[TransferRow { parent: text, child: text, transfers }], 1.0)),
            nodes: table(text),
        };
        page.to_string()
    });
}

#[test]
fn the_page_of_a_replay_keeps_text_as_text() {
    check(20, |text| {
        let run = ReplayRun {
            name: text.into(),
            mean_turnaround_s: 1.0,
            max_wait_s: 0.0,
            waits_percent: [20.0; 5],
        };
        let page = ReplayPage {
            log: text,
            setting: text.into(),
            figures: table(text),
            runs: vec![run],
            wait_bands: [text; 5].map(String::from),
            skipped: 1,
            skip_reasons: table(text),
        };
        page.to_string()
    });
}

#[test]
fn a_gantt_chart_keeps_text_as_text() {
    check(10, |text| {
        let tasks = [GanttTask { name: text, kind: text, start_s: 0.0, end_s: 1.0, is_critical: true }];
        let mut page = GanttPage::new(text, &tasks, &tasks, 1.0);
        (page.shortfall, page.limit) = (Some(text), Some(text));
        page.to_string()
    });
}

#[test]
fn links_are_relative_and_carry_the_token() {
    has(overview("t0"), &["href='page.css'", "src='page.js'", "'job/7?token=t0'", "'metrics?token=t0'"]);
    has(job_page(""), &["'../page.css'", "'../?token=t0'", "'../job/7?token=t0'", "'?after=2&#38;token=t0'"]);
}

#[test]
fn control_characters_are_shown_in_names_and_dropped_from_logs_and_long_names_are_cut() {
    has(job_page("a\x1b[31m\tb\rc"), &["<h1>Job 7: a\\u{1b}[31m\\tb\\rc</h1>", "<pre>\na\tb\nc</pre>"]);
    has(job_page(&"é".repeat(600)), &[&format!("<h1>Job 7: {}…</h1>", "é".repeat(500))]);
}

#[test]
fn a_row_can_stand_out() {
    for (tone, row) in [(Tone::Faint, "<tr class='faint'>"), (Tone::Failed, "<tr class='failed'>")] {
        let mut page = overview(PLAIN);
        page.nodes.rows[0].tone = Some(tone);
        has(page, &[row]);
    }
}
