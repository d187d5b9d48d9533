//! Workflows in a live root. Each is ordered by the simulator's own scheduler, and planned again as the pool and
//! the steps' times change.

mod choices;
mod flow;
mod model;
mod order;
mod pace;
mod planner;
mod policy;
mod rivals;

pub use crate::state::Times;
pub use choices::{Choices, Turns};
pub use model::{Model, ModelError, policy_of, step_seconds, whole_needs};
pub use policy::WorkflowPolicy;
