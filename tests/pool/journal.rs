//! A journal that is cut, damaged, or from an earlier release.

use crate::support::*;
use std::path::Path;

const TASKS: u32 = 150;
const PAGE: u64 = 4096;
const FRAME: u64 = PAGE + 24;

/// A finished job with a file among its outputs. After SIGKILL it is in the log; after SIGTERM, in the main file.
fn stopped_pool(signal: i32) -> Pool {
    let mut pool = Pool::with_slots("2");
    let script = "echo task-{}-done; [ {} != 1 ] || seq 1000 > numbers; [ {} -gt 5 ] || sleep 0.{}";
    pool.succeeds(&pool.shell(&format!("--range 1..{TASKS}"), script));
    pool.succeeds(&pool.shell("", "true"));
    let mut root = pool.root.take().unwrap();
    root.signal(signal);
    root.exit_code();
    pool
}

fn copy_tree(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_tree(&from, &to);
        } else if !from.ends_with("journal.sqlite-reserve") {
            fs::copy(from, to).unwrap();
        }
    }
}

type Harm<'a> = &'a dyn Fn(&Path, u64);

/// Does each harm to a fresh copy of one of the root's files, and hands the pool to `check`.
fn with_each(mut pool: Pool, name: &str, harms: &[Harm], check: impl Fn(&mut Pool, &Path)) {
    copy_tree(&pool.root_state(), &pool.path("sound"));
    let file = pool.root_state().join(name);
    for harm in harms {
        pool.root = None;
        copy_tree(&pool.path("sound"), &pool.root_state());
        fs::write(pool.path("root.log"), "").unwrap();
        harm(&file, fs::metadata(&file).unwrap().len());
        check(&mut pool, &file);
    }
}

fn cut(path: &Path, size: u64) {
    fs::File::options().write(true).open(path).unwrap().set_len(size).unwrap();
}

#[track_caller]
fn assert_whole(pool: &Pool) {
    assert_eq!(pool.succeeds("1")["done"], TASKS);
    assert_eq!(pool.log("1"), (1..=TASKS).map(|task| format!("task-{task}-done\n")).collect::<String>());
    pool.sh("fetch 1").exits(0);
    assert_eq!(pool.read("numbers"), numbers(1000));
    assert_eq!(pool.shell("", "true"), "3", "no job number is used twice");
}

#[track_caller]
fn assert_kept(pool: &Pool, file: &Path, content: &[u8]) {
    let folders = fs::read_dir(pool.root_state()).unwrap().flatten();
    let mut copies = folders.filter_map(|folder| fs::read(folder.path().join(file.file_name()?)).ok());
    assert!(copies.any(|copy| copy == content), "no copy of {}", file.display());
}

fn refuses_and_salvages(pool: &mut Pool, file: &Path) {
    let found = fs::read(file).unwrap();
    pool.sh("root --listen 127.0.0.1:0")
        .exits(2)
        .says(file.to_str().unwrap())
        .says("at byte")
        .says("--salvage");
    assert!(fs::read(file).unwrap() == found);
    pool.start_root(&["--slots", "2", "--salvage"]);
    assert!(pool.root_log().contains("run again"), "{}", pool.root_log());
    assert_kept(pool, file, &found);
    assert_whole(pool);
}

#[test]
fn a_lost_tail_is_reported_and_its_tasks_run_again() {
    let middle = |size: u64| size - (size / FRAME / 2) * FRAME;
    let harms: [Harm; 3] =
        [&|log, size| cut(log, middle(size) + 100), &|log, size| cut(log, middle(size)), &|log, size| {
            overwrite(log, middle(size), &vec![0; (size - middle(size)) as usize])
        }];
    with_each(stopped_pool(libc::SIGKILL), "journal.sqlite-wal", &harms, |pool, log| {
        let found = fs::read(log).unwrap();
        pool.start_root(&["--slots", "2"]);
        let said = pool.root_log();
        assert!(["at byte", "dropped its last", "job 2, which"].iter().all(|it| said.contains(it)), "{said}");
        assert_kept(pool, log, &found);
        assert_whole(pool);
        pool.start_root(&[]);
        assert_eq!(pool.root_log().matches("dropped its last").count(), 1);
    });
}

#[test]
fn a_waiting_client_gets_each_result_once_although_the_journal_goes_back() {
    let mut pool = Pool::with_slots("1");
    // The results that the journal loses come again, but after others that take their places.
    let script = format!("[ {{}} -gt 2 ] || {GATE}; echo {{}}");
    let mut client =
        pool.spawn("client", &mut pool.command(&shell_args("submit --wait --range 1..4", &script)));
    wait_until("it names its job", || client.stderr().contains("job 1"));
    pool.until("1", "running", 1);
    let log = pool.root_state().join("journal.sqlite-wal");
    pool.start_root(&["--slots", "4"]);
    pool.until("1", "running", 2);
    let mut printed = std::io::BufRead::lines(std::io::BufReader::new(client.child.stdout.take().unwrap()));
    let mut lines: Vec<String> = printed.by_ref().take(2).flatten().collect();
    pool.root = None;
    cut(&log, 0);
    pool.open_gate();
    pool.start_root(&["--slots", "1"]);
    lines.extend(printed.map_while(Result::ok));
    lines.sort();
    assert_eq!((lines.concat().as_str(), client.exit_code()), ("1234", Some(0)));
    assert!(pool.root_log().contains("with 2 results"), "{}", pool.root_log());
}

