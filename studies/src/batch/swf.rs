//! Reads the Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, -1 for unknown.

use super::log::{Log, Record, RecordError, SECONDS_MAX};

const FIELDS: usize = 18;

pub(super) fn parse(text: &str) -> Log {
    let mut log = Log::default();
    let mut nodes = None;
    let mut fields = Vec::with_capacity(FIELDS);
    let (mut has_begun, mut last_job) = (false, None);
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
            let is_same_job = last_job.replace(fields[0]) == Some(fields[0]);
            log.add(record(&fields, number, is_same_job), number);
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

fn record(fields: &[&str], line: usize, is_same_job: bool) -> Result<Record, RecordError> {
    if fields.len() != FIELDS {
        return Err(if fields.len() < FIELDS {
            RecordError::FewerFields(FIELDS)
        } else {
            RecordError::MoreFields(FIELDS)
        });
    }
    let field = |position: usize, name: &'static str| match fields[position - 1].parse::<f64>() {
        Ok(value) if value.abs() <= SECONDS_MAX => Ok(Some(value).filter(|&value| value >= 0.0)),
        Ok(_) => Err(RecordError::OutOfRange(position, name)),
        Err(_) => Err(RecordError::NotANumber(position, name)),
    };
    let status = field(11, "status")?;
    // The parts follow the line for the whole job. Some logs keep exit codes here, so the status alone says nothing.
    if is_same_job && status.is_some_and(|status| (2.0..=4.0).contains(&status)) {
        return Err(RecordError::Part);
    }
    let submit = field(2, "submit time")?.ok_or(RecordError::Missing("submit time"))?;
    let runtime = field(4, "runtime")?.ok_or(RecordError::Missing("runtime"))?;
    let processors =
        field(5, "processors")?.filter(|&count| count >= 1.0).ok_or(RecordError::Missing("processors"))?;
    if processors.fract() != 0.0 || processors > u32::MAX.into() {
        return Err(RecordError::NotACount(5, "processors"));
    }
    Ok(Record {
        id: fields[0].to_owned(),
        line,
        submit,
        runtime,
        processors: processors as u32,
        requested_time: field(9, "requested time")?.filter(|&seconds| seconds > 0.0),
        completed: status == Some(1.0),
        queue: field(15, "queue")?.map(|queue| queue as u32),
    })
}
