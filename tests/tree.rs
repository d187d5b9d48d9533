//! Real files through a root, a relay and three nodes.

mod common;

use common::*;
use std::fs;
use std::process::Command;

const FILES: usize = 500;

fn copy_system_files(pool: &Pool) -> Vec<String> {
    let found = Command::new("sh")
        .args(["-c", "find /usr -type f -readable -size +0 -size -64k | head -n 500"])
        .output();
    let found = String::from_utf8_lossy(&found.unwrap().stdout).into_owned();
    let copy = |(number, path): (usize, &str)| {
        let name = format!("files/{number} it's");
        pool.write(&name, fs::read(path).unwrap());
        name
    };
    let names: Vec<String> = found.lines().take(FILES).enumerate().map(copy).collect();
    assert_eq!(names.len(), FILES);
    names
}

#[test]
fn every_output_unpacks_to_its_input_although_a_node_is_killed() {
    let pool = Pool::start(&["--silence", "3s"]);
    let relay = pool.relay("relay", &["--silence", "3s"]);
    let mut nodes =
        ["a", "b", "c"].map(|name| pool.node(name, &["--parent", &relay.address(), "--slots", "1"]));
    let names = copy_system_files(&pool);
    // The second half waits at a gate, so that the kill falls in mid-job on any machine.
    let pack = r#"while [ {#} -gt 250 ] && [ ! -e "$POOL/gate" ]; do sleep 0.05; done; gzip -c {} > {}.gz"#;
    let job = pool.submit(&["--each-file", "files/*", "--output", "{}.gz", "--shell", "--", pack]);
    let is_gated_on_b = |task: &serde_json::Value| {
        task["state"] == "running" && task["node"] == "b" && task["task"].as_u64() > Some(250)
    };
    wait_until("b waits at the gate", || pool.tasks(&job).iter().any(is_gated_on_b));
    nodes[1].kill();
    fs::write(pool.path("gate"), "").unwrap();
    assert_eq!(pool.wait(&job)["done"], FILES);
    pool.run(&["fetch", &job, "--out", "packed"]).exits(0);
    for name in names {
        let unpacked =
            Command::new("gzip").arg("-dc").arg(pool.work(&format!("packed/{name}.gz"))).output().unwrap();
        assert!(unpacked.stdout == fs::read(pool.work(&name)).unwrap(), "{name}");
    }
    assert!(pool.tasks(&job).iter().any(|task| task["attempts"] == 2));
    assert_eq!(pool.tree_node("a").unwrap()["parent"], "relay");
}
