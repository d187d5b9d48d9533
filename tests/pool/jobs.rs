//! Job options, and what the commands about jobs print and exit with.

use crate::support::*;

#[track_caller]
fn assert_has(object: &Value, fields: &str) {
    fields.split(' ').for_each(|field| assert!(object.get(field).is_some(), "no {field} in {object}"));
}

#[test]
fn a_failure_shows_in_exit_codes_and_json_and_only_it_is_retried() {
    const JOB: &str = "job name state total waiting running done failed cancelled elapsed_s";
    let pool = Pool::start(&[]);
    let _node = pool.node("a", &["--slots", "2"]);
    let script = format!(r#"{NOTE}; [ {{}} != 7 ] || [ -e "$POOL/gate" ] || {{ echo oops >&2; exit 3; }}"#);
    let job = pool.shell("--range 1..10 --name tenth", &script);
    let waited = pool.sh("wait tenth --json").exits(1).says("task 7").says("on a").says("| oops").json();
    for status in [waited, pool.status(&job), pool.sh("jobs --json").exits(0).json()[0].clone()] {
        assert_has(&status, JOB);
        assert_eq!(
            [&status["state"], &status["done"], &status["failed"]],
            [&json!("failed"), &json!(9), &json!(1)]
        );
    }
    let task = pool.sh("tasks tenth --failed --json").exits(0).json();
    assert_has(&task, "task name state node attempts exit_code error started_s finished_s");
    assert_eq!([&task["task"], &task["exit_code"], &task["node"]], [&json!(7), &json!(3), &json!("a")]);
    assert!(task["peak_memory_bytes"].as_u64() > Some(0) && task["cpu_s"].is_f64());
    assert_eq!(pool.sh("log tenth 7 --stderr").exits(0).stdout, "oops\n");
    assert_has(&pool.tree(), "rate bound nodes");
    assert_has(
        &pool.tree_node("a").unwrap(),
        "name parent site slots running done bandwidth_bit_s rtt_s bytes_in",
    );
    pool.run(&shell_args("run --range 1..10", "exit $(( {} == 7 ? 3 : 0 ))")).exits(1).says("exit code 3");
    pool.open_gate();
    pool.sh("retry tenth").exits(0);
    pool.succeeds(&job);
    assert_eq!(pool.starts().len(), 11);
    for line in ["fetch 1", "log 1", "cancel 1", "retry 1", "ticket", "forget 1", "submit -- true"] {
        let words: Vec<&str> = ["--json"].into_iter().chain(line.split(' ')).collect();
        assert!(pool.run(&words).exits(0).json().is_object(), "{line}");
    }
}

#[test]
fn cancel_ends_every_process_and_frees_the_slot() {
    let pool = Pool::start(&[]);
    let _node = pool.node("a", &["--slots", "1"]);
    pool.script("sleep", &format!(r#"trap "$1" TERM; {NOTE}; exec sleep 1000"#));
    let job = pool.shell("--range 1..3 --input sleep", "./sleep - & ./sleep '' & wait");
    let sleepers = pool.until_started(2);
    pool.run(&["cancel", &job]).exits(0);
    assert_eq!(pool.run(&["wait", &job, "--json"]).exits(1).json()["cancelled"], 3);
    pool.succeeds(&pool.shell("", "true"));
    wait_until("both are gone", || !sleepers.iter().any(|sleeper| is_alive(sleeper.pid)));
    assert!(pool.tasks(&job).iter().all(|task| task["state"] == "cancelled"));
}

#[test]
fn retries_wait_their_delay_and_run_out() {
    let pool = Pool::with_slots("1");
    let job = pool.shell("--range 3..4 --retries 2 --retry-delay 300ms", "[ $SAPWOOD_ATTEMPT = {} ]");
    assert!(pool.wait(&job)["elapsed_s"].as_f64() >= Some(0.6));
    let ends: Vec<Value> =
        pool.tasks(&job).iter().map(|task| json!([task["state"], task["attempts"]])).collect();
    assert_eq!(ends, [json!(["done", 3]), json!(["failed", 3])]);
}

#[test]
fn timeout_and_max_failures_end_a_run() {
    let pool = Pool::empty();
    pool.sh("run --timeout 200ms -- sleep 1000").exits(1).says("timed out after");
    let ran = pool.sh("run --json --slots 1 --range 1..100000 --max-failures 3 -- false");
    let status = ran.exits(1).says("--max-failures 3").json();
    assert_eq!((&status["failed"], &status["cancelled"]), (&json!(3), &json!(99_997)));
}

#[test]
fn output_is_printed_whole_and_in_order_if_asked() {
    let pool = Pool::empty();
    // Each task waits for the next, so they end in reverse.
    let script = r#"echo {}; while [ {} != 3 ] && [ ! -e "$POOL/$SAPWOOD_ORDER$(( {} + 1 ))" ]; do sleep 0.05; done
        sleep 0.3; echo {}; touch "$POOL/$SAPWOOD_ORDER{}""#;
    let printed = |flags| pool.run(&shell_args(flags, script)).exits(0).stdout.replace('\n', "");
    assert_eq!(printed("run --slots 3 --range 1..3 --env SAPWOOD_ORDER=a"), "332211");
    assert_eq!(printed("run --slots 3 --range 1..3 --env SAPWOOD_ORDER=b --keep-order"), "112233");
}

#[test]
fn the_log_of_a_running_task_comes_through_a_relay() {
    let pool = Pool::start(&[]);
    let relay = pool.relay("relay", &[]);
    let _node = pool.node("a", &["--slots", "1", "--parent", &relay.address()]);
    let job = pool.shell("--range 1..2", &format!("echo out; echo err >&2; {GATE}; echo end"));
    wait_until("stderr shows", || pool.sh("log 1 1 --stderr").exits(0).stdout == "err\n");
    assert_eq!(pool.sh("log 1 1").stdout, "out\n");
    pool.sh("log 1 2").exits(0).says("no log yet");
    assert!(pool.sh("log 1 3 --json").exits(2).says("no task 3").json()["error"]["code"].is_string());
    pool.open_gate();
    pool.succeeds(&job);
    assert_eq!(pool.sh("log 1 1 --json").json()["log"], "out\nend\n");
}

#[test]
fn a_long_log_comes_whole_and_is_never_held_in_memory() {
    const SIZE: usize = 96 << 20;
    let pool = Pool::with_slots("1");
    let job = pool.shell("", &format!("head -c {SIZE} /dev/zero"));
    pool.succeeds(&job);
    let mut log = pool.spawn("log", &mut pool.command(&["log", &job]));
    assert_eq!(std::io::copy(log.child.stdout.as_mut().unwrap(), &mut std::io::sink()).unwrap(), SIZE as u64);
    let process = pool.root.as_ref().unwrap();
    let status = fs::read_to_string(format!("/proc/{}/status", process.child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    assert!(peak.trim().parse::<usize>().unwrap() < SIZE >> 10, "{peak} kB");
}

#[test]
fn a_task_gets_the_users_variables_and_may_run_in_the_users_folder() {
    let pool = Pool::with_slots("1");
    let flags = format!("submit --wait --env MINE --env SET=a=b --cwd {}", pool.work("").display());
    let mut submit = pool.command(&shell_args(&flags, r#"echo "$MINE $SET ${OTHER-}" > here; cat"#));
    pool.finish(submit.env("MINE", "it's mine").env("OTHER", "not sent")).exits(0);
    assert_eq!(pool.read("here"), "it's mine a=b \n");
}
