//! Reads a matrix: a table with or without names, or Braun's one time a line.

use std::path::Path;

use crate::files::{SizeLimit, read_file_or_stdin, shown};
use anyhow::{Context, Result, anyhow, bail, ensure};
use sapwood_protocol::text::printable;
use sapwood_protocol::units::parse_duration;
use sapwood_schedulers::mapping::{CELLS_MAX, Matrix, MatrixError};

/// A first column under one of these titles holds names, even if they are numbers.
const NAME_TITLES: [&str; 10] =
    ["task", "tasks", "name", "id", "job", "step", "taskid", "taskname", "index", "#"];

/// Names are empty where the file gives none.
#[derive(Debug, PartialEq)]
pub struct Named {
    pub matrix: Matrix,
    pub tasks: Vec<String>,
    pub machines: Vec<String>,
}

struct Row {
    line: u64,
    cells: csv::StringRecord,
}

/// `-` is stdin. Errors name the file.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let name = shown(path);
    let bytes = read_file_or_stdin(path, SizeLimit::MIB_128).context(name.clone())?;
    Ok(sapwood_plan::decode_text(bytes, &name)?)
}

pub fn read_matrix(path: &Path, machines: Option<usize>) -> Result<Named> {
    parse_matrix(&read_text(path)?, machines).with_context(|| shown(path))
}

pub fn parse_matrix(text: &str, machines: Option<usize>) -> Result<Named> {
    let separator = separator(text);
    let rows = rows(text, separator)?;
    ensure!(!rows.is_empty(), "there are no times");
    let decimal_comma = separator != b',';
    let is_list = rows.iter().skip(1).all(|row| row.cells.len() == 1)
        && rows.last().is_some_and(|row| row.cells.len() == 1);
    let named = if is_list { from_list(&rows, machines)? } else { from_table(&rows, decimal_comma)? };
    let found = named.matrix.machines();
    ensure!(
        machines.is_none_or(|given| given == found),
        "the file has {found} machines; leave out --machines"
    );
    Ok(named)
}

/// The first candidate that most lines have outside quotes, or else a space.
fn separator(text: &str) -> u8 {
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).take(200).collect();
    let mut candidates = [b'\t', b';', b'|', b','].into_iter();
    let lines_with = |mark: u8| {
        let has_mark = |line: &&&str| line.split('"').step_by(2).any(|bare| bare.contains(mark as char));
        lines.iter().filter(has_mark).count()
    };
    candidates.find(|&mark| 2 * lines_with(mark) > lines.len()).unwrap_or(b' ')
}

fn rows(text: &str, separator: u8) -> Result<Vec<Row>> {
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true).delimiter(separator).trim(csv::Trim::All);
    let (mut rows, mut count) = (Vec::new(), 0);
    for record in reader.from_reader(text.as_bytes()).records() {
        let mut cells = record?;
        // The reader's position is before any empty lines that it skipped.
        let skipped =
            |at: u64| text.bytes().skip(at as usize).take_while(|&byte| byte == b'\n').count() as u64;
        let line = cells.position().map_or(0, |at| at.line() + skipped(at.byte()));
        if separator == b' ' {
            cells = cells.iter().filter(|cell| !cell.is_empty()).collect();
        }
        count += cells.len();
        ensure!(count <= 2 * CELLS_MAX, "line {line}: a matrix holds at most {CELLS_MAX} times");
        let is_comment = cells.get(0).is_some_and(|first| first.starts_with('#'))
            && (separator == b' ' || cells.len() == 1);
        if !is_comment && cells.iter().any(|cell| !cell.is_empty()) {
            rows.push(Row { line, cells });
        }
    }
    Ok(rows)
}

/// A bare number, or seconds if it has a unit. Infinite where the machine cannot run the task.
fn time(cell: &str, decimal_comma: bool) -> Option<f64> {
    let cannot =
        ["", "∞", "-", "na", "n/a", "#n/a", "nan"].iter().any(|mark| mark.eq_ignore_ascii_case(cell));
    if cannot {
        return Some(f64::INFINITY);
    }
    let with_unit = || Some(parse_duration(cell).ok()?.as_secs_f64());
    let with_comma = || cell.replacen(',', ".", 1).parse().ok().filter(|_| decimal_comma);
    cell.parse().ok().or_else(with_comma).or_else(with_unit)
}

/// `1,234` is a decimal only where some other cell shows that commas are.
fn is_doubtful(cell: &str) -> bool {
    let parts = cell.split_once(',');
    parts.is_some_and(|(whole, rest)| rest.len() == 3 && whole.len() <= 3 && !whole.starts_with('0'))
}

fn bad_cell(row: &Row, cell: &str) -> anyhow::Error {
    let shown: String = printable(cell).chars().take(40).collect();
    anyhow!("line {}: `{shown}` is not a time; write a number like 1234.5, or inf for cannot run", row.line)
}

