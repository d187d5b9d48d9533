//! `top` without a terminal, and `root --http` over plain HTTP.

mod common;

use common::{Pool, wait_until};
use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

const MARKUP: &str = r#"<b a="x">\"&"#;
const ESCAPED: &str = r"&#60;b a=&#34;x&#34;&#62;\&#34;&#38;";

fn address(pool: &Pool) -> String {
    let url = pool.root.as_ref().unwrap().ready["http"].as_str().unwrap();
    url.trim_start_matches("http://").trim_end_matches('/').to_owned()
}

/// The status, and the whole response.
fn request(pool: &Pool, start: &str, headers: &str) -> (u16, String) {
    let (mut stream, mut response) = (TcpStream::connect(address(pool)).unwrap(), String::new());
    stream.write_all(format!("{start} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response)
}

fn get(pool: &Pool, path: &str) -> (u16, String) {
    request(pool, &format!("GET {path}"), "Host: localhost")
}

#[track_caller]
fn has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in {text}"));
}

#[test]
fn top_the_page_and_the_metrics_show_the_pool_and_keep_names_as_text() {
    let mut pool = Pool::start(&["--http", "0"]);
    assert!(address(&pool).starts_with("127.0.0.1:"));
    let mut node = pool.node(MARKUP, &["--slots", "2"]);
    pool.submit(&["--needs", "gpu=1", "--", "true"]);
    let script = r#"[ {} != 2 ] || { echo "$SAPWOOD_NODE"; seq 100000 >&2; exit 3; }"#;
    pool.wait(&pool.submit(&["--name", MARKUP, "--range", "1..3", "--shell", "--", script]));

    has(&pool.run(&["top"]).exits(0).stdout, &[MARKUP, "limited by", "has any gpu", "1 waiting"]);
    let top = pool.run(&["top", "--json"]).exits(0).json();
    assert_eq!([&top["jobs"][1]["failed"], &top["nodes"][1]["done"]], [1, 2]);

    let (overview, job) = (get(&pool, "/").1, get(&pool, "/job/2").1);
    has(
        &overview,
        &[&format!("'job/2'>{ESCAPED}"), &format!("  {ESCAPED}</td>"), "limited by", "has any gpu"],
    );
    has(&job, &["Task 2", "99999\n100000</pre>", "sapwood log 2 2 --stderr", &format!("<pre>\n{ESCAPED}")]);
    has(&job, &["default-src 'none'"]);
    assert!(!(overview + &job).contains("<b ") && !job.contains("Task 1") && job.len() < 16_000);

    let metrics = get(&pool, "/metrics").1;
    let label = r#""<b a=\"x\">\\\"&""#;
    has(&metrics, &["\nsapwood_tasks_done_total 2\n", "\nsapwood_tasks_failed_total 1\n"]);
    has(&metrics, &[&format!(r#"sapwood_job_tasks{{job_id="2",name={label},state="failed"}} 1"#)]);
    has(&metrics, &[&format!("sapwood_node_slots{{node={label}")]);
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        has(&metrics, &[&format!("# HELP {name} ")]);
    }
    node.signal(libc::SIGTERM);
    node.exit_code();
    wait_until("the node's series end", || !get(&pool, "/metrics").1.contains(&format!("node={label}")));

    let _idle_viewer = TcpStream::connect(address(&pool)).unwrap();
    pool.root.as_ref().unwrap().signal(libc::SIGTERM);
    assert_eq!(pool.root.as_mut().unwrap().exit_code(), Some(0));
}

#[test]
fn failed_tasks_come_a_page_at_a_time() {
    let pool = Pool::start(&["--http", "0", "--slots", "4"]);
    pool.wait(&pool.submit(&["--range", "1..30", "--", "test", "{}", "-le", "5"]));
    let tasks = |page: &str| -> Vec<u32> {
        page.split("<h2>Task ").skip(1).map(|rest| rest.split(':').next().unwrap().parse().unwrap()).collect()
    };
    let (first, second) = (get(&pool, "/job/1").1, get(&pool, "/job/1?after=25").1);
    assert_eq!((tasks(&first), tasks(&second)), ((6..=25).collect(), (26..=30).collect()));
    assert!(first.contains("href='?after=25'") && !second.contains("rel='next'"));
    for (path, status) in [
        ("/job/1?after=4294967295", 200),
        ("/job/1?after=-1", 400),
        ("/job/x", 400),
        ("/job/9", 404),
        ("/x", 404),
    ] {
        assert_eq!(get(&pool, path).0, status, "{path}");
    }
    has(&get(&pool, "/job/9").1, &["job 9", "<a href='../'>All jobs"]);
    has(&get(&pool, "/job/x").1, &["goes by its number", "<a href='../'>All jobs"]);
    has(&get(&pool, "/x").1, &["no such page", "<a href='./'>All jobs"]);
    assert_eq!(request(&pool, "POST /job/1", "Host: localhost").0, 405);
}

#[test]
fn a_job_shows_what_its_tasks_print_and_a_killed_node_is_silent_and_then_lost() {
    let pool = Pool::start(&["--http", "0", "--slots", "1", "--silence", "8s"]);
    let mut node = pool.node("doomed", &["--slots", "2"]);
    let script = r#"printf '\033[31mstep {}\033[0m\n' >&2; while [ -d "$POOL" ]; do sleep 0.2; done"#;
    pool.until(&pool.submit(&["--range", "1..3", "--shell", "--", script]), "running", 3);
    wait_until("the page shows every log", || {
        let page = get(&pool, "/job/1").1;
        (1..=3).all(|task| page.contains(&format!("<pre>\nstep {task}</pre>")))
    });

    node.kill();
    let top = || pool.run(&["top"]).exits(0).stdout;
    has(&top(), &["1 of them silent, 3 slots; 3 tasks running", "doomed (silent)"]);
    wait_until("it is lost", || pool.tree()["lost"][0]["name"] == "doomed");
    assert!(pool.tree_node("doomed").is_none());
    has(&top(), &["0 nodes below the root, 1 lost, 1 slot; 1 task running", "lost node", "s ago"]);
    wait_until("the page lists it", || get(&pool, "/").1.contains("lost node"));
    has(&get(&pool, "/metrics").1, &["\nsapwood_nodes_lost 1\n"]);
}

#[test]
fn a_chart_says_that_its_job_is_unfinished_or_has_failed() {
    let pool = Pool::start(&["--slots", "1"]);
    let script = r#"[ {} != 3 ] || { until [ -e "$POOL/gate" ]; do sleep 0.1; done; exit 1; }"#;
    let job = pool.submit(&["--range", "1..3", "--shell", "--", script]);
    let chart = || {
        pool.run(&["gantt", &job, "--html", "chart.html"]).exits(0);
        pool.read("chart.html")
    };
    pool.until(&job, "done", 2);
    has(&chart(), &["This job is unfinished: 2 of 3 tasks done"]);
    fs::write(pool.path("gate"), "").unwrap();
    pool.wait(&job);
    has(&chart(), &["This job has failed: 2 of 3 tasks done, 1 failed."]);
}

#[test]
fn a_viewer_needs_a_local_name_or_the_token() {
    let mut pool = Pool::start(&["--http", "0"]);
    let starts = ["GET /", "GET /metrics", "GET /job/1", "GET /job/x", "GET /x"];
    starts.iter().for_each(|start| assert_eq!(request(&pool, start, "Host: example.org").0, 403));

    pool.start_root(&["--http", "0", "--http-token"]);
    let file = pool.root_state().join("http.token");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let token = fs::read_to_string(&file).unwrap().trim().to_owned();
    pool.start_root(&["--http", "0", "--http-token"]);
    for start in starts {
        for query in ["", "?token=", &format!("?token={}", &token[1..])] {
            let (status, response) = request(&pool, &format!("{start}{query}"), "Host: localhost");
            assert!(status == 401 && !response.contains(&token), "{response}");
            assert_eq!(response.contains("not this root's token"), !query.is_empty());
        }
    }
    has(&get(&pool, &format!("/?token={token}")).1, &[&format!("'metrics?token={token}'")]);
    let headers = format!("Host: example.org\r\nAuthorization: Bearer {token}");
    assert_eq!(request(&pool, "GET /metrics", &headers).0, 200);
    assert!(!pool.root.as_ref().unwrap().stderr().contains(&token));
}

#[test]
fn a_port_in_use_stops_the_root_and_logs_can_be_json() {
    let (pool, taken) = (Pool::start(&["--log-format", "json"]), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    let second = ["root", "--state", "other", "--listen", "127.0.0.1:0", "--http", &port];
    pool.run(&second).exits(2).says("cannot serve --http");

    let _node = pool.node("a", &["--slots", "1"]);
    let log = pool.root.as_ref().unwrap().stderr();
    let mut lines = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    assert!(lines.any(|line| line["message"].as_str().unwrap().starts_with("node a joined")), "{log}");
}
