//! Inputs on their way down, and outputs on their way up.

use crate::support::*;

#[test]
fn odd_names_travel_both_ways() {
    let pool = Pool::start(&[]);
    let _node = pool.node("a", &["--slots", "2"]);
    let names = ["a b", "it's", "\"q\"", "$(x)", "-n", "né\tw", "line\nbreak", "a*", "{}", "back\\slash"];
    names.iter().for_each(|name| pool.write(&format!("in/{name}/{name}"), name.repeat(500)));
    let args = shell_args("submit --wait --each-file in/* --output {}.copy --out got", "cp -r {} {}.copy");
    pool.run(&args).exits(0);
    names
        .iter()
        .for_each(|name| assert_eq!(pool.read(&format!("got/in/{name}.copy/{name}")), name.repeat(500)));
}

#[test]
fn an_edited_input_reaches_new_tasks_only() {
    let pool = Pool::start(&[]);
    let _node = pool.node("a", &["--slots", "2"]);
    pool.write("data", "old\n".repeat(1000));
    let modified = fs::metadata(pool.work("data")).unwrap().modified().unwrap();
    let old = pool.shell("--input data", &format!("{NOTE}; {GATE}; tail -n 1 data"));
    pool.until_started(1);
    pool.write("data", "new\n".repeat(1000));
    fs::File::open(pool.work("data")).unwrap().set_modified(modified).unwrap();
    assert_eq!(pool.sh("submit --wait --input data -- tail -n 1 data").exits(0).stdout, "new\n");
    pool.open_gate();
    pool.succeeds(&old);
    assert_eq!(pool.log(&old), "old\n");
}

#[test]
fn a_missing_output_fails_its_task_alone_and_what_it_left_is_kept() {
    let pool = Pool::with_slots("2");
    let script = "echo {} > {}.part; [ {} = 2 ] || touch {}.txt";
    let job = pool.shell("--range 1..3 --output {}.txt --output {}.part", script);
    assert_eq!(pool.run(&["wait", &job, "--json"]).exits(1).says("2.txt").json()["done"], 2);
    pool.sh("fetch 1 --failed --out debris").exits(0);
    assert_eq!(pool.read("debris/2/2.part"), "2\n");
}

#[test]
fn outputs_of_one_name_stay_apart_and_replace_no_file_of_the_users() {
    let pool = Pool::with_slots("2");
    let job = pool.shell("--range 1..2", "echo {} > out.txt");
    pool.succeeds(&job);
    pool.sh("forget 1").exits(2).says("never fetched");
    pool.write("got/2/out.txt", "mine");
    pool.sh("fetch 1 --out got").exits(2).says("2/out.txt");
    assert_eq!([pool.read("got/1/out.txt"), pool.read("got/2/out.txt")], ["1\n", "mine"]);
    pool.sh("forget 1").exits(2).says("never fetched");
    pool.sh("fetch 1 --out got --overwrite").exits(0);
    assert_eq!(pool.read("got/2/out.txt"), "2\n");
    pool.sh("fetch 1 --out got").exits(0);
    pool.sh("forget 1").exits(0);
    pool.write("note", "mine");
    pool.run(&shell_args("submit --wait", "echo theirs > note")).exits(2).says("sapwood fetch 2");
    pool.run(&shell_args("run", "echo theirs > note")).exits(2).says("are kept in");
    assert_eq!(pool.read("note"), "mine");
}

#[test]
fn a_damaged_input_on_a_node_or_relay_is_fetched_again() {
    let pool = Pool::start(&[]);
    let relay = pool.relay("relay", &[]);
    let _node = pool.node("a", &["--slots", "1", "--parent", &relay.address()]);
    pool.write("data", noise(4, 100_000));
    let compare = || pool.succeeds(&pool.shell("--input data", r#"cmp data "$POOL/work/data""#));
    compare();
    for damaged in [&["a"][..], &["a", "relay"]] {
        damaged.iter().for_each(|name| damage_blob(&pool.path(name), 100_000));
        compare();
    }
    blobs(&pool.path("a")).into_iter().for_each(|(path, _)| fs::remove_file(path).unwrap());
    compare();
}

#[test]
fn a_damaged_input_on_the_root_is_named_and_can_be_sent_again() {
    let pool = Pool::start(&[]);
    pool.write("data", noise(5, 100_000));
    let submit = || pool.shell("--input data", r#"cmp data "$POOL/work/data""#);
    let job = submit();
    damage_blob(&pool.root_state(), 100_000);
    let _node = pool.node("a", &["--slots", "1"]);
    pool.run(&["wait", &job]).exits(1).says("its input data cannot be read");
    pool.succeeds(&submit());
    pool.run(&["retry", &job]).exits(0);
    pool.succeeds(&job);
}

#[test]
fn a_damaged_output_on_the_root_never_lands_and_retry_makes_it_anew() {
    let pool = Pool::with_slots("1");
    pool.succeeds(&pool.shell("--range 1..2", "head -c {}00000 /dev/zero > {}.bin"));
    damage_blob(&pool.root_state(), 100_000);
    let fetched = pool.sh("fetch 1").says("task 1").says("damaged");
    assert!(fetched.code != Some(0) && !pool.work("1.bin").exists() && pool.work("2.bin").exists());
    assert!(pool.sh("retry 1").exits(0).stdout.contains("1 task will run again"));
    pool.succeeds("1");
    pool.sh("fetch 1").exits(0);
    assert!(fs::read(pool.work("1.bin")).unwrap() == [0; 100_000]);
}

#[test]
fn a_cache_stays_under_storage() {
    let pool = Pool::start(&[]);
    let _node = pool.node("a", &["--slots", "1", "--storage", "800kB"]);
    (0..16).for_each(|seed| pool.write(&format!("in/{seed}"), noise(seed, 100_000)));
    let job =
        pool.shell("--each-file in/*", r#"cmp {} "$POOL/work/"{} && cat "$POOL"/a/blobs/blobs/* | wc -c"#);
    pool.succeeds(&job);
    let most = pool.log(&job).lines().map(|line| line.trim().parse::<u64>().unwrap()).max().unwrap();
    // Eviction follows the arrival of a file.
    assert!(most <= 900_000, "{most}");
    wait_until("it is under", || blobs(&pool.path("a")).iter().map(|(_, size)| size).sum::<u64>() <= 800_000);
}

#[test]
fn forget_frees_the_roots_disk_but_for_what_other_jobs_need() {
    let pool = Pool::with_slots("2");
    pool.write("common", noise(6, 70_000));
    let large = pool.shell("--range 1..100 --input common", "seq {} 9000 > {}.txt; head -c 1000 /dev/zero");
    let small = pool.shell("--input common --on later", r#"cmp common "$POOL/work/common""#);
    pool.succeeds(&large);
    let journal = || -> u64 {
        let size = |name| fs::metadata(pool.root_state().join(name)).unwrap().len();
        size("journal.sqlite") + size("journal.sqlite-wal")
    };
    assert!(journal() > 150_000);
    pool.run(&["forget", &small]).exits(2).says("has not ended");
    pool.run(&["forget", &large, "--force"]).exits(0);
    assert_eq!(blobs(&pool.root_state()).len(), 2, "the common input, and the other job's description");
    assert!(journal() < 100_000, "{}", journal());
    pool.run(&["status", &large]).exits(2).says("there is no job");
    let _node = pool.node("later", &["--slots", "1"]);
    pool.succeeds(&small);
}
