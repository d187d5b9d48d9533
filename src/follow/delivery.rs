//! Results as they come: logs to the terminal, and outputs to the user's folder.

use crate::output::note;
use anyhow::Result;
use sapwood_plan::{LandError, Landing, Plan};
use sapwood_protocol::{Content, FileEntry, JobId, TaskIndex};
use sapwood_root::record::{State, TaskRecord};
use sapwood_root::{Client, Downloads};
use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Refusals beyond this many are only counted.
const REFUSALS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct DeliveryArgs {
    /// Print tasks' output in their order, not as they end
    #[arg(long, short = 'k')]
    keep_order: bool,
    /// Put what failed tasks left in this folder, each under its number
    #[arg(long, value_name = "DIR")]
    keep_failed: Option<PathBuf>,
}

impl DeliveryArgs {
    pub fn first_given(&self) -> Option<&'static str> {
        self.keep_order.then_some("--keep-order").or(self.keep_failed.as_ref().map(|_| "--keep-failed"))
    }
}

pub fn land(landing: &mut Landing, record: &TaskRecord, downloads: &mut Downloads) -> Result<(), LandError> {
    landing.land(record.task, &record.outputs, &mut |blob, file| downloads.write_blob(blob, file))
}

/// Puts a task's outputs in a folder of their own, named by its number.
pub fn land_leftovers(
    folder: &Path,
    overwrite: bool,
    record: &TaskRecord,
    downloads: &mut Downloads,
) -> Result<(), LandError> {
    // With an empty plan, no other task is expected to leave the same paths.
    let alone = Arc::new(Plan::default());
    land(&mut Landing::new(alone, &folder.join((record.task + 1).to_string()), overwrite), record, downloads)
}

pub struct Delivery<'a> {
    client: &'a Client,
    job: JobId,
    downloads: Downloads<'a>,
    landing: Landing,
    args: DeliveryArgs,
    /// With `--json`, stdout is kept for the document.
    json: bool,
    /// For `--keep-order`: which tasks have ended, and the first that is not yet printed.
    ended: Vec<bool>,
    next: TaskIndex,
    refused: HashSet<TaskIndex>,
    refuge: Option<PathBuf>,
}

impl<'a> Delivery<'a> {
    pub fn new(
        client: &'a Client,
        job: JobId,
        tasks: u32,
        landing: Landing,
        args: DeliveryArgs,
        json: bool,
    ) -> Self {
        let ended = vec![false; if args.keep_order { tasks as usize } else { 0 }];
        let downloads = Downloads::new(client);
        Delivery {
            client,
            job,
            downloads,
            landing,
            args,
            json,
            ended,
            next: 0,
            refused: HashSet::new(),
            refuge: None,
        }
    }

    /// These tasks will have no result.
    pub fn skip(&mut self, tasks: &[TaskIndex]) {
        tasks
            .iter()
            .for_each(|&task| self.ended.get_mut(task as usize).into_iter().for_each(|ended| *ended = true));
    }

    /// Where outputs go that cannot land, if the root will not be there to keep them.
    pub fn keep_refused_in(&mut self, folder: PathBuf) {
        self.refuge = Some(folder);
    }

    pub fn was_refused(&self, task: TaskIndex) -> bool {
        self.refused.contains(&task)
    }

    pub fn places(&self, record: &TaskRecord) -> Vec<(FileEntry, PathBuf)> {
        record
            .outputs
            .iter()
            .map(|file| (file.clone(), self.landing.place_of(record.task, &file.path)))
            .collect()
    }

    /// Returns the successful tasks whose blobs will not be asked for again.
    pub fn deliver(&mut self, results: &[TaskRecord]) -> Result<Vec<TaskIndex>> {
        let results: Vec<&TaskRecord> = results.iter().filter(|record| record.state.is_final()).collect();
        let files =
            results.iter().filter(|record| record.state == State::Done).flat_map(|record| &record.outputs);
        self.downloads.expect(files.filter_map(|file| file.content.as_ref()?.blob()));
        for record in results.iter().filter(|record| !record.outputs.is_empty()) {
            self.land(record)?;
        }
        if !self.args.keep_order {
            return self.print(&results);
        }
        // A task that failed and then passed elsewhere has had its turn.
        let late: Vec<&TaskRecord> =
            results.iter().copied().filter(|record| record.task < self.next).collect();
        let mut printed = self.print(&late)?;
        self.skip(&results.iter().map(|record| record.task).collect::<Vec<_>>());
        let in_order = self.ended[self.next as usize..].iter().take_while(|&&ended| ended).count();
        printed.extend(self.print_up_to(self.next + in_order as u32)?);
        Ok(printed)
    }

    fn land(&mut self, record: &TaskRecord) -> Result<()> {
        let landed = match (record.state, &self.args.keep_failed) {
            (State::Done, _) => land(&mut self.landing, record, &mut self.downloads),
            (_, Some(folder)) => land_leftovers(folder, true, record, &mut self.downloads),
            (_, None) => Ok(()),
        };
        let Err(error) = landed else { return Ok(()) };
        self.refused.insert(record.task);
        if self.refused.len() <= REFUSALS_SHOWN {
            note(format_args!("task {}: {error}", record.task + 1));
        }
        self.refuge
            .iter()
            .try_for_each(|folder| Ok(land_leftovers(folder, true, record, &mut self.downloads)?))
    }

    /// Results that ended out of turn are read again, so that they need not be held here.
    fn print_up_to(&mut self, end: TaskIndex) -> Result<Vec<TaskIndex>> {
        let mut printed = Vec::new();
        while self.next < end {
            let page = self.client.results_from(self.job, self.next, end - self.next)?;
            self.next = page.last().map_or(end, |last| end.min(last.task + 1));
            let due: Vec<&TaskRecord> =
                page.iter().filter(|record| record.task < end && record.state.is_final()).collect();
            printed.extend(self.print(&due)?);
        }
        Ok(printed)
    }

    fn print(&mut self, results: &[&TaskRecord]) -> Result<Vec<TaskIndex>> {
        let logs = results.iter().flat_map(|record| record.stdout.iter().chain(&record.stderr));
        self.downloads.expect(logs.filter_map(Content::blob));
        let out: Box<dyn Write> =
            if self.json { Box::new(io::stderr()) } else { Box::new(io::stdout().lock()) };
        let mut out = BufWriter::with_capacity(64 << 10, out);
        for record in results {
            record.stdout.iter().try_for_each(|log| self.downloads.write(log, &mut out))?;
            if !record.stderr.is_empty() {
                out.flush()?;
                record.stderr.iter().try_for_each(|log| self.downloads.write(log, &mut io::stderr()))?;
            }
        }
        out.flush()?;
        let spent =
            results.iter().filter(|record| record.state == State::Done && record.blobs().next().is_some());
        Ok(spent.map(|record| record.task).collect())
    }

    /// Prints what still waited for its turn. Returns how many tasks' outputs did not land.
    pub fn finish(mut self) -> Result<usize> {
        self.print_up_to(self.ended.len() as u32)?;
        if let Some(folder) = self.refuge.filter(|_| !self.refused.is_empty()) {
            let tasks = crate::output::count(self.refused.len() as u64, "task");
            note(format_args!("outputs of {tasks} did not land, and are kept in {}", folder.display()));
        }
        Ok(self.refused.len())
    }
}