fn from_list(rows: &[Row], machines: Option<usize>) -> Result<Named> {
    let first = &rows[0];
    let shape: Option<Vec<usize>> = first.cells.iter().map(|cell| cell.parse().ok()).collect();
    let (tasks, machines, rows) = match shape.as_deref() {
        Some(&[tasks, machines] | &[tasks, machines, _]) => (Some(tasks), machines, &rows[1..]),
        _ => (None, machines.context("one time a line does not show the shape; give --machines")?, rows),
    };
    let parse = |row: &Row| {
        let cell = row.cells.iter().collect::<Vec<_>>().join(" ");
        time(&cell, false).ok_or_else(|| bad_cell(row, &cell))
    };
    let times = rows.iter().map(parse).collect::<Result<Vec<f64>>>()?;
    if let Some(tasks) = tasks.filter(|tasks| tasks.saturating_mul(machines) != times.len()) {
        bail!("line {}: {tasks} tasks on {machines} machines, but {} times follow", first.line, times.len());
    }
    let matrix = build(machines, times, |task, machine| rows[task * machines + machine].line)?;
    Ok(Named { matrix, tasks: Vec::new(), machines: Vec::new() })
}

fn from_table(rows: &[Row], decimal_comma: bool) -> Result<Named> {
    let is_number = |cell: &str| time(cell, decimal_comma).is_some_and(f64::is_finite);
    let is_text = |cell: &str| time(cell, decimal_comma).is_none();
    let has_times = |row: &Row| row.cells.iter().any(is_number);
    let start = rows.iter().position(has_times).context("there are no times")?;
    // Spreadsheets pad a table with empty columns, which have no title either.
    let used =
        |column: usize| rows[start.saturating_sub(1)..].iter().any(|row| !cell(row, column).is_empty());
    let full_width = rows[start].cells.len();
    let left = (0..full_width).find(|&column| used(column) || start == 0).unwrap_or(0);
    let right = (left..full_width).rfind(|&column| used(column)).map_or(full_width, |last| last + 1);
    let corner = |row: &Row| cell(row, left).to_lowercase().replace([' ', '_', '-'], "");
    let titles_names = |row: &Row| NAME_TITLES.contains(&corner(row).as_str());

    // A header of numbers, such as `task,1,2,3` or the `,0,1,2` of a data frame.
    let counts_up = |row: &Row| (left + 1..right).all(|at| cell(row, at) == (at - left - 1).to_string());
    let first = &rows[start];
    let numbered = start + 1 < rows.len()
        && (titles_names(first) || (corner(first).is_empty() && right > left + 1 && counts_up(first)));
    let (above, body) = rows.split_at(start + usize::from(numbered));
    let header =
        above.last().filter(|row| (left + 1..right.max(left + 2)).any(|at| !cell(row, at).is_empty()));
    let header = header.filter(|row| numbered || row.cells.len() >= right);
    // Above the first time, a row with no titles is a task if it says `inf` or stands below the header.
    let is_titled = |row: &Row| row.cells.iter().skip(left + 1).any(is_text);
    let below_header = rows[..start].iter().rposition(is_titled).map_or(start, |at| at + 1);
    let says_inf =
        |row: &&Row| !is_titled(row) && row.cells.iter().skip(left + 1).any(|cell| !cell.is_empty());
    if let Some(row) = rows[..start].iter().find(says_inf).or(rows[below_header..start].first()) {
        bail!("line {}: {}", row.line, MatrixError::Unrunnable { task: 0 });
    }
    let has_names = header.is_some_and(|row| titles_names(row) || corner(row).is_empty())
        || 2 * body.iter().filter(|row| is_text(cell(row, left))).count() > body.len();
    if let Some(row) =
        body.last().filter(|row| ["total", "totals", "grandtotal"].contains(&corner(row).as_str()))
    {
        bail!("line {}: a row of totals is not a task; remove it, or rename it if it is one", row.line);
    }
    let columns = left + usize::from(has_names)..right;

    let cells = || body.iter().flat_map(|row| columns.clone().map(move |at| cell(row, at)));
    let decimal_comma = decimal_comma && cells().any(|cell| cell.contains(',') && !is_doubtful(cell));
    let mut times = Vec::new();
    for row in body {
        let (line, found) = (row.line, row.cells.len());
        let fits = found >= right && row.cells.iter().skip(right).all(str::is_empty);
        ensure!(fits, "line {line} has {found} cells, but line {} has {full_width}", first.line);
        for text in columns.clone().map(|at| cell(row, at)) {
            times.push(time(text, decimal_comma).ok_or_else(|| bad_cell(row, text))?);
        }
    }
    let names = |row: &Row| columns.clone().map(|at| cell(row, at).to_owned()).collect();
    Ok(Named {
        matrix: build(columns.len(), times, |task, _| body[task].line)?,
        tasks: body.iter().filter(|_| has_names).map(|row| cell(row, left).to_owned()).collect(),
        machines: header.map(names).unwrap_or_default(),
    })
}

fn cell(row: &Row, column: usize) -> &str {
    row.cells.get(column).unwrap_or("")
}

fn build(machines: usize, times: Vec<f64>, line_of: impl Fn(usize, usize) -> u64) -> Result<Matrix> {
    Matrix::new(machines, times).map_err(|error| match error {
        MatrixError::BadTime { task, machine } => anyhow!("line {}: {error}", line_of(task, machine)),
        MatrixError::Unrunnable { task } => anyhow!("line {}: {error}", line_of(task, 0)),
        _ => error.into(),
    })
}
