//! Items are passed on exactly as written. These are the ones that the user probably did not mean.

use crate::command::Command;
use crate::error::quoted;
use crate::plan::{Plan, Step};
use crate::source::{Source, Table};
use crate::template::{Part, Value};

/// Rows that are read to tell what a column holds.
const ROWS_SAMPLED: usize = 100;
const WARNINGS_MAX: usize = 30;

impl Plan {
    pub(crate) fn remarks_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let sources = self.steps.iter_mut().flat_map(|step| &mut step.sources);
        let tables =
            sources.filter_map(|source| if let Source::Rows(table) = source { Some(table) } else { None });
        self.remarks.iter_mut().chain(tables.flat_map(|table| &mut table.remarks))
    }

    /// Doubts about the items and commands, one line each, to show before the job starts.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.remarks.clone();
        for source in self.steps.iter().flat_map(|step| &step.sources) {
            match source {
                Source::Lines(lines) => {
                    let padded = lines.iter().find(|line| line.ends_with(' '));
                    warnings.extend(
                        padded
                            .map(|line| format!("the line {} ends in a space, which is kept", quoted(line))),
                    );
                }
                Source::Rows(table) => {
                    let rows = source.len();
                    warnings.extend_from_slice(&table.remarks);
                    warnings.extend(
                        [totals(table, rows), units(table, rows), odd_number(table, rows)]
                            .into_iter()
                            .flatten(),
                    );
                }
                _ => {}
            }
        }
        warnings.extend(self.steps.iter().find_map(no_break_space));
        warnings.extend(self.steps.iter().find_map(uneven_link));
        warnings.extend(self.steps.iter().find_map(unused_header));
        warnings.extend(self.steps.iter().find_map(parallel_sources));
        warnings.extend(self.steps.iter().filter(|_| !self.workflow).find_map(change_in_place));
        if warnings.len() > WARNINGS_MAX {
            let more = warnings.drain(WARNINGS_MAX..).count();
            warnings.push(format!("and {more} more"));
        }
        warnings
    }
}

/// It comes with commands that are copied from web pages, and looks like a space.
fn no_break_space(step: &Step) -> Option<String> {
    let has_one = |part: &Part| matches!(part, Part::Text(text) if text.contains('\u{a0}'));
    let mut parts = step.command.templates().iter().flat_map(|template| &template.0);
    let name = parts.any(has_one).then(|| quoted(&step.name))?;
    Some(format!("the command of {name} has a no-break space, which does not part words; use a plain one"))
}

fn uneven_link(step: &Step) -> Option<String> {
    let shortest = step.sources.iter().map(Source::len).min().filter(|_| step.grouping.is_linked)?;
    (shortest < step.count as usize).then(|| {
        format!(
            "--link: one source has {} items and another {shortest}, so the shorter starts over",
            step.count
        )
    })
}

/// A first row with a number or a path in it, whose names nothing uses, may be data.
fn unused_header(step: &Step) -> Option<String> {
    step.sources.iter().enumerate().find_map(|(at, source)| {
        let Source::Rows(table @ Table { is_plain_header: false, .. }) = source else { return None };
        let mut fields = step.templates().flat_map(|template| template.fields());
        let is_used = fields.any(|field| matches!(field.value, Value::Cell { source, .. } if source == at));
        let header = quoted(&table.names.join(","));
        let is_value = |name: &String| is_number(name) || (name.contains(['/', '.']) && !name.contains(' '));
        (!is_used && table.names.iter().any(is_value)).then(|| format!("the first row, {header}, is the header, and no task; if it is data, put a row of names above it"))
    })
}

/// The command's own words, less those with a placeholder.
fn words(step: &Step) -> impl Iterator<Item = &str> {
    let is_script = matches!(step.command, Command::Script(_));
    let parts = step.command.templates().iter().flat_map(|template| &template.0);
    let texts = parts.filter_map(|part| if let Part::Text(text) = part { Some(text) } else { None });
    texts.flat_map(move |text| text.split(move |c: char| is_script && c.is_whitespace()))
}

fn parallel_sources(step: &Step) -> Option<String> {
    let word = words(step)
        .take_while(|word| !word.ends_with("parallel"))
        .find(|word| matches!(word.trim_end_matches('+'), ":::" | "::::"))?;
    Some(format!(
        "`{word}` is passed to the command as it is; items come from --each-line, --each-file, --each-row or --range"
    ))
}

/// What such a program does to a task's own copy of a file never comes back.
fn change_in_place(step: &Step) -> Option<String> {
    let program = words(step).next()?.rsplit('/').next()?;
    let removes = ["rm", "rmdir", "unlink", "shred", "mv", "rename", "chown", "chgrp"].contains(&program);
    (removes && step.settings.cwd.is_none()).then(|| {
        format!(
            "`{program}` acts in each task's own folder, on copies; to change the files here, add --cwd ."
        )
    })
}

fn is_number(cell: &str) -> bool {
    cell.parse::<f64>().is_ok()
}

fn totals(table: &Table, rows: usize) -> Option<String> {
    let label = table.cell(rows.checked_sub(1).filter(|&last| last > 0)?, 0);
    ["total", "totals", "grand total", "sum"]
        .contains(&label.trim_end_matches(':').to_lowercase().as_str())
        .then(|| format!("the last row starts with {}; it runs as a task like the others", quoted(label)))
}

fn units(table: &Table, rows: usize) -> Option<String> {
    let is_numeric =
        |&column: &usize| (1..rows.min(ROWS_SAMPLED)).all(|row| is_number(table.cell(row, column)));
    let (numeric, other): (Vec<usize>, Vec<usize>) = (0..table.names.len()).partition(is_numeric);
    let is_filler = |cell: &str| matches!(cell, "" | "-") || cell.starts_with(['(', '[']);
    let is_units = rows > 2
        && !numeric.is_empty()
        && numeric.iter().all(|&column| !is_number(table.cell(0, column)))
        && other.iter().all(|&column| is_filler(table.cell(0, column)));
    is_units.then(|| {
        "the first row under the header looks like units; it runs as a task like the others".to_owned()
    })
}

/// A number as a spreadsheet shows it, which few programs read.
fn odd_number(table: &Table, rows: usize) -> Option<String> {
    let is_odd = |cell: &str| {
        let is_bracketed =
            cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).is_some_and(is_number);
        is_bracketed
            || (cell.contains(char::is_numeric)
                && cell.chars().all(|c| c.is_numeric() || "-−.．,\u{a0}\u{202f}".contains(c))
                && (!cell.is_ascii() || cell.matches(',').count() == 1))
    };
    let mut cells =
        (0..rows.min(ROWS_SAMPLED)).flat_map(|row| (0..table.names.len()).map(move |column| (row, column)));
    let (row, column) = cells.find(|&(row, column)| is_odd(table.cell(row, column)))?;
    let (name, cell) = (quoted(&table.names[column]), quoted(table.cell(row, column)));
    Some(format!(
        "the column {name} has {cell}, which is passed on as written; most programs want a form like -1234.5"
    ))
}
