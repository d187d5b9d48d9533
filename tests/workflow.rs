//! Workflows on real processes: files between steps, failures, and going on after them.

mod common;

use common::*;
use std::fs;

/// Three items through two steps, then gathered. Each run of a task adds a line to `$POOL/ran`.
const PIPELINE: &str = r#"
[[task]]
name = "upper"
each-file = "in/*.txt"
shell = 'echo upper:{/.} >> "$POOL/ran"; tr a-z A-Z < {} > {/.}.up'
output = "{/.}.up"

[[task]]
name = "twice"
each-file = "*.up"
shell = '''
echo twice:{/.} >> "$POOL/ran"
[ ! -e "$POOL/fail-"{/.} ]
while [ -e "$POOL/hold-"{/.} ]; do sleep 0.05; done
cat {} {} > {/.}.two'''
output = "{/.}.two"

[[task]]
name = "gather"
input = "*.two"
shell = 'echo gather >> "$POOL/ran"; cat *.two > all.txt'
output = "all.txt"
"#;

fn with_pipeline(pool: Pool) -> Pool {
    ["a", "b", "c"].iter().for_each(|name| pool.write(&format!("in/{name}.txt"), name));
    pool.write("flow.toml", PIPELINE);
    pool
}

/// The tasks that have run since this was last asked, sorted.
fn take_ran(pool: &Pool) -> Vec<String> {
    let mut ran: Vec<String> =
        fs::read_to_string(pool.path("ran")).unwrap().lines().map(Into::into).collect();
    fs::write(pool.path("ran"), "").unwrap();
    ran.sort();
    ran
}

#[test]
fn large_intermediate_files_travel_between_nodes_behind_a_relay() {
    let pool = Pool::start(&[]);
    let relay = pool.relay("relay", &[]);
    let _nodes = [("maker", "cpu=2"), ("reader", "gpu=1")]
        .map(|(name, slots)| pool.node(name, &["--parent", &relay.address(), "--slots", slots]));
    pool.write(
        "flow.toml",
        "[[task]]\nname = 'make'\nrange = '1..3'\nshell = 'seq {} 200000 > {}.list'\noutput = '{}.list'\n\
         [[task]]\nname = 'count'\ninput = '*.list'\nshell = 'cat *.list | wc -l > sum'\noutput = 'sum'\nneeds = 'gpu=1'",
    );
    let job = pool.submit(&["flow.toml"]);
    assert_eq!(pool.wait(&job)["done"], 4);
    pool.run(&["fetch", &job, "--out", "out"]).exits(0);
    assert_eq!(pool.read("out/sum").trim(), "599997");
    let nodes: Vec<_> = pool.tasks(&job).iter().map(|task| task["node"].clone()).collect();
    assert_eq!(nodes, ["maker", "maker", "maker", "reader"]);

    pool.run(&["gantt", &job, "--html", "chart.html"]).exits(0);
    let page = pool.read("chart.html");
    assert!(page.contains("<h2>cpu<small>3 tasks") && page.contains("<h2>gpu<small>1 task"), "{page}");
    assert_eq!(page.matches("<rect class=critical").count(), 2, "{page}");
}

#[test]
fn a_failure_stops_only_its_dependents_and_retry_goes_on_from_there() {
    let pool = with_pipeline(Pool::start(&["--slots", "2"]));
    fs::write(pool.path("fail-b"), "").unwrap();
    let job = pool.submit(&["flow.toml"]);
    pool.wait(&job);
    let states: Vec<_> = pool.tasks(&job).iter().map(|task| task["state"].clone()).collect();
    assert_eq!(states, ["done", "done", "done", "done", "failed", "done", "cancelled"]);
    take_ran(&pool);
    fs::remove_file(pool.path("fail-b")).unwrap();
    pool.run(&["retry", &job]).exits(0);
    assert_eq!(pool.wait(&job)["done"], 7);
    assert_eq!(take_ran(&pool), ["gather", "twice:b"]);
    pool.run(&["fetch", &job, "--out", "out"]).exits(0);
    assert_eq!(pool.read("out/all.txt"), "AABBCC");
}

