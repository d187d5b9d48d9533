//! Keeps users' text as text in a terminal, a page, a shell or a spreadsheet.

use std::borrow::Cow;

/// For a terminal: control characters are shown escaped.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// For HTML or SVG, in an element or a quoted attribute.
pub fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}

/// One word for a POSIX shell.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:,+@%".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''")).into()
}

/// A CSV cell that a spreadsheet will not run as a formula.
pub fn spreadsheet_cell(text: &str) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}").into() } else { text.into() }
}

/// Aligned columns under a header. A column whose cells all start with a digit is set to the right.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let header: Vec<String> = header.iter().map(|&title| title.to_owned()).collect();
    let cell = |row: &[String], at: usize| printable(row.get(at).map_or("", String::as_str)).into_owned();
    let lines = || std::iter::once(&header).chain(rows);
    let is_figure = |text: String| matches!(text.as_bytes(), [] | b"-" | [b'0'..=b'9', ..]);
    let columns: Vec<(usize, bool)> = (0..header.len())
        .map(|at| {
            let width = lines().map(|row| cell(row, at).chars().count()).max().unwrap_or(0);
            (width.min(200), rows.iter().all(|row| is_figure(cell(row, at))))
        })
        .collect();
    let mut out = String::new();
    for row in lines() {
        let padded = columns.iter().enumerate().map(|(at, &(width, right))| match right {
            true => format!("{:>width$}", cell(row, at)),
            false => format!("{:<width$}", cell(row, at)),
        });
        out += padded.collect::<Vec<_>>().join("  ").trim_end();
        out.push('\n');
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(printable("a\x1b[2J"), r"a\u{1b}[2J");
        assert_eq!(escape_html("<b a='&'>"), "&lt;b a=&#39;&amp;&#39;&gt;");
        assert_eq!(shell_word("it's $x"), r"'it'\''s $x'");
        assert_eq!(spreadsheet_cell("=1+1"), "'=1+1");
    }

    #[test]
    fn figures_are_set_to_the_right() {
        let rows = [vec!["a".into(), "5".into()], vec!["bcd".into(), "120".into()]];
        assert_eq!(table(&["name", "n"], &rows), "name    n\na       5\nbcd   120\n");
    }
}
