//! The lines that wait for one kind of persistent process, and the workers that take them.

use super::call_files::SharedCopies;
use super::frames::is_of_call;
use crate::executor::Launch;
use crate::runner::gpus::GpuShare;
use crate::runner::handle::ProcessHandle;
use crate::runner::latch::Latch;
use crate::store::lock;
use sapwood_protocol::text::printable;
use sapwood_protocol::{AttemptId, FileEntry, Mode, TaskSpec};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use tokio::sync::Notify;

pub struct Pool {
    /// The first task, less what is only its own. It stands for all of them.
    pub model: Launch,
    pub copies: SharedCopies,
    pub state: Mutex<PoolState>,
    /// Wakes one worker that has room for more lines.
    pub work: Notify,
    pub warned: Latch,
}

#[derive(Default)]
pub struct PoolState {
    /// Bounded by what the caller hands over.
    pub waiting: VecDeque<Launch>,
    pub workers: Vec<Arc<WorkerHandle>>,
    /// How many of those have no line.
    pub idle: usize,
}

/// How the runner reaches one worker.
#[derive(Default)]
pub struct WorkerHandle {
    /// Its `stop` ends the worker.
    pub process: Arc<ProcessHandle>,
    pub state: Mutex<WorkerState>,
    /// Wakes the worker for `to_stop`.
    pub orders: Notify,
}

#[derive(Default)]
pub struct WorkerState {
    /// The oldest line that has no answer. It changes from or to `None` only under the pool's lock.
    pub current: Option<AttemptId>,
    pub to_stop: Vec<AttemptId>,
    pub gpus: GpuShare,
}

pub fn line_of(spec: &TaskSpec) -> &str {
    match &spec.mode {
        Mode::Persistent { line } => line,
        _ => "",
    }
}

fn inputs_of_process(spec: &TaskSpec) -> impl Iterator<Item = &FileEntry> {
    spec.inputs.iter().filter(|input| spec.mode != Mode::Framed || !is_of_call(input))
}

/// What starts a process for this task.
pub fn process_for(launch: &Launch) -> Launch {
    if launch.spec.mode != Mode::Framed {
        return launch.clone();
    }
    let inputs = inputs_of_process(&launch.spec).cloned().collect();
    Launch {
        spec: Arc::new(TaskSpec { inputs, stdin: None, ..TaskSpec::clone(&launch.spec) }),
        ..launch.clone()
    }
}

impl Pool {
    pub fn new(first: &Launch) -> Pool {
        Pool {
            model: process_for(first),
            copies: SharedCopies::default(),
            state: Mutex::default(),
            work: Notify::new(),
            warned: Latch::default(),
        }
    }

    pub fn serves(&self, launch: &Launch) -> bool {
        let (model, ours, theirs) = (&self.model, &self.model.spec, &launch.spec);
        (model.id.job, &model.needs, &model.rank) == (launch.id.job, &launch.needs, &launch.rank)
            && (&ours.argv, &ours.env, &ours.cwd, &ours.image, ours.max_memory)
                == (&theirs.argv, &theirs.env, &theirs.cwd, &theirs.image, theirs.max_memory)
            && (ours.mode == Mode::Framed) == (theirs.mode == Mode::Framed)
            && ours.inputs.iter().eq(inputs_of_process(theirs))
    }

    pub fn warn_of_silence(&self) {
        self.warned.set();
        let program = printable(self.model.spec.argv.first().map_or("", String::as_str));
        tracing::warn!(
            "`{program}` has not answered its first line yet; it must flush its output after each line"
        );
    }

    /// Ends idle workers that `chosen` picks, unless there is work for them. Their GPUs are free at once.
    pub fn retire(&self, chosen: impl Fn(&WorkerHandle, &WorkerState) -> bool) {
        let mut state = lock(&self.state);
        if !state.waiting.is_empty() {
            return;
        }
        let before = state.workers.len();
        state.workers.retain(|handle| {
            let mut worker_state = lock(&handle.state);
            let retired = worker_state.current.is_none() && chosen(handle, &worker_state);
            if retired {
                worker_state.gpus = GpuShare::default();
                handle.process.stop.set();
            }
            !retired
        });
        state.idle -= before - state.workers.len();
    }
}
