//! The limits on encoded data, and what can be wrong with it.

/// The largest frame that a peer may send.
pub const FRAME_MAX: usize = 32 << 20;
/// The largest stored value, such as the item list of a job.
pub const RECORD_MAX: usize = 2 << 30;

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    #[error("a message of {0} bytes is over the limit of {FRAME_MAX}")]
    Oversized(usize),
    #[error("unreadable data: {0}")]
    Malformed(String),
    /// The reader has passed over the record, and can go on.
    #[error("a record with tag {0}, which only a later version of sapwood knows")]
    Unknown(u32),
    #[error("cannot write: {0}")]
    Unwritten(String),
}

impl CodecError {
    #[cold]
    pub fn malformed(cause: impl ToString) -> CodecError {
        CodecError::Malformed(cause.to_string())
    }
}
