//! What all the tasks of one node share.

use super::command::Commands;
use super::detect;
use super::folder::Folders;
use super::gpus::Gpus;
use super::guardian::Guardian;
use super::log::LogWriter;
use super::marks::Marks;
use super::memory::MemoryWatch;
use super::scratch::Scratch;
use super::threads::Threads;
use super::workspace::Workspace;
use crate::executor::Finished;
use crate::store::Store;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Semaphore, mpsc};

/// Descriptors left for sockets, the journal and file work.
const DESCRIPTORS_RESERVED: u64 = 96;

/// Held by everything that the runner waits for as it shuts down.
pub type ShutdownGuard = mpsc::Sender<()>;

pub struct RunnerConfig {
    pub node_name: String,
    /// This node's own folder. The runner works in `tasks` inside it, and clears what it finds there.
    pub scratch: PathBuf,
    pub gpus: Vec<String>,
    /// The bytes that the node offers its tasks, if it says.
    pub memory: Option<u64>,
}

pub struct Context {
    pub workspace: Arc<Workspace>,
    pub folders: Folders,
    pub logs: LogWriter,
    pub commands: Commands,
    pub gpus: Gpus,
    pub guardian: Guardian,
    pub marks: Arc<Marks>,
    pub memory: MemoryWatch,
    /// For searches by mark, which take turns anyway.
    pub search_thread: Threads,
    /// One permit for each descriptor that processes may hold.
    pub descriptors: Arc<Semaphore>,
    finished: mpsc::Sender<Finished>,
}

impl Context {
    pub fn new(config: RunnerConfig, store: Store, finished: mpsc::Sender<Finished>) -> io::Result<Context> {
        let scratch = Scratch::open(&config.scratch).map_err(|error| {
            io::Error::new(error.kind(), format!("scratch folder {}: {error}", config.scratch.display()))
        })?;
        let workspace = Arc::new(Workspace::new(store.clone(), scratch));
        let descriptors = detect::file_limit().saturating_sub(DESCRIPTORS_RESERVED).clamp(8, 1 << 20);
        let marks = Arc::new(Marks::new(workspace.scratch.token()));
        Ok(Context {
            folders: Folders::new(workspace.clone()),
            logs: LogWriter::new(store),
            commands: Commands::new(config.node_name),
            gpus: Gpus::new(config.gpus),
            guardian: Guardian::default(),
            memory: MemoryWatch::start(config.memory, marks.clone())?,
            marks,
            search_thread: Threads::new(1),
            descriptors: Arc::new(Semaphore::new(descriptors as usize)),
            workspace,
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
}
