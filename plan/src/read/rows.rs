//! CSV files as spreadsheets and people write them.

use super::text;
use crate::PlanError;
use crate::error::refuse;
use crate::limits::{LINE_MAX, LIST_MAX};
use crate::source::Table;
use crate::template::loose;
use csv::StringRecord;
use std::borrow::Cow;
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
    let (mended, left_open) = mend_quotes(&text, separator);
    if let Some(offset) = left_open {
        refuse!(
            "{name}, line {}: a quote is opened and never closed",
            text::line_at(text.as_bytes(), offset)
        );
    }
    let text = mended;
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
            refuse!("{}: longer than the limit of {LINE_MAX} bytes", place());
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

/// The text without the spaces that people type before an opening quote, which would make it part of the
/// cell; and where a quote opens that swallows later rows, if one does.
fn mend_quotes(text: &str, separator: u8) -> (Cow<'_, str>, Option<usize>) {
    let (mut mended, mut copied) = (String::new(), 0);
    let (mut cell_start, mut opened, mut left_open) = (0, None, None);
    let mut bytes = text.bytes().enumerate().peekable();
    while let Some((at, byte)) = bytes.next() {
        match (byte, opened) {
            (b'"', None) if text[cell_start..at].bytes().all(|byte| byte == b' ') => {
                if cell_start < at {
                    mended.push_str(&text[std::mem::replace(&mut copied, at)..cell_start]);
                }
                opened = Some(at);
            }
            (b'"', Some(_)) if bytes.next_if(|(_, next)| *next == b'"').is_some() => {}
            (b'"', Some(start)) => {
                let ends_cell = bytes.peek().is_none_or(|(_, next)| [separator, b'\n', b' '].contains(next));
                if !ends_cell && text[start..at].contains('\n') {
                    left_open = left_open.or(opened);
                }
                opened = None;
            }
            (_, None) if byte == separator || byte == b'\n' => cell_start = at + 1,
            _ => {}
        }
    }
    (if copied == 0 { text.into() } else { (mended + &text[copied..]).into() }, left_open.or(opened))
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
        let rows: Vec<StringRecord> =
            records(&mend_quotes(sample, separator).0, separator).take(ROWS_SAMPLED).collect();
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
