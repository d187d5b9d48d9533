//! Tables for a terminal.

use sapwood_protocol::text::printable;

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
    fn figures_are_set_to_the_right() {
        let rows = [vec!["a".into(), "5".into()], vec!["bcd".into(), "120".into()]];
        assert_eq!(table(&["name", "n"], &rows), "name    n\na       5\nbcd   120\n");
    }
}
