//! Folders that an earlier release left when it was killed. `tests/fixtures/make.sh` says what is in them.

mod common;

use common::*;
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT: [&str; 3] = ["root", "--listen", "127.0.0.1:0"];
const UNFINISHED: [&str; 5] = ["5", "111", "112", "113", "114"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/pool-1").join(name)
}

fn old_pool() -> Pool {
    let pool = Pool::empty();
    fs::create_dir_all(pool.root_state()).unwrap();
    for (name, to) in [("root", pool.root_state()), ("a", pool.path("a")), ("b", pool.path("b"))] {
        assert!(
            Command::new("cp").arg("-R").arg(fixture(name).join(".")).arg(to).status().unwrap().success()
        );
    }
    pool
}

/// As it was handed out, but for the address.
fn old_ticket(pool: &Pool, name: &str) -> String {
    let ticket = sapwood_transport::Ticket::load(fixture(&format!("root/{name}.ticket")).to_str().unwrap());
    ticket.unwrap().with_addresses(vec![pool.root.as_ref().unwrap().address()]).to_line()
}

fn seen(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(fixture("seen").join(name)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Today's answer may have more fields than the old one.
#[track_caller]
fn assert_says(now: &Value, before: &Value, but: &[&str]) {
    for (field, value) in
        before.as_object().unwrap().iter().filter(|(field, _)| !but.contains(&field.as_str()))
    {
        assert_eq!(&now[field], value, "`{field}` of {before}");
    }
}

#[track_caller]
fn assert_shows_what_was_seen(pool: &Pool) {
    let ask = |command| pool.run(&[command, "--json"]).exits(0).json();
    let (jobs, before) = (ask("jobs"), seen("jobs.json").remove(0));
    assert_eq!(jobs.as_array().unwrap().len(), before.as_array().unwrap().len());
    for (now, before) in jobs.as_array().unwrap().iter().zip(before.as_array().unwrap()) {
        let passing = ["state", "waiting", "running", "elapsed_s", "reason", "stuck", "starts_in_s", "notes"];
        assert_says(now, before, if before["state"] == "running" { &passing } else { &[] });
    }
    let tasks: Vec<Value> =
        ["1", "3", "4"].iter().chain(&UNFINISHED).flat_map(|job| pool.tasks(job)).collect();
    assert_eq!(tasks.len(), seen("tasks.jsonl").len());
    for (now, before) in tasks.iter().zip(seen("tasks.jsonl")) {
        match before["finished_s"] {
            Value::Null => assert_eq!(json!([now["name"], now["state"]]), json!([before["name"], "waiting"])),
            _ => assert_says(now, &before, &[]),
        }
    }
    assert_eq!(ask("times")["times"], seen("times.json")[0]["times"]);
    assert_says(&ask("value"), &seen("value.json")[0], &["jobs"]);
    pool.run(&["jobs", "--join", &old_ticket(pool, "spare")]).exits(0);
    for revoked in ["revoked", "revoked-last"] {
        pool.run(&["jobs", "--join", &old_ticket(pool, revoked)]).exits(3).says("revoked");
    }
}

#[test]
fn a_pool_of_format_1_opens_whole_and_finishes_its_jobs() {
    let mut pool = old_pool();
    // Once as it upgrades, and once from format 2.
    for _ in 0..2 {
        pool.start_root(&[]);
        assert_shows_what_was_seen(&pool);
    }
    let log = |job| pool.run(&["log", job]).exits(0).stdout;
    assert_eq!([log("1"), pool.run(&["log", "1", "2", "--stderr"]).stdout], ["ash\nelm\noak\n", "no elm\n"]);

    // The input `numbers`.
    let mut cache = fs::read_dir(pool.path("a/blobs/blobs")).unwrap().map(|file| file.unwrap().path());
    let cached = cache.find(|file| fs::metadata(file).unwrap().len() == 1492).unwrap();
    let held_open = fs::File::open(&cached).unwrap();
    fs::write(pool.path("gate"), "").unwrap();
    let nodes = [("a", "east", "cpu=2,plain=1,flow=1,map=1,paid=1"), ("b", "west", "cpu=2")];
    let _nodes = nodes.map(|(name, site, slots)| {
        let mut node = pool.command(&["node", "--name", name, "--site", site, "--slots", slots, "--join"]);
        pool.serve(name, node.arg(old_ticket(&pool, "node")).arg("--state").arg(pool.path(name)))
    });
    UNFINISHED.iter().for_each(|job| drop(pool.run(&["wait", job]).exits(0)));
    assert_eq!(
        ["111", "112", "113", "114"].map(log),
        ["10\n20\n30\n40\n", "m1\nm2\nm3\n", "v1\nv2\n", "w1\nw2\nw3\n"]
    );
    assert_eq!(pool.tasks("111")[2]["attempts"], 2, "its first try is remembered");
    ["1", "4", "5"].iter().for_each(|job| drop(pool.run(&["fetch", job]).exits(0)));
    let numbers: String = (1..=400).map(|number| format!("{number}\n")).collect();
    assert_eq!(pool.read("oak.txt"), numbers + "oak\n");
    assert_eq!([pool.read("taught.txt").trim(), pool.read("flow.txt").trim()], ["1000"; 2]);
    let value = pool.run(&["value", "--json"]).json();
    assert_eq!(json!([value["earned"], value["on_time"]]), json!([322.0, 106]));
    assert_eq!(pool.submit(&["--", "true"]), "116");

    assert_eq!(held_open.metadata().unwrap().ino(), fs::metadata(cached).unwrap().ino(), "the cache is kept");
    let identity = |folder: PathBuf| fs::read_to_string(folder.join("identity")).unwrap();
    assert_eq!(identity(pool.path("a")), identity(fixture("a")).replace(" 1\n", " 2\n"));
    let said = fs::read_to_string(pool.path("root.log")).unwrap();
    assert!(!said.contains("WARN") && said.matches("upgrading").count() == 1, "{said}");
}

#[test]
fn an_upgrade_that_finds_no_room_is_refused_and_loses_nothing() {
    let mut pool = old_pool();
    let files =
        || ["journal.sqlite", "journal.sqlite-wal"].map(|it| fs::read(pool.root_state().join(it)).unwrap());
    let before = files();
    // No file may grow past 40 KiB, which is less than the copy needs.
    let mut cramped = Command::new("bash");
    cramped.args(["-c", r#"trap '' XFSZ; ulimit -f 40; exec "$@""#, "-", env!("CARGO_BIN_EXE_sapwood")]);
    cramped.args(ROOT).arg("--state").arg(pool.root_state());
    pool.finish(&mut cramped).exits(2).says("journal.sqlite: it cannot be upgraded").says("free room");
    assert!(files() == before && !pool.root_state().join("journal.draft").exists());
    pool.start_root(&[]);
    assert_shows_what_was_seen(&pool);
}

#[test]
fn a_job_without_its_description_stops_the_root_until_it_is_salvaged() {
    let mut pool = old_pool();
    let mut blobs = fs::read_dir(pool.root_state().join("blobs/blobs")).unwrap().map(|it| it.unwrap().path());
    let is_mapped = |file: &PathBuf| fs::read(file).unwrap().windows(6).any(|text| text == b"mapped");
    fs::remove_file(blobs.find(is_mapped).unwrap()).unwrap();
    for _ in 0..2 {
        pool.run(&ROOT).exits(2).says("journal.sqlite: job 112 cannot go on").says("--salvage");
    }
    pool.start_root(&["--salvage"]);
    pool.until("112", "cancelled", 2);
    assert!(pool.root.as_ref().unwrap().stderr().contains("job 112 cannot go on"));
    // It returns once all before it is durable.
    pool.submit(&["--", "true"]);
    pool.start_root(&[]);
    assert_eq!([&pool.status("112")["cancelled"], &pool.status("111")["cancelled"]], [2, 0]);
}

#[test]
fn salvage_of_format_1_says_loudly_that_revocations_are_lost() {
    let mut pool = old_pool();
    let path = pool.root_state().join("journal.sqlite");
    let journal = || rusqlite::Connection::open(&path).unwrap();
    let files_kept = journal().execute("DELETE FROM refs", []).unwrap();
    assert_eq!(journal().execute("UPDATE memos SET value = x'00' WHERE name = 'revoked'", []), Ok(1));
    pool.run(&ROOT).exits(2).says("among its memos").says("--salvage");
    pool.start_root(&["--salvage"]);
    let said = pool.root.as_ref().unwrap().stderr();
    let refs = journal().query_row("SELECT count(*) FROM refs", [], |row| row.get(0));
    assert_eq!(refs, Ok(files_kept as i64), "results and descriptions say which files are needed");
    assert!(said.lines().any(|line| line.contains("ERROR") && line.contains("REVOCATIONS")), "{said}");
    for ticket in ["revoked", "revoked-last"] {
        pool.run(&["revoke", &old_ticket(&pool, ticket)]).exits(0);
    }
    assert_shows_what_was_seen(&pool);
}
