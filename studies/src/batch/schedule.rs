//! Each job's start, end and sites, as CSV.

use super::log::Record;
use super::replay::Outcome;
use super::report::{CHOICES, Run};
use anyhow::Result;
use sapwood_protocol::text::spreadsheet_cell;
use std::fs::File;
use std::path::Path;

pub(super) struct ScheduleCsv(csv::Writer<File>);

impl ScheduleCsv {
    pub fn create(path: &Path) -> Result<ScheduleCsv> {
        let mut out = csv::Writer::from_path(path)?;
        let columns = ["job", "submit_s", "start_s", "end_s", "wait_s", "asked", "width", "sites"];
        out.write_record(CHOICES.iter().chain(&columns))?;
        Ok(ScheduleCsv(out))
    }

    pub fn add(&mut self, run: &Run, records: &[Record], outcomes: &[Outcome]) -> Result<()> {
        for (record, Outcome { start, end }) in records.iter().zip(outcomes) {
            let times =
                [record.submit, start.at, *end, start.at - record.submit].map(|time| time.to_string());
            let widths = [record.processors, start.width].map(|width| width.to_string());
            let pieces: Vec<String> =
                start.pieces.iter().map(|piece| format!("site{}={}", piece.site + 1, piece.units)).collect();
            let (id, pieces) = (spreadsheet_cell(&record.id), pieces.join(" "));
            let figures = times.iter().chain(&widths).map(String::as_str);
            self.0.write_record(run.choices().into_iter().chain([&*id]).chain(figures).chain([&*pieces]))?;
        }
        Ok(self.0.flush()?)
    }
}
