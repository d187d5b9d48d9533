//! Processes that answer a line with a line.

use crate::support::*;
use sapwood_protocol::{Declared, End, Outcome, TaskSpec};
use std::collections::BTreeSet;
use std::time::Duration;

fn server() -> TaskSpec {
    shell(
        r#"while read x; do case $x in
             crash) echo dying >&2; exit 9;; quit) exit 0;; hang) echo stuck >&2; sleep 90;; pid) echo $$;;
             two) printf 'a\nb\n';; *) echo "<$x>";; esac; done"#,
    )
}

async fn ask(rig: &mut Rig, server: &TaskSpec, lines: &[&str]) -> Vec<Outcome> {
    rig.run_all(lines.iter().map(|text| line(server, text))).await
}

#[tokio::test]
async fn answers_match_their_lines_whatever_their_length() {
    let mut rig = Rig::new();
    rig.copies = 3;
    let text = |n: usize| {
        format!(
            "{n}{}",
            "x".repeat([0, 2000, 400_000][usize::from(n % 50 == 7) + usize::from(n % 1000 == 7)])
        )
    };
    let outcomes = rig.run_all((0..3000).map(|n| line(&command(&["cat"]), &text(n)))).await;
    for (n, outcome) in outcomes.iter().enumerate() {
        assert!(outcome.succeeded() && rig.text(&outcome.stdout) == text(n) + "\n", "line {n}");
    }
}

#[tokio::test]
async fn no_more_processes_run_than_were_allowed_and_they_end_with_the_job() {
    let mut rig = Rig::new();
    rig.copies = 2;
    let outcomes = ask(&mut rig, &server(), &["pid"; 50]).await;
    let pids: BTreeSet<String> = outcomes.iter().map(|outcome| rig.text(&outcome.stdout)).collect();
    assert_eq!(pids.len(), 2);
    let other = TaskSpec { env: vec![("A".into(), "1".into())], ..server() };
    assert!(!pids.contains(&rig.output(line(&other, "pid")).await));
    rig.runner.end_job(7);
    all_end(&pids.into_iter().collect::<String>()).await;
}

#[tokio::test]
async fn a_crash_or_a_silence_fails_only_its_own_line() {
    let mut rig = Rig::new();
    let bad = |n| {
        [(40, "crash"), (70, "hang"), (90, "quit")].into_iter().find(|(at, _)| *at == n).map(|(_, text)| text)
    };
    let task = |n: usize| TaskSpec {
        timeout: (n == 70).then_some(Duration::from_millis(100)),
        ..line(&server(), bad(n).unwrap_or(&n.to_string()))
    };
    let outcomes = rig.run_all((0..120).map(task)).await;
    assert_eq!((&outcomes[40].end, &outcomes[70].end), (&End::Exited(9), &End::TimedOut));
    assert_failed(&outcomes[90], "without answering");
    for n in (0..120).filter(|n| bad(*n).is_none()) {
        assert_eq!((&outcomes[n].end, rig.text(&outcomes[n].stdout)), (&End::Exited(0), format!("<{n}>\n")));
    }
}

#[tokio::test]
async fn misuse_is_named() {
    let mut rig = Rig::new();
    assert_eq!(rig.run(line(&server(), "crash")).await.stderr.size(), 6);
    assert_failed(&rig.run(line(&server(), "two")).await, "more than one line");
    assert_failed(&rig.run(line(&server(), "a\nb")).await, "line break");
    assert_eq!(rig.output(line(&server(), "ok")).await, "<ok>\n");
    for outcome in ask(&mut rig, &command(&["no-such-program"]), &["a", "b"]).await {
        assert_failed(&outcome, "not found");
    }
}

#[tokio::test]
async fn a_process_that_serves_one_line_is_started_again() {
    let mut rig = Rig::new();
    let outcomes = ask(&mut rig, &shell("read x; echo $x"), &["a", "b", "c"]).await;
    assert_eq!(outcomes.iter().map(|outcome| rig.text(&outcome.stdout)).collect::<String>(), "a\nb\nc\n");
}

#[tokio::test]
async fn stopping_a_line_spares_the_others() {
    let mut rig = Rig::new();
    ask(&mut rig, &server(), &["warm"; 20]).await;
    let [stuck, behind, last] = ["hang", "hang", "last"].map(|text| rig.start(line(&server(), text)));
    assert_eq!(rig.lines_from(stuck, true, 1).await, "stuck\n");
    for id in [behind, stuck] {
        rig.runner.stop(id);
        let finished = rig.next().await;
        assert_eq!((finished.id, finished.outcome.end), (id, End::Stopped));
    }
    let finished = rig.next().await;
    assert_eq!((finished.id, rig.text(&finished.outcome.stdout)), (last, "<last>\n".to_owned()));
}

#[tokio::test]
async fn a_process_has_its_inputs_and_each_line_its_declared_outputs() {
    let mut rig = Rig::new();
    let writer = TaskSpec {
        inputs: vec![rig.input("model", "m")],
        ..shell("while read x; do cp model out/$x; echo; done")
    };
    let task =
        |name| TaskSpec { outputs: vec![Declared::Path(format!("out/{name}"))], ..line(&writer, name) };
    let outcomes = rig.run_all(["a", "b"].map(task)).await;
    assert_eq!([rig.outputs(&outcomes[0]), rig.outputs(&outcomes[1])], [["out/a=m"], ["out/b=m"]]);
}

#[tokio::test]
async fn an_idle_process_gives_up_its_gpu() {
    let mut rig = Rig::with(None, &["0"]);
    rig.start_with(line(&server(), "pid"), |launch| launch.needs = "gpu=1".parse().unwrap());
    let pid = rig.next().await.outcome.stdout;
    rig.start_with(shell("true"), |launch| launch.needs = "gpu=1".parse().unwrap());
    let began = std::time::Instant::now();
    all_end(&rig.text(&pid)).await;
    assert!(began.elapsed() < Duration::from_secs(25), "it only ended of idleness");
}

#[tokio::test]
async fn ending_a_job_ends_its_processes_and_no_others() {
    let mut rig = Rig::new();
    let server = shell("while read x; do echo $$; done");
    let ask = async |rig: &mut Rig, job| {
        rig.start_with(line(&server, ""), |launch| launch.id.job = job);
        let outcome = rig.next().await.outcome;
        rig.text(&outcome.stdout)
    };
    let (first, second) = (ask(&mut rig, 1).await, ask(&mut rig, 2).await);
    assert_ne!(first, second);
    rig.runner.end_job(1);
    all_end(&first).await;
    assert_eq!(ask(&mut rig, 2).await, second);
}
