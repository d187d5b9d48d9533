//! CSV files as spreadsheets and people write them.

use super::cells::{mend_quotes, records, start_of};
use super::layout::{Layout, is_number, layout};
use super::text;
use crate::error::{PlanError, quoted, refuse};
use crate::limits::{LINE_MAX, LIST_MAX};
use crate::source::Table;
use csv::StringRecord;
use std::path::Path;

/// The rows under the header, with a remark on every row that is left out.
pub(crate) fn rows(name: &str, cwd: &Path, remarks: &mut Vec<String>) -> Result<Table, PlanError> {
    let text = text::read(name, cwd, LIST_MAX, remarks)?;
    let name = text::label(name);
    let Some(Layout { separator, names_separator, titles, header_stands_out }) = layout(&text) else {
        refuse!(BadList, "{name} is empty")
    };
    let (mended, left_open) = mend_quotes(&text, separator);
    if let Some(offset) = left_open {
        refuse!(
            BadList,
            "{name}, line {}: a quote is opened and never closed",
            text::line_at(text.as_bytes(), offset)
        );
    }
    let text = mended;
    let place = |record: &StringRecord| {
        format!("{name}, line {}", text::line_at(text.as_bytes(), start_of(record, &text)))
    };
    let mut records = records(&text, separator).skip(names_separator.into());
    let mut remarks = Vec::new();
    for title in records.by_ref().take(titles) {
        let words = quoted(title.as_slice().trim());
        remarks.push(format!("{}: {words} is taken for a title, and is no task", place(&title)));
    }
    let header = records.next().unwrap_or_default();
    let mut names: Vec<String> = header.iter().map(|name| name.trim().to_owned()).collect();
    while names.pop_if(|name| name.is_empty()).is_some() {}
    if names.iter().all(|name| is_number(name)) {
        let place = place(&header);
        remarks
            .push(format!("{place} is the header, and no task; if it is data, put a row of names above it"));
    }
    let is_plain_header = header_stands_out || !remarks.is_empty();
    let mut table = Table { names, remarks, is_plain_header, ..Table::default() };
    let (width, mut repeats) = (table.names.len(), None);
    for record in records {
        if record == header {
            repeats.get_or_insert_with(|| (place(&record), 0)).1 += 1;
            if header_stands_out {
                continue;
            }
        }
        if record.as_slice().len() > LINE_MAX {
            refuse!(OverLimit, "{}: longer than the limit of {LINE_MAX} bytes", place(&record));
        }
        if record.len() < width || record.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
            refuse!(
                BadList,
                "{}: {} cells, but the header has {width} columns separated by {:?}; \
                 quote a cell that holds the separator, and remove titles, notes and totals",
                place(&record),
                record.len(),
                char::from(separator),
            );
        }
        text::check_count(table.cells.len() + width - 1, name)?;
        record.iter().take(width).for_each(|cell| table.cells.push(cell.trim()));
    }
    if table.cells.len() == 0 {
        refuse!(BadList, "{name} has a header but no rows, so there are no tasks");
    }
    if let Some((first, count)) = repeats {
        let fate = if header_stands_out { "are no tasks" } else { "run as tasks like the others" };
        table.remarks.push(format!("{first} repeats the header; such rows ({count} in all) {fate}"));
    }
    Ok(table)
}
