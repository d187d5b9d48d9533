//! The items of a step. Combinations of sources are never stored: a task's number picks one from each.

use crate::arena::Texts;
use std::borrow::Cow;

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Range {
        start: i64,
        step: i64,
        count: u32,
        digits: u8,
    },
    Lines(Texts),
    /// The first column has no name and holds the path; the others are captures.
    Files(Table),
    Rows(Table),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    pub names: Vec<String>,
    /// Row after row.
    pub cells: Texts,
    /// What the user should know of how the file was read. Not stored.
    pub remarks: Vec<String>,
}

impl Table {
    pub fn cell(&self, row: usize, column: usize) -> &str {
        self.cells.get(row.saturating_mul(self.names.len()).saturating_add(column))
    }

    /// The row as a line of CSV.
    fn line(&self, row: usize) -> String {
        let quoted = |column| match self.cell(row, column) {
            cell if cell.contains([',', '"', '\n']) => format!("\"{}\"", cell.replace('"', "\"\"")).into(),
            cell => Cow::from(cell),
        };
        (0..self.names.len()).map(quoted).collect::<Vec<_>>().join(",")
    }
}

impl Source {
    pub fn len(&self) -> usize {
        match self {
            Source::Range { count, .. } => *count as usize,
            Source::Lines(lines) => lines.len(),
            Source::Files(table) | Source::Rows(table) => table.cells.len() / table.names.len().max(1),
        }
    }

    pub fn names(&self) -> &[String] {
        match self {
            Source::Files(table) | Source::Rows(table) => &table.names,
            _ => &[],
        }
    }

    pub fn texts(&self) -> Option<&Texts> {
        match self {
            Source::Range { .. } => None,
            Source::Lines(lines) => Some(lines),
            Source::Files(table) | Source::Rows(table) => Some(&table.cells),
        }
    }

    fn item(&self, row: usize) -> Cow<'_, str> {
        match self {
            Source::Range { start, step, digits, .. } => {
                let number = start.wrapping_add(step.wrapping_mul(row as i64));
                format!("{number:0digits$}", digits = usize::from(*digits)).into()
            }
            Source::Lines(lines) => lines.get(row).into(),
            Source::Rows(table) if table.names.len() > 1 => table.line(row).into(),
            Source::Files(table) | Source::Rows(table) => table.cell(row, 0).into(),
        }
    }
}

/// How many tasks the sources make, unless that overflows.
pub(crate) fn combinations(sources: &[Source]) -> Option<u64> {
    sources.iter().try_fold(1u64, |product, source| product.checked_mul(source.len() as u64))
}

/// One task's pick from each source.
#[derive(Clone, Copy)]
pub(crate) struct Items<'a> {
    pub sources: &'a [Source],
    /// The task's place in its step.
    pub index: u32,
    pub earlier_tasks: u32,
}

impl<'a> Items<'a> {
    fn pick(&self, source: usize) -> Option<(&'a Source, usize)> {
        let (picked, later) = self.sources.get(source..)?.split_first()?;
        let rest = later.iter().fold(self.index as usize, |index, source| index / source.len().max(1));
        Some((picked, rest % picked.len().max(1)))
    }

    pub fn item(&self, source: usize) -> Cow<'a, str> {
        self.pick(source).map_or("".into(), |(source, row)| source.item(row))
    }

    pub fn cell(&self, source: usize, column: usize) -> &'a str {
        match self.pick(source) {
            Some((Source::Files(table) | Source::Rows(table), row)) => table.cell(row, column),
            _ => "",
        }
    }

    pub fn joined(&self, separator: char) -> String {
        let mut text = self.item(0).into_owned();
        for source in 1..self.sources.len() {
            text.push(separator);
            text.push_str(&self.item(source));
        }
        text
    }
}
