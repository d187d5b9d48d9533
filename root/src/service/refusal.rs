//! Replies that say no.

use crate::api::{Reason, Reply};
use crate::refusal::Refusal;
use sapwood_protocol::JobId;

pub type Answered<T = Reply> = Result<T, Box<Reply>>;

/// The request is at fault.
pub fn invalid(code: &str, message: impl ToString) -> Box<Reply> {
    Box::new(Reply::Invalid(Reason::new(code, message)))
}

/// The root cannot do it now.
pub fn unable(code: &str, message: impl ToString) -> Box<Reply> {
    Box::new(Reply::Unable(Reason::new(code, message)))
}

pub fn no_job(job: JobId) -> Box<Reply> {
    refused(Refusal::NoSuchJob(job))
}

pub fn refused(refusal: Refusal) -> Box<Reply> {
    invalid(refusal.code(), refusal)
}

pub fn journal_failed(message: impl ToString) -> Box<Reply> {
    unable("root_journal", message)
}

pub fn stopping<E>(_: E) -> Box<Reply> {
    unable("root_stopping", "the root is stopping")
}
