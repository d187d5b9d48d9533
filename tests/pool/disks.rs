//! Full disks, on a small filesystem that only this test's thread and its children see.

use crate::support::*;
use std::path::{Path, PathBuf};
use std::process::Command;

struct Disk(PathBuf);

impl Disk {
    fn mount(path: &Path, size: &str) -> Option<Disk> {
        let mount = |args: &[&str], path: &Path| Command::new("mount").args(args).arg(path).status().ok();
        fs::create_dir_all(path).unwrap();
        // SAFETY: the call takes no memory, and changes only the calling thread.
        let is_mounted = unsafe { libc::unshare(libc::CLONE_NEWNS) == 0 }
            && mount(&["--make-rprivate"], Path::new("/")).is_some_and(|it| it.success())
            && mount(&["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"], path)
                .is_some_and(|it| it.success());
        if !is_mounted {
            eprintln!("skipped: this user may not mount a filesystem");
        }
        is_mounted.then(|| Disk(path.to_owned()))
    }

    /// As another user of the disk would.
    fn fill(&self) {
        let mut filler = fs::File::options().create(true).append(true).open(self.0.join("filler")).unwrap();
        let error = std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    fn make_room(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn root_on_a_small_disk(flags: &[&str]) -> Option<(Disk, Pool)> {
    let mut pool = Pool::empty();
    let disk = Disk::mount(&pool.root_state(), "8m")?;
    pool.start_root(flags);
    Some((disk, pool))
}

#[test]
fn a_root_with_a_full_disk_says_so_calls_nothing_done_and_goes_on_with_room() {
    let Some((disk, pool)) = root_on_a_small_disk(&[]) else { return };
    let _node = pool.node("a", &["--slots", "2"]);
    let job = pool.shell(
        "--range 1..20",
        &format!("{NOTE}; {GATE}; echo {{}}; seq {{}} $(( {{}} % 2 * 5000 )) > {{}}"),
    );
    pool.until(&job, "running", 2);
    disk.fill();
    pool.open_gate();
    let said = pool.until_told(&job, disk.0.to_str().unwrap());
    assert!(said.contains("full") && !said.contains("node a"), "{said}");
    assert_eq!(pool.status(&job)["done"], 0);
    assert!(pool.tasks(&job).iter().all(|task| task["state"] != "done"));
    pool.sh("submit -- true").exits(3).says("full");
    disk.make_room();
    pool.succeeds(&job);
    assert_eq!(pool.log(&job), numbers(20));
    pool.assert_each_ran_once(20);
}

#[test]
fn forget_makes_room_on_a_full_root_even_after_a_restart() {
    let Some((disk, mut pool)) = root_on_a_small_disk(&["--slots", "1"]) else { return };
    let _node = pool.node("a", &["--slots", "2"]);
    for restarts in [false, true] {
        let old = pool.shell("--on root", "head -c 5000000 /dev/zero > zeroes");
        pool.succeeds(&old);
        let _ = fs::remove_file(pool.path("gate"));
        let new = pool.gated("--range 1..10 --on a");
        pool.until(&new, "running", 2);
        disk.fill();
        pool.open_gate();
        pool.until_told(&new, "full");
        if restarts {
            pool.start_root(&["--slots", "1"]);
        }
        pool.run(&["fetch", &old]).exits(0);
        pool.run(&["forget", &old]).exits(0);
        pool.succeeds(&new);
        disk.make_room();
    }
}

#[test]
fn outputs_that_fill_the_root_wait_on_their_nodes() {
    let Some((_disk, pool)) = root_on_a_small_disk(&[]) else { return };
    let _node = pool.node("a", &["--slots", "1"]);
    pool.write("big", noise(8, 5_500_000));
    let old = pool.shell("--input big --on nowhere", "true");
    let new = pool.shell("", &format!("{NOTE}; head -c 900000 /dev/zero > zeroes"));
    pool.until_told(&new, "is full");
    pool.run(&["forget", &old, "--force"]).exits(0);
    pool.succeeds(&new);
    pool.assert_each_ran_once(1);
}

#[test]
fn a_node_with_a_full_disk_is_named_and_passes_no_cut_output() {
    let pool = Pool::start(&[]);
    let Some(disk) = Disk::mount(&pool.path("small"), "8m") else { return };
    let _small = pool.node("small", &["--slots", "1"]);
    // It hides the error, as careless scripts do.
    let script = format!("{NOTE}; {GATE}; head -c 200000 /dev/zero > {{}}.bin; true");
    let job = pool.shell("--range 1..6", &script);
    pool.until_started(1);
    disk.fill();
    pool.open_gate();
    assert!(pool.until_told(&job, "node small is paused").contains("full"));
    let _large = pool.node("large", &["--slots", "1"]);
    pool.succeeds(&job);
    pool.run(&["fetch", &job]).exits(0);
    (1..=6).for_each(|task| assert_eq!(pool.read(&format!("{task}.bin")).len(), 200_000));
    disk.make_room();
    pool.succeeds(&pool.shell("--on small", "echo > fits"));
}

#[test]
fn an_input_too_large_for_a_node_goes_to_another() {
    let pool = Pool::start(&[]);
    let Some(_disk) = Disk::mount(&pool.path("small"), "2m") else { return };
    let _small = pool.node("small", &["--slots", "1"]);
    pool.write("big", noise(7, 2_200_000));
    let job = pool.shell("--range 1..3 --input big", r#"cmp big "$POOL/work/big""#);
    pool.until_told(&job, "small");
    let _large = pool.node("large", &["--slots", "1"]);
    pool.succeeds(&job);
    pool.succeeds(&pool.shell("--on small", "echo > fits"));
}
