//! Ranges: `1..100`, `001..100` and `0..100:5`.

use crate::error::{PlanError, refuse};
use crate::limits::TASKS_MAX;
use crate::source::Source;

pub(crate) fn range(text: &str) -> Result<Source, PlanError> {
    let (ends, step) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = ends.split_once("..").unwrap_or_default();
    let (first, last) = (first.trim(), last.trim_start_matches('=').trim());
    let (Ok(start), Ok(end), Ok(step @ 1..)) =
        (first.parse::<i64>(), last.parse::<i64>(), step.trim().parse::<i64>())
    else {
        refuse!(
            BadOption,
            "`{text}` is no range of whole numbers; write it like 1..100, or 0..100:5 for every fifth"
        );
    };
    if end < start {
        refuse!(BadOption, "the range `{text}` is empty; write the smaller number first");
    }
    let count = (i128::from(end) - i128::from(start)) / i128::from(step) + 1;
    if count > TASKS_MAX.into() {
        refuse!(OverLimit, "the range `{text}` makes {count} tasks, over the limit of {TASKS_MAX} a job");
    }
    let digits = if first.starts_with('0') { first.len().min(20) as u8 } else { 0 };
    Ok(Source::Range { start, step, count: count as u32, digits })
}
