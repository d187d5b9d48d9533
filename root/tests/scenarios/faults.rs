//! Lost nodes, bad nodes, and restarts.

use crate::play::{Play, check};
use expect_test::expect;

#[test]
fn a_lost_task_goes_again_at_once_unless_it_had_started() {
    check(expect![[r#"
        join a 1; submit 2; ask 9; start 1.1 a -> class k1 cpu=1, task 1.1, task 1.2
        lost 1.1; lost 1.2; leave a -> task 1.2
        wait 4
        wait 1 -> task 1.1
    "#]]);
}

#[test]
fn an_attempt_that_turns_up_again_is_adopted() {
    check(expect![[r#"
        join a 1; submit 1; ask 9; start 1.1 a; lost 1.1; wait 5 -> class k1 cpu=1, task 1.1, task 1.1
        start 1.1' a -> recall 1.1
        exit 1.1' 0; returned 1.1; commit -> stop 1.1, retire k1, saved 1.1 done, saved end of 1, release 1.1'
    "#]]);
}

#[test]
fn a_new_process_of_a_node_ends_the_wait_for_its_tasks() {
    check(expect![[r#"
        join a 1; submit 1; ask 9; start 1.1 a; lost 1.1 -> class k1 cpu=1, task 1.1
        join aa 1 -> task 1.1
    "#]]);
}

#[test]
fn a_task_that_takes_down_three_nodes_fails() {
    check(expect![[r#"
        join a 1; submit 1; ask 9 -> class k1 cpu=1, task 1.1
        start 1.1 a; join aa 1 -> task 1.1
        start 1.1 aa; join aaa 1 -> task 1.1
        start 1.1 aaa; join aaaa 1; commit -> retire k1, saved 1.1 failed (its node was lost each of the 3 times that it ran, the last being a), saved end of 1
    "#]]);
}

/// The round in which the first task is saved as failed. Each round has a new process of one node.
fn fails_in_round(tasks: u32, round: impl Fn(&str) -> String) -> Option<usize> {
    let mut play = Play::new();
    play.step(&format!("join a {tasks}; submit {tasks}; ask 99"));
    (1..30).find(|&number| {
        let (node, next) = ("a".repeat(number), "a".repeat(number + 1));
        let said = play.step(&format!("{}; join {next} {tasks}; wait 2; commit", round(&node)));
        said.iter().any(|it| it.starts_with("saved 1.1 failed"))
    })
}

#[test]
fn tasks_that_take_down_nodes_together_fail_at_the_sixth() {
    assert_eq!(fails_in_round(2, |node| format!("start 1.1 {node}; start 1.2 {node}")), Some(6));
}

#[test]
fn a_task_that_fills_twenty_disks_fails() {
    assert_eq!(fails_in_round(1, |node| format!("start 1.1 {node}; full 1.1")), Some(20));
}

#[test]
fn a_task_in_a_shared_folder_waits_for_the_journal_and_for_the_fence() {
    check(expect![[r#"
        join a 1; submit 1 cwd=/shared; ask 9 -> class k1 cpu=1
        commit -> task 1.1
        start 1.1 a; lost 1.1; wait 35
        wait 1 -> task 1.1
    "#]]);
}

#[test]
fn a_cancel_and_a_retry_do_not_get_round_the_fence() {
    check(expect![[r#"
        join a 1; submit 1 cwd=/shared; ask 9; commit -> class k1 cpu=1, task 1.1
        start 1.1 a; lost 1.1; cancel 1 -> stop 1.1
        returned 1.1; retry 1; commit; wait 35 -> 1 again, saved 1.1 running (cancelled by the user), saved 1.1 waiting
        wait 1 -> task 1.1
    "#]]);
}

#[test]
fn after_a_restart_the_fence_ends_early_only_if_no_node_is_below_a_relay() {
    check(expect![[r#"
        join r 0; join a 1; submit 1 cwd=/shared; ask 9; commit -> class k1 cpu=1, task 1.1
        restart; join r 0; join a 1; ask 9 -> class k2 cpu=1, task 1.1
        commit; restart; join r 0; below r a; ask 9; wait 35 -> class k3 cpu=1
        wait 1 -> task 1.1
    "#]]);
}

#[test]
fn a_cancel_and_a_retry_after_a_restart_do_not_get_round_the_fence() {
    check(expect![[r#"
        join a 1; submit 1 cwd=/shared; ask 9; commit; start 1.1 a; commit -> class k1 cpu=1, task 1.1
        restart; cancel 1; start 1.1 a; join a 1; commit -> class k2 cpu=1, retire k2, stop 1.1, saved end of 1
        retry 1; commit; ask 9; wait 35 -> 1 again, class k3 cpu=1
        wait 1 -> task 1.1
    "#]]);
}

#[test]
fn older_jobs_wait_for_the_nodes_after_a_restart() {
    check(expect![[r#"
        join a 1; submit 2; ask 1; start 1.1 a; commit -> class k1 cpu=1, task 1.1
        restart; join b 1; ask 9; status 1 -> class k2 cpu=1, waiting: 2 waiting; the root has restarted, and waits for its nodes
        submit 1 -> task 2.1
        start 1.1 a; join a 1 -> task 1.2
    "#]]);
}

#[test]
fn a_node_that_stays_away_is_given_up() {
    check(expect![[r#"
        join a 1; submit 1; commit; restart; ask 9; wait 9 -> class k1 cpu=1, class k2 cpu=1
        wait 1 -> task 1.1
    "#]]);
}

#[test]
fn a_node_whose_failures_pass_elsewhere_is_set_aside() {
    check(expect![[r#"
        join a 3; join b 1; submit 4; ask 3 -> class k1 cpu=1, task 1.1, task 1.2, task 1.3
        run 1.1 a 1; run 1.2 a 1; run 1.3 a 1 -> retire k1, class k2 cpu=1 not on a
        ask 1; run 1.1 b 0; commit; status 1 -> task 1.1, saved 1.1 failed (exit code 1), saved 1.2 failed (exit code 1), saved 1.3 failed (exit code 1), saved 1.1 waiting, saved 1.1 done, saved 1.2 waiting, saved 1.3 waiting, release 1.1', release 1.2, release 1.3, release 1.1, running: 3 waiting; 1 done; waiting for a free slot; node a is set aside: it failed 3 tasks that pass elsewhere
    "#]]);
}

#[test]
fn no_node_is_blamed_for_a_task_that_fails_everywhere() {
    check(expect![[r#"
        join a 3; join b 1; submit 4; ask 3; run 1.1 a 1; run 1.2 a 1; run 1.3 a 1 -> class k1 cpu=1, task 1.1, task 1.2, task 1.3, retire k1, class k2 cpu=1 not on a
        ask 1; run 1.1 b 1; commit; status 1 -> task 1.1, retire k2, class k3 cpu=1, saved 1.1 failed (exit code 1), saved 1.2 failed (exit code 1), saved 1.3 failed (exit code 1), saved 1.1 waiting, saved 1.1 failed (exit code 1), release 1.1', release 1.2, release 1.3, release 1.1, running: 1 waiting; 3 failed; waiting for a free slot
    "#]]);
}

#[test]
fn a_task_that_is_stopped_for_memory_teaches_its_step_and_uses_no_retry() {
    check(expect![[r#"
        join a cpu=2,mem=1GB; submit 3 mem=50MB; ask 2; start 1.1 a -> class k1 cpu=1,mem=50MB, task 1.1, task 1.2
        crowded 1.1 400 -> recall 1.2, retire k1, class k2 cpu=1,mem=600MB
        returned 1.2; ask 1; start 1.1 a; crowded 1.1 900 -> task 1.1, retire k2, class k3 cpu=1,mem=1GB
        ask 1; start 1.1 a; crowded 1.1 990; commit -> task 1.1, saved 1.1 waiting (stopped for memory at 400 MB, as its node ran short), saved 1.1 waiting (stopped for memory at 900 MB, as its node ran short), saved 1.1 failed (killed for memory: it took 990 MB, and the largest node that it may use has 1 GB), release 1.1'', release 1.1', release 1.1
    "#]]);
}

#[test]
fn a_result_from_before_a_restart_keeps_its_node_and_its_times() {
    let mut play = Play::new();
    play.step("join a 1; submit 1; ask 1; start 1.1 a; commit; restart; wait 2");
    play.report_old_result("1.1", "a", 7);
    play.step("join a 1; commit");
    let result = play.result(1, 1);
    assert_eq!(
        (result.node.as_deref(), result.started, result.finished),
        (Some("a"), Some(-5.0), Some(-4.0))
    );
}
