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
mod rehearsal;
mod scratch;
mod spawn;
mod strays;

pub use detect::{detect_slots, raise_file_limit};

use crate::store::{Store, StoreError, lock};
use context::Context;
use sapwood_protocol::{AttemptId, Blob, BlobId, End, JobId, Mode, Outcome, Rank, Slots, TaskSpec};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use tokio::sync::mpsc;

pub struct RunnerConfig {
    pub node_name: String,
    /// This node's own folder. The runner works in `tasks` inside it, and clears what it finds there.
    pub scratch: PathBuf,
    pub gpus: Vec<String>,
    /// The compute time of [`Mode::Rehearsal`] in nanoseconds, read as each task starts.
    pub rehearsal: Arc<AtomicU64>,
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub id: AttemptId,
    /// From 1.
    pub attempt: u32,
    pub spec: Arc<TaskSpec>,
    pub needs: Slots,
    pub rank: Option<Rank>,
    /// For [`Mode::Persistent`]: the most processes to run for tasks like this one.
    pub copies: u32,
}

#[derive(Debug, Default)]
pub struct Finished {
    pub id: AttemptId,
    pub outcome: Outcome,
    /// Hashed files in the store's staging folder, for the caller to adopt.
    pub staged: Vec<(Blob, PathBuf)>,
    /// Inputs that were damaged or missing. If there are any, the task did not start.
    pub damaged: Vec<BlobId>,
}

impl Finished {
    fn of(id: AttemptId, end: End) -> Finished {
        Finished { id, outcome: Outcome::of(end), ..Finished::default() }
    }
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

/// Held by everything that [`Runner::shutdown`] waits for.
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

    /// Exactly one [`Finished`] follows. The caller has counted the slots, and the inputs are in the store.
    pub fn run(&mut self, launch: Launch) {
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
            let result = match launch.spec.mode {
                Mode::Rehearsal { output_bytes } => {
                    rehearsal::run(&context, launch.id, output_bytes, &control).await
                }
                _ => Box::pin(process::run(&context, &launch, gpus.visible(), &control)).await,
            };
            drop(gpus);
            lock(&context.running).remove(&launch.id);
            context.deliver(result.unwrap_or_else(|fault| fault.finish(launch.id)));
            drop(alive);
        });
    }

    /// The attempt ends as [`End::Stopped`], unless it has just ended by itself.
    pub fn stop(&mut self, id: AttemptId) {
        match lock(&self.context.running).get(&id) {
            Some(control) => control.stop.raise(),
            None => self.pools.stop(&self.context, id),
        }
    }

    /// Ends the job's persistent processes. Lines that they have not answered end as [`End::Stopped`].
    pub fn end_job(&mut self, job: JobId) {
        self.pools.end(&self.context, |ended| ended == job);
    }

    /// The last `max` bytes that a running task has printed.
    pub fn peek(&self, id: AttemptId, stderr: bool, max: usize) -> Option<Vec<u8>> {
        let control = lock(&self.context.running).get(&id).cloned().or_else(|| self.pools.working_on(id))?;
        Some(if stderr { &control.stderr } else { &control.stdout }.tail(max))
    }

    /// Stops every task and waits for its processes. It does not wait for their [`Finished`] to be read.
    pub async fn shutdown(mut self) {
        self.stop_all();
        self.all_ended.recv().await;
        let context = self.context.clone();
        let _ = tokio::task::spawn_blocking(move || {
            context.guardian.dismiss();
            context.scratch.close();
        })
        .await;
    }

    fn stop_all(&mut self) {
        self.alive = None;
        lock(&self.context.running).values().for_each(|control| control.stop.raise());
        self.pools.end(&self.context, |_| true);
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.stop_all();
    }
}
