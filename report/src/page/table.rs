//! A table of plain text on a page.

pub struct Table {
    pub header: Vec<&'static str>,
    /// The columns that are set to the left. Figures are set to the right.
    pub left: Vec<usize>,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub cells: Vec<String>,
    pub tone: Option<Tone>,
}

/// The colour of a row that stands out.
#[derive(Clone, Copy)]
pub enum Tone {
    Faint,
    Failed,
}

impl Table {
    /// Its first `names` columns are set to the left.
    pub fn new(header: &[&'static str], names: usize, rows: impl IntoIterator<Item = Vec<String>>) -> Table {
        let rows = rows.into_iter().map(|cells| Row { cells, tone: None }).collect();
        Table { header: header.to_vec(), left: (0..names).collect(), rows }
    }

    pub(super) fn is_left(&self, column: &usize) -> bool {
        self.left.contains(column)
    }
}

impl Tone {
    pub(super) fn class(self) -> &'static str {
        match self {
            Tone::Faint => "faint",
            Tone::Failed => "failed",
        }
    }
}
