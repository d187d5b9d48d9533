//! Why a request failed, for people and for programs.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    /// One of those in the manual's troubleshooting page. A later root may send others.
    pub code: String,
    pub message: String,
}

impl Reason {
    pub fn new(code: &str, message: impl ToString) -> Reason {
        Reason { code: code.to_owned(), message: message.to_string() }
    }
}
