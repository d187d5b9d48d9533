//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, -1 for unknown.

use super::log::{Log, Record, SECONDS_MAX};
use sapwood_protocol::text::printable;
use serde::Serialize;
use std::io::{self, Write};

const FIELDS: usize = 18;

pub(super) fn parse(text: &str) -> Log {
    let mut log = Log::default();
    let mut nodes = None;
    let mut fields = Vec::with_capacity(FIELDS);
    let mut has_begun = false;
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if let Some(comment) = line.strip_prefix([';', '#']) {
            log.processors = log.processors.or(header_count(comment, "MaxProcs"));
            nodes = nodes.or(header_count(comment, "MaxNodes"));
            continue;
        }
        split(line, &mut fields);
        // Above the first job there may be a title, or names for the columns.
        has_begun = has_begun || fields.iter().filter(|field| field.parse::<f64>().is_ok()).count() > 3;
        if has_begun && fields.iter().any(|field| !field.is_empty()) {
            log.add(record(&fields, number), number);
        }
    }
    log.processors = log.processors.or(nodes);
    log
}

fn header_count(comment: &str, name: &str) -> Option<u32> {
    let (_, value) = comment.split_once(':').filter(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
    value.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok().filter(|&count| count > 0)
}

/// Takes white space, or the separators that a spreadsheet leaves.
fn split<'a>(line: &'a str, fields: &mut Vec<&'a str>) {
    fields.clear();
    fields.extend(
        line.split_ascii_whitespace().take_while(|field| !field.starts_with([';', '#'])).take(FIELDS + 1),
    );
    if fields.len() == FIELDS && !fields[0].ends_with([',', ';']) {
        return;
    }
    if let Some(separator) =
        [';', '|', ','].into_iter().find(|&mark| line.matches(mark).count() >= FIELDS - 1)
    {
        fields.clear();
        let cells = line.trim_end_matches(separator).split(separator);
        fields.extend(cells.map(|cell| cell.trim().trim_matches('"')).take(FIELDS + 1));
    }
}

fn record(fields: &[&str], line: usize) -> Result<Record, String> {
    if fields.len() != FIELDS {
        return Err(format!("{} than {FIELDS} fields", if fields.len() < FIELDS { "fewer" } else { "more" }));
    }
    let field = |position: usize, name: &str| match fields[position - 1].parse::<f64>() {
        Ok(value) if value.abs() <= SECONDS_MAX => Ok(Some(value).filter(|&value| value >= 0.0)),
        Ok(_) => Err(format!("field {position} ({name}) is out of range")),
        Err(_) => Err(format!("field {position} ({name}) is not a number")),
    };
    let submit = field(2, "submit time")?.ok_or("no submit time")?;
    let runtime = field(4, "runtime")?.ok_or("no runtime")?;
    let processors = field(5, "processors")?.filter(|&count| count >= 1.0).ok_or("no processors")?;
    if processors.fract() != 0.0 || processors > u32::MAX.into() {
        return Err("field 5 (processors) is not a count".into());
    }
    Ok(Record {
        id: fields[0].to_owned(),
        line,
        submit,
        runtime,
        processors: processors as u32,
        requested_time: field(9, "requested time")?.filter(|&seconds| seconds > 0.0),
        completed: field(11, "status")? == Some(1.0),
        queue: field(15, "queue")?.map(|queue| queue as u32),
    })
}

#[derive(Clone, Debug, Default)]
pub struct SwfHeader {
    pub computer: String,
    /// The Unix time that submit times count from.
    pub unix_start_time: u64,
    pub processors: Option<u32>,
    /// The names of queues 1, 2 and so on.
    pub queues: Vec<String>,
    /// Write times to the millisecond. The standard has whole seconds, and other tools may insist on them.
    pub fractions: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SwfStatus {
    Failed = 0,
    Completed = 1,
    Cancelled = 5,
}

/// One job of a history. Times are seconds; a job that never started has no wait, runtime or processors.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SwfRecord {
    /// Since [`SwfHeader::unix_start_time`].
    #[serde(rename = "submit_s")]
    pub submit: f64,
    #[serde(rename = "wait_s")]
    pub wait: Option<f64>,
    #[serde(rename = "runtime_s")]
    pub runtime: Option<f64>,
    pub processors: Option<u32>,
    pub requested_processors: u32,
    #[serde(rename = "requested_time_s")]
    pub requested_time: Option<f64>,
    pub status: SwfStatus,
    /// The home site, from 1.
    pub queue: Option<u32>,
    /// The site that ran it, from 1.
    pub partition: Option<u32>,
}

/// Writes the records in order of submit time, numbered from 1.
pub fn write_swf(mut out: impl Write, header: &SwfHeader, records: &[SwfRecord]) -> io::Result<()> {
    writeln!(out, "; Version: 2.2\n; Computer: {}", printable(&header.computer))?;
    writeln!(out, "; MaxJobs: {0}\n; MaxRecords: {0}", records.len())?;
    writeln!(out, "; UnixStartTime: {}", header.unix_start_time)?;
    if let Some(processors) = header.processors {
        writeln!(out, "; MaxProcs: {processors}")?;
    }
    for (name, number) in header.queues.iter().zip(1..) {
        writeln!(out, "; Queue: {number} {}", printable(name))?;
    }
    let steps = if header.fractions { 1000.0 } else { 1.0 };
    let time = |seconds: Option<f64>| {
        seconds
            .filter(|seconds| seconds.is_finite())
            .map_or(-1.0, |seconds| (seconds.max(0.0) * steps).round() / steps)
    };
    let count = |count: Option<u32>| count.map_or(-1, i64::from);
    let mut records: Vec<&SwfRecord> = records.iter().collect();
    records.sort_by(|a, b| a.submit.total_cmp(&b.submit));
    for (job, number) in records.into_iter().zip(1u64..) {
        let [submit, wait, runtime, requested] =
            [Some(job.submit), job.wait, job.runtime, job.requested_time].map(time);
        let [processors, queue, partition] = [job.processors, job.queue, job.partition].map(count);
        let (asked, status) = (job.requested_processors, job.status as u8);
        writeln!(
            out,
            "{number} {submit} {wait} {runtime} {processors} -1 -1 {asked} {requested} -1 {status} -1 -1 -1 \
             {queue} {partition} -1 -1"
        )?;
    }
    out.flush()
}
