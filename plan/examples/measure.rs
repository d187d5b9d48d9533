//! Measures planning alone: `cargo run --release -p sapwood-plan --example measure -- lines 1000000`.
//!
//! The cases are `lines`, `workflow`, `steps` and `resume`. Times are CPU time; memory is the peak so far.

use anyhow::{Context, Result, bail};
use sapwood_plan::{JobOptions, Plan, Resume, SourceOption, Sources, prepare};
use sapwood_protocol::{Blob, FileEntry, TaskIndex, TaskSpec, codec};
use std::fs::{self, File};
use std::hint::black_box;
use std::io::{BufWriter, Write};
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

/// CPU seconds and peak megabytes.
fn usage() -> (f64, f64) {
    // SAFETY: `rusage` is plain data, for which zeroes are valid, and the call only fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let unit = if cfg!(target_os = "macos") { 1.0 } else { 1024.0 };
    (seconds(usage.ru_utime) + seconds(usage.ru_stime), usage.ru_maxrss as f64 * unit / 1e6)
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
    timed("expand every task", || (0..plan.len()).try_for_each(|task| plan.spec(task, &NoFiles).map(drop)))
        .map_err(anyhow::Error::msg)?;
    black_box(timed("number copies", || plan.copies()));
    timed("encode and decode", || codec::decode_record::<Plan>(&codec::encode(&plan)))?;
    Ok(())
}

fn measure_resume(count: u32, path: &Path) -> Result<()> {
    let spec = TaskSpec { argv: vec!["true".to_owned()], ..TaskSpec::default() };
    let mut resume = Resume::open(path)?;
    timed("record", || (0..count).try_for_each(|copy| resume.record(Resume::key(&spec, copy), &[])))?;
    resume.flush()?;
    let found =
        timed("look up", || (0..count).filter_map(|copy| resume.lookup(Resume::key(&spec, copy))).count());
    drop(resume);
    println!("{found} found in a file of {:.0} MB", fs::metadata(path)?.len() as f64 / 1e6);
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
        "resume" => return measure_resume(count, &folder.path().join("resume.db")),
        other => bail!("`{other}` is none of lines, workflow, steps and resume"),
    }
    measure_plan(&options, folder.path())
}
