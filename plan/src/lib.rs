//! Turns sapwood's job options into tasks, and their results into files.
//!
//! [`prepare`] runs on the client: it reads lists and folders, refuses bad input, and makes a [`Plan`]. The
//! root stores the plan and expands one task at a time. [`Landing`] puts outputs in the user's folder, and
//! [`Resume`] remembers which tasks have succeeded. Nothing here sees a connection.

mod arena;
mod check;
mod command;
mod copies;
mod draft;
mod error;
mod glob;
mod landing;
pub mod limits;
mod local;
mod made;
mod options;
mod path_template;
mod paths;
mod place;
mod plan;
mod prepare;
mod read;
mod resume;
mod shell;
mod source;
mod spec;
mod template;
mod validate;
mod warnings;
mod workflow;

pub use copies::Copies;
pub use error::{LandError, PlanError};
pub use landing::Landing;
pub use local::LocalFile;
pub use options::{JobFlags, JobOptions, SourceOption, StepFlags};
pub use plan::{JobSettings, Plan, Step, StepSettings, Wide};
pub use prepare::{Prepared, load_workflow_shape, prepare};
pub use read::text::{decode_lossy, decode_text};
pub use resume::{Key, Resume};
pub use spec::{Sources, describe};
