use crate::landing::{land, landing};
use crate::{Folder, file};
use sapwood_client::Landing;
use sapwood_client::resume::{Copies, Key, Resume};
use sapwood_protocol::TaskSpec;
use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

fn open(folder: &Folder) -> Resume {
    Resume::open(folder.path.join("../state")).unwrap()
}

fn key(copy: u32) -> Key {
    Key::of_task(&TaskSpec::default(), copy)
}

fn finish(resume: &mut Resume, landing: &mut Landing, task: u32, path: &str, content: &str) {
    land(landing, task, &[(path, content)]).unwrap();
    resume.record(key(task), &[(file(path, content), landing.place_of(task, path))]).unwrap();
    resume.flush().unwrap();
}

#[test]
fn a_task_is_the_same_if_its_command_environment_and_inputs_are() {
    let folder = Folder::with(&["in"]);
    let key = |line| Key::of_task(&folder.job(line).spec(0), 0);
    let first = key("--input in -- e a");
    assert_eq!(first, key("--input ./in --timeout 1h --retries 2 -- e a"));
    File::open(folder.path.join("in")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::set_permissions(folder.path.join("in"), fs::Permissions::from_mode(0o600)).unwrap();
    assert_eq!(first, key("--input in --max-memory 1GB -- e a"));
    let others =
        ["--input in --image debian -- e a", "--input in -- e b", "--input in --env A=1 -- e a", "-- e a"]
            .map(key);
    folder.write("in", "edited");
    assert!(!others.contains(&first) && key("--input in -- e a") != first);
}

#[test]
fn tasks_that_are_alike_count_separately() {
    let folder = Folder::with(&[]);
    folder.write("list", "a\nb\na\na\n");
    for (line, expected) in [
        ("--range 1..4 -- same", [0, 1, 2, 3]),
        ("--range 1..4 -- e {}", [0, 0, 0, 0]),
        ("--range 1..2 --range 1..2 -- e {1}", [0, 1, 0, 1]),
        ("--each-line list --persistent -- e", [0, 0, 1, 2]),
    ] {
        let job = folder.job(line);
        let copies = Copies::new(&job.plan);
        assert_eq!([0, 1, 2, 3].map(|task| copies.of(task)), expected, "{line}");
        let keys: HashSet<Key> = (0..4).map(|task| Key::of_task(&job.spec(task), copies.of(task))).collect();
        assert_eq!(keys.len(), 4);
    }
}

#[test]
fn a_task_is_done_while_its_outputs_are_there_unchanged_even_if_moved() {
    let folder = Folder::with(&[]);
    let (mut resume, mut landing) = (open(&folder), landing(&folder, "--range 1..5", false));
    for (task, path) in (0..).zip(["d/out", "d/out", "edited", "deleted", "rewritten"]) {
        finish(&mut resume, &mut landing, task, path, "x");
    }
    folder.write("edited", "by the user");
    folder.write("rewritten", "x");
    fs::remove_file(folder.path.join("deleted")).unwrap();
    let later = open(&folder);
    let place =
        |task| later.lookup(key(task)).map(|found| found[0].1.strip_prefix(&folder.path).unwrap().to_owned());
    let expected = [Some("1/d/out"), Some("2/d/out"), None, None, Some("rewritten"), None];
    assert_eq!([0, 1, 2, 3, 4, 5].map(place), expected.map(|path| path.map(Into::into)));
    assert!(later.owns(&folder.path.join("1/d/out")) && !later.owns(&folder.path.join("edited")));
}

#[test]
fn a_resumed_run_replaces_its_own_old_output_but_not_a_finished_tasks() {
    let folder = Folder::with(&["mine"]);
    let (mut resume, mut first) = (open(&folder), landing(&folder, "--range 1..3", false));
    finish(&mut resume, &mut first, 0, "out", "kept");
    finish(&mut resume, &mut first, 2, "own", "old");
    let (earlier, mut second) = (open(&folder), landing(&folder, "--range 1..3", false));
    second.adopt(0, &earlier.lookup(key(0)).unwrap()).unwrap();
    second.may_replace(Box::new(move |path| earlier.owns(path)));
    land(&mut second, 1, &[("out", "second")]).unwrap();
    assert!(land(&mut second, 2, &[("own", "new"), ("mine", "")]).is_err());
    assert_eq!(folder.listing(), ["1/out=kept", "2/out=second", "mine=mine", "own=new"]);
}

#[test]
fn runs_at_once_lose_nothing_that_they_flushed() {
    let folder = Folder::with(&[]);
    std::thread::scope(|scope| {
        for run in 0..4 {
            let folder = &folder;
            scope.spawn(move || {
                let mut resume = open(folder);
                for task in 0..50 {
                    resume.record(key(run * 50 + task), &[]).unwrap();
                    resume.flush().unwrap();
                }
                // As after `kill -9`, the file is never closed.
                std::mem::forget(resume);
            });
        }
    });
    let later = open(&folder);
    assert_eq!((0..300).filter(|&task| later.lookup(key(task)).is_some()).count(), 200);
}

#[test]
fn many_runs_leave_few_logs_and_a_torn_one_loses_only_its_end() {
    let folder = Folder::with(&[]);
    let logs = || fs::read_dir(folder.path.join("../state")).unwrap().map(|log| log.unwrap().path());
    let mut resume = open(&folder);
    (0..2).for_each(|task| resume.record(key(task), &[]).and_then(|()| resume.flush()).unwrap());
    let torn = File::options().write(true).open(logs().next().unwrap()).unwrap();
    torn.set_len(torn.metadata().unwrap().len() - 1).unwrap();
    for task in 2..100 {
        finish(
            &mut open(&folder),
            &mut landing(&folder, "--range 1..2", false),
            task,
            &format!("f{task}"),
            "x",
        );
    }
    let later = open(&folder);
    assert_eq!((0..100).filter(|&task| later.lookup(key(task)).is_none()).collect::<Vec<_>>(), [1]);
    assert!(logs().count() <= 33);
    assert!(logs().all(|log| log.metadata().unwrap().permissions().mode() & 0o077 == 0));
}

#[test]
fn other_content_under_the_old_time_size_and_inode_is_not_the_output() {
    let folder = Folder::with(&[]);
    finish(&mut open(&folder), &mut landing(&folder, "--range 1..2", false), 0, "out", "a");
    let (path, recorded) = (folder.path.join("out"), SystemTime::now());
    let modified = path.metadata().unwrap().modified().unwrap();
    // The filesystem's clock is coarse.
    while path.metadata().unwrap().modified().unwrap() <= recorded {
        folder.write("out", "b");
    }
    File::open(&path).unwrap().set_modified(modified).unwrap();
    assert!(open(&folder).lookup(key(0)).is_none());
}

#[test]
fn another_format_is_refused() {
    let folder = Folder::with(&["junk/resume.sqlite", "db/other"]);
    rusqlite::Connection::open(folder.path.join("db/resume.sqlite"))
        .unwrap()
        .pragma_update(None, "user_version", 9)
        .unwrap();
    let refusal = |name| Resume::open(folder.path.join(name)).err().unwrap().to_string();
    assert!(refusal("db").contains("has format 9") && refusal("junk").contains("work/junk"));
}

/// These are the keys in `tests/resume/format-1`, which the released binary wrote.
#[test]
fn keys_are_golden() {
    let folder = Folder::with(&[]);
    folder.write("trees", "ash\nelm\nash\n");
    for (line, expected) in [
        ("--range 1..3 -- echo same", &["27148d97c0c4f7d5", "52f260724e1a1d3d", "f9ec996b0142cab1"][..]),
        (
            "--each-line trees --env A={} --env B=b --input trees -- echo",
            &["788897b84b7b70d8", "8050cb5cf04e4d12", "eb533c54de19efdc"],
        ),
        (
            "--each-line trees --persistent -- cat",
            &["180817074fb28c8f", "9fa3354ea96c436f", "f38402f6bda8327f"],
        ),
        ("--range 1..2 --cwd / -- echo {}", &["29c67f3906eab154", "57f9bdc7deed96d1"]),
        ("--range 1..2 --output log --shell -- echo {} > log", &["02591616265a69d1", "5b3a09154711c576"]),
    ] {
        let job = folder.job(line);
        let copies = Copies::new(&job.plan);
        let start = |task| {
            format!("{:016x}", u128::from_be_bytes(Key::of_task(&job.spec(task), copies.of(task)).0) >> 64)
        };
        let mut keys: Vec<String> = (0..job.plan.len()).map(start).collect();
        keys.sort();
        assert_eq!(keys, expected, "{line}");
    }
}
