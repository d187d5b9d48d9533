//! What `run` remembers of the tasks that succeeded, and what `--resume` makes of it.

mod copies;
mod error;
mod format1;
mod index;
mod log;
mod record;
mod stored;
mod successes;

pub use copies::Copies;
pub use error::ResumeError;
pub use record::Resume;
pub use stored::Key;
pub use successes::{Earlier, Successes};
