//! What goes wrong, in words for the user.

use sapwood_protocol::text::printable;
use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Bad input, or a local file that cannot be used. The message names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(String);

impl PlanError {
    pub(crate) fn new(message: impl Display) -> PlanError {
        PlanError(printable(&message.to_string()).into_owned())
    }

    /// Says where it happened, unless `place` is empty.
    pub(crate) fn at(self, place: &str) -> PlanError {
        if place.is_empty() { self } else { PlanError::new(format!("{place}: {self}")) }
    }
}

macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::PlanError::new(format!($($message)*))) };
}
pub(crate) use refuse;

/// Why an output did not land. The task's other outputs did; the first failure is the one reported.
#[derive(Debug, thiserror::Error)]
pub enum LandError {
    #[error("{} is already there with other content; use --overwrite, or --out for another folder", shown(.0))]
    Clash(PathBuf),
    #[error("{} is in the way of an output: {why}", shown(.path))]
    Blocked { path: PathBuf, why: &'static str },
    #[error("the output {0:?} would leave its folder")]
    Unsafe(String),
    #[error("cannot write {}: {cause}", shown(.path))]
    Io { path: PathBuf, cause: std::io::Error },
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

/// The end of a message about an unknown word: the nearest known one, or else some of them.
pub(crate) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED_MAX: usize = 40;
    let known: Vec<&str> = known.into_iter().filter(|name| !name.is_empty()).collect();
    let word: String = word.to_lowercase().chars().take(100).collect();
    let distances = known.iter().map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name));
    match distances.min() {
        Some((distance, name)) if distance <= word.len().div_ceil(3) => format!("did you mean `{name}`?"),
        _ if known.len() > LISTED_MAX => format!("there are {}, …", known[..LISTED_MAX].join(", ")),
        _ => format!("there are {}", known.join(", ")),
    }
}
