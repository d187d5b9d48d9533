//! Runs tasks: their folders, processes, logs and outputs. `docs/tasks.md` says what a task can count on.
//!
//! Each attempt, and each persistent process, is one tokio task. Only file work leaves the runtime's thread,
//! so a task with no files and a short log never does.

mod child;
mod command;
mod context;
mod detect;
mod flag;
mod folder;
mod gpus;
mod guardian;
mod inputs;
mod log;
mod outputs;
mod persistent;
mod process;
mod scratch;
mod spawn;
mod strays;

pub use detect::{detect_slots, raise_file_limit};

use crate::executor::{Executor, Finished, Launch};
use crate::store::{Store, StoreError, lock};
use context::Context;
use sapwood_protocol::{AttemptId, BlobId, End, JobId, Mode};
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use tokio::sync::mpsc;

pub struct RunnerConfig {
    pub node_name: String,
    /// This node's own folder. The runner works in `tasks` inside it, and clears what it finds there.
    pub scratch: PathBuf,
    pub gpus: Vec<String>,
}

/// Why a task did not start, or its results could not be kept.
#[derive(Clone, Debug)]
enum Fault {
    Task(String),
    Node(String),
    Damaged(Vec<BlobId>),
    Stopped,
}

impl Fault {
    fn finish(self, id: AttemptId) -> Finished {
        match self {
            Fault::Task(cause) => Finished::of(id, End::Failed(cause)),
            Fault::Node(cause) => Finished::of(id, End::NodeFault(cause)),
            Fault::Stopped => Finished::of(id, End::Stopped),
            Fault::Damaged(damaged) => {
                let end = End::NodeFault("a cached input was damaged or missing".to_owned());
                Finished { damaged, ..Finished::of(id, end) }
            }
        }
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Fault {
        match error {
            StoreError::Changed { .. } => Fault::Task(error.to_string()),
            _ => Fault::Node(error.to_string()),
        }
    }
}

/// Held by everything that [`Runner::shut_down`] waits for.
type Alive = mpsc::Sender<()>;

pub struct Runner {
    context: Arc<Context>,
    pools: persistent::Pools,
    alive: Option<Alive>,
    all_ended: mpsc::Receiver<()>,
}

impl Runner {
    pub fn start(config: RunnerConfig, store: Store, finished: mpsc::Sender<Finished>) -> io::Result<Runner> {
        let context = Arc::new(Context::new(config, store, finished)?);
        let (alive, all_ended) = mpsc::channel(1);
        Ok(Runner { context, pools: persistent::Pools::default(), alive: Some(alive), all_ended })
    }

    fn stop_all(&mut self) {
        self.alive = None;
        lock(&self.context.running).values().for_each(|control| control.stop.raise());
        self.pools.end(&self.context, |_| true);
    }
}

impl Executor for Runner {
    fn run(&mut self, launch: Launch) {
        let Some(alive) = &self.alive else { return };
        if let Mode::Persistent { .. } = launch.spec.mode {
            return self.pools.run(&self.context, launch, alive);
        }
        self.pools.make_room(&self.context, &launch.needs);
        let (context, alive) = (self.context.clone(), alive.clone());
        let control = Arc::new(context::Control::default());
        lock(&context.running).insert(launch.id, control.clone());
        let gpus = context.gpus.take(&launch.needs);
        tokio::spawn(async move {
            let result = process::run(&context, &launch, gpus.visible(), &control).await;
            drop(gpus);
            lock(&context.running).remove(&launch.id);
            context.deliver(result.unwrap_or_else(|fault| fault.finish(launch.id)));
            drop(alive);
        });
    }

    fn stop(&mut self, id: AttemptId) {
        match lock(&self.context.running).get(&id) {
            Some(control) => control.stop.raise(),
            None => self.pools.stop(&self.context, id),
        }
    }

    fn end_job(&mut self, job: JobId) {
        self.pools.end(&self.context, |ended| ended == job);
    }

    fn peek(&self, id: AttemptId, stderr: bool, max: usize) -> Option<Vec<u8>> {
        let control = lock(&self.context.running).get(&id).cloned().or_else(|| self.pools.working_on(id))?;
        Some(if stderr { &control.stderr } else { &control.stdout }.tail(max))
    }

    fn shut_down(mut self: Box<Self>) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        self.stop_all();
        Box::pin(async move {
            self.all_ended.recv().await;
            let context = self.context.clone();
            let _ = tokio::task::spawn_blocking(move || {
                context.guardian.dismiss();
                context.scratch.close();
            })
            .await;
        })
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.stop_all();
    }
}
