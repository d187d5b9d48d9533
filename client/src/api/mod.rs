//! What clients ask of the root, and its replies.

mod message;
mod reason;
mod sent;
mod views;

pub use message::{PAGE_MAX, Reply, Request, TRANSFER_MAX};
pub use reason::Reason;
pub use views::{Demand, JobView, NodeView, Progress, TaskView, TreeView};
