//! Tasks that go where their inputs are, start early, or wait for files to be made again.

use crate::play::{Play, check, workflow};
use expect_test::expect;
use std::sync::Arc;

#[test]
fn a_reader_goes_to_its_input_which_is_dropped_after_it() {
    check(expect![[r#"
        join a 1; join b 1; submit flow:too; ask 9 -> class k1 cpu=1, k1 is OnDemand, task 1.1
        makes 1.1 b -> task 1.2 to b
        makes 1.2 b -> drop 1.1, drop 1.2, task 1.3 to b
    "#]]);
}

#[test]
fn a_reader_starts_early_and_its_result_waits_for_its_parents() {
    check(expect![[r#"
        join a 1; join b 1; submit flow:ooo; ask 9 -> class k1 cpu=1, k1 is OnDemand, task 1.1
        start 1.1 a; keeps 1.1 a -> task 1.2 to a
        run 1.2 a 0; commit -> task 1.3 to a
        exit 1.1 0; commit -> drop 1.1, saved 1.1 done, saved 1.2 done, release 1.1, release 1.2
    "#]]);
}

#[test]
fn what_started_early_is_undone_if_the_outputs_never_arrive() {
    check(expect![[r#"
        join a 1; join b 1; submit flow:ooo; ask 9 -> class k1 cpu=1, k1 is OnDemand, task 1.1
        start 1.1 a; keeps 1.1 a; run 1.2 a 0; start 1.3 a -> task 1.2 to a, task 1.3 to a
        returned 1.1; commit; status 1 -> stop 1.3, drop 1.1, task 1.1, release 1.2, waiting: 3 waiting; waiting for a free slot
    "#]]);
}

#[test]
fn a_result_from_outputs_that_were_not_recorded_does_not_count() {
    check(expect![[r#"
        join a 1; join b 1; submit flow:oo; ask 9 -> class k1 cpu=1, k1 is OnDemand, task 1.1
        start 1.1 a; keeps 1.1 a; start 1.2 a; returned 1.1 -> task 1.2 to a, stop 1.2, drop 1.1, task 1.1
        makes 1.1 b -> drop 1.1, task 1.2 to b
        run 1.2' a 0; commit -> recall 1.2, saved 1.1 done, saved 1.2 waiting (stopped, to run again), release 1.1, release 1.2'
    "#]]);
}

#[test]
fn outputs_made_from_files_that_were_thrown_away_are_not_kept() {
    let mut play = Play::new();
    play.step(
        "join a 1; join b 1; submit flow:oo; ask 9; start 1.1 a; keeps 1.1 a; start 1.2 a; returned 1.1",
    );
    play.step("makes 1.1 b; run 1.2' a 0; commit");
    assert_eq!(play.result(1, 2).outputs, []);
}

#[test]
fn an_output_that_first_arrived_damaged_is_read_once_it_is_whole() {
    check(expect![[r#"
        join a 1; submit flow:oo; ask 9; start 1.1 a; keeps 1.1 a -> class k1 cpu=1, k1 is OnDemand, task 1.1, task 1.2
        cancel 1; returned 1.2; retry 1; damaged 1.1 -> stop 1.1, stop 1.2, drop 1.1, 2 again
        exit 1.1 0; commit -> task 1.2, saved 1.1 running (cancelled by the user), saved 1.1 waiting, saved 1.1 done, release 1.1
    "#]]);
}

#[test]
fn a_task_waits_for_its_node_unless_moving_is_quicker() {
    check(expect![[r#"
        join a 1; join b 1; link a 1; link b 1; submit flow:t3o; ask 9 k1 -> class k1 cpu=1, class k2 cpu=1, retire k2, k1 is OnDemand, task 1.1
        makes 1.1 a; start 1.2 a; wait 1 -> task 1.2 to a, task 1.3 to a, task 1.4 to a
        link a 20; link b 20; wait 1 -> recall 1.4
        returned 1.4 -> task 1.4 to b
    "#]]);
}

#[test]
fn a_task_that_has_waited_as_long_as_moving_takes_moves() {
    check(expect![[r#"
        join a 1; join b 1; link a 4; link b 4; submit flow:t2o; ask 9 k1 -> class k1 cpu=1, class k2 cpu=1, retire k2, k1 is OnDemand, task 1.1
        makes 1.1 a; start 1.2 a; wait 49 -> task 1.2 to a, task 1.3 to a
        wait 2; returned 1.3 -> recall 1.3, task 1.3 to b
    "#]]);
}

#[test]
fn a_last_task_goes_to_the_holder_whose_link_carries_its_output_soonest() {
    let flow = "[[task]]\nrange='1..2'\nshell='true {}'\ntemporary=['part{}']\n\
                [[task]]\nshell='true'\ninput=['part*']\noutput=['all']\n";
    for (links, fast) in [("link a 1; link b 9", "b"), ("link a 9; link b 1", "a")] {
        let mut play = Play::new();
        play.step("join r 0; below r a; below r b");
        play.step(links);
        // The first run shows the size of the output.
        play.submit(Arc::new(workflow(flow)), false);
        play.step("commit; ask 9; makes 1.1 a; makes 1.2 b; makes 1.3 a; commit");
        play.submit(Arc::new(workflow(flow)), false);
        let said = play.step("commit; ask 9; makes 2.1 a; makes 2.2 b");
        assert_eq!(said.last(), Some(&format!("task 2.3 to {fast}")), "{said:?}");
    }
}

#[test]
fn a_reader_goes_elsewhere_if_the_keeper_cannot_run_it() {
    check(expect![[r#"
        join a 1; join r 0; submit flow:to; ask 9 -> class k1 cpu=1, k1 is OnDemand, task 1.1
        start 1.1 a; keeps 1.1 r -> task 1.2 to a
    "#]]);
}

#[test]
fn a_task_that_its_node_hands_back_goes_to_whichever_asks() {
    check(expect![[r#"
        join a 1; join b 1; submit flow:to; ask 9; makes 1.1 a -> class k1 cpu=1, k1 is OnDemand, task 1.1, task 1.2 to a
        returned 1.2 -> task 1.2
    "#]]);
}

#[test]
fn lost_files_are_waited_for_and_then_made_again_from_the_start_of_their_chain() {
    check(expect![[r#"
        join a 1; join b 1; submit flow:tto; ask 9; makes 1.1 a; makes 1.2 a; commit -> class k1 cpu=1, k1 is OnDemand, task 1.1, task 1.2 to a, drop 1.1, task 1.3 to a, saved 1.1 done, saved 1.2 done, release 1.1, release 1.2
        gone 1.2; returned 1.3; wait 4 -> recall 1.3
        wait 1; commit; status 1 -> task 1.1, running: 1 waiting; 2 done; waiting for a free slot
        makes 1.1 b -> task 1.2 to b
        makes 1.2 b -> drop 1.1, task 1.3 to b
        makes 1.3 b; commit -> drop 1.2, drop 1.3, retire k1, saved 1.3 done, saved end of 1, release 1.1, release 1.2, release 1.3
    "#]]);
}

#[test]
fn files_that_turn_up_again_are_not_made_again() {
    check(expect![[r#"
        join a 1; join b 1; submit flow:to; ask 9; makes 1.1 a -> class k1 cpu=1, k1 is OnDemand, task 1.1, task 1.2 to a
        gone 1.1; returned 1.2; wait 1; keeps 1.1 a -> recall 1.2, task 1.2 to a
        gone 1.1; returned 1.2; wait 5; start 1.1 b -> recall 1.2, task 1.1
        keeps 1.1' a -> stop 1.1, task 1.2 to a
    "#]]);
}

#[test]
fn a_result_that_overtakes_the_word_of_its_keeper_waits_for_it() {
    check(expect![[r#"
        join a 1; join b 1; submit flow:to; ask 9; run 1.1 a 0 -> class k1 cpu=1, k1 is OnDemand, task 1.1
        keeps 1.1 b -> task 1.2 to b
        gone 1.1; returned 1.2; wait 5 -> recall 1.2, task 1.1
        run 1.1 a 0
        keeps 1.1 b -> task 1.2 to b
    "#]]);
}

#[test]
fn after_a_restart_nodes_say_what_they_keep() {
    check(expect![[r#"
        join a 1; join b 1; submit flow:to; ask 9; makes 1.1 a; commit -> class k1 cpu=1, k1 is OnDemand, task 1.1, task 1.2 to a, saved 1.1 done, release 1.1
        restart; keeps 1.1 a; join a 1; join b 1; ask 9 -> class k2 cpu=1, k2 is OnDemand, task 1.2 to a
        restart; join aa 1; join b 1; ask 9 -> class k3 cpu=1, k2 is OnDemand, task 1.1
    "#]]);
}

#[test]
fn a_failure_to_make_a_file_again_is_its_readers() {
    check(expect![[r#"
        join a 1; join b 1; submit flow:to; ask 9; makes 1.1 a; commit; gone 1.1; returned 1.2; wait 5 -> class k1 cpu=1, k1 is OnDemand, task 1.1, task 1.2 to a, saved 1.1 done, release 1.1, recall 1.2, task 1.1
        run 1.1 b 3; commit; status 1 -> retire k1, saved 1.2 failed (a temporary file that it depends on was lost, and s1 could not make it again: exit code 3), saved end of 1, release 1.1, failed: 1 done; 1 failed
        retry 1; ask 9 -> 1 again, class k2 cpu=1, k2 is OnDemand, task 1.1
    "#]]);
}

#[test]
fn a_job_that_is_cancelled_keeps_its_successes_and_no_files() {
    check(expect![[r#"
        join a 1; join b 1; submit flow:t2o; ask 9 k1; makes 1.1 a; commit -> class k1 cpu=1, class k2 cpu=1, retire k2, k1 is OnDemand, task 1.1, task 1.2 to a, task 1.3 to b, saved 1.1 done, release 1.1
        cancel 1; returned 1.2; returned 1.3; commit; retry 1; ask 9 k4; start 1.1 b -> stop 1.2, stop 1.3, drop 1.1, retire k1, saved end of 1, 2 again, class k3 cpu=1, class k4 cpu=1, retire k3, k4 is OnDemand, task 1.1
        cancel 1; commit; status 1 -> stop 1.1, saved end of 1, cancelled: 1 done; 2 cancelled; cancelled by the user
    "#]]);
}
