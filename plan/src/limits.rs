//! What one job may hold. Input past a limit is refused before anything runs.

pub const TASKS_MAX: u32 = 100_000_000;
pub const WORKFLOW_TASKS_MAX: u32 = 10_000_000;
/// Pairs of a task and a task that it waits for.
pub const EDGES_MAX: usize = 50_000_000;
pub const SOURCES_MAX: usize = 32;
/// Bytes of one block of `--pipe`.
pub const BLOCK_MAX: usize = 256 << 20;
/// Items of one task.
pub const BATCH_MAX: u32 = 100_000;
/// Bytes of a list.
pub const LIST_MAX: usize = 1_000_000_000;
/// Bytes of a CSV file or a list with `-0`, whose items are copied as they are read.
pub const TABLE_MAX: usize = 250_000_000;
/// Bytes of one line or row.
pub const LINE_MAX: usize = 1_000_000;
/// Bytes of a workflow file.
pub const WORKFLOW_FILE_MAX: usize = 64_000_000;
/// Bytes of one of its steps, and of what stands above them: parsed TOML takes up to 150 times its text's room.
pub const STEP_TEXT_MAX: usize = 5_000_000;
/// Dots and opening braces in that text. Each may be a table, which takes a kilobyte.
pub const STEP_TABLES_MAX: usize = 1_000_000;
pub const STEPS_MAX: usize = 250_000;
/// Bytes of all steps' words, paths and variables, with 100 more for each and for each placeholder.
pub const WORKFLOW_WEIGHT_MAX: usize = 500_000_000;
/// Bytes of one task's arguments and environment, with its placeholders filled.
pub const COMMAND_MAX: usize = 4_000_000;
/// Input files and folders of a job.
pub const FILES_MAX: usize = 10_000_000;
pub const WIDTH_MAX: u32 = 100_000;
/// A longer standard input travels as a file.
pub const STDIN_INLINE_MAX: usize = 64 << 10;
