//! Finds a table's separator and header, from its text alone.
//!
//! The header is the first row. Only rows that are plainly titles may stand above it, since a row that is
//! taken for one never runs.

use super::cells::{filled, mend_quotes, records, start_of};
use crate::limits::LINE_MAX;
use csv::StringRecord;
use std::cmp::Reverse;

const SEPARATORS: [u8; 4] = *b",\t;|";
/// The layout is judged by this many rows.
pub(super) const ROWS_SAMPLED: usize = 30;

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub separator: u8,
    /// Whether the first line is `sep=;`, Excel's way to name the separator.
    pub names_separator: bool,
    pub titles: usize,
    /// Whether a row that repeats the header cannot be data: it has a word in a column of numbers.
    pub header_stands_out: bool,
}

/// `None` if there are no rows.
pub(super) fn layout(text: &str) -> Option<Layout> {
    let sample = &text[..text.floor_char_boundary(2 * LINE_MAX)];
    let named = match sample.as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator @ 0..128, b'\n', ..] => Some(*separator),
        _ => None,
    };
    let names_separator = named.is_some();
    let scored = named.map_or(SEPARATORS.to_vec(), |one| vec![one]).into_iter().filter_map(|separator| {
        let text = mend_quotes(sample, separator).0;
        let rows = records(&text, separator).skip(names_separator.into()).take(ROWS_SAMPLED);
        let rows: Vec<StringRecord> = rows.collect();
        let titles = (1..rows.len()).find(|&at| are_titles(&rows[..at], &rows[at..], &text)).unwrap_or(0);
        let table = &rows[titles..];
        let score = (is_table(table), Reverse(titles), filled(table.first()?));
        Some((score, Layout { separator, names_separator, titles, header_stands_out: stands_out(table) }))
    });
    // Of equals, the first.
    scored.min_by_key(|(score, _)| Reverse(*score)).map(|(_, layout)| layout)
}

/// Also with a decimal comma; `nan` and `inf` may be names.
pub(super) fn is_number(cell: &str) -> bool {
    cell.trim().replace(',', ".").parse::<f64>().is_ok_and(f64::is_finite)
}

fn first_filled(row: &StringRecord) -> usize {
    row.iter().position(|cell| !cell.trim().is_empty()).unwrap_or(0)
}

/// Whether there are several columns, and most rows have them.
fn is_table(rows: &[StringRecord]) -> bool {
    let Some(header) = rows.first().filter(|header| header.len() > 1) else { return false };
    2 * rows.iter().filter(|row| row.len() == header.len()).count() > rows.len()
}

fn stands_out(table: &[StringRecord]) -> bool {
    let Some(header) = table.first() else { return false };
    header.iter().enumerate().any(|(column, name)| {
        let cells = table.iter().filter(|row| *row != header).filter_map(|row| row.get(column));
        let mut cells = cells.filter(|cell| !cell.trim().is_empty()).peekable();
        name.contains(char::is_alphabetic)
            && !is_number(name)
            && cells.peek().is_some()
            && cells.all(is_number)
    })
}

/// A title is one cell, or a sentence with commas, over a wider table whose first row reads as names.
fn are_titles(above: &[StringRecord], table: &[StringRecord], text: &str) -> bool {
    let ([.., last], [header, _, ..]) = (above, table) else { return false };
    let is_prose = |row: &StringRecord| row.iter().skip(1).all(|cell| cell.starts_with(' '));
    let is_title = |row: &StringRecord| {
        (filled(row) == 1 || (is_prose(row) && !is_prose(header)))
            && filled(row) < filled(header)
            && first_filled(row) <= first_filled(header)
    };
    if !above.iter().all(is_title) || !is_table(table) || is_number(&header[first_filled(header)]) {
        return false;
    }
    let between = &text[start_of(last, text)..start_of(header, text)];
    let is_set_apart = between.lines().skip(1).any(|line| !line.contains(char::is_alphanumeric));
    let is_phrase = above.iter().any(|row| row.as_slice().trim().contains([' ', '#', ':']));
    match header.iter().any(is_number) {
        true => is_set_apart && is_phrase,
        false => is_set_apart || stands_out(table) || (is_phrase && !is_prose(header)),
    }
}
