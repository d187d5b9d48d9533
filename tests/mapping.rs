//! `--map` and `sapwood times`, with real processes.

mod common;

use common::*;
use serde_json::Value;
use std::fs;

/// Quick on the node that `FAST` names. The gap is wide, so that a busy machine does not blur it.
const BIASED: &str = r#"[ "$SAPWOOD_NODE" = "$FAST" ] || sleep 1.5 # {}; a|b"#;
const GATED: &str =
    r#"echo "$SAPWOOD_JOB" >> "$POOL/order"; until [ -e "$POOL/gate" ]; do sleep 0.02; done # {}"#;

fn submit_biased(pool: &Pool, fast: &str, range: &str) -> String {
    let (name, env) = (format!("likes-{fast}"), format!("FAST={fast}"));
    pool.submit(&["--map", "auto", "--name", &name, "--env", &env, "--range", range, "--shell", "--", BIASED])
}

fn done_on(pool: &Pool, job: &str, node: &str) -> usize {
    assert_eq!(pool.wait(job)["state"], "done");
    pool.tasks(job).iter().filter(|task| task["node"] == node).count()
}

fn times(pool: &Pool) -> Vec<Value> {
    pool.run(&["times", "--json"]).exits(0).json()["times"].as_array().unwrap().clone()
}

#[test]
fn jobs_go_where_they_are_fast_and_the_table_outlives_the_root() {
    let mut pool = Pool::start(&[]);
    let _nodes = ["a", "b"].map(|name| pool.node(name, &["--slots", "1"]));
    let jobs = ["a", "b"].map(|fast| submit_biased(&pool, fast, "1..12"));
    assert!(done_on(&pool, &jobs[0], "a") >= 9);
    assert!(done_on(&pool, &jobs[1], "b") >= 9);

    // The table is saved when the pool falls idle, so it is durable once a later job is.
    pool.wait(&pool.submit(&["--", "true"]));
    let is_biased = |pair: &Value| pair["step"].as_str().unwrap().starts_with("likes-");
    let learned: Vec<Value> = times(&pool).into_iter().filter(is_biased).collect();
    assert_eq!(learned.len(), 4, "{learned:?}");
    pool.start_root(&[]);
    assert_eq!(times(&pool).into_iter().filter(is_biased).count(), 4);
    wait_until("the nodes are back", || ["a", "b"].iter().all(|name| pool.tree_node(name).is_some()));
    assert_eq!(done_on(&pool, &submit_biased(&pool, "b", "1..2"), "b"), 2);

    pool.write("times.csv", pool.run(&["times", "--csv"]).exits(0).stdout);
    let mapped = pool.run(&["sim", "map", "times.csv", "--policy", "auto", "--json"]).exits(0).json();
    assert_eq!(mapped["runs"][0]["assignment"].as_array().unwrap()[..2], [0, 1]);
}

#[test]
fn jobs_without_map_teach_the_table_too() {
    let pool = Pool::start(&["--slots", "1"]);
    pool.run(&["times"]).exits(0).says("no times");
    for name in ["one", "two"] {
        pool.wait(&pool.submit(&["--name", name, "--range", "1..3", "--", "true"]));
    }
    pool.wait(&pool.submit(&["--", "false"]));
    let runs: Vec<_> = times(&pool).iter().map(|pair| pair["runs"].clone()).collect();
    assert_eq!(runs, [3, 3]);
}

#[test]
fn an_unknown_policy_is_refused() {
    Pool::start(&[]).run(&["submit", "--map", "best", "--", "true"]).exits(2).says("min-min");
}

#[test]
fn the_plan_follows_nodes_that_come_and_go() {
    let pool = Pool::start(&["--silence", "1s"]);
    let job = pool.submit(&["--map", "sufferage", "--range", "1..8", "--shell", "--", GATED]);
    let mut first = pool.node("first", &["--slots", "1"]);
    pool.until(&job, "running", 1);
    let _second = pool.node("second", &["--slots", "2"]);
    pool.until(&job, "running", 3);
    first.kill();
    fs::write(pool.path("gate"), "").unwrap();
    assert_eq!(done_on(&pool, &job, "second"), 8);
}

#[test]
fn priority_goes_first_and_on_is_respected() {
    let pool = Pool::start(&[]);
    let _nodes = ["a", "b"].map(|name| pool.node(name, &["--slots", "1"]));
    let submit = |priority| {
        pool.submit(&[
            "--map",
            "auto",
            "--on",
            "a",
            "--priority",
            priority,
            "--range",
            "1..3",
            "--shell",
            "--",
            GATED,
        ])
    };
    let low = submit("0");
    pool.until(&low, "running", 1);
    let high = submit("5");
    wait_until("it is planned", || pool.status(&high)["reason"].to_string().contains("3 for a"));
    fs::write(pool.path("gate"), "").unwrap();
    assert_eq!(done_on(&pool, &low, "a") + done_on(&pool, &high, "a"), 6);
    assert_eq!(fs::read_to_string(pool.path("order")).unwrap().replace('\n', ""), "122211");
}

#[test]
fn a_mapped_workflow_runs_and_a_failed_job_can_be_retried() {
    let pool = Pool::start(&["--slots", "2"]);
    let steps = r#"
        [[task]]
        name = "make"
        range = "1..4"
        shell = 'test -e "$POOL/gate"; echo {} > {}.txt'
        output = ["{}.txt"]

        [[task]]
        name = "join"
        shell = "cat *.txt > all"
        input = ["*.txt"]
        output = ["all"]
    "#;
    pool.write("flow.toml", steps);
    let job = pool.submit(&["--map", "min-min", "flow.toml"]);
    assert_eq!(pool.wait(&job)["failed"], 4);
    fs::write(pool.path("gate"), "").unwrap();
    pool.run(&["retry", &job]).exits(0);
    assert_eq!(pool.wait(&job)["done"], 5);
}
