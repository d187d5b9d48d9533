//! A rule that a seed has broken.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(pub String);

pub type Verdict<T = ()> = Result<T, Violation>;

/// With the command that replays it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{violation}\n  replay: sapwood sim faults --seed {seed} --seeds 1 --trace")]
pub struct SeedFailure {
    pub seed: u64,
    pub violation: Violation,
}

impl From<String> for Violation {
    fn from(rule: String) -> Violation {
        Violation(rule)
    }
}

impl Violation {
    pub fn of(cause: impl std::fmt::Display) -> Violation {
        Violation(cause.to_string())
    }
}

/// Returns a violation, worded as by `format!`.
macro_rules! violate {
    ($($words:tt)*) => { return Err(format!($($words)*).into()) };
}
pub(super) use violate;
