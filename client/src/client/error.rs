//! Why a client's call failed.
//!
//! Programs match these variants and take their `String`s, so a code cannot go inside. It is kept beside the
//! error, under the hash of its message, where it is found from any thread and after the client is gone.

use crate::api::Reply;
use sapwood_transport::NetError;
use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

const CODES_KEPT: usize = 256;
/// The newest first.
static CODES: Mutex<VecDeque<(blake3::Hash, String)>> = Mutex::new(VecDeque::new());

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The user's request or files are at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unable(String),
    #[error(transparent)]
    Net(#[from] NetError),
}

impl ClientError {
    /// A name for the cause that stays the same from release to release. After 256 newer errors in this
    /// process, it is only `bad_input` or `root_unable`.
    pub fn code(&self) -> String {
        match self {
            ClientError::Invalid(message) => code_of(message).unwrap_or_else(|| "bad_input".into()),
            ClientError::Unable(message) => code_of(message).unwrap_or_else(|| "root_unable".into()),
            ClientError::Net(error) => error.code().into(),
        }
    }

    #[doc(hidden)]
    pub fn invalid(code: &str, message: impl ToString) -> ClientError {
        ClientError::Invalid(keep_code(code, message.to_string()))
    }

    #[doc(hidden)]
    pub fn unable(code: &str, message: impl ToString) -> ClientError {
        ClientError::Unable(keep_code(code, message.to_string()))
    }
}

fn keep_code(code: &str, message: String) -> String {
    let mut codes = CODES.lock().unwrap_or_else(PoisonError::into_inner);
    codes.truncate(CODES_KEPT - 1);
    codes.push_front((blake3::hash(message.as_bytes()), code.to_owned()));
    message
}

fn code_of(message: &str) -> Option<String> {
    let (hash, codes) =
        (blake3::hash(message.as_bytes()), CODES.lock().unwrap_or_else(PoisonError::into_inner));
    codes.iter().find(|(known, _)| *known == hash).map(|(_, code)| code.clone())
}

impl Reply {
    /// An error if the reply says no.
    pub fn refusal(self) -> Result<Reply, ClientError> {
        match self {
            Reply::Invalid(reason) => Err(ClientError::invalid(&reason.code, reason.message)),
            Reply::Unable(reason) => Err(ClientError::unable(&reason.code, reason.message)),
            reply => Ok(reply),
        }
    }
}
