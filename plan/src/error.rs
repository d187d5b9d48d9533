//! What goes wrong, in words for the user.

use sapwood_protocol::text::printable;
use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    BadOption,
    BadList,
    /// A list that makes no task.
    NoItems,
    BadWorkflow,
    /// A stored or received plan that `prepare` cannot have made.
    BadPlan,
    /// What a task left, or is to leave.
    BadOutput,
    MissingInput,
    UnreadableFile,
    OverLimit,
}

/// Bad input, or a local file that cannot be used. The message names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct PlanError {
    fault: Fault,
    message: String,
}

impl PlanError {
    pub(crate) fn new(fault: Fault, message: impl Display) -> PlanError {
        PlanError { fault, message: printable(&message.to_string()).into_owned() }
    }

    pub(crate) fn fault(&self) -> Fault {
        self.fault
    }

    /// Says where it happened, unless `place` is empty.
    pub(crate) fn at(self, place: &str) -> PlanError {
        if place.is_empty() { self } else { PlanError::new(self.fault, format!("{place}: {self}")) }
    }

    /// The kind of error, for programs. Messages may change; these do not.
    pub fn code(&self) -> &'static str {
        match self.fault {
            Fault::BadOption => "bad_option",
            Fault::BadList | Fault::NoItems => "bad_list",
            Fault::BadWorkflow => "bad_workflow",
            Fault::BadPlan => "bad_plan",
            Fault::BadOutput => "bad_output",
            Fault::MissingInput => "missing_input",
            Fault::UnreadableFile => "unreadable_file",
            Fault::OverLimit => "over_limit",
        }
    }
}

/// A [`PlanError`] from the name of a [`Fault`] and a format string.
macro_rules! fault {
    ($fault:ident, $($message:tt)*) => {
        $crate::error::PlanError::new($crate::error::Fault::$fault, format_args!($($message)*))
    };
}
macro_rules! refuse {
    ($($error:tt)*) => { return Err($crate::error::fault!($($error)*)) };
}
pub(crate) use {fault, refuse};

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

/// The start of a user's text, for a message.
pub(crate) fn quoted(text: &str) -> String {
    format!("`{}`", printable(&text[..text.floor_char_boundary(80)]))
}
