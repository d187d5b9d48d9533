//! A root, a node and a client inside one program.

use sapwood_node::net::{NetError, Role, Ticket, TicketError};
use sapwood_node::{Home, HomeError, Node, NodeConfig, NodeError, Signal};
use sapwood_plan::{
    JobFlags, JobOptions, LocalFile, Plan, PlanError, Prepared, SourceOption, StepFlags, prepare,
};
use sapwood_protocol::{Content, JobId, Slots};
use sapwood_root::api::{Demand, JobView, NodeView, Progress, Reply, Request, TaskView, TreeView};
use sapwood_root::record::{State, TaskRecord};
use sapwood_root::{Client, ClientError, Downloads, Root, RootConfig, RootError};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

fn script(text: &str) -> JobOptions {
    let step = StepFlags { shell: true, ..StepFlags::default() };
    JobOptions { step, command: vec![text.to_owned()], ..JobOptions::default() }
}

fn submit(client: &Client, options: &JobOptions, folder: &Path) -> JobId {
    let Prepared { plan, files } = prepare(options, folder).unwrap();
    let (plan, files): (Arc<Plan>, &[LocalFile]) = (Arc::new(plan), &files);
    client.submit(plan, files, &|_bytes: u64| {}).unwrap()
}

/// Every result in the order of its arrival, and the job as it ended.
fn follow(client: &Client, job: JobId) -> (Vec<TaskRecord>, JobView) {
    let (mut seen, mut after, began) = (Vec::new(), 0, Instant::now());
    loop {
        let Progress { status, results, cursor } = client.watch(job, after, true).unwrap();
        if status.state.is_final() && results.is_empty() {
            return (seen, status);
        }
        assert!(began.elapsed() < Duration::from_secs(120), "{status:?}");
        seen.extend(results);
        after = cursor;
    }
}

fn download(client: &Client, content: &Content) -> String {
    let mut bytes = Vec::new();
    Downloads::new(client).write(content, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn kind(error: ClientError) -> (&'static str, String) {
    match error {
        ClientError::Invalid(cause) => ("invalid", cause),
        ClientError::Unable(cause) => ("unable", cause),
        ClientError::Net(NetError::Refused(cause)) => ("refused", cause),
        ClientError::Net(other) => ("net", other.to_string()),
    }
}

fn listening_root(folder: &Path) -> Result<Root, RootError> {
    let mut config = RootConfig::new(Home::open(&folder.join("root"))?);
    config.listen = Some("127.0.0.1:0".parse().unwrap());
    config.advertise = vec!["127.0.0.1".to_owned()];
    config.name = "head".to_owned();
    Root::start(config)
}

#[test]
fn a_node_turns_inputs_into_outputs() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let root = listening_root(folder).unwrap();
    assert!(root.is_alive());
    assert_eq!(root.addresses(), [root.address.unwrap().to_string()]);
    let line = root.client().ticket(Role::Client, Some(Duration::from_secs(3600))).unwrap().to_line();
    let client = Client::connect(Ticket::parse(&line).unwrap()).unwrap();

    // The second is too large to travel inside a message.
    let texts = ["sap\n".to_owned(), "wood\n".repeat(100_000)];
    for (name, text) in ["a.txt", "b.txt"].into_iter().zip(&texts) {
        std::fs::write(folder.join(name), text).unwrap();
    }
    let mut options = script("tr a-z A-Z < {} > {}.upper; echo {}");
    options.sources.push(SourceOption::Files("*.txt".to_owned()));
    options.step.output.push("{}.upper".to_owned());
    options.job = JobFlags { name: Some("shout".to_owned()), ..JobFlags::default() };
    let job = submit(&client, &options, folder);
    let demand: Vec<Demand> = client.demand().unwrap();
    assert_eq!((demand[0].tasks, &demand[0].needs), (2, &Slots::cpus(1)));

    let config = NodeConfig {
        name: Some("leaf".to_owned()),
        slots: Some(Slots::cpus(2)),
        tags: vec!["fast".to_owned()],
        state: Some(folder.join("node")),
        orphan_exit: Some(Duration::from_secs(60)),
        ..NodeConfig::new(Ticket::load(folder.join("root/node.ticket").to_str().unwrap()).unwrap())
    };
    let (signals, inbox) = tokio::sync::mpsc::channel(1);
    let node = std::thread::spawn(move || -> Result<bool, NodeError> {
        let mut has_joined = false;
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let node = Node::open(config)?;
            assert_eq!((node.member().name.as_str(), node.listen_address()), ("leaf", None));
            node.run(inbox, || has_joined = true).await
        })?;
        Ok(has_joined)
    });

    let (arrived, status) = follow(&client, job);
    assert_eq!(
        (status.name.as_str(), status.state, status.done, arrived.len()),
        ("shout", State::Done, 2, 2)
    );
    let results: Vec<TaskRecord> = client.results(job).collect::<Result<_, ClientError>>().unwrap();
    assert_eq!(results.len(), 2);
    for ((result, text), name) in results.iter().zip(&texts).zip(["a.txt", "b.txt"]) {
        assert_eq!(
            (result.exit_code, result.node.as_deref(), result.tries.started),
            (Some(0), Some("leaf"), 1)
        );
        assert_eq!(download(&client, &result.stdout[0]), format!("{name}\n"));
        assert_eq!(result.outputs[0].path, format!("{name}.upper"));
        assert_eq!(download(&client, result.outputs[0].content.as_ref().unwrap()), text.to_uppercase());
    }
    let tree: TreeView = client.tree().unwrap();
    let NodeView { name, parent, slots, tags, .. } = &tree.nodes[1];
    assert_eq!(
        (name.as_str(), parent.as_deref(), *slots, tags[0].as_str()),
        ("leaf", Some("head"), 2, "fast")
    );
    assert_eq!(client.plan(job).unwrap().len(), 2);

    client.fetched(job, status.done).unwrap();
    client.forget(job, false).unwrap();
    assert_eq!(client.jobs().unwrap(), Vec::<JobView>::new());
    signals.blocking_send(Signal::Leave).unwrap();
    assert!(node.join().unwrap().unwrap());
}

