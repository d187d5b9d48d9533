//! Nodes that die, freeze, leave or misbehave.

use crate::support::*;

#[test]
fn tasks_of_a_node_that_is_ended_stop_and_run_elsewhere_at_no_charge() {
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGKILL] {
        let pool = Pool::start(&QUICK);
        let mut busy = pool.node("busy", &["--slots", "2", "--buffers", "100", "--drain-time", "200ms"]);
        let job = pool.gated("--range 1..110");
        let stopped = pool.until_started(2);
        pool.until(&job, "running", 2);
        busy.signal(signal);
        let expected = [(libc::SIGTERM, 0), (libc::SIGINT, 130)].into_iter().find(|(it, _)| *it == signal);
        assert_eq!(busy.exit_code(), expected.map(|(_, code)| code));
        wait_until("its tasks are gone", || !stopped.iter().any(|start| is_alive(start.pid)));
        pool.open_gate();
        let _other = pool.node("other", &["--slots", "2"]);
        pool.succeeds(&job);
        assert_eq!(pool.log(&job), numbers(110));
        assert_eq!(pool.tasks(&job).iter().filter(|task| task["attempts"] != 1).count(), 2);
    }
}

#[test]
fn sigterm_fails_a_task_only_if_its_node_stays() {
    let pool = Pool::start(&[]);
    let mut node = pool.node("a", &["--slots", "1"]);
    pool.run(&shell_args("submit --wait", "kill $$")).exits(1).says("signal 15");
    // As under `scancel`, which signals every process.
    let job = pool.shell("", "[ $SAPWOOD_NODE = b ] || kill $PPID $$");
    assert_eq!(node.exit_code(), Some(0));
    let _other = pool.node("b", &["--slots", "1"]);
    pool.succeeds(&job);
}

#[test]
fn a_draining_node_finishes_what_runs_and_takes_nothing_new() {
    let pool = Pool::start(&[]);
    let mut nodes = [
        pool.node("a", &["--slots", "1", "--tag", "old"]),
        pool.node("b", &["--slots", "1", "--drain-time", "1h"]),
    ];
    let job = pool.gated("--range 1..12");
    pool.until_started(2);
    assert_eq!(pool.sh("drain old --json").exits(0).json()["draining"], 1);
    nodes[1].signal(libc::SIGTERM);
    wait_until("both drain", || {
        ["a", "b"].iter().all(|name| pool.tree_node(name).unwrap()["draining"] == true)
    });
    pool.open_gate();
    nodes.iter_mut().for_each(|node| assert_eq!(node.exit_code(), Some(0)));
    assert_eq!(pool.status(&job)["done"], 2);
    let _new = pool.node("c", &["--slots", "1"]);
    pool.succeeds(&job);
    pool.assert_each_ran_once(12);
    pool.sh("drain nobody").exits(2).says("`nobody`");
}

#[test]
fn a_frozen_node_is_given_up_and_its_late_results_count_once() {
    let pool = Pool::start(&QUICK);
    let frozen = pool.node("frozen", &["--slots", "2"]);
    let job = pool.gated("--range 1..8");
    pool.until(&job, "running", 2);
    frozen.signal(libc::SIGSTOP);
    pool.open_gate();
    let other = pool.node("other", &["--slots", "2"]);
    pool.succeeds(&job);
    frozen.signal(libc::SIGCONT);
    drop(other);
    pool.succeeds(&pool.shell("--on frozen", "true"));
    assert_eq!(pool.status(&job)["done"], 8);
    assert_eq!(pool.log(&job), numbers(8));
    assert!(pool.tasks(&job).iter().all(|task| task["node"] == "other"));
}

#[test]
fn children_of_a_dead_relay_keep_their_tasks_below_the_nearest_ancestor() {
    let silence = ["--silence", "6s"];
    let pool = Pool::start(&silence);
    let upper = pool.relay("upper", &silence);
    let mut lower = pool.relay("lower", &["--silence", "6s", "--parent", &upper.address()]);
    let _leaves = ["a", "b"].map(|name| pool.node(name, &["--slots", "2", "--parent", &lower.address()]));
    let job = pool.gated("--range 1..20");
    pool.until(&job, "running", 4);
    lower.kill();
    let is_moved = |name: &&str| pool.tree_node(name).is_some_and(|node| node["parent"] == "upper");
    wait_until("the leaves have moved", || ["a", "b"].iter().all(is_moved));
    pool.open_gate();
    pool.succeeds(&job);
    pool.assert_each_ran_once(20);
}

