//! Keeps users' text as text in a terminal, a shell or a spreadsheet.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(printable("a\x1b[2J"), r"a\u{1b}[2J");
        assert_eq!(shell_word("it's $x"), r"'it'\''s $x'");
        assert_eq!(spreadsheet_cell("=1+1"), "'=1+1");
    }
}
