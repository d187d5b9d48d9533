//! Open jobs.

use crate::support::*;
use sapwood_client::api::{Reply, Request};
use sapwood_protocol::Content;

fn open(pool: &Pool) -> String {
    pool.sh("submit --open --name search").exits(0).stdout.trim().to_owned()
}

#[test]
fn additions_number_on_survive_the_root_and_end_once_closed() {
    let mut pool = Pool::with_slots("2");
    let job = open(&pool);
    pool.write("in/a", "A\n");
    let first = pool.shell("--job search --range 1..2", "echo {#} > {#}.txt; echo {#}");
    pool.until(&job, "done", 2);
    assert_eq!((&first, &pool.status(&job)["open"]), (&job, &json!(true)));
    pool.shell(
        &format!("--job {job} --each-file in/* --output {{#}}.txt"),
        &format!("{GATE}; cp {{}} {{#}}.txt; echo {{#}}"),
    );
    pool.start_root(&["--slots", "2"]);
    pool.shell(&format!("--job {job} --range 7..7"), "echo {#}");
    let mut waiter = pool.spawn("wait", &mut pool.command(&["wait", &job]));
    pool.open_gate();
    pool.until(&job, "done", 4);
    assert_eq!(pool.status(&job)["state"], "running");
    pool.sh("close search").exits(0);
    assert_eq!((waiter.exit_code(), pool.log(&job)), (Some(0), numbers(4)));
    let names: Vec<Value> = pool.tasks(&job).iter().map(|task| task["name"].clone()).collect();
    assert_eq!(names, ["1", "2", "in/a", "7"]);
    pool.sh("fetch search --out got").exits(0);
    assert_eq!([1, 2, 3].map(|task| pool.read(&format!("got/{task}.txt"))), ["1\n", "2\n", "A\n"]);
    assert_eq!(
        pool.sh("submit --json --job search -- true").exits(2).json()["error"]["code"],
        "job_not_open"
    );
}

#[test]
fn an_addition_waits_for_its_own_tasks_only_and_can_be_retried() {
    let pool = Pool::with_slots("2");
    let job = open(&pool);
    pool.gated(&format!("--job {job}"));
    let ran =
        pool.run(&shell_args("submit --job search --wait --keep-order --range 1..3", "echo {} | tee {}.out"));
    assert_eq!((ran.exits(0).stdout, pool.read("3.out")), (numbers(3), "3\n".to_owned()));
    let fails_once = format!("test -e {}", pool.path("gate").display());
    pool.run(&shell_args("submit --job search --wait", &fails_once)).exits(1).says("1 task did not succeed");
    pool.sh("submit --job search --priority 2 -- true").exits(2).says("whole job");
    pool.open_gate();
    pool.sh("close search").exits(0);
    pool.sh("wait search").exits(1);
    pool.sh("retry search").exits(0);
    assert_eq!(pool.succeeds(&job)["done"], 5);
}

#[test]
fn an_addition_that_is_sent_again_counts_once_also_after_a_restart() {
    let mut pool = Pool::start(&[]);
    let job: u32 = open(&pool).parse().unwrap();
    let mut bytes = Vec::new();
    sapwood_plan::stored::write(&sapwood_plan::Plan::rehearsal(3, 0, 0), &[], &mut bytes).unwrap();
    let append = |pool: &Pool, token| {
        let ticket =
            sapwood_transport::Ticket::load(pool.root_state().join("client.ticket").to_str().unwrap());
        let request = Request::Append { job, description: Content::Inline(bytes.clone()), token };
        match sapwood_client::Client::connect(ticket.unwrap()).unwrap().call(request) {
            Ok(Reply::Count(first)) => first,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!([1, 2, 1].map(|token| append(&pool, token)), [0, 3, 0]);
    pool.start_root(&[]);
    assert_eq!([2, 3].map(|token| append(&pool, token)), [3, 6]);
    assert_eq!(pool.status(&job.to_string())["total"], 9);
}

#[test]
fn several_jobs_are_forgotten_at_once_but_none_with_unfetched_outputs() {
    let pool = Pool::with_slots("1");
    for script in ["true", "true", "true", "echo > out"] {
        pool.succeeds(&pool.shell("", script));
    }
    open(&pool);
    pool.sh("forget 1 99").exits(2).says("no job 99");
    assert_eq!(pool.sh("forget 1 2 --json").exits(0).json()["jobs"], json!([1, 2]));
    pool.sh("forget --finished").exits(0).says("job 4 has outputs that were never fetched");
    let left = pool.sh("jobs --json").json();
    assert_eq!(left.as_array().unwrap().iter().map(|job| job["job"].clone()).collect::<Vec<_>>(), [4, 5]);
}
