//! `sapwood bridge`: the process that the Python package talks to. It ends when the package does.
//!
//! Its stdin and stdout are sockets. Orders and events go over the first, questions and replies over the second.

mod answer;
mod append;
mod messages;
mod session;

use crate::commands::root::Serving;
use crate::exit::Exit;
use crate::launch::RunHosts;
use crate::pool::PoolArgs;
use anyhow::{Context, Result, bail};
use append::Appender;
use messages::{Event, Outbox, Question, lock, read_frame};
use sapwood_client::{Client, Downloads};
use sapwood_node::{Home, net, runner, state_root};
use sapwood_protocol::Slots;
use sapwood_root::{Root, RootConfig};
use session::{Pool, Session, count_slots};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// More than the package has under way, so that its end is seen even while the root does not answer.
const ORDERS_MAX: usize = 1 << 14;
/// How long a standing pool's root has to hear that the session's jobs are over.
const FAREWELL: Duration = Duration::from_secs(10);

/// Serve the Python package, which starts this itself
#[derive(clap::Args)]
pub struct Args {
    /// Use a standing pool, and start none
    #[arg(long)]
    standing: bool,
    /// What this machine runs at once
    #[arg(long)]
    slots: Option<Slots>,
    /// The name of the session's jobs
    #[arg(long)]
    name: String,
    /// Their priority
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    #[command(flatten)]
    pool: PoolArgs,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    hosts: RunHosts,
}

fn socket(stream: impl AsFd) -> io::Result<UnixStream> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

pub fn run(args: Args) -> Result<Exit> {
    let orders = socket(io::stdin())?;
    orders.local_addr().context("only the Python package runs `sapwood bridge`")?;
    let refusals = Outbox(Mutex::new(orders.try_clone()?));
    serve(args, orders).or_else(|error| {
        refusals.send(&Event::Refused(format!("{error:#}")), &[]);
        Ok(Exit::BadInput)
    })
}

fn serve(args: Args, orders: UnixStream) -> Result<Exit> {
    let hangup = orders.try_clone()?;
    crate::signals::on_stop(move |_| _ = hangup.shutdown(std::net::Shutdown::Read))?;
    // The name has the host in it, as machines may share a home.
    let home = Home::first_free(&state_root().join("python"), &net::host_name())?.0;
    let folder = home.path.join("parcels");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).with_context(|| folder.display().to_string())?;
    let (pool, _home) = match args.standing {
        true => (Pool::Standing(args.pool), Some(home)),
        false => (start_pool(home, args.slots, args.serving, &args.hosts)?, None),
    };
    let outbox = Outbox(Mutex::new(orders.try_clone()?));
    let session = Arc::new(Session { pool, outbox, folder: folder.clone(), jobs: Mutex::default() });
    let (client, asker) = (session.pool.connect()?, session.pool.connect()?);
    session.outbox.send(&Event::Ready { folder: folder.clone(), slots: count_slots(&client)? }, &[]);

    let (queue, queued) = sync_channel(ORDERS_MAX);
    let shared = session.clone();
    thread::spawn(move || Appender::new(shared, client, args.name, args.priority).run(queued));
    let (shared, questions) = (session.clone(), socket(io::stdout())?);
    thread::spawn(move || reply_to(questions, &shared, &asker));
    let mut orders = BufReader::with_capacity(1 << 16, orders);
    let mut relay = || {
        while let Some(order) = read_frame(&mut orders)? {
            if queue.send(order).is_err() {
                bail!("the bridge has crashed");
            }
        }
        Ok(Exit::Success)
    };
    let exit = relay();
    let _ = fs::remove_dir_all(&folder);
    leave(session);
    exit
}

fn start_pool(home: Home, slots: Option<Slots>, mut serving: Serving, hosts: &RunHosts) -> Result<Pool> {
    let detected = runner::detect_slots().0;
    let slots = slots.map_or(detected.clone(), |slots| slots.with_memory_of(&detected));
    serving.listen = serving.listen.or(hosts.listen());
    let only_slots = serving.listen.is_none().then(|| slots.clone());
    let root =
        Root::start(RootConfig { slots, name: net::host_name(), temporary: true, ..serving.config(home) })?;
    let nodes: Box<dyn Send> = Box::new(hosts.borrow(&root.client())?);
    Ok(Pool::Own { root: Mutex::new(Some(root)), nodes: Mutex::new(Some(nodes)), only_slots })
}

/// A reply is the question's number, and why it failed if it did.
fn reply_to(mut questions: UnixStream, session: &Session, client: &Client) -> io::Result<()> {
    let replies = Outbox(Mutex::new(questions.try_clone()?));
    while let Some(((number, question), _)) = read_frame::<(u64, Question)>(&mut questions)? {
        let outcome = match question {
            Question::Check(options) => session.plan(&options).map(drop),
            Question::Fetch { blob, path } => File::create(path)
                .and_then(|mut file| Downloads::new(client).write_blob(blob, &mut file))
                .map_err(anyhow::Error::from),
        };
        replies.send(&(number, outcome.err().map(|error| format!("{error:#}"))), &[]);
    }
    Ok(())
}

/// Stops what still runs, and leaves nothing behind in the pool.
fn leave(session: Arc<Session>) {
    if let Pool::Own { root, nodes, .. } = &session.pool {
        lock(nodes).take();
        lock(root).take();
        return;
    }
    let (done, waited) = sync_channel(1);
    thread::spawn(move || {
        let jobs: Vec<_> = lock(&session.jobs).keys().copied().collect();
        if let Some(Ok(client)) = jobs.first().map(|_| session.pool.connect()) {
            for job in jobs {
                let _ = client.cancel(job);
                while client.watch(job, 0, false).is_ok_and(|progress| !progress.status.state.is_final()) {}
                let _ = client.forget(job, true);
            }
        }
        done.send(())
    });
    let _ = waited.recv_timeout(FAREWELL);
}
