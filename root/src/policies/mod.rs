//! The policies at work in a live root. Each binds pure code from `sapwood-schedulers` to the scheduler's core.

pub mod mapping;
pub mod utility;
pub mod wide;
pub mod workflow;

use crate::memo::Memos;
use crate::scheduler::{Core, Policy};

/// The flags of `sapwood root` that choose among policies.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Choices {
    #[command(flatten, next_help_heading = "Policies")]
    pub batch: sapwood_schedulers::batch::Choices,
    #[command(flatten)]
    pub workflow: workflow::Choices,
    #[command(flatten)]
    pub utility: utility::Choices,
}

/// `memos` is what they saved before the last restart.
pub(crate) fn all(core: &Core, memos: &Memos) -> Vec<Box<dyn Policy>> {
    [wide::open, mapping::open, utility::open, workflow::open]
        .iter()
        .filter_map(|open| open(core, memos))
        .collect()
}
