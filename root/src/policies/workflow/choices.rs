//! The flags of a root that concern workflows.

use crate::state::Times;

/// Which of several workflows gets a free slot.
#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Turns {
    /// The one whose next task has the shortest path ahead
    #[default]
    Owm,
    /// The one that has been slowed most
    Fairness,
    /// The one that has had the least, like other jobs
    Equal,
}

#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "workflow-choices")]
pub struct Choices {
    /// Which of several workflows of one priority gets a free slot
    #[arg(long, value_name = "POLICY", default_value = "owm", ignore_case = true, hide_short_help = true)]
    pub workflows: Turns,
    /// What a root without a lasting journal starts from.
    #[arg(skip)]
    pub times: Times,
}
