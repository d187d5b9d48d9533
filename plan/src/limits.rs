//! What one job may hold. Input past a limit is refused before anything runs.

pub const TASKS_MAX: u32 = 100_000_000;
pub const WORKFLOW_TASKS_MAX: u32 = 10_000_000;
/// Pairs of a task and a task that it waits for.
pub const EDGES_MAX: usize = 50_000_000;
pub const SOURCES_MAX: usize = 32;
/// Items of one task.
pub const BATCH_MAX: u32 = 100_000;
/// Bytes of a list or a CSV file.
pub const LIST_MAX: usize = 1_000_000_000;
/// Bytes of one line or row.
pub const LINE_MAX: usize = 1_000_000;
/// Bytes of a workflow file.
pub const WORKFLOW_FILE_MAX: usize = 64_000_000;
/// Bytes of one of its steps, and of what stands above them: parsed TOML takes up to 150 times its text's room.
pub const STEP_TEXT_MAX: usize = 5_000_000;
pub const STEPS_MAX: usize = 250_000;
/// Bytes of the options above the steps, counted once for each step.
pub const SHARED_OPTIONS_MAX: usize = 250_000_000;
/// Bytes of one task's arguments and environment, with its placeholders filled.
pub const COMMAND_MAX: usize = 4_000_000;
/// Input files and folders of a job.
pub const FILES_MAX: usize = 10_000_000;
pub const WIDTH_MAX: u32 = 100_000;
/// A longer standard input travels as a file.
pub const STDIN_INLINE_MAX: usize = 64 << 10;
