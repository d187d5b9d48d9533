//! Tasks that take more memory than they declared, or than they may. No test takes more than about 200 MB.
#![cfg(target_os = "linux")]

use crate::support::*;
use sapwood_protocol::{AttemptId, End, TaskSpec};

const MB: u64 = 1_000_000;

/// A command that takes this much, prints its pid, and holds on until it is killed.
fn hold(megabytes: u64) -> String {
    format!("perl -e '$| = 1; vec($x, {megabytes} * 1e6, 8) = 1; print \"$$\\n\"; sleep 90'")
}

/// Waits until the watch has seen the process, or one that it descends from.
const UNTIL_SEEN: &str =
    "until [ $(cat /proc/$$/oom_score_adj) -gt $(cat /proc/$PPID/oom_score_adj) ]; do sleep 0.01; done";

fn start_needing(rig: &mut Rig, megabytes: u64, script: &str) -> AttemptId {
    rig.start_with(shell(script), |launch| launch.needs = format!("cpu=1,mem={megabytes}MB").parse().unwrap())
}

fn limited(megabytes: u64, spec: TaskSpec) -> TaskSpec {
    TaskSpec { max_memory: Some(megabytes * MB), ..spec }
}

#[tokio::test]
async fn the_limit_holds_for_all_processes_together_wherever_they_went() {
    let (mut rig, part) = (Rig::new(), hold(25));
    let script = format!("{part} & (setsid {part} &); env -i setsid {part} & (env -i {part} &); wait");
    let outcome = rig.run(limited(90, shell(&script))).await;
    let End::OverMemory { peak, limit } = outcome.end else { panic!("{:?}", outcome.end) };
    assert!(limit == 90 * MB && (limit..120 * MB).contains(&peak) && outcome.peak_memory >= peak, "{peak}");
    all_end(&rig.text(&outcome.stdout)).await;
}

#[tokio::test]
async fn what_forks_share_counts_once() {
    let mut rig = Rig::new();
    let forks = "perl -e 'vec($x, 40e6, 8) = 1; fork; fork; sleep 1; 1 while wait > 0'";
    let outcome = rig.run(limited(100, shell(&format!("{UNTIL_SEEN}; {forks}")))).await;
    assert!(outcome.succeeded() && outcome.peak_memory >= 40 * MB, "{outcome:?}");
}

#[tokio::test]
async fn near_the_limit_only_the_task_furthest_over_its_need_is_stopped() {
    let mut rig = Rig::with_memory(150 * MB);
    let within = start_needing(&mut rig, 80, &hold(70));
    let over = start_needing(&mut rig, 20, &hold(30));
    let pids = rig.lines_from(within, false, 1).await + &rig.lines_from(over, false, 1).await;
    let furthest = start_needing(&mut rig, 5, &format!("touch half; {}", hold(60)));
    let stopped = rig.next().await;
    let End::CrowdedOut { peak } = stopped.outcome.end else { panic!("{stopped:?}") };
    assert!(stopped.id == furthest && (40 * MB..70 * MB).contains(&peak), "{stopped:?}");
    assert_eq!(stopped.outcome.outputs, []);
    rig.output(shell(UNTIL_SEEN)).await;
    assert!(pids.lines().all(is_running));
}

#[tokio::test]
async fn a_persistent_process_is_watched_too_and_replaced() {
    let mut rig = Rig::new();
    let server = "$| = 1; while (<STDIN>) { vec($x, $_ * 1e6, 8) = 1; sleep 90 if $_ > 50; print }";
    let server = limited(50, command(&["perl", "-e", server]));
    assert_eq!(rig.output(line(&server, "1")).await, "1\n");
    assert!(matches!(rig.run(line(&server, "80")).await.end, End::OverMemory { .. }));
    assert_eq!(rig.output(line(&server, "2")).await, "2\n");
}
