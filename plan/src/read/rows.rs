//! CSV files as spreadsheets and people write them.

use super::text;
use crate::PlanError;
use crate::error::refuse;
use crate::limits::{LINE_MAX, LIST_MAX};
use crate::source::Table;
use crate::template::loose;
use csv::StringRecord;
use std::cmp::Reverse;
use std::path::Path;

const SEPARATORS: [u8; 4] = *b",\t;|";
/// The header is looked for among this many rows.
const ROWS_SAMPLED: usize = 30;

/// The rows under the header. `wanted` are the names that the job uses, which help to find the header.
pub(crate) fn rows(name: &str, cwd: &Path, wanted: &[String]) -> Result<Table, PlanError> {
    let text = text::read(name, cwd, LIST_MAX)?;
    let name = text::label(name);
    let Some((separator, header_at)) = layout(&text, wanted) else { refuse!("{name} is empty") };
    let mut records = records(&text, separator).skip(header_at);
    let header = records.next().unwrap_or_default();
    let mut names: Vec<String> = header.iter().map(|name| name.trim().to_owned()).collect();
    while names.pop_if(|name| name.is_empty()).is_some() {}
    let mut table = Table { names, ..Table::default() };
    let width = table.names.len();
    for record in records.filter(|record| *record != header) {
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let start = start + text[start..].bytes().take_while(|&byte| byte == b'\n').count();
        let place = || format!("{name}, line {}", text::line_at(text.as_bytes(), start));
        if record.as_slice().len() > LINE_MAX {
            refuse!("{}: longer than the limit of {LINE_MAX} bytes; is a quote left open?", place());
        }
        if record.as_slice().contains('\n') && leaves_quote_open(&text[start..], separator) {
            refuse!("{}: a quote is opened and never closed", place());
        }
        if record.len() < width || record.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
            refuse!(
                "{}: {} cells, but the header has {width} columns separated by {:?}; \
                 quote a cell that holds the separator, and remove notes and totals",
                place(),
                record.len(),
                char::from(separator),
            );
        }
        record.iter().take(width).for_each(|cell| table.cells.push(cell.trim()));
    }
    if table.cells.len() == 0 {
        refuse!("{name} has a header but no rows, so there are no tasks");
    }
    Ok(table)
}

/// The rows that are not blank.
fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // Valid text in memory, with rows of any length, gives no errors.
    reader.into_records().flatten().filter(|record| filled(record) > 0)
}

fn filled(record: &StringRecord) -> usize {
    record.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// Whether the row at the start of `text` swallows later rows, because a quoted cell does not end at a
/// separator.
fn leaves_quote_open(text: &str, separator: u8) -> bool {
    let (mut quoted, mut previous) = (false, separator);
    let mut bytes = text.bytes().peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' if !quoted => quoted = previous == separator,
            b'"' if bytes.next_if_eq(&b'"').is_some() => {}
            b'"' if bytes.peek().is_some_and(|next| ![separator, b'\n', b' '].contains(next)) => return true,
            b'"' => quoted = false,
            b'\n' if !quoted => return false,
            _ => {}
        }
        previous = byte;
    }
    quoted
}

/// The separator, and how many rows that are not blank stand above the header.
fn layout(text: &str, wanted: &[String]) -> Option<(u8, usize)> {
    let sample = &text[..text.floor_char_boundary(2 * LINE_MAX)];
    // Excel's way to name the separator.
    let named = match sample.as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator @ 0..128, b'\n', ..] => Some(*separator),
        _ => None,
    };
    let mut best = None;
    for (preference, separator) in named.map_or(SEPARATORS.to_vec(), |one| vec![one]).into_iter().enumerate()
    {
        let rows: Vec<StringRecord> = records(sample, separator).take(ROWS_SAMPLED).collect();
        for (at, row) in rows.iter().enumerate().skip(usize::from(named.is_some())) {
            let hits = wanted.iter().filter(|name| row.iter().any(|cell| loose(cell) == **name)).count();
            // A title fills one cell, and the rows under a header have its length.
            let is_wide = filled(row) > 1;
            let alike = rows[at..].iter().filter(|other| other.len() == row.len()).count();
            let heads_table = is_wide && 2 * alike > rows.len() - at && (at == 0 || alike > 1);
            let score = (hits, heads_table, Reverse(at), filled(row), Reverse(preference));
            best = best.max(Some((score, (separator, at))));
        }
    }
    best.map(|(_, layout)| layout)
}
