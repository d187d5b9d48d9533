//! Measures the record of `--resume`: `cargo run --release -p sapwood-client --example resume -- 1000000`.

use sapwood_client::resume::{Key, Resume};
use sapwood_protocol::TaskSpec;
use std::time::Instant;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let count: u32 = std::env::args().nth(1).ok_or("give a count")?.parse()?;
    let folder = tempfile::tempdir()?;
    let spec = TaskSpec { argv: vec!["true".to_owned()], ..TaskSpec::default() };
    let (mut resume, began) = (Resume::open(folder.path())?, Instant::now());
    (0..count).try_for_each(|copy| resume.record(Key::of_task(&spec, copy), &[]))?;
    resume.flush()?;
    let recording = began.elapsed();
    let found = (0..count).filter_map(|copy| resume.lookup(Key::of_task(&spec, copy))).count();
    println!("recorded in {recording:.2?}, and {found} found in {:.2?}", began.elapsed() - recording);
    drop(resume);
    let sizes = folder.path().read_dir()?.map(|log| Ok(log?.metadata()?.len()));
    println!("the record has {:.0} MB", sizes.sum::<std::io::Result<u64>>()? as f64 / 1e6);
    Ok(())
}
