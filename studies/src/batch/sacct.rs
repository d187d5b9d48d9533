//! Slurm's accounting, as `sacct --parsable2` prints it.

use super::log::{Log, Record, RecordError};
use super::sacct_time::{length, timestamp};
use anyhow::{Result, bail};
use std::collections::BTreeMap;

pub(super) const COMMAND: &str = "sacct -a -X --parsable2 -S now-30days -o JobID,Submit,Start,End,Elapsed,AllocCPUS,Timelimit,State,Partition";
const TITLE_LINES_MAX: usize = 50;

pub(super) struct Header {
    line: usize,
    offset: usize,
    separator: char,
    /// In lower case.
    names: Vec<String>,
}

impl Header {
    pub fn find(text: &str) -> Option<Header> {
        let mut offset = 0;
        text.split_inclusive('\n').take(TITLE_LINES_MAX).zip(1..).find_map(|(row, line)| {
            offset += row.len();
            let separator = ['|', '\t', ';', ','].into_iter().find(|&mark| row.contains(mark)).unwrap_or(' ');
            let name = |cell: &str| cell.trim().trim_matches('"').replace([' ', '_'], "").to_lowercase();
            let names: Vec<String> = row.split(separator).take(1000).map(name).collect();
            let known =
                ["jobid", "jobidraw", "alloccpus", "ncpus", "elapsed", "elapsedraw", "timelimit", "state"];
            let is_header = names.iter().filter(|name| known.contains(&name.as_str())).count() >= 2;
            (is_header && !row.starts_with([';', '#'])).then_some(Header { line, offset, separator, names })
        })
    }

    fn column(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|&name| self.names.iter().position(|own| own == name))
    }

    pub fn parse(&self, text: &str) -> Result<Log> {
        let columns = self.columns()?;
        let mut rows = csv::ReaderBuilder::new()
            .delimiter(self.separator as u8)
            // sacct quotes nothing, and a job's name may start with a quote.
            .quoting(self.separator != '|' || text[..self.offset].ends_with("\"\n"))
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(&text.as_bytes()[self.offset..]);
        let mut log = Log::default();
        let mut partitions: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        let mut row = csv::StringRecord::new();
        while rows.read_record(&mut row)? {
            let ends_line =
                text.as_bytes().get(self.offset + rows.position().byte() as usize - 1) == Some(&b'\n');
            let line = self.line + rows.position().line() as usize - usize::from(ends_line);
            let mut cells: Vec<&str> = row.iter().collect();
            let repeats_header = cells.first().is_some_and(|cell| cell.eq_ignore_ascii_case(&self.names[0]));
            if repeats_header || cells.iter().all(|cell| cell.is_empty()) {
                continue;
            }
            // Nor does it escape a separator in a job's name.
            if let Some(name) = self.column(&["jobname"]).filter(|_| cells.len() > self.names.len()) {
                cells.drain(name..name + cells.len() - self.names.len());
            }
            let record = match cells.len() == self.names.len() {
                true => columns.record(&cells, line),
                false => Err(RecordError::UnlikeHeader),
            };
            if let Some(partition) = columns.partition.filter(|_| record.is_ok()) {
                partitions.entry(cells[partition].to_owned()).or_default().push(log.records.len());
            }
            log.add(record, line);
        }
        partitions.remove("");
        for ((name, members), queue) in partitions.into_iter().zip(1..) {
            members.into_iter().for_each(|at| log.records[at].queue = Some(queue));
            log.queue_names.push(name);
        }
        Ok(log)
    }

    fn columns(&self) -> Result<Columns> {
        let lacks = |what: &str| format!("line {}: sacct output {what}; use `{COMMAND}`", self.line);
        if self.separator == ' ' {
            bail!(lacks("without --parsable2"));
        }
        let Some(submit) = self.column(&["submit"]) else { bail!(lacks("with no Submit column")) };
        let Some(processors) = self.column(&["alloccpus", "ncpus", "reqcpus", "alloctres"]) else {
            bail!(lacks("with no AllocCPUS or NCPUS column"))
        };
        let columns = Columns {
            submit,
            processors,
            id: self.column(&["jobid", "jobidraw"]),
            start: self.column(&["start"]),
            end: self.column(&["end"]),
            elapsed: self.column(&["elapsedraw", "elapsed"]),
            limit: self.column(&["timelimit", "timelimitraw"]),
            state: self.column(&["state"]),
            partition: self.column(&["partition"]),
        };
        if columns.elapsed.or(columns.start.and(columns.end)).is_none() {
            bail!(lacks("with no Elapsed column, nor Start and End"));
        }
        Ok(columns)
    }
}

