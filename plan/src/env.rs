//! The variables of `--env`.

use crate::error::{PlanError, refuse};
use crate::source::Source;
use crate::template::Template;
use std::collections::BTreeMap;
use std::env::{VarError, var};

/// Bash exports a function as a variable with this before its name, and `%%` after it.
const FUNCTION: &str = "BASH_FUNC_";

pub(crate) fn function_variable(name: &str) -> String {
    format!("{FUNCTION}{name}%%")
}

pub(crate) fn is_function(variable: &str) -> bool {
    variable.starts_with(FUNCTION)
}

/// Sorted by name. Of two with one name, the later holds.
pub(crate) fn variables(texts: &[String], sources: &[Source]) -> Result<Vec<(String, Template)>, PlanError> {
    let mut variables = BTreeMap::new();
    for text in texts {
        let (name, value) = text.split_once('=').map_or((&**text, None), |(name, value)| (name, Some(value)));
        if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
            refuse!(BadOption, "--env `{text}` has no usable name; write it like NAME=value");
        }
        if let Some(value) = value {
            variables.insert(name.to_owned(), Template::parse(value, sources)?);
            continue;
        }
        let mut is_found = false;
        for variable in [name.to_owned(), function_variable(name)] {
            match var(&variable) {
                Ok(value) => (_, is_found) = (variables.insert(variable, Template::literal(&value)), true),
                Err(VarError::NotPresent) => {}
                Err(cause) => refuse!(BadOption, "cannot forward --env {name}: {cause}"),
            }
        }
        if !is_found {
            refuse!(
                BadOption,
                "cannot forward --env {name}: environment variable not found; `export` it, or `export -f` a bash function"
            );
        }
    }
    Ok(variables.into_iter().collect())
}
