//! The launchers with stand-ins for ssh and Slurm. `tests/system/launch.sh` uses the real ones.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

/// Runs the remote command here. The host is the argument before it.
const SSH: &str = r#"
while [ $# -gt 2 ]; do shift; done
[ "$1" != down ] || { echo "ssh: connect to host down port 22: Connection refused" >&2; exit 255; }
printf 'a login script that talks'
exec sh -c "$2"
"#;

struct Lab {
    root: Option<Server>,
    folder: tempfile::TempDir,
}

impl Lab {
    fn new() -> Lab {
        let lab = Lab { folder: tempfile::tempdir().unwrap(), root: None };
        for name in ["bin", "tmp"] {
            std::fs::create_dir(lab.path(name)).unwrap();
        }
        lab.program("ssh", SSH);
        lab
    }

    fn with_root() -> Lab {
        let mut lab = Lab::new();
        lab.start_root();
        lab
    }

    fn start_root(&mut self) {
        self.root = Some(self.serve("root --listen 127.0.0.1:0"));
        eventually(|| self.path("root/client.ticket").exists() && self.path("root/node.ticket").exists());
    }

    fn node(&self, name: &str, flags: &str) -> Server {
        let node = self.serve(&format!("node --join root/node.ticket --slots 1 --name {name} {flags}"));
        eventually(|| {
            let tree: Value = serde_json::from_str(&self.expect(0, "tree --json").0).unwrap();
            tree["nodes"].as_array().unwrap().iter().any(|node| node["name"] == name)
        });
        node
    }

    fn serve(&self, line: &str) -> Server {
        Server(self.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn program(&self, name: &str, script: &str) {
        let path = self.path("bin").join(name);
        std::fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sapwood"));
        command.args(line.split(' ')).current_dir(&self.folder).env_clear();
        command.env("PATH", format!("{}:/usr/bin:/bin", self.path("bin").display()));
        command.env("HOME", self.folder.path()).env("TMPDIR", self.path("tmp"));
        command.envs((!line.starts_with("run")).then(|| ("SAPWOOD_STATE", self.path("root"))));
        command
    }

    /// Returns stdout and stderr.
    #[track_caller]
    fn expect(&self, code: i32, line: &str) -> (String, String) {
        let output = self.command(line).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(code), "sapwood {line}\n{out}{err}");
        (out, err)
    }

    #[track_caller]
    fn states(&self, code: i32, line: &str) -> Vec<String> {
        let report: Value = serde_json::from_str(
            &self.expect(code, &format!("launch ssh --json --orphan-exit 10s {line}")).0,
        )
        .unwrap();
        let show =
            |host: &Value| format!("{} {}", host["name"].as_str().unwrap(), host["state"].as_str().unwrap());
        report["hosts"].as_array().unwrap().iter().map(show).collect()
    }
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "never true");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn nodes_start_once_work_through_a_tunnel_and_stop() {
    let lab = Lab::with_root();
    let utf16: Vec<u8> =
        "\u{feff}# lab\r\n1/alder\r\n\r\ndown\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(lab.path("hosts"), utf16).unwrap();
    assert_eq!(lab.states(3, "--hosts-file hosts --tunnel always"), ["alder started", "down failed"]);
    assert_eq!(lab.states(0, "alder"), ["alder running"]);
    let tree: Value = serde_json::from_str(&lab.expect(0, "tree --json").0).unwrap();
    assert_eq!((&tree["nodes"][1]["via"], &tree["nodes"][1]["slots"]), (&"ssh".into(), &1.into()));
    assert_eq!(lab.expect(0, "submit --wait -- printenv SAPWOOD_NODE").0, "alder\n");
    assert_eq!(lab.states(0, "--stop alder birch"), ["alder stopped", "birch absent"]);
}

#[test]
fn run_borrows_hosts_and_leaves_nothing() {
    let lab = Lab::new();
    let (out, err) =
        lab.expect(0, "run --ssh alder,down --listen 127.0.0.1:0 --slots 0 -- printenv SAPWOOD_NODE");
    assert_eq!(out, "alder\n");
    assert!(err.contains("down failed: ssh: connect to host down"), "{err}");
    assert_eq!(lab.path("tmp").read_dir().unwrap().count(), 0);
    assert!(lab.expect(3, "run --ssh down --listen 127.0.0.1:0 --slots 0 -- true").1.contains("no host"));
}

#[test]
fn run_goes_on_alone_when_its_only_host_is_down() {
    let (out, err) = Lab::new().expect(0, "run --ssh down --listen 127.0.0.1:0 --slots 1 -- echo here");
    assert_eq!(out, "here\n");
    assert!(err.contains("down failed") && err.contains("going on"), "{err}");
}

#[test]
fn a_dropped_login_is_tried_again_and_a_refused_one_is_not() {
    let lab = Lab::with_root();
    let closed = "echo 'kex_exchange_identification: Connection closed by remote host' >&2; exit 255";
    lab.program("ssh", &format!("echo >>tries; [ $(wc -l <tries) -gt 2 ] || {{ {closed}; }}{SSH}"));
    assert_eq!(lab.states(0, "--stop alder"), ["alder absent"]);
    lab.program("ssh", &format!("echo >>tries; echo 'jump: Permission denied (publickey).' >&2; {closed}"));
    assert_eq!(lab.states(3, "--stop alder"), ["alder failed"]);
    assert_eq!(std::fs::read(lab.path("tries")).unwrap().len(), 3 + 1);
}

#[test]
fn a_host_cannot_be_an_option_of_ssh() {
    assert!(Lab::new().expect(2, "launch ssh -- -oProxyCommand=x").1.contains("is not a host"));
}

fn slurm_with(sbatch: &str) -> Lab {
    let lab = Lab::with_root();
    lab.program("sbatch", &format!("echo >>tries\n{sbatch}"));
    lab.program("squeue", "");
    lab.program("scancel", "echo \"$@\" >cancelled");
    lab.expect(0, "submit -- true");
    lab
}

#[test]
fn an_sbatch_that_fails_or_stalls_is_tried_three_times() {
    let lab = slurm_with("echo 'sbatch: error: invalid account' >&2; exit 1");
    assert!(
        lab.expect(3, "launch slurm --poll 50ms")
            .1
            .contains("3 failures in a row: sbatch failed (exit status: 1): sbatch: error: invalid account")
    );
    assert_eq!(std::fs::read(lab.path("tries")).unwrap().len(), 3);

    lab.program("sbatch", "sleep 60");
    let (_, err) = lab.expect(3, "launch slurm --poll 50ms --slurm-timeout 300ms");
    assert!(err.contains("sbatch did not answer within 300 ms"), "{err}");
}

#[test]
fn ctrl_c_and_status_work_while_sbatch_stalls() {
    let lab = slurm_with("sleep 600");
    let mut launcher =
        lab.command("launch slurm --slurm-timeout 10min").stderr(Stdio::null()).spawn().unwrap();
    eventually(|| lab.path("tries").exists());
    lab.expect(0, "status 1");
    // Unlike SIGINT, this is never ignored because the tests run in the background.
    assert!(
        Command::new("sh").args(["-c", &format!("kill -TERM {}", launcher.id())]).status().unwrap().success()
    );
    assert_eq!(launcher.wait().unwrap().code(), Some(130));
    assert!(std::fs::read_to_string(lab.path("cancelled")).unwrap().starts_with("--name=sapwood-"));
}

#[test]
fn no_allocation_is_requested_for_a_task_that_outlasts_it() {
    let lab = slurm_with("echo 1");
    lab.expect(0, "cancel 1");
    lab.expect(0, "submit --estimate 60min -- true");
    let (_, err) = lab.expect(0, "launch slurm --until-done -- --time 30");
    assert!(err.contains("tasks of 60 min do not fit in an allocation of 30 min"), "{err}");
    assert!(!lab.path("tries").exists());
}

#[test]
fn a_job_on_another_cluster_is_watched_and_cancelled_there() {
    for clusters in ["other", "all"] {
        let lab = slurm_with("echo '7;other'");
        let listing = "echo 'CLUSTER: other'; echo '7|PENDING|30:00|Priority'";
        let squeue = format!("echo \"$@\" >>asked; case $* in *--clusters=other*) {listing};; esac");
        lab.program("squeue", &squeue);
        let line = format!("launch slurm --poll 50ms -- -M {clusters}");
        let mut launcher = lab.command(&line).stderr(Stdio::null()).spawn().unwrap();
        let read = |name| std::fs::read_to_string(lab.path(name)).unwrap_or_default();
        eventually(|| read("asked").lines().count() >= 3);
        rustix::process::kill_process(
            rustix::process::Pid::from_child(&launcher),
            rustix::process::Signal::TERM,
        )
        .unwrap();
        assert_eq!(launcher.wait().unwrap().code(), Some(130));
        assert_eq!(read("tries").len(), 1);
        assert!(read("asked").lines().all(|line| line.contains("--me ")), "{}", read("asked"));
        assert!(read("cancelled").contains("--clusters=other"));
    }
}

/// The files that other users can reach and read.
fn exposed(path: &std::path::Path) -> Vec<PathBuf> {
    let Ok(about) = path.symlink_metadata() else { return Vec::new() };
    match path.read_dir() {
        _ if about.permissions().mode() & 0o077 == 0 => Vec::new(),
        Ok(entries) => entries.flatten().flat_map(|entry| exposed(&entry.path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn nothing_that_a_root_or_a_node_stores_is_open_to_others() {
    let mut lab = Lab::new();
    let folders = ["root", "state", "scratch"].map(|name| lab.path(name));
    for folder in &folders {
        std::fs::create_dir(folder).unwrap();
        std::fs::set_permissions(folder, std::fs::Permissions::from_mode(0o1777)).unwrap();
    }
    lab.start_root();
    let _node = lab.node("a", "--state state --scratch scratch");
    std::fs::write(lab.path("secret"), vec![b'x'; 1 << 20]).unwrap();
    lab.expect(0, "submit --wait --input secret --output copy -- cp secret copy");
    assert_eq!(
        folders.iter().flat_map(|folder| exposed(folder)).collect::<Vec<_>>(),
        [""; 0].map(PathBuf::from)
    );
}

#[test]
fn a_copy_of_a_state_folder_makes_another_node() {
    let lab = Lab::with_root();
    let _a = lab.node("a", "--state a");
    assert!(Command::new("cp").args(["-a", "a", "b"]).current_dir(&lab.folder).status().unwrap().success());
    let _b = lab.node("b", "--state b");
    let id = |name| std::fs::read_to_string(lab.path(name).join("identity")).unwrap()[..16].to_owned();
    assert_ne!(id("a"), id("b"));
    for name in ["a", "b"] {
        assert_eq!(
            lab.expect(0, &format!("submit --wait --on {name} -- printenv SAPWOOD_NODE")).0.trim(),
            name
        );
    }
}
