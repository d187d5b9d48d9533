//! Splits the text of a table into rows of cells.

use csv::StringRecord;
use std::borrow::Cow;

/// The rows that are not blank.
pub(super) fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // Valid text in memory, with rows of any length, gives no errors.
    reader.into_records().flatten().filter(|record| filled(record) > 0)
}

pub(super) fn filled(record: &StringRecord) -> usize {
    record.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// The text without the spaces that people type before an opening quote, which would make it part of the
/// cell; and where a quote opens that swallows later rows, if one does.
pub(super) fn mend_quotes(text: &str, separator: u8) -> (Cow<'_, str>, Option<usize>) {
    let (mut mended, mut copied) = (String::new(), 0);
    let (mut cell_start, mut opened, mut left_open) = (0, None, None);
    let mut bytes = text.bytes().enumerate().peekable();
    while let Some((at, byte)) = bytes.next() {
        match (byte, opened) {
            (b'"', None) if text[cell_start..at].bytes().rev().all(|byte| byte == b' ') => {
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

/// Where the row's own text starts, after any empty lines.
pub(super) fn start_of(record: &StringRecord, text: &str) -> usize {
    let start = record.position().map_or(0, |position| position.byte() as usize);
    start + text.bytes().skip(start).take_while(|&byte| byte == b'\n').count()
}

/// A row as these functions read it back.
pub fn csv_line(cells: impl IntoIterator<Item = String>) -> std::io::Result<Vec<u8>> {
    let mut line = csv::Writer::from_writer(Vec::new());
    line.write_record(cells)?;
    line.into_inner().map_err(|error| error.into_error())
}
