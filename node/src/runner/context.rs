//! What all the tasks of one node share.

use super::command::Commands;
use super::flag::Flag;
use super::gpus::Gpus;
use super::guardian::Guardian;
use super::inputs::Spares;
use super::log::Log;
use super::scratch::Scratch;
use super::strays::Strays;
use super::{Fault, Finished, RunnerConfig, detect, spawn};
use crate::store::Store;
use rustc_hash::FxHashMap;
use sapwood_protocol::AttemptId;
use std::io;
use std::sync::{Arc, Mutex};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Semaphore, mpsc};

/// Threads that lay out or gather files at once, and threads that write logs.
const FILE_THREADS: usize = 8;
const LOG_THREADS: usize = 4;
/// Descriptors left for sockets, the journal and file work.
const DESCRIPTORS_RESERVED: u64 = 96;

pub struct Context {
    pub store: Store,
    pub scratch: Scratch,
    pub commands: Commands,
    pub gpus: Gpus,
    pub guardian: Guardian,
    pub strays: Strays,
    pub spares: Spares,
    /// Attempts that are not persistent.
    pub running: Mutex<FxHashMap<AttemptId, Arc<Control>>>,
    /// One permit for each descriptor that processes may hold.
    pub descriptors: Arc<Semaphore>,
    file_threads: Semaphore,
    log_threads: Semaphore,
    finished: mpsc::Sender<Finished>,
}

/// How the runner reaches a running process.
#[derive(Default)]
pub struct Control {
    pub stop: Flag,
    pub stdout: Log,
    pub stderr: Log,
}

impl Context {
    pub fn new(config: RunnerConfig, store: Store, finished: mpsc::Sender<Finished>) -> io::Result<Context> {
        let scratch = Scratch::open(&config.scratch).map_err(|error| {
            io::Error::new(error.kind(), format!("scratch folder {}: {error}", config.scratch.display()))
        })?;
        spawn::keep_exit_statuses();
        let descriptors = detect::file_limit().saturating_sub(DESCRIPTORS_RESERVED).clamp(8, 1 << 20);
        Ok(Context {
            store,
            commands: Commands::new(&config.node_name),
            gpus: Gpus::new(config.gpus),
            guardian: Guardian::default(),
            strays: Strays::new(scratch.token()),
            spares: Spares::default(),
            scratch,
            running: Mutex::default(),
            descriptors: Arc::new(Semaphore::new(descriptors as usize)),
            file_threads: Semaphore::new(FILE_THREADS),
            log_threads: Semaphore::new(LOG_THREADS),
            finished,
        })
    }

    /// Never waits for the mailbox: its reader may be waiting for us. The caller's launches bound the backlog.
    pub fn deliver(&self, finished: Finished) {
        if let Err(TrySendError::Full(finished)) = self.finished.try_send(finished)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let mailbox = self.finished.clone();
            runtime.spawn(async move { mailbox.send(finished).await.is_ok() });
        }
    }

    pub async fn file_work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Context) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        self.on_thread(&self.file_threads, work).await
    }

    /// Has its own threads, so that copying large inputs does not hold up tasks that print.
    pub async fn log_work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Context) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        self.on_thread(&self.log_threads, work).await
    }

    async fn on_thread<T: Send + 'static>(
        self: &Arc<Self>,
        threads: &Semaphore,
        work: impl FnOnce(&Context) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let _turn = threads.acquire().await;
        let context = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&context)).await;
        done.map_err(|error| Fault::Node(format!("file work was cut short: {error}")))?
    }
}
