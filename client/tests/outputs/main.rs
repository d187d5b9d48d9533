//! Landing outputs and remembering successes, on real folders.

mod landing;
mod resume;

use clap::Parser;
use sapwood_plan::{JobOptions, Plan, Prepared, Sources, prepare};
use sapwood_protocol::{Blob, BlobId, Content, FileEntry, TaskIndex, TaskSpec};
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: JobOptions,
}

/// A working folder, with room above it for what is remembered.
struct Folder {
    _top: tempfile::TempDir,
    path: PathBuf,
}

impl Folder {
    /// Each file holds its own name.
    fn with(files: &[&str]) -> Folder {
        let top = tempfile::tempdir().unwrap();
        let folder = Folder { path: top.path().join("work"), _top: top };
        fs::create_dir(&folder.path).unwrap();
        files.iter().for_each(|name| folder.write(name, name));
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path.join(name).parent().unwrap()).unwrap();
        fs::write(self.path.join(name), content).unwrap();
    }

    /// `line` is split at spaces.
    fn job(&self, line: &str) -> Job {
        let cli = Cli::parse_from(["run"].into_iter().chain(line.split(' ')));
        let Prepared { plan, files } = prepare(&cli.options, &self.path).unwrap();
        Job { plan, blobs: files.iter().map(|file| file.hash().unwrap()).collect() }
    }

    /// Every file, as `path=content`.
    fn listing(&self) -> Vec<String> {
        fn walk(top: &Path, path: &Path, found: &mut Vec<String>) {
            for path in fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()) {
                let name = path.strip_prefix(top).unwrap().display();
                match fs::symlink_metadata(&path).unwrap() {
                    kind if kind.is_dir() => walk(top, &path, found),
                    kind if kind.is_file() => {
                        found.push(format!("{name}={}", fs::read_to_string(&path).unwrap()))
                    }
                    _ => {}
                }
            }
        }
        let mut found = Vec::new();
        walk(&self.path, &self.path, &mut found);
        found.sort();
        found
    }
}

struct Job {
    plan: Plan,
    blobs: Vec<Blob>,
}

impl Job {
    fn spec(&self, task: TaskIndex) -> TaskSpec {
        self.plan.spec(task, self).unwrap()
    }
}

impl Sources for Job {
    fn file(&self, index: u32) -> Option<Blob> {
        self.blobs.get(index as usize).copied()
    }

    fn outputs(&self, _: TaskIndex) -> Option<&[FileEntry]> {
        None
    }
}

fn file(path: &str, content: &str) -> FileEntry {
    FileEntry {
        path: path.to_owned(),
        executable: false,
        content: Some(Content::Inline(content.into())),
        ..FileEntry::default()
    }
}

fn blob(content: &str) -> Blob {
    Blob { id: BlobId(blake3::hash(content.as_bytes()).into()), size: content.len() as u64 }
}
