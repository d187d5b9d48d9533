//! Which task runs where, and when.

use crate::support::*;

#[test]
fn a_task_that_no_node_can_run_says_why_and_runs_once_one_can() {
    let pool = Pool::start(&[]);
    pool.until_told(&pool.shell("", "true"), "no node with slots is connected");
    let _small = pool.node("small", &["--slots", "cpu=2,mem=1GB", "--time-limit", "30m"]);
    let later = pool.path("later");
    let cases = [
        ("--needs cpu=8".to_owned(), "the most on one connected node is"),
        ("--needs mem=2GB".to_owned(), "the most on one connected node is"),
        ("--needs licence=1".to_owned(), "no connected node has any licence"),
        ("--on lab".to_owned(), "name, site or tag lab"),
        ("--estimate 60m".to_owned(), "--estimate"),
        (format!("--cwd {}", later.display()), "no node has the folder"),
    ];
    let jobs = cases.map(|(flags, reason)| {
        let job = pool.shell(&flags, "true");
        pool.until_told(&job, reason);
        assert!(pool.tasks(&job)[0]["reason"].as_str().unwrap().contains(reason));
        job
    });
    fs::create_dir(later).unwrap();
    let _large = pool.node("large", &["--slots", "cpu=8,mem=4GB,licence=1", "--site", "lab"]);
    jobs.iter().for_each(|job| drop(pool.succeeds(job)));
}

#[test]
fn tasks_get_only_the_nodes_gpus_and_leave_its_cores_to_others() {
    let pool = Pool::start(&[]);
    let _node = pool.serve("a", pool.node_command("a", &[]).env("CUDA_VISIBLE_DEVICES", "2,5"));
    let on_gpus = pool.shell("--range 1..20 --needs gpu=1", &format!("{GATE}; echo $CUDA_VISIBLE_DEVICES"));
    pool.until(&on_gpus, "running", 2);
    let on_cores = pool.shell("--range 1..5", r#"[ -z "$CUDA_VISIBLE_DEVICES" ]"#);
    pool.succeeds(&on_cores);
    assert_eq!(pool.status(&on_gpus)["running"], 2);
    pool.open_gate();
    pool.succeeds(&on_gpus);
    let log = pool.log(&on_gpus);
    assert_eq!(Vec::from_iter(log.lines().collect::<std::collections::BTreeSet<_>>()), ["2", "5"]);
    fs::remove_file(pool.path("gate")).unwrap();
    pool.until(&pool.gated("--range 1..9 --needs gpu=0.5"), "running", 4);
}

#[test]
fn a_large_task_starts_amid_an_endless_stream_of_small_ones() {
    let pool = Pool::start(&[]);
    let _node = pool.node("a", &["--slots", "8"]);
    let stream = pool.shell("--range 1..1000000", "sleep 0.$(( {} % 3 + 1 ))");
    pool.until(&stream, "done", 8);
    pool.succeeds(&pool.shell("--needs cpu=8", "[ $SAPWOOD_CPUS = 8 ]"));
    assert!(pool.status(&stream)["done"].as_u64() < Some(500));
}

#[test]
fn on_keeps_tasks_and_their_files_to_the_nodes_named() {
    let pool = Pool::start(&[]);
    let relay = pool.relay("relay", &["--site", "lab"]);
    let _inside = pool.node("inside", &["--slots", "1", "--tag", "fast", "--parent", &relay.address()]);
    let _outside = pool.node("outside", &["--slots", "2"]);
    pool.write("secret", noise(3, 50_000));
    for label in ["inside", "lab", "fast", "absent,fast"] {
        let flags = format!("--range 1..6 --input secret --on {label}");
        pool.succeeds(&pool.shell(&flags, "[ $SAPWOOD_NODE = inside ]"));
    }
    assert_eq!(pool.tree_node("outside").unwrap()["bytes_in"], 0);
}

#[test]
fn jobs_share_the_slots_equally_and_a_higher_priority_goes_first() {
    let pool = Pool::start(&[]);
    let _node = pool.node("a", &["--slots", "4"]);
    let first = pool.shell("--range 1..10000", &format!("{NOTE}; sleep 0.1"));
    pool.until(&first, "done", 20);
    let second = pool.shell("--range 1..20", &format!("{NOTE}; sleep 0.4"));
    pool.succeeds(&second);
    // The starts of the first job while the other had tasks to start.
    let beside = |job: &str| {
        let starts = pool.starts();
        let is_own = |start: &Start| start.job == job;
        let (from, to) = (starts.iter().position(is_own).unwrap(), starts.iter().rposition(is_own).unwrap());
        starts[from..to].iter().filter(|start| start.job == first).count()
    };
    // Equal slot-seconds would be 80 of its tasks.
    assert!((35..130).contains(&beside(&second)), "{}", beside(&second));
    let urgent = pool.shell("--range 1..20 --priority 1", &format!("{NOTE}; sleep 0.1"));
    pool.succeeds(&urgent);
    assert!(beside(&urgent) <= 8, "{}", beside(&urgent));
}
