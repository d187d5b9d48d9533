//! A job log, whatever its format.

use serde::Serialize;

/// Times past this are no times: Unix time reaches it in the year 5138.
pub(super) const SECONDS_MAX: f64 = 1e11;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub id: String,
    pub line: usize,
    pub submit: f64,
    pub runtime: f64,
    pub processors: u32,
    pub requested_time: Option<f64>,
    pub completed: bool,
    pub queue: Option<u32>,
}

/// Why a record of a log is no job to replay.
#[derive(Debug, thiserror::Error)]
pub(super) enum RecordError {
    #[error("fewer than {0} fields")]
    FewerFields(usize),
    #[error("more than {0} fields")]
    MoreFields(usize),
    #[error("not as many fields as the header")]
    UnlikeHeader,
    #[error("field {0} ({1}) is out of range")]
    OutOfRange(usize, &'static str),
    #[error("field {0} ({1}) is not a number")]
    NotANumber(usize, &'static str),
    #[error("field {0} ({1}) is not a count")]
    NotACount(usize, &'static str),
    #[error("the processors are not a count")]
    ProcessorsNotACount,
    #[error("{0} is not a time like 2024-03-01T09:30:00")]
    NotATime(&'static str),
    #[error("{0} is not a length like 1-02:30:00")]
    NotALength(&'static str),
    #[error("no {0}")]
    Missing(&'static str),
    #[error("a step of a job")]
    Step,
    #[error("a part of a job that was preempted")]
    Part,
    #[error("never started")]
    NeverStarted,
    #[error("still running")]
    StillRunning,
    #[error("ends before it starts")]
    EndsBeforeStart,
}

/// The records left out for one reason.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Skip {
    pub reason: String,
    pub count: usize,
    pub first_line: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Skipped(pub Vec<Skip>);

impl Skipped {
    pub(super) fn add(&mut self, reason: &str, line: usize) {
        match self.0.iter_mut().find(|skip| skip.reason == reason) {
            Some(skip) => skip.count += 1,
            None => self.0.push(Skip { reason: reason.to_owned(), count: 1, first_line: line }),
        }
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|skip| skip.count).sum()
    }

    /// One indented line for each reason.
    pub(super) fn lines(&self) -> String {
        let line =
            |skip: &Skip| format!("\n  {}: {} (first on line {})", skip.reason, skip.count, skip.first_line);
        self.0.iter().map(line).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Log {
    pub records: Vec<Record>,
    pub skipped: Skipped,
    /// The size of the machine, if the log says.
    pub processors: Option<u32>,
    /// The names of queues 1, 2 and so on, where the log names them rather than numbers them.
    pub queue_names: Vec<String>,
}

impl Log {
    pub(super) fn add(&mut self, record: Result<Record, RecordError>, line: usize) {
        match record {
            Ok(record) => self.records.push(record),
            Err(reason) => self.skipped.add(&reason.to_string(), line),
        }
    }
}
