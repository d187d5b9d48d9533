//! The kinds of value that several simulators take on the command line.

use clap::ValueEnum;
use std::str::FromStr;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ArgumentError {
    #[error("`{}` is not one of {} or all", name.escape_debug(), known.join(", "))]
    Unknown { name: String, known: Vec<String> },
    #[error("expected a number from {low} to {high}")]
    OutOfRange { low: f64, high: f64 },
    #[error("expected a number of processors, 1 or more")]
    NotProcessors,
    #[error("write it like mProject=gpu")]
    NotNameAndKind,
    #[error("it must be at least 1 bit/s")]
    LinkTooSlow,
    #[error("it must be from 1 us to 1 d")]
    StepOutOfRange,
}

/// As the command line spells it.
pub fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// A comma list of names, or `all`. It is not empty, and holds each once.
#[derive(Clone, Debug)]
pub struct NameList<T>(pub Vec<T>);

impl<T: ValueEnum + PartialEq> FromStr for NameList<T> {
    type Err = ArgumentError;

    fn from_str(text: &str) -> Result<Self, ArgumentError> {
        let unknown = |name: &str| ArgumentError::Unknown {
            name: name.to_owned(),
            known: T::value_variants().iter().map(name_of).collect(),
        };
        let mut chosen = Vec::new();
        for name in text.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            let named = match T::from_str(&name.replace('_', "-"), true) {
                Ok(one) => vec![one],
                Err(_) if name.eq_ignore_ascii_case("all") => T::value_variants().to_vec(),
                Err(_) => return Err(unknown(name)),
            };
            for one in named {
                if !chosen.contains(&one) {
                    chosen.push(one);
                }
            }
        }
        if chosen.is_empty() { Err(unknown(text)) } else { Ok(NameList(chosen)) }
    }
}

/// A parser for a number within limits.
pub fn within(low: f64, high: f64) -> impl Fn(&str) -> Result<f64, ArgumentError> + Clone {
    move |text| {
        let value = text.trim().parse().ok().filter(|value| (low..=high).contains(value));
        value.ok_or(ArgumentError::OutOfRange { low, high })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sapwood_schedulers::mapping::Heuristic;

    #[test]
    fn a_list_holds_each_name_once_however_it_is_spelled() {
        let list = |text: &str| text.parse::<NameList<Heuristic>>().map(|list| list.0);
        assert_eq!(list("MAX_MIN, min-min,max-min,"), Ok(vec![Heuristic::MaxMin, Heuristic::MinMin]));
        assert_eq!(list("all,min-min").unwrap(), Heuristic::value_variants());
        for text in ["", ",", "best"] {
            assert!(list(text).unwrap_err().to_string().starts_with(&format!("`{text}` is not one of ")));
        }
    }
}
