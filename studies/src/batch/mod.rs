//! `sim batch`: replays a cluster's log under the batch policies of the live root.

mod command;
mod log;
mod page;
mod replay;
mod report;
mod sacct;
mod swf;
mod workload;

pub use command::{BatchArgs, BatchCommand};
pub use log::{Log, Record, Skip, Skipped};
pub use replay::{Metrics, Outcome, SimJob, replay};
pub use report::{Run, Study};
pub use swf::{SwfHeader, SwfRecord, SwfStatus, write_swf};
