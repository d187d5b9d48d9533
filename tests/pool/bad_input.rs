//! Bad input gets one message and the right exit code, before anything runs.

use crate::support::*;

#[test]
fn a_bad_job_is_refused_by_run_and_submit_alike() {
    let pool = Pool::with_slots("1");
    pool.write("grid.csv", "alpha,beta\n1,2\n");
    pool.write("mine.txt", "mine");
    let cases = [
        ("--each-file *.raw", "*.raw"),
        ("--each-line absent.txt", "absent.txt"),
        ("--input model.bin", "model.bin"),
        ("--each-row grid.csv --env A={alhpa}", "alpha"),
        ("--output mine.txt", "mine.txt"),
        ("--output ../escape", "../escape"),
        ("--range 1..999999999999", "tasks"),
        ("--output new --out mine.txt", "mine.txt"),
    ];
    for (flags, cause) in cases {
        for command in ["run", "submit --wait"] {
            let ran = pool.run(&shell_args(&format!("{command} {flags}"), NOTE)).exits(2).says(cause);
            assert_eq!((ran.stdout.as_str(), ran.stderr.matches("sapwood:").count()), ("", 1), "{ran:?}");
        }
    }
    pool.run(&shell_args("run --slots 1 --needs cpu=2", NOTE)).exits(2).says("cpu=2");
    pool.run(&shell_args("submit --keep-order", NOTE)).exits(2).says("--wait");
    pool.run(&shell_args("submit --out results", NOTE)).exits(0).says("sapwood fetch 1 --out results");
    pool.succeeds("1");
    assert_eq!(pool.starts().len(), 1);
}

#[test]
fn a_job_that_is_not_there_is_named() {
    let pool = Pool::start(&[]);
    for command in ["status", "wait", "tasks", "log", "fetch", "cancel", "retry", "forget"] {
        for job in ["7", "nameless"] {
            let ran = pool.run(&[command, job, "--json"]).exits(2).says("there is no job").says(job);
            assert_eq!(ran.json()["error"]["code"], "no_such_job");
        }
    }
}

#[test]
fn a_wrong_ticket_or_an_absent_root_is_named() {
    let mut pool = Pool::empty();
    pool.sh("jobs").exits(3).says("sapwood root");
    pool.write("notes.txt", "no ticket");
    for command in ["node", "jobs"] {
        pool.run(&[command, "--join", "absent.ticket"]).exits(2).says("absent.ticket");
        pool.run(&[command, "--join", "notes.txt"]).exits(2).says("notes.txt");
    }
    pool.start_root(&[]);
    let root = pool.root.as_ref().unwrap();
    pool.sh(&format!("root --state other --listen {}", root.address())).exits(2).says(&root.address());
    // Frozen, it keeps its port from other tests.
    root.signal(libc::SIGSTOP);
    let mut node = pool.spawn("a", &mut pool.node_command("a", &["--orphan-exit", "1s"]));
    pool.sh("submit -- true").exits(3).says(&root.address());
    assert_eq!(node.exit_code(), Some(3));
    assert!(node.stderr().contains(&root.address()));
    pool.root = None;
    pool.sh("jobs").exits(3).says("is not running");
}
