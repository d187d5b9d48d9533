//! Measures planning alone: `cargo run --release -p sapwood-plan --example measure -- lines 1000000`.
//!
//! The cases are `lines`, `workflow`, `steps`, `chain` and `folders`. Times are CPU time; memory is the peak so far.

use anyhow::{Context, Result, bail};
use sapwood_plan::{JobOptions, SourceOption, Sources, prepare, stored};
use sapwood_protocol::{Blob, FileEntry, TaskIndex};
use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

struct NoFiles;

impl Sources for NoFiles {
    fn file(&self, _: u32) -> Option<Blob> {
        None
    }

    fn outputs(&self, _: TaskIndex) -> Option<&[FileEntry]> {
        Some(&[])
    }
}

/// CPU seconds, and peak megabytes where the system tells them.
fn usage() -> (f64, f64) {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    let kibibytes = peak.and_then(|number| number.parse().ok()).unwrap_or(f64::NAN);
    (time.tv_sec as f64 + time.tv_nsec as f64 / 1e9, kibibytes * 1024.0 / 1e6)
}

fn timed<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let (start, _) = usage();
    let result = work();
    let (end, peak) = usage();
    println!("{what:<18} {:7.3} s {peak:6.0} MB", end - start);
    result
}

fn write_each(path: &Path, count: u32, text: impl Fn(u32) -> String) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    (0..count).try_for_each(|at| writeln!(file, "{}", text(at)))?;
    Ok(file.flush()?)
}

fn measure_plan(options: &JobOptions, folder: &Path) -> Result<()> {
    let plan = timed("plan", || prepare(options, folder))?.plan;
    timed("expand every task", || (0..plan.len()).try_for_each(|task| plan.spec(task, &NoFiles).map(drop)))?;
    let (path, mut out) = (folder.join("job"), BufWriter::new(File::create(folder.join("job"))?));
    timed("store", || stored::write(&plan, &[], &mut out).and_then(|()| out.flush()))?;
    drop(plan);
    let mut source = BufReader::new(File::open(path)?);
    timed("read back", || stored::read(&mut source))?;
    Ok(())
}

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let count: u32 = args.get(2).context("give a case and a count")?.parse()?;
    let folder = tempfile::tempdir()?;
    let (list, file) = (folder.path().join("list"), folder.path().join("w.toml"));
    let mut options = JobOptions { workflow: vec![file.clone()], ..JobOptions::default() };
    write_each(&list, count, |at| format!("sample-{at:09}"))?;
    match args[1].as_str() {
        "lines" => {
            let sources = vec![SourceOption::Lines("list".to_owned())];
            options = JobOptions { sources, command: vec!["echo".to_owned()], ..JobOptions::default() };
        }
        "workflow" => fs::write(
            file,
            "[[task]]\neach-line = 'list'\ncommand = ['touch', '{}.a']\noutput = '{}.a'\n\
             [[task]]\neach-file = '*.a'\ncommand = ['cp', '{}', '{.}.b']\noutput = '{.}.b'",
        )?,
        "steps" => write_each(&file, count, |at| {
            let input = if at == 0 { String::new() } else { format!("input = ['{}', '{}']", at / 2, at / 3) };
            format!("[[task]]\ncommand = ['touch', '{at}']\noutput = '{at}'\n{input}")
        })?,
        "chain" => write_each(&file, count, |at| {
            // In turn, steps find the one before by their files' endings, by a glob's output, and by folder.
            let (next, command) = (at + 1, "command = ['e']");
            let keys = match at % 4 {
                0 if at == 0 => "output = 'a.1'".to_owned(),
                0 => format!("each-file = 'd{at}/*'\noutput = '{{/.}}.{next}'"),
                1 => format!("each-file = '*.{at}'\noutput = '{{.}}.{next}'"),
                2 => format!("input = '*.{at}'\noutput = '*.{next}'"),
                _ => format!("input = ['*.{at}', 'b.{at}']\noutput = 'd{next}/a.x'"),
            };
            format!("[[task]]\n{command}\n{keys}")
        })?,
        "folders" => write_each(&file, count, |at| {
            let make = format!("[[task]]\ncommand = ['e']\noutput = 'd{at}/a.txt'");
            format!("{make}\n[[task]]\ncommand = ['e']\neach-file = 'd{at}/?.txt'\noutput = '{{.}}-up.txt'")
        })?,
        other => bail!("`{other}` is none of lines, workflow, steps, chain and folders"),
    }
    measure_plan(&options, folder.path())
}