#[test]
fn a_large_input_goes_on_where_it_broke_off_or_follows_a_new_address() {
    const SIZE: usize = 2 << 20;
    for then in [Then::Breaks, Then::ChangesAddress] {
        let pool = Pool::start(&QUICK);
        let cable = Cable::lay(pool.root.as_ref().unwrap().address(), SIZE * 3 / 4, then);
        let _node = pool.node("a", &["--slots", "1", "--parent", &cable.address]);
        pool.write("big", noise(1, SIZE));
        pool.succeeds(&pool.shell("--input big", r#"cmp big "$POOL/work/big""#));
        assert!(cable.has_carried_its_bytes());
        let received = pool.tree_node("a").unwrap()["bytes_in"].as_u64().unwrap() as usize;
        assert!((SIZE..SIZE * 5 / 4).contains(&received), "{received}");
    }
}

#[test]
fn half_an_output_from_a_node_that_died_never_lands() {
    const SIZE: usize = 1 << 20;
    let pool = Pool::start(&QUICK);
    let cable = Cable::lay(pool.root.as_ref().unwrap().address(), SIZE / 2, Then::Breaks);
    let mut doomed = pool.node("doomed", &["--slots", "1", "--parent", &cable.address]);
    pool.write("big", noise(2, SIZE));
    let job = pool.shell("--output copy", r#"cp "$POOL/work/big" copy"#);
    wait_until("half is sent", || cable.has_carried_its_bytes());
    doomed.kill();
    pool.run(&["fetch", &job]).exits(0).says("has not ended");
    assert!(!pool.work("copy").exists());
    let _other = pool.node("other", &["--slots", "1"]);
    pool.succeeds(&job);
    pool.run(&["fetch", &job]).exits(0);
    assert!(fs::read(pool.work("copy")).unwrap() == noise(2, SIZE));
}

#[test]
fn a_node_that_fails_everything_is_set_aside_but_a_bad_command_bars_none() {
    let pool = Pool::start(&[]);
    let _nodes = ["a", "bad", "c"].map(|name| pool.node(name, &["--slots", "1"]));
    let job = pool.shell("--range 1..60", r#"[ "$SAPWOOD_NODE" != bad ] && sleep 0.05"#);
    assert_eq!(pool.succeeds(&job)["done"], 60);
    pool.until_told(&job, "node bad is set aside");
    let status = pool.wait(&pool.shell("--range 1..30", "exit 1"));
    assert_eq!((&status["failed"], &status["notes"]), (&json!(30), &json!([])));
}

#[test]
fn a_task_that_kills_its_nodes_fails_and_the_rest_finish() {
    let pool = Pool::start(&[]);
    let job = pool.shell("--range 1..10", r#"[ {} != 4 ] || { sleep 0.5; kill -9 $PPID; }"#);
    let mut node = pool.spawn("a", &mut pool.node_command("a", &["--slots", "1"]));
    wait_until("the job ends", || {
        if node.child.try_wait().unwrap().is_some() {
            node = pool.spawn("a", &mut pool.node_command("a", &["--slots", "1"]));
        }
        pool.status(&job)["state"] == "failed"
    });
    assert_eq!(pool.status(&job)["done"], 9);
    assert!(pool.tasks(&job)[3]["error"].as_str().unwrap().contains("its node was lost"));
}

#[test]
fn a_task_in_a_shared_folder_never_has_two_live_attempts() {
    let pool = Pool::start(&["--silence", "1s"]);
    let cable = Cable::lay(pool.root.as_ref().unwrap().address(), usize::MAX, Then::Breaks);
    let _other = pool.node("other", &["--slots", "1", "--tag", "any"]);
    let blocker = pool.gated("--on other");
    pool.until(&blocker, "running", 1);
    // With a ticket that knows no other way to the root.
    let ticket = sapwood_transport::Ticket::load(pool.root_state().join("node.ticket").to_str().unwrap());
    let ticket = ticket.unwrap().with_addresses(vec![cable.address.clone()]).to_line();
    let _cut =
        pool.serve("cut", &mut pool.command(&["node", "--name", "cut", "--slots", "1", "--join", &ticket]));
    let script =
        format!(r#"exec 9> lock; flock -n 9 || exit 7; {NOTE}; [ $SAPWOOD_NODE = other ] || sleep 100"#);
    let job = pool.shell(&format!("--cwd {}", pool.work("").display()), &script);
    assert_eq!(pool.until_started(2)[1].node, "cut");
    drop(cable);
    pool.open_gate();
    pool.succeeds(&job);
}

#[test]
fn a_node_leaves_when_its_time_is_up_or_it_is_idle_or_orphaned() {
    let mut pool = Pool::start(&QUICK);
    let job = pool.shell("", &format!(r#"trap 'touch "$POOL/tidied"; exit 1' TERM; {NOTE}; {GATE}"#));
    assert_eq!(pool.serve("a", &mut pool.node_command("a", &["--time-limit", "4s"])).exit_code(), Some(0));
    assert!(pool.path("tidied").exists());
    pool.open_gate();
    assert_eq!(pool.serve("b", &mut pool.node_command("b", &["--idle-exit", "1s"])).exit_code(), Some(0));
    assert_eq!(pool.status(&job)["done"], 1);
    let mut orphan = pool.node("c", &["--orphan-exit", "500ms"]);
    pool.root = None;
    assert_eq!(orphan.exit_code(), Some(3));
}
