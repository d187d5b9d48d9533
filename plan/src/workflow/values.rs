//! The values of a workflow file's keys, as people write them.

use crate::error::{PlanError, fault};
use std::str::FromStr;
use toml::de::DeValue;

pub(super) fn bad_value(cause: impl std::fmt::Display) -> PlanError {
    fault!(BadWorkflow, "{cause}")
}

pub(super) fn one(value: &DeValue) -> Result<String, PlanError> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(switch) => Ok(switch.to_string()),
        other => Err(fault!(BadWorkflow, "expected one text or number, not this {}", other.type_str())),
    }
}

pub(super) fn many(value: &DeValue) -> Result<Vec<String>, PlanError> {
    match value {
        DeValue::Array(array) => {
            let mut texts = Vec::with_capacity(array.len());
            array.iter().try_for_each(|entry| one(entry.get_ref()).map(|text| texts.push(text)))?;
            Ok(texts)
        }
        _ => Ok(vec![one(value)?]),
    }
}

/// `name=value` texts, which may also be written as a table.
pub(super) fn pairs(value: &DeValue) -> Result<Vec<String>, PlanError> {
    let DeValue::Table(table) = value else { return many(value) };
    table.iter().map(|(name, value)| Ok(format!("{}={}", name.get_ref(), one(value.get_ref())?))).collect()
}

pub(super) fn number<T: FromStr>(value: &DeValue) -> Result<T, PlanError> {
    let text = one(value)?;
    text.trim()
        .trim_end_matches(".0")
        .parse()
        .map_err(|_| fault!(BadWorkflow, "`{text}` is not a number that fits here"))
}

pub(super) fn switch(value: &DeValue) -> Result<bool, PlanError> {
    one(value)?.to_lowercase().parse().map_err(|_| fault!(BadWorkflow, "expected true or false"))
}
