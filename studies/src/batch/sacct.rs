//! Slurm's accounting, as `sacct --parsable2` prints it.

use super::log::{Log, Record, SECONDS_MAX};
use anyhow::{Result, bail};
use std::collections::BTreeMap;

pub(super) const COMMAND: &str =
    "sacct -a -X --parsable2 -o JobID,Submit,Start,End,Elapsed,AllocCPUS,Timelimit,State,Partition";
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
                false => Err("not as many fields as the header".into()),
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
    fn record(&self, cells: &[&str], line: usize) -> Result<Record, String> {
        let cell = |column: Option<usize>| column.map(|column| cells[column]);
        let is_unset =
            |text: &str| ["", "none", "unknown"].iter().any(|unset| text.eq_ignore_ascii_case(unset));
        let time = |text: &str, name: &str| {
            timestamp(text).ok_or_else(|| format!("{name} is not a time like 2024-03-01T09:30:00"))
        };
        let id = cell(self.id).map_or_else(|| line.to_string(), str::to_owned);
        let state = cell(self.state).unwrap_or("COMPLETED").to_uppercase();
        if id.contains('.') {
            return Err("a step of a job".into());
        }
        if cell(self.start).is_some_and(is_unset) || matches!(state.as_str(), "PENDING" | "PD") {
            return Err("never started".into());
        }
        if cell(self.end).is_some_and(is_unset) || matches!(state.as_str(), "RUNNING" | "R" | "SUSPENDED") {
            return Err("still running".into());
        }
        let submit = time(cells[self.submit], "Submit")?;
        let runtime = match cell(self.elapsed) {
            Some(text) => length(text, 1.0).ok_or("Elapsed is not a length like 1-02:30:00")?,
            None => {
                time(cell(self.end).unwrap_or(""), "End")? - time(cell(self.start).unwrap_or(""), "Start")?
            }
        };
        if runtime < 0.0 {
            return Err("ends before it starts".into());
        }
        let requested_time = match cell(self.limit) {
            // UNLIMITED, Partition_Limit and the like.
            Some(text) if text.contains(|c: char| c.is_ascii_digit()) => {
                Some(length(text, 60.0).ok_or("Timelimit is not a length like 1-02:30:00")?)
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
fn processors(text: &str) -> Result<u32, &'static str> {
    let text = text.split(',').find_map(|part| part.strip_prefix("cpu=")).unwrap_or(text);
    let (number, scale) = text.strip_suffix(['K', 'k']).map_or((text, 1.0), |number| (number, 1024.0));
    match number.parse::<f64>().map(|count| count * scale) {
        Ok(count) if (1.0..=u32::MAX.into()).contains(&count) && (scale > 1.0 || count.fract() == 0.0) => {
            Ok(count.round() as u32)
        }
        Ok(0.0) => Err("no processors"),
        _ if text.is_empty() => Err("no processors"),
        _ => Err("the processors are not a count"),
    }
}

fn amount(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value| (0.0..=SECONDS_MAX).contains(value))
}

/// `[days-][hours:]minutes:seconds`, or a bare number of `unit` seconds.
fn length(text: &str, unit: f64) -> Option<f64> {
    let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let parts: Vec<f64> = clock.split(':').map(amount).collect::<Option<_>>()?;
    let seconds = match (days, &parts[..]) {
        (None, &[bare]) => bare * unit,
        (None, &[minutes, seconds]) => minutes * 60.0 + seconds,
        (Some(_), &[hours, minutes]) => hours * 3600.0 + minutes * 60.0,
        (_, &[hours, minutes, seconds]) => hours * 3600.0 + minutes * 60.0 + seconds,
        _ => return None,
    };
    Some(days.map_or(Some(0.0), amount)? * 86_400.0 + seconds).filter(|&seconds| seconds <= SECONDS_MAX)
}

/// Unix time, or `2024-03-01T09:30:00` with or without a zone. Only differences matter, so no zone is UTC.
fn timestamp(text: &str) -> Option<f64> {
    let Some((date, clock)) = text.split_once(['T', 't', ' ']) else {
        // A smaller number is no Unix time, but a spreadsheet's count of days.
        return amount(text).filter(|&seconds| seconds >= 1e8);
    };
    let date: Vec<i64> = date.split(['-', '/']).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let [year @ 1970..=5000, month @ 1..=12, day @ 1..=31] = date[..] else { return None };
    let (clock, zone) = clock.split_at(clock.find(['Z', 'z', '+', '-']).unwrap_or(clock.len()));
    let clock: Vec<f64> = clock.trim().split(':').map(amount).collect::<Option<_>>()?;
    let seconds = match clock[..] {
        [hours @ ..24.0, minutes @ ..60.0] => hours * 3600.0 + minutes * 60.0,
        [hours @ ..24.0, minutes @ ..60.0, seconds @ ..61.0] => hours * 3600.0 + minutes * 60.0 + seconds,
        _ => return None,
    };
    let ahead = match zone {
        "" | "Z" | "z" => 0,
        hours if hours.len() == 3 => i64::from(hours.parse::<i16>().ok()?) * 3600,
        _ => zone
            .replace(':', "")
            .parse::<i16>()
            .ok()
            .map(|hhmm| i64::from(hhmm / 100 * 60 + hhmm % 100) * 60)?,
    };
    // Years start in March here, so that a leap day comes last.
    let (year, month) = if month <= 2 { (year - 1, month + 9) } else { (year, month - 3) };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469;
    Some((days * 86_400 - ahead) as f64 + seconds)
}