#[test]
fn resume_runs_only_what_a_failure_or_an_edit_has_touched() {
    let pool = with_pipeline(Pool::empty());
    let resume = || pool.run(&["run", "flow.toml", "--resume", "--out", "out"]);
    fs::write(pool.path("fail-c"), "").unwrap();
    resume().exits(1);
    take_ran(&pool);
    fs::remove_file(pool.path("fail-c")).unwrap();
    resume().exits(0);
    assert_eq!(take_ran(&pool), ["gather", "twice:c"]);

    pool.write("in/a.txt", "new");
    resume().exits(0);
    assert_eq!(take_ran(&pool), ["gather", "twice:a", "upper:a"]);
    assert_eq!(pool.read("out/all.txt"), "NEWNEWBBCC");

    pool.write("flow.toml", PIPELINE.replace("cat *.two", "cat c.two b.two"));
    resume().exits(0);
    assert_eq!(take_ran(&pool), ["gather"]);
    assert_eq!(pool.read("out/all.txt"), "CCBB");
}

#[test]
fn a_root_killed_in_mid_workflow_goes_on_without_running_anything_twice() {
    let mut pool = with_pipeline(Pool::start(&["--silence", "2s"]));
    let _node = pool.node("n", &["--slots", "2", "--silence", "2s"]);
    fs::write(pool.path("hold-b"), "").unwrap();
    let job = pool.submit(&["flow.toml"]);
    pool.until(&job, "done", 5);
    pool.until(&job, "running", 1);
    pool.start_root(&["--silence", "2s"]);
    pool.until(&job, "running", 1);
    fs::remove_file(pool.path("hold-b")).unwrap();
    assert_eq!(pool.wait(&job)["done"], 7);
    assert_eq!(take_ran(&pool), ["gather", "twice:a", "twice:b", "twice:c", "upper:a", "upper:b", "upper:c"]);
    pool.run(&["fetch", &job, "--out", "out"]).exits(0);
    assert_eq!(pool.read("out/all.txt"), "AABBCC");
}

#[test]
fn a_dry_run_gives_the_bound_and_the_expected_time() {
    let pool = Pool::empty();
    pool.write(
        "flow.toml",
        "[[task]]\nname = 'a'\nrange = '1..3'\ncommand = ['true']\nestimate = '10s'\n\
         [[task]]\nname = 'b'\nafter = 'a'\ncommand = ['true']\nneeds = 'gpu=1'\nestimate = '7s'",
    );
    let dry = |flags: &[&str]| {
        pool.run(&[&["run", "flow.toml", "--dry-run", "--slots", "cpu=2,gpu=1"], flags].concat())
    };
    let plan = dry(&["--json"]).exits(0).json();
    assert_eq!((plan["lower_bound_s"].as_f64(), plan["expected_s"].as_f64()), (Some(17.0), Some(27.0)));
    assert_eq!((&plan["tasks"][3]["kind"], &plan["tasks"][3]["start_s"]), (&"gpu".into(), &20.0.into()));
    dry(&[]).exits(0).says("expected time 27 s").says("lower bound 17 s");
    dry(&["--policy", "best"]).exits(2).says("not one of kgreedy");
    pool.run(&["run", "flow.toml", "--slots", "cpu=1,gpu=1", "--policy", "best"])
        .exits(2)
        .says("not one of kgreedy");
}

#[test]
fn the_example_counts_words() {
    let pool = Pool::empty();
    let mut command = pool.command(&["run", "words.toml", "--slots", "cpu=2,disk=1", "--out"]);
    command.arg(pool.work("out")).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/pipeline"));
    pool.finish(&mut command).exits(0);
    assert_eq!(pool.read("out/top.txt"), "12 the\n4 water\n4 wood\n2 a\n2 and\n");
    assert!(pool.work("out/packed/rings.words.gz").exists());
}
