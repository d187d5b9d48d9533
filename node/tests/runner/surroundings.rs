//! What a task finds around it: thread counts, `TMPDIR`, stdin, and its files' modes and times.

use crate::support::*;
use sapwood_protocol::{End, FileEntry, TaskSpec};
use std::path::Path;
use std::time::Duration;

fn with_env(pairs: &[(&str, &str)], spec: TaskSpec) -> TaskSpec {
    TaskSpec {
        env: pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        ..spec
    }
}

#[tokio::test]
async fn thread_counts_follow_cpu_and_overrule_nobody() {
    let names =
        ["OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA", "RAYON"].map(|it| format!("{it}_NUM_THREADS"));
    if names.iter().any(|name| std::env::var_os(name).is_some()) {
        return println!("skipped: thread counts are set here");
    }
    let mut rig = Rig::new();
    let show = shell(&format!("echo {}", names.map(|name| format!("${{{name}--}}")).join(" ")));
    for (needs, env, counts) in [
        ("cpu=2.5", &[][..], "3 3 3 3 3 3 3"),
        ("gpu=1", &[], "1 1 1 1 1 1 1"),
        ("cpu=96", &[], "96 96 96 96 64 96 96"),
        ("cpu=2", &[("MKL_NUM_THREADS", "5")], "2 2 5 2 2 2 2"),
        ("cpu=2", &[("OMP_NUM_THREADS", "5")], "5 - - - - 2 2"),
    ] {
        rig.start_with(with_env(env, show.clone()), |launch| launch.needs = needs.parse().unwrap());
        let outcome = rig.next().await.outcome;
        assert_eq!(rig.text(&outcome.stdout).trim(), counts);
    }
}

#[tokio::test]
async fn what_a_task_leaves_in_its_tmpdir_goes_with_it_and_is_no_output() {
    let mut rig = Rig::new();
    let litter = "ls -A $TMPDIR; mktemp";
    let cwd = Some(rig.dir.path().display().to_string());
    for spec in [
        shell(litter),
        TaskSpec { cwd, ..shell(litter) },
        rig.script(&format!("{litter}; chmod 500 $TMPDIR")),
        shell(litter),
    ] {
        let outcome = rig.run(spec).await;
        let file = rig.text(&outcome.stdout);
        assert!(outcome.succeeded() && outcome.outputs.is_empty() && file.starts_with('/'), "{file}");
        assert!(!Path::new(file.trim()).parent().unwrap().exists());
    }
    let own = with_env(&[("TMPDIR", "/mine")], shell("echo $TMPDIR"));
    assert_eq!(rig.output(own).await, "/mine\n");
    let outcome =
        rig.run(TaskSpec { timeout: Some(Duration::from_secs(1)), ..shell("mktemp; sleep 90") }).await;
    assert!(outcome.end == End::TimedOut && !Path::new(rig.text(&outcome.stdout).trim()).exists());
}

#[tokio::test]
async fn each_process_has_its_own_tmpdir_which_is_short_enough_for_a_socket() {
    let deep = tempfile::tempdir().unwrap();
    let mut rig = Rig::with(Some(&deep.path().join("long".repeat(30))), &[]);
    let mut folders = vec![rig.output(line(&shell("while read x; do echo $TMPDIR; done"), "")).await];
    for _ in 0..2 {
        let id = rig.start(shell("echo $TMPDIR; exec sleep 90"));
        folders.push(rig.lines_from(id, false, 1).await);
    }
    for (at, folder) in folders.iter().enumerate() {
        assert!(Path::new(folder.trim()).is_dir() && !folders[..at].contains(folder));
        assert!(folder.len() < std::env::temp_dir().as_os_str().len() + 20, "{folder}");
    }
    rig.runner.shut_down().await;
    assert!(!Path::new(&folders[0]).parent().unwrap().exists());
}

#[tokio::test]
async fn stdin_is_given_whole_and_need_not_be_read() {
    let mut rig = Rig::new();
    for text in ["a\nb\n".to_owned(), "line\n".repeat(100_000)] {
        let stdin = rig.input("", &text).content;
        let outcome = rig.run(TaskSpec { stdin: stdin.clone(), ..shell("cat; ls -A") }).await;
        assert!(rig.text(&outcome.stdout) == text && outcome.outputs.is_empty());
        rig.output(TaskSpec { stdin, cwd: Some("/".into()), ..shell("true") }).await;
    }
    assert_eq!(std::fs::read_dir(rig.dir.path().join("scratch/tasks")).unwrap().count(), 1);
    let absent = blob(&[1; 2000]);
    rig.start(TaskSpec { stdin: Some(sapwood_protocol::Content::Blob(absent)), ..shell("cat") });
    assert_eq!(rig.next().await.damaged, [absent.id]);
}

#[tokio::test]
async fn an_exported_function_reaches_bash() {
    let spec = with_env(&[("BASH_FUNC_f%%", "() { echo got $1\n}")], command(&["bash", "-c", "f 1"]));
    assert_eq!(Rig::new().output(spec).await, "got 1\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn inputs_have_their_modes_and_times_even_as_a_copy_that_is_used_again() {
    let mut rig = Rig::new();
    let big = rig.input("big", &"x".repeat(300_000));
    for (mode, seconds, shown) in
        [(0o600, 7, "600 7"), (0o664, 8, "664 8"), (0o444, -9, "444 -9"), (0o6751, 1, "751 1")]
    {
        let modified = Some(seconds * 1_000_000_000);
        let inputs = [big.clone(), rig.input("small", "x")].map(|file| FileEntry {
            mode: Some(mode),
            modified,
            ..file
        });
        let outcome = rig.run(TaskSpec { inputs: inputs.into(), ..shell("stat -c '%a %Y' big small") }).await;
        assert_eq!((rig.text(&outcome.stdout), outcome.outputs), (format!("{shown}\n").repeat(2), vec![]));
    }
    let folder = FileEntry { path: "d".into(), mode: Some(0o550), modified: Some(0), ..FileEntry::default() };
    let inputs = vec![folder, rig.input("d/f", "x")];
    assert_eq!(rig.output(TaskSpec { inputs, ..shell("stat -c '%a %Y' d") }).await, "750 0\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn outputs_have_their_modes_and_times_and_no_setuid_bit() {
    let mut rig = Rig::new();
    let inputs =
        ["edited", "hidden", "touched"].map(|path| FileEntry { mode: Some(0o640), ..rig.input(path, "5") });
    let script =
        "sed -i s/5/6/ edited; chmod 600 hidden; seq 9000 >large; chmod 6755 large; touch -d @12.5 *";
    let outcome = rig.run(TaskSpec { inputs: inputs.into(), ..shell(script) }).await;
    let modes: Vec<_> = outcome.outputs.iter().map(|file| (file.path.as_str(), file.mode.unwrap())).collect();
    assert_eq!(modes, [("edited", 0o640), ("hidden", 0o600), ("large", 0o755)]);
    assert!(outcome.outputs.iter().all(|file| file.modified == Some(12_500_000_000)));
}
