//! Starting, stopping, logs and the environment.

use crate::support::*;
use sapwood_protocol::{Content, End, Rank, TaskSpec};
use std::time::Duration;

#[tokio::test]
async fn ends_and_both_streams_come_back() {
    let mut rig = Rig::new();
    let outcome = rig.run(shell("cat; echo out; echo err >&2; exit 3")).await;
    assert_eq!((outcome.end, outcome.stdout), (End::Exited(3), Content::Inline(b"out\n".to_vec())));
    assert_eq!(rig.text(&outcome.stderr), "err\n");
    assert!(
        outcome.peak_memory > 100_000 && outcome.cpu > Duration::ZERO && outcome.elapsed > Duration::ZERO
    );
    assert_eq!(
        rig.run(shell("kill -PIPE $$")).await.end,
        End::Signalled(rustix::process::Signal::PIPE.as_raw())
    );
}

#[tokio::test]
async fn long_logs_are_whole_and_can_be_seen_while_they_grow() {
    let mut rig = Rig::new();
    let expected: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    let id = rig.start(shell("seq 200000; seq 400 >&2; exec sleep 90"));
    eventually(|| rig.peek(id, false, 500_000).unwrap() == expected.as_bytes()[expected.len() - 500_000..])
        .await;
    eventually(|| rig.peek(id, true, 4).unwrap() == b"400\n").await;
    rig.runner.stop(id);
    let outcome = rig.next().await.outcome;
    assert!(outcome.end == End::Stopped && rig.text(&outcome.stdout) == expected);
    assert_eq!(outcome.stderr.blob().unwrap().size, 1492);
    assert_eq!(rig.peek(id, false, 10), None);
}

#[tokio::test]
async fn the_environment_describes_the_task() {
    let mut rig = Rig::new();
    let script = "echo $SAPWOOD_JOB $SAPWOOD_TASK $SAPWOOD_ATTEMPT $SAPWOOD_NODE $SAPWOOD_CPUS $HOME \
                  $SAPWOOD_RANK/$SAPWOOD_WIDTH $(cat $SAPWOOD_HOSTFILE) $(ls -A)";
    let env = [("HOME", "first"), ("HOME", "a=b"), ("SAPWOOD_JOB", "9")]
        .map(|(k, v)| (k.into(), v.into()))
        .to_vec();
    rig.start_with(TaskSpec { env, ..shell(script) }, |launch| {
        (launch.attempt, launch.needs) = (2, "cpu=4".parse().unwrap());
        launch.rank = Some(Rank { rank: 1, hosts: vec!["elm".into(), "oak".into()] });
    });
    let outcome = rig.next().await.outcome;
    assert_eq!(rig.text(&outcome.stdout), "7 1 2 oak 4 a=b 1/2 elm oak\n");
}

#[tokio::test]
async fn gpus_are_shared_by_fractions_and_hidden_from_other_tasks() {
    let mut rig = Rig::with(None, &["2", "5"]);
    let show = "echo \"[${CUDA_VISIBLE_DEVICES-unset}]\"; exec sleep 90";
    for round in [
        &[("gpu=0.5", "[2]"), ("gpu=1", "[5]"), ("gpu=0.5", "[2]"), ("cpu=1", "[]")][..],
        &[("gpu=2", "[2,5]")],
    ] {
        let mut ids = Vec::new();
        for (needs, visible) in round {
            let id = rig.start_with(shell(show), |launch| launch.needs = needs.parse().unwrap());
            assert_eq!(rig.lines_from(id, false, 1).await.trim(), *visible);
            ids.push(id);
        }
        for id in ids {
            rig.runner.stop(id);
            rig.next().await;
        }
    }
}

