//! What makes jobs end early, held by what happens and never by how long it takes.

mod common;

use common::*;
use std::fs;

/// Says that it has started, and ends when the test opens the gate or is over.
const GATED: &str =
    r#"touch "$POOL/started-{#}"; while [ -d "$POOL" ] && [ ! -e "$POOL/gate" ]; do sleep 0.1; done"#;

fn submit_gated(pool: &Pool, tasks: usize) -> String {
    pool.submit(&["--range", &format!("1..{tasks}"), "--shell", "--", GATED])
}

/// No task can end before all have started, so they must all run at once.
fn open_gate_once_all_run(pool: &Pool, job: &str, tasks: usize) {
    wait_until("all run at once", || (1..=tasks).all(|task| pool.path(&format!("started-{task}")).exists()));
    fs::write(pool.path("gate"), "").unwrap();
    assert_eq!(pool.wait(job)["done"], tasks);
    assert!(pool.tasks(job).iter().all(|task| task["attempts"] == 1), "{:?}", pool.tasks(job));
}

fn done_on(pool: &Pool, job: &str, node: &str) -> usize {
    pool.tasks(job).iter().filter(|task| task["node"] == node).count()
}

fn numbers(count: usize) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

#[test]
fn ten_long_tasks_fill_ten_idle_slots_anywhere_in_the_tree() {
    let pool = Pool::start(&["--slots", "1"]);
    let upper = pool.node("upper", &["--slots", "1", "--listen", "127.0.0.1:0"]);
    let lower = pool.relay("lower", &["--parent", &upper.address()]);
    let _nodes = [
        pool.node("near", &["--slots", "1"]),
        pool.node("middle", &["--slots", "2", "--parent", &upper.address()]),
        pool.node("far", &["--slots", "4", "--parent", &lower.address()]),
        pool.node("small", &["--slots", "1", "--parent", &lower.address()]),
    ];
    open_gate_once_all_run(&pool, &submit_gated(&pool, 10), 10);
}

#[test]
fn a_late_node_gets_the_tasks_that_wait_in_other_nodes_buffers() {
    let pool = Pool::start(&[]);
    let relay = pool.relay("relay", &[]);
    let _early = pool.node("early", &["--slots", "1", "--parent", &relay.address()]);
    let job = submit_gated(&pool, 6);
    pool.until(&job, "running", 1);
    let _late = pool.node("late", &["--slots", "5"]);
    open_gate_once_all_run(&pool, &job, 6);
    assert_eq!((done_on(&pool, &job, "early"), done_on(&pool, &job, "late")), (1, 5));
}

#[test]
fn speculation_rescues_a_straggler_with_one_result() {
    let pool = Pool::start(&[]);
    let _nodes = ["a", "b"].map(|name| pool.node(name, &["--slots", "1"]));
    pool.script(
        "work",
        r#"if [ "$1" = 3 ] && mkdir "$POOL/stuck" 2>/dev/null; then
            echo $$ > "$POOL/straggler"; echo stuck; echo stuck > "$1.out"
            while [ -d "$POOL" ]; do sleep 0.1; done
        fi
        echo "$1"; echo "$1" > "$1.out""#,
    );
    let job = ["--speculate", "--range", "1..6", "--output", "{}.out", "--", "./work", "{}"];
    let ran = pool.run(&[&["submit", "--wait", "--keep-order"], &job[..]].concat()).exits(0);
    assert_eq!((ran.stdout, pool.read("3.out")), (numbers(6), "3\n".to_owned()));
    assert_eq!(pool.status("1")["done"], 6);
    let straggler = fs::read_to_string(pool.path("straggler")).unwrap().trim().parse().unwrap();
    wait_until("the straggler is stopped", || !is_alive(straggler));
}

#[test]
fn a_persistent_command_starts_once_per_slot_and_answers_in_order() {
    const ITEMS: usize = 3000;
    let pool = Pool::start(&[]);
    let relay = pool.relay("relay", &[]);
    let _nodes = ["a", "b"].map(|name| pool.node(name, &["--slots", "2", "--parent", &relay.address()]));
    pool.script("serve", r#"echo >> "$POOL/starts"; exec cat"#);
    pool.write("items", numbers(ITEMS));
    let job = ["submit", "--wait", "--keep-order", "--persistent", "--each-line", "items", "--", "./serve"];
    assert!(pool.run(&job).exits(0).stdout == numbers(ITEMS));
    let starts = fs::read(pool.path("starts")).unwrap().len();
    assert!((1..=4).contains(&starts), "{starts} processes on 4 slots");
}

/// Item 17 of 60 makes the process do `fault`. Returns that task.
fn only_one_task_suffers(fault: &str, flags: &[&str]) -> serde_json::Value {
    let pool = Pool::start(&[]);
    let _node = pool.node("a", &["--slots", "1"]);
    pool.script(
        "serve",
        &format!(r#"while read -r item; do [ "$item" = 17 ] && {fault}; echo "$item"; done"#),
    );
    pool.write("items", numbers(60));
    let job = ["--wait", "--keep-order", "--persistent", "--each-line", "items", "--", "./serve"];
    let ran = pool.run(&[&["submit"], flags, &job].concat()).exits(1);
    assert_eq!(ran.stdout, numbers(60).replace("17\n", ""));
    let failed: Vec<_> = pool.tasks("1").into_iter().filter(|task| task["state"] != "done").collect();
    assert!(failed.len() == 1 && failed[0]["task"] == 17, "{failed:?}");
    failed[0].clone()
}

#[test]
fn a_crash_of_a_persistent_command_fails_only_its_own_task() {
    assert_eq!(only_one_task_suffers("exit 7", &[])["exit_code"], 7);
}

#[test]
fn a_silent_persistent_command_fails_only_its_own_task() {
    let task = only_one_task_suffers("sleep 100", &["--timeout", "3s"]);
    assert!(task["error"].as_str().unwrap().contains("time"), "{task}");
}

#[test]
fn a_shared_input_crosses_a_link_once_and_not_at_all_for_a_second_job() {
    const SIZE: u64 = 400_000;
    let pool = Pool::start(&[]);
    let relay = pool.relay("relay", &[]);
    let names = ["a", "b", "c"];
    let _nodes = names.map(|name| pool.node(name, &["--slots", "1", "--parent", &relay.address()]));
    pool.write("model", &numbers(SIZE as usize / 4)[..SIZE as usize]);
    let bytes_in = |name: &str| pool.tree_node(name).unwrap()["bytes_in"].as_u64().unwrap();

    for round in ["first", "second"] {
        // Every node must take part before any task ends.
        let work = format!(
            r#"cmp model "$POOL/work/model" || exit 1; mkdir -p "$POOL/{round}/$SAPWOOD_NODE"
            while [ -d "$POOL" ] && [ "$(ls "$POOL/{round}" | wc -l)" -lt 3 ]; do sleep 0.1; done"#
        );
        pool.run(&["submit", "--wait", "--range", "1..12", "--input", "model", "--shell", "--", &work])
            .exits(0);
    }
    // Counters travel with a delay. Once a later input shows in them, all that came before it does too.
    let marker = SIZE / 4;
    pool.write("marker", vec![1; marker as usize]);
    for name in names {
        pool.run(&["submit", "--wait", "--on", name, "--input", "marker", "--", "true"]).exits(0);
    }
    for name in ["relay", "a", "b", "c"] {
        let seen =
            wait_for("the counters arrive", || Some(bytes_in(name)).filter(|&seen| seen >= SIZE + marker));
        assert!(seen - marker <= SIZE + SIZE / 20, "{name} received {seen} bytes");
    }
}
