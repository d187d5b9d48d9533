//! Writes a history in the Standard Workload Format.

use sapwood_protocol::text::printable;
use serde::Serialize;
use std::io::{self, Write};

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
