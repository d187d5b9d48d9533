//! Why the scheduler says no to a client.

use sapwood_protocol::JobId;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no job {0}; `sapwood jobs` lists them")]
    NoSuchJob(JobId),
    #[error("job {0} has not ended; cancel it first, or add --force")]
    NotEnded(JobId),
    #[error("job {0} has outputs that were never fetched; fetch them, or add --force")]
    NotFetched(JobId),
    #[error("job {0} is not open, so it takes no more tasks")]
    NotOpen(JobId),
    #[error("a root takes at most {0} unfinished jobs; put more tasks in each")]
    TooManyJobs(usize),
    #[error("a job has at most {0} tasks")]
    TooManyTasks(u32),
    #[error("a pool can revoke at most {0} tickets")]
    TooManyRevoked(usize),
    #[error("a pool can make at most {0} tickets")]
    TooManyTickets(usize),
    #[error(
        "a ticket can revoke only itself and those made with it; the root's own client.ticket can revoke any"
    )]
    NotYourTicket,
    #[error("the ticket has been revoked")]
    Revoked,
    #[error("--map `{name}` is not a policy; choose from {choices}")]
    UnknownMapping { name: String, choices: String },
    /// With the parser's own words.
    #[error("--policy: {0}")]
    UnknownPolicy(String),
    #[error("{0} and {1} cannot be combined; choose one")]
    Incompatible(&'static str, &'static str),
}

impl Refusal {
    /// Stable, for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Refusal::NoSuchJob(_) => "no_such_job",
            Refusal::NotEnded(_) => "job_not_ended",
            Refusal::NotFetched(_) => "outputs_not_fetched",
            Refusal::NotOpen(_) => "job_not_open",
            Refusal::TooManyJobs(_)
            | Refusal::TooManyTasks(_)
            | Refusal::TooManyRevoked(_)
            | Refusal::TooManyTickets(_) => "over_limit",
            Refusal::NotYourTicket | Refusal::Revoked => "not_allowed",
            Refusal::UnknownMapping { .. } | Refusal::UnknownPolicy(_) | Refusal::Incompatible(..) => {
                "bad_option"
            }
        }
    }
}