#[tokio::test]
async fn programs_are_found_as_a_shell_finds_them() {
    let mut rig = Rig::new();
    assert_eq!(rig.output(rig.script("echo no first line")).await, "no first line\n");
    let own_path = TaskSpec {
        argv: vec!["go".into()],
        env: vec![("PATH".into(), "/none:.".into())],
        ..rig.script("echo hi")
    };
    assert_eq!(rig.output(own_path).await, "hi\n");
    for (spec, words) in [
        (command(&["no-such-program"]), "`no-such-program` was not found"),
        (command(&["./absent"]), "no such file"),
        (command(&["echo hi"]), "--shell"),
        (command(&[]), "empty"),
        (command(&["echo", "a\0b"]), "NUL"),
        (command(&["echo", &"x".repeat(3 << 20)]), "too long"),
        (rig.script("#!/bin/sh\r\necho\r\n"), "carriage return"),
        (rig.script("#!/no/python\n"), "`/no/python`"),
        (rig.script("\x7fELF\0\0"), "kind of machine"),
        (TaskSpec { argv: vec!["go".into()], ..rig.script("true") }, "./go"),
        (TaskSpec { inputs: vec![rig.input("go", "true")], ..command(&["./go"]) }, "chmod +x"),
    ] {
        assert_failed(&rig.run(spec).await, words);
    }
}

#[tokio::test]
async fn stopping_ends_grandchildren_even_one_that_ignores_sigterm() {
    let mut rig = Rig::new();
    let id = rig.start(shell("sleep 90 & echo $!; sh -c 'trap \"\" TERM; echo $$; exec sleep 90' & wait"));
    let pids = rig.lines_from(id, false, 2).await;
    rig.runner.stop(id);
    assert_eq!(rig.next().await.outcome.end, End::Stopped);
    all_end(&pids).await;
}

#[tokio::test]
async fn a_stopped_task_may_tidy_up() {
    let mut rig = Rig::new();
    let id = rig.start(shell("trap 'echo tidy; exit' TERM; echo ready; while :; do sleep 0.02; done"));
    rig.lines_from(id, false, 1).await;
    rig.runner.stop(id);
    let outcome = rig.next().await.outcome;
    assert_eq!(rig.text(&outcome.stdout), "ready\ntidy\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_task_that_is_stopped_while_it_waits_to_start_never_starts() {
    let mut rig = Rig::new();
    let program = rig.dir.path().join("echo");
    std::fs::copy("/bin/echo", &program).unwrap();
    let spec = command(&[program.to_str().unwrap(), "started"]);
    // The runner has its own thread. It cannot start a program that is open for writing, so the stop comes first.
    let writer = std::fs::File::options().append(true).open(&program).unwrap();
    let id = rig.start(spec.clone());
    rig.runner.stop(id);
    assert_eq!(rig.next().await.outcome, sapwood_protocol::Outcome::of(End::Stopped));
    rig.start(spec);
    drop(writer);
    let outcome = rig.next().await.outcome;
    assert_eq!(rig.text(&outcome.stdout), "started\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn stopping_reaches_a_process_that_left_the_group() {
    let mut rig = Rig::new();
    let id =
        rig.start(shell("setsid sh -c 'echo $$; exec >/dev/null 2>&1; while sleep 0.1; do :; done' & wait"));
    let pid = rig.lines_from(id, false, 1).await;
    rig.runner.stop(id);
    rig.next().await;
    all_end(&pid).await;
}

#[tokio::test]
async fn nothing_outlives_a_task_that_ends_or_times_out() {
    let mut rig = Rig::new();
    all_end(&rig.output(shell("sleep 90 >/dev/null 2>&1 & echo $!")).await).await;
    all_end(&rig.output(shell("sleep 90 & echo $!")).await).await;
    let outcome = rig.run(TaskSpec { timeout: Some(Duration::from_millis(50)), ..shell("sleep 90") }).await;
    assert_eq!(outcome.end, End::TimedOut);
    assert!(rig.run(TaskSpec { timeout: Some(Duration::MAX), ..shell("true") }).await.succeeded());
}

#[tokio::test]
async fn shutdown_stops_everything_and_clears_the_scratch_folder() {
    let mut rig = Rig::new();
    let id = rig.start(shell("touch file; echo $$; exec sleep 90"));
    let mut pids = rig.lines_from(id, false, 1).await;
    pids += &rig.output(line(&shell("while read x; do echo $$; done"), "")).await;
    rig.runner.shut_down().await;
    assert!(!pids.split_whitespace().any(is_running));
    assert_eq!(rig.finished.recv().await.unwrap().outcome.end, End::Stopped);
    assert_eq!(std::fs::read_dir(rig.dir.path().join("scratch")).unwrap().count(), 0);
}