struct Columns {
    submit: usize,
    processors: usize,
    id: Option<usize>,
    start: Option<usize>,
    end: Option<usize>,
    elapsed: Option<usize>,
    limit: Option<usize>,
    state: Option<usize>,
    partition: Option<usize>,
}

impl Columns {
    fn record(&self, cells: &[&str], line: usize) -> Result<Record, RecordError> {
        let cell = |column: Option<usize>| column.map(|column| cells[column]);
        let is_unset =
            |text: &str| ["", "none", "unknown"].iter().any(|unset| text.eq_ignore_ascii_case(unset));
        let time = |text: &str, name| timestamp(text).ok_or(RecordError::NotATime(name));
        let id = cell(self.id).map_or_else(|| line.to_string(), str::to_owned);
        let state = cell(self.state).unwrap_or("COMPLETED").to_uppercase();
        if id.contains('.') {
            return Err(RecordError::Step);
        }
        if cell(self.start).is_some_and(is_unset) || matches!(state.as_str(), "PENDING" | "PD") {
            return Err(RecordError::NeverStarted);
        }
        if cell(self.end).is_some_and(is_unset) || matches!(state.as_str(), "RUNNING" | "R" | "SUSPENDED") {
            return Err(RecordError::StillRunning);
        }
        let submit = time(cells[self.submit], "Submit")?;
        let runtime = match cell(self.elapsed) {
            Some(text) => length(text, 1.0).ok_or(RecordError::NotALength("Elapsed"))?,
            None => {
                time(cell(self.end).unwrap_or(""), "End")? - time(cell(self.start).unwrap_or(""), "Start")?
            }
        };
        if runtime < 0.0 {
            return Err(RecordError::EndsBeforeStart);
        }
        let requested_time = match cell(self.limit) {
            // UNLIMITED, Partition_Limit and the like.
            Some(text) if text.contains(|c: char| c.is_ascii_digit()) => {
                Some(length(text, 60.0).ok_or(RecordError::NotALength("Timelimit"))?)
            }
            _ => None,
        };
        Ok(Record {
            id,
            line,
            submit,
            runtime,
            processors: processors(cells[self.processors])?,
            requested_time: requested_time.filter(|&seconds| seconds > 0.0),
            completed: matches!(state.as_str(), "COMPLETED" | "CD"),
            queue: None,
        })
    }
}

/// A count, as `64`, `1.50K` or within `billing=64,cpu=64,mem=8G`.
fn processors(text: &str) -> Result<u32, RecordError> {
    let text = text.split(',').find_map(|part| part.strip_prefix("cpu=")).unwrap_or(text);
    let (number, scale) = text.strip_suffix(['K', 'k']).map_or((text, 1.0), |number| (number, 1024.0));
    match number.parse::<f64>().map(|count| count * scale) {
        Ok(count) if (1.0..=u32::MAX.into()).contains(&count) && (scale > 1.0 || count.fract() == 0.0) => {
            Ok(count.round() as u32)
        }
        Ok(0.0) => Err(RecordError::Missing("processors")),
        _ if text.is_empty() => Err(RecordError::Missing("processors")),
        _ => Err(RecordError::ProcessorsNotACount),
    }
}