#[test]
fn damage_before_good_commits_is_refused_by_offset_until_it_is_salvaged() {
    let harms: [Harm; 2] =
        [&|log, size| overwrite(log, size / 2, b"damage"), &|log, size| overwrite(log, size / 2, &[0; 9000])];
    with_each(stopped_pool(libc::SIGKILL), "journal.sqlite-wal", &harms, refuses_and_salvages);
}

#[test]
fn damage_in_the_main_file_is_refused_by_offset_until_it_is_salvaged() {
    let place = |file: &Path| {
        let bytes = fs::read(file).unwrap();
        bytes.windows(13).rposition(|found| found == b"task-100-done").unwrap() as u64
    };
    let harms: [Harm; 3] = [
        &|file, _| overwrite(file, place(file), b"T"),
        &|file, _| overwrite(file, place(file) / PAGE * PAGE, &[0; PAGE as usize]),
        &|file, size| cut(file, size - PAGE),
    ];
    with_each(stopped_pool(libc::SIGTERM), "journal.sqlite", &harms, refuses_and_salvages);
}

#[test]
fn a_journal_beyond_repair_or_of_a_later_format_is_left_alone_with_its_files() {
    let harms: [Harm; 4] = [
        &|file, _| cut(file, 0),
        &|file, _| fs::remove_file(file).unwrap(),
        &|file, _| overwrite(file, 0, &[0; PAGE as usize]),
        // SQLite's `user_version`.
        &|file, _| overwrite(file, 60, &99u32.to_be_bytes()),
    ];
    with_each(stopped_pool(libc::SIGTERM), "journal.sqlite", &harms, |pool, file| {
        let found = (fs::read(file).ok(), blobs(&pool.root_state()).len());
        for command in ["root --listen 127.0.0.1:0", "root --listen 127.0.0.1:0 --salvage"] {
            let said = pool.sh(command).exits(2).says("journal.sqlite").stderr;
            assert!(said.contains("backup") || said.contains("format 99"), "{said}");
        }
        assert!((fs::read(file).ok(), blobs(&pool.root_state()).len()) == found);
    });
}

/// The fixture is a root's folder as the first release left it when killed. It must never be made anew.
#[test]
fn a_folder_of_format_1_opens_whole() {
    let mut pool = Pool::empty();
    copy_tree(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1"), &pool.root_state());
    let old_ticket = |name: &str| {
        let ticket = sapwood_transport::Ticket::load(pool.root_state().join(name).to_str().unwrap());
        ticket.unwrap()
    };
    let tickets = ["node.ticket", "client.ticket", "revoked.ticket"].map(old_ticket);
    pool.start_root(&[]);
    let address = pool.root.as_ref().unwrap().address();
    let [node, client, revoked] =
        tickets.map(|ticket| ticket.with_addresses(vec![address.clone()]).to_line());
    pool.run(&["jobs", "--join", &revoked]).exits(3).says("revoked");
    let jobs = pool.run(&["jobs", "--json", "--join", &client]).exits(0).json();
    let brief = |job: &Value| json!([job["job"], job["name"], job["state"], job["done"], job["failed"]]);
    let expected = json!([
        [1, "files", "failed", 2, 1],
        [2, "dropped", "cancelled", 0, 0],
        [3, "flow", "running", 2, 0]
    ]);
    assert_eq!(Value::from_iter(jobs.as_array().unwrap().iter().map(brief)), expected);
    let failed = &pool.tasks("1")[1];
    assert_eq!(json!([failed["node"], failed["exit_code"], failed["attempts"]]), json!(["root", 3, 2]));
    assert_eq!([pool.log("1"), pool.sh("log 1 2 --stderr").stdout], ["ash\nelm\noak\n", "no elm\n"]);
    pool.sh("fetch 1").exits(0);
    assert_eq!(pool.read("oak.txt"), numbers(400) + "oak\n");
    let _node = pool.serve("late", &mut pool.command(&["node", "--name", "late", "--join", &node]));
    pool.succeeds("3");
    pool.sh("fetch 3").exits(0);
    assert_eq!(pool.read("sum.txt").trim(), "1000");
    assert_eq!(pool.shell("", "true"), "5");
    assert!(!pool.root_log().contains("WARN"), "{}", pool.root_log());
}

#[test]
fn an_idle_root_writes_nothing() {
    let pool = Pool::start(&["--silence", "3s"]);
    let _node = pool.node("a", &["--slots", "1"]);
    pool.succeeds(&pool.shell("", "true"));
    let commits = || fs::read(pool.root_state().join("journal.sqlite-tally")).unwrap();
    wait_until("a second passes without a commit", || {
        let before = commits();
        pool.tree();
        std::thread::sleep(std::time::Duration::from_millis(1200));
        commits() == before
    });
}
