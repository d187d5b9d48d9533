//! Who is refused, and with what cause.

use crate::support::*;
use sapwood_transport::{LinkSettings, Listener, Ticket};

fn ticket(pool: &Pool, flags: &str) -> String {
    pool.sh(&format!("ticket {flags}")).exits(0).stdout.trim().to_owned()
}

#[test]
fn a_ticket_serves_only_its_own_role_and_pool_and_time() {
    use std::os::unix::fs::PermissionsExt;
    let (pool, other) = (Pool::with_slots("1"), Pool::start(&[]));
    let brief = ticket(&pool, "--expires 1s");
    let (node, client) = (ticket(&pool, "--role node"), ticket(&pool, "--role client"));
    pool.sh(&format!("submit --join {node} -- true")).exits(3).says("node ticket");
    pool.sh(&format!("node --join {client}")).exits(3).says("client ticket");
    let here = vec![pool.root.as_ref().unwrap().address()];
    for (command, role) in [("node", "--role node"), ("jobs", "--role client")] {
        let foreign = Ticket::parse(&ticket(&other, role)).unwrap().with_addresses(here.clone()).to_line();
        pool.sh(&format!("{command} --join {foreign}")).exits(3).says("another pool");
    }
    let expiry = Ticket::parse(&brief).unwrap().expires().unwrap();
    wait_until("it has expired", || expiry.elapsed().is_ok_and(|since| since.as_secs() > 0));
    pool.sh(&format!("node --join {brief}")).exits(3).says("expired");
    pool.finish(other.command(&["submit", "--wait", "--", "true"]).env("SAPWOOD_TICKET", &client)).exits(0);
    for name in ["node.ticket", "client.ticket"] {
        assert_eq!(fs::metadata(pool.root_state().join(name)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_revoked_ticket_is_cut_off_at_any_depth_and_for_good() {
    let mut pool = Pool::start(&[]);
    let relay = pool.relay("relay", &[]);
    let (node, client) = (ticket(&pool, "--role node"), ticket(&pool, "--role client"));
    let join = ["node", "--slots", "1", "--join", &node, "--parent", &relay.address()];
    let mut guest = pool.serve("guest", &mut pool.command(&join));
    let job = pool.gated("");
    let task = pool.until_started(1).remove(0);
    let mut waiter = pool.spawn("wait", &mut pool.command(&["wait", &job, "--join", &client]));
    [&node, &client].iter().for_each(|ticket| drop(pool.run(&["revoke", ticket]).exits(0)));
    assert_eq!((guest.exit_code(), waiter.exit_code()), (Some(3), Some(3)));
    assert!(guest.stderr().contains("revoked") && !is_alive(task.pid));
    pool.run(&join).exits(3).says("revoked");
    pool.start_root(&[]);
    pool.run(&join[..5]).exits(3).says("revoked");
    pool.run(&["jobs", "--join", &client]).exits(3).says("revoked");
    // The root's own tickets are replaced.
    pool.run(&["revoke", pool.root_state().join("client.ticket").to_str().unwrap()]).exits(0);
    pool.sh("jobs").exits(0);
}

#[test]
fn a_node_of_another_version_exits_naming_both() {
    let pool = Pool::start(&[]);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let own = Ticket::parse(&ticket(&pool, "--role node")).unwrap();
    let (ours, theirs) = (sapwood_protocol::PROTOCOL_VERSION, 99);
    runtime.block_on(async {
        let address = "127.0.0.1:0".parse().unwrap();
        let mut parent = Listener::speaking(theirs, address, &own, LinkSettings::default()).unwrap();
        let mut node =
            pool.spawn("a", &mut pool.node_command("a", &["--parent", &parent.local_addr().to_string()]));
        let ended = tokio::task::spawn_blocking(move || (node.exit_code(), node.stderr()));
        let (code, said) = tokio::select! {
            ended = ended => ended.unwrap(),
            _ = parent.accept() => panic!("it was let in"),
        };
        assert_eq!(code, Some(3));
        assert!(said.contains(&format!("version {ours}")) && said.contains(&theirs.to_string()), "{said}");
    });
}

#[test]
fn a_ticket_ends_with_its_maker_and_revokes_only_its_own_offspring() {
    let mut pool = Pool::start(&[]);
    let made_with = |pool: &Pool, maker: &str| ticket(pool, &format!("--role client --join {maker}"));
    let (a, other) = (ticket(&pool, "--role client"), ticket(&pool, "--role client"));
    let b = made_with(&pool, &a);
    let (c, d) = (made_with(&pool, &b), made_with(&pool, &b));
    pool.start_root(&[]);
    for target in [pool.root_state().join("node.ticket").to_str().unwrap(), &a, &other] {
        pool.run(&["revoke", target, "--join", &b]).exits(2).says("only itself and those made with it");
    }
    pool.run(&["revoke", &d, "--join", &a]).exits(0);
    pool.run(&["jobs", "--join", &c]).exits(0);
    pool.run(&["revoke", &a]).exits(0);
    for ended in [&a, &b, &c, &d] {
        pool.run(&["jobs", "--join", ended]).exits(3).says("revoked");
    }
    pool.run(&["jobs", "--join", &other]).exits(0);
}
