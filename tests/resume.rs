//! `run --resume` honours what the released binary remembered. `resume/make.sh` made the record.

// The record names its outputs by way of /proc/self/cwd.
#![cfg(target_os = "linux")]

mod common;

use common::Pool;
use std::fs;
use std::path::Path;
use std::process::Command;

fn resume(pool: &Pool, job: &str) -> common::Ran {
    let flags = ["run", "--resume", "-j", "2", "--out", "/proc/self/cwd/out"];
    pool.run(&flags.into_iter().chain(job.split('\t')).collect::<Vec<_>>()).exits(0)
}

#[test]
fn what_format_1_remembers_does_not_run_again() {
    let (pool, fixture) = (Pool::empty(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/resume"));
    assert!(
        Command::new("cp")
            .arg("-R")
            .arg(fixture.join("format-1/work"))
            .arg(pool.path(""))
            .status()
            .unwrap()
            .success()
    );
    // The record's folder is named after the host and the working folder.
    pool.run(&["run", "--", "true"]).exits(0);
    let runs = fs::read_dir(pool.path("state/sapwood/runs")).unwrap().next().unwrap().unwrap().path();
    fs::remove_dir_all(&runs).unwrap();
    fs::create_dir(&runs).unwrap();
    fs::copy(fixture.join("format-1/resume.sqlite"), runs.join("resume.sqlite")).unwrap();

    let jobs = fs::read_to_string(fixture.join("jobs.tsv")).unwrap();
    assert_eq!(jobs.lines().count(), 6);
    for (job, tasks) in jobs.lines().zip([3, 3, 3, 2, 2, 3]) {
        let ran = resume(&pool, job).says(&format!("{tasks} tasks of {tasks} had succeeded before"));
        assert_eq!(ran.stdout, "", "{job}");
    }
    assert_eq!(resume(&pool, "--range\t1..4\t--\techo\tsame").stdout, "same\n");
    // The last step runs again, on the files that the old record stands for.
    fs::remove_file(pool.work("out/sum")).unwrap();
    resume(&pool, "flow.toml").says("2 tasks of 3 had succeeded before");
    assert_eq!(pool.read("out/sum").trim(), "601");
}
