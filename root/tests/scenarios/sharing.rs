//! Several jobs, and many classes.

use crate::play::{Play, check, workflow};
use expect_test::expect;
use sapwood_protocol::Slots;
use sapwood_protocol::node::CLASSES_MAX;
use std::sync::Arc;

#[test]
fn jobs_of_one_priority_take_turns() {
    check(expect![[r#"
        join a 4; submit 9; submit 9 -> class k1 cpu=1, k1 is Plenty
        ask 4 -> task 1.1, task 2.1, task 1.2, task 2.2
    "#]]);
}

#[test]
fn the_job_that_has_used_less_goes_next() {
    check(expect![[r#"
        join a 2; submit 9; submit 9; ask 2; start 1.1 a -> class k1 cpu=1, k1 is Plenty, task 1.1, task 2.1
        wait 60; start 2.1 a; ask 3 -> task 2.2, task 2.3, task 2.4
    "#]]);
}

#[test]
fn a_higher_priority_recalls_buffered_tasks_and_stops_none() {
    check(expect![[r#"
        join a 1; submit 3; ask 3; start 1.1 a -> class k1 cpu=1, task 1.1, task 1.2, task 1.3
        submit 2 priority=1 -> recall 1.2, recall 1.3
        returned 1.2; returned 1.3; ask 3 -> task 2.1, task 2.2, task 1.2
    "#]]);
}

#[test]
fn a_newcomer_gets_its_share_of_the_buffers() {
    check(expect![[r#"
        join a 1; submit 9; ask 2 -> class k1 cpu=1, task 1.1, task 1.2
        submit 9 -> recall 1.1, recall 1.2
        returned 1.1; returned 1.2; ask 2 -> k1 is Plenty, task 1.1, task 2.1
    "#]]);
}

#[test]
fn a_class_is_retired_with_its_last_job() {
    check(expect![[r#"
        join a cpu=1,gpu=1; submit 1 gpu=1; submit 1 gpu=1; submit 1 -> class k1 gpu=1, class k2 cpu=1
        cancel 1
        cancel 2 -> retire k1
    "#]]);
}

#[test]
fn status_names_what_no_node_has() {
    check(expect![[r#"
        submit 1 gpu=2; commit; status 1 -> class k1 gpu=2, waiting: 1 waiting; no node with slots is connected; start one with `sapwood node`
        join a 4; status 1 -> waiting: 1 waiting; it needs gpu=2, and no connected node has any gpu
        join b gpu=1; status 1 -> waiting: 1 waiting; it needs gpu=2, and the most on one connected node is gpu=1
        join c gpu=2; status 1 -> waiting: 1 waiting; waiting for a free slot
    "#]]);
}

fn count(said: &[String], start: &str) -> usize {
    said.iter().filter(|words| words.starts_with(start)).count()
}

#[test]
fn needs_that_differ_in_amount_share_classes_that_the_same_nodes_fit() {
    let mut play = Play::new();
    let step = |at| format!("[[task]]\nname='s{at}'\nshell='true'\nneeds='mem={}MB'\n", 1001 + at);
    play.step("join a cpu=1,mem=2345MB");
    play.submit(Arc::new(workflow(&(0..2000).map(step).collect::<String>())), false);
    assert!(count(&play.step("commit"), "class") < 50);
    let runnable = |play: &Play, node: &str| {
        let (view, slots) = (play.scheduler.view(), node.parse::<Slots>().unwrap());
        let job = play.scheduler.job(1).unwrap();
        job.steps()
            .iter()
            .filter(|step| slots.fits(&view.classes.get(job.tasks.key_of(step)).unwrap().class().needs))
            .count()
    };
    assert_eq!(runnable(&play, "cpu=1,mem=2345MB"), 1345);
    play.step("join b cpu=1,mem=2789MB");
    assert_eq!(runnable(&play, "cpu=1,mem=2789MB"), 1789);
}

#[test]
fn past_the_limit_classes_take_turns() {
    let mut play = Play::new();
    let step = |at| format!("[[task]]\nname='s{at}'\nshell='true'\non=['site{at}']\n");
    play.submit(Arc::new(workflow(&(0..CLASSES_MAX).map(step).collect::<String>())), false);
    assert_eq!(count(&play.step("join a 1"), "class"), CLASSES_MAX - 1, "one is kept for staged files");
    let said = play.step("ask 1 k1; run 1.1 a 0");
    assert_eq!(said, ["task 1.1", "retire k1", "class k1024 cpu=1"]);
}

#[test]
fn the_learner_is_told_what_a_jobs_tasks_took_and_not_how_long_it_had_slots() {
    let mut play = Play::new();
    play.step(
        "join a 2; submit 2 value=5 deadline=100; wait 1; ask 9; wait 20; run 1.1 a 0; run 1.2 a 0; commit",
    );
    let seen = play.stored.memos.lessons.window.iter().map(|(_, arrival)| arrival.work_s);
    assert_eq!(Vec::from_iter(seen), [2.0]);
}

#[test]
fn valued_jobs_that_contend_get_no_task_that_is_then_recalled() {
    for (slots, needs) in (3..=7).flat_map(|slots| [(slots, 1), (slots, 2)]) {
        let mut play = Play::new();
        play.step(&format!("join a {slots}; submit 1 value=90 deadline=100"));
        play.step(&format!("submit 20 cpu={needs} value=5 deadline=1000; wait 1"));
        assert!(play.step("ask 1 k1").contains(&"task 1.1".to_owned()));
        let said = play.step(&format!("ask 20 k{needs}; wait 1"));
        assert!(said.iter().any(|it| it.starts_with("task 2.")), "{slots} slots: {said:?}");
        assert!(!said.iter().any(|it| it.starts_with("recall")), "{slots} slots: {said:?}");
    }
}
