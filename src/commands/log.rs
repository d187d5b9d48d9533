//! `sapwood log`.

use crate::exit::Exit;
use crate::output::note;
use crate::pool::JobArgs;
use anyhow::{Result, bail};
use sapwood_protocol::{Content, JobId};
use sapwood_root::record::TaskRecord;
use sapwood_root::{Client, Downloads};
use std::io::{self, BufWriter, Write};

/// Logs of this many tasks are fetched together.
const PAGE: usize = 1024;

/// Print what a job's tasks wrote, or the end of what a running task has written so far
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sapwood log 3 17 --stderr")]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// One task's number [default: every task that has ended, in order]
    #[arg(value_parser = clap::value_parser!(u32).range(1..), help_heading = None::<&str>)]
    task: Option<u32>,
    /// Their standard error, not their standard output
    #[arg(long, help_heading = None::<&str>)]
    stderr: bool,
}

fn write_log(client: &Client, job: JobId, args: &Args, out: &mut dyn Write) -> Result<()> {
    let pieces = |record: TaskRecord| if args.stderr { record.stderr } else { record.stdout };
    let mut downloads = Downloads::new(client);
    let Some(number) = args.task else {
        let mut results = client.results(job).peekable();
        while results.peek().is_some() {
            let page: Vec<TaskRecord> = results.by_ref().take(PAGE).collect::<Result<_, _>>()?;
            let logs: Vec<Content> =
                page.into_iter().filter(|record| record.state.is_final()).flat_map(pieces).collect();
            downloads.expect(logs.iter().filter_map(Content::blob));
            logs.iter().try_for_each(|log| downloads.write(log, out))?;
        }
        return Ok(());
    };
    if let Some(tail) = client.peek(job, number - 1, args.stderr)? {
        return Ok(out.write_all(&tail)?);
    }
    match client.result(job, number - 1)? {
        Some(record) => pieces(record).iter().try_for_each(|log| downloads.write(log, out))?,
        None => note(format_args!("task {number} has no log yet")),
    }
    Ok(())
}

/// Writes whatever it is given as the inside of a JSON string.
struct JsonText<W> {
    out: W,
    /// The start of a character whose end has not come.
    partial: Vec<u8>,
}

impl<W: Write> Write for JsonText<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.partial.extend_from_slice(bytes);
        let unfinished = self.partial.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let rest = self.partial.split_off(self.partial.len() - unfinished);
        self.flush()?;
        self.partial = rest;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let quoted = serde_json::to_string(&String::from_utf8_lossy(&std::mem::take(&mut self.partial)))?;
        self.out.write_all(&quoted.as_bytes()[1..quoted.len() - 1])
    }
}

pub fn run(args: Args, json: bool) -> Result<Exit> {
    let (client, job) = args.job.connect()?;
    let total = client.status(job)?.total;
    if let Some(number) = args.task.filter(|&number| number > total) {
        bail!("job {job} has no task {number}; its last is {total}");
    }
    let mut out = BufWriter::new(io::stdout().lock());
    if json {
        write!(out, r#"{{"job":{job},"task":{},"log":""#, serde_json::to_string(&args.task)?)?;
        let mut text = JsonText { out: &mut out, partial: Vec::new() };
        write_log(&client, job, &args, &mut text)?;
        text.flush()?;
        writeln!(out, r#""}}"#)?;
    } else {
        write_log(&client, job, &args, &mut out)?;
    }
    out.flush()?;
    Ok(Exit::Success)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_that_is_split_between_pieces_stays_whole() {
        let mut text = JsonText { out: Vec::new(), partial: Vec::new() };
        "a\"é\n".as_bytes().chunks(3).for_each(|piece| text.write_all(piece).unwrap());
        text.flush().unwrap();
        assert_eq!(String::from_utf8(text.out).unwrap(), r#"a\"é\n"#);
    }
}