#[test]
fn a_root_with_slots_retries_what_failed() {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::open(&folder.path().join("root")).unwrap();
    let root =
        Root::start(RootConfig { slots: Slots::cpus(1), temporary: true, ..RootConfig::new(home) }).unwrap();
    let (client, gate) = (root.client(), folder.path().join("gate"));
    let mut options = script("[ {} = 1 ] || [ -e \"$GATE\" ] || exit 7");
    options.step.env.push(format!("GATE={}", gate.display()));
    options.sources.push(SourceOption::Range("1..2".to_owned()));
    let job = submit(&client, &options, folder.path());

    let JobView { state, total, done, failed, .. } = follow(&client, job).1;
    assert_eq!((state, total, done, failed), (State::Failed, 2, 1, 1));
    let tasks: Vec<TaskView> = client.tasks(job).map(Result::unwrap).collect();
    assert_eq!((tasks[1].task, tasks[1].state, tasks[1].exit_code), (2, State::Failed, Some(7)));
    std::fs::write(gate, "").unwrap();
    assert_eq!(client.retry(job).unwrap(), 1);
    assert_eq!(follow(&client, job).1.state.name(), "done");
    assert_eq!(client.result(job, 1).unwrap().map(|result| result.state), Some(State::Done));
    assert!(matches!(client.call(Request::Status(job)), Ok(Reply::Status(JobView { done: 2, .. }))));
}

#[test]
fn errors_can_be_told_apart() {
    let folder = tempfile::tempdir().unwrap();
    let root = listening_root(folder.path()).unwrap();
    let client = root.client();
    assert!(matches!(listening_root(folder.path()), Err(RootError::Home(HomeError::InUse(_)))));
    assert!(matches!(Ticket::parse("hello"), Err(TicketError::NotATicket)));
    let nothing: PlanError = prepare(&JobOptions::default(), folder.path()).unwrap_err();
    assert!(nothing.to_string().starts_with("nothing to run"));

    let (found, cause) = kind(client.status(99).unwrap_err());
    assert!(found == "invalid" && cause.contains("99"), "{found}: {cause}");
    let for_nodes: Ticket = client.ticket(Role::Node, None).unwrap();
    assert_eq!(Client::connect(for_nodes).err().map(|error| kind(error).0), Some("refused"));
    let mut config = NodeConfig::new(client.ticket(Role::Client, None).unwrap());
    config.state = Some(folder.path().join("node"));
    assert!(matches!(Node::open(config), Err(NodeError::Net(NetError::Refused(_)))));

    let job = submit(&client, &script("true"), folder.path());
    client.cancel(job).unwrap();
    assert_eq!(follow(&client, job).1.state, State::Cancelled);
}
