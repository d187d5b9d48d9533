//! The keys and rows of the record. They are bare bincode of the types here, which therefore never change.
//!
//! Something new that makes a task another task is appended to what is hashed, and only where it is set, so
//! that all other tasks keep their keys.

use sapwood_protocol::{Blob, BlobId, Content, Declared, FileEntry, Mode, TaskSpec, codec};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// What makes a task the same task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub [u8; 16]);

#[derive(Serialize)]
struct HashedTask<'a> {
    argv: &'a [String],
    env: &'a [(String, String)],
    /// The path, whether it is executable, and the hash of all but a folder.
    inputs: Vec<(&'a str, bool, Option<[u8; 32]>)>,
    outputs: Vec<HashedOutput<'a>>,
    cwd: Option<&'a str>,
    /// For a persistent task.
    line: Option<&'a str>,
    copy: u32,
}

#[derive(Serialize)]
enum HashedOutput<'a> {
    Path(&'a str),
    Glob(&'a str),
}

impl Key {
    fn of(value: &impl Serialize) -> Key {
        let hash = blake3::hash(&codec::encode(value));
        Key(std::array::from_fn(|at| hash.as_bytes()[at]))
    }

    /// From the command, environment, image, inputs and declared outputs. Of the inputs, times and permissions
    /// other than the executable bit do not count. `copy` is from [`Copies`](super::Copies).
    pub fn of_task(spec: &TaskSpec, copy: u32) -> Key {
        // A small file may come inline or as a blob.
        let hash = |content: &Content| match content {
            Content::Inline(bytes) => *blake3::hash(bytes).as_bytes(),
            Content::Blob(blob) => blob.id.0,
        };
        let inputs = spec.inputs.iter().map(|it| (&*it.path, it.executable, it.content.as_ref().map(hash)));
        let outputs = spec.outputs.iter().map(|output| match output {
            Declared::Path(path) => HashedOutput::Path(path),
            Declared::Glob(glob) => HashedOutput::Glob(glob),
        });
        let task = HashedTask {
            argv: &spec.argv,
            env: &spec.env,
            inputs: inputs.collect(),
            outputs: outputs.collect(),
            cwd: spec.cwd.as_deref(),
            line: if let Mode::Persistent { line } = &spec.mode { Some(line) } else { None },
            copy,
        };
        match (&spec.image, &spec.stdin) {
            (None, None) => Key::of(&task),
            (image, stdin) => Key::of(&(task, image, stdin.as_ref().map(hash))),
        }
    }

    /// Stands for a file as it is now, and stays the same if it moves to another folder.
    pub(super) fn of_file(path: &Path, found: &Metadata) -> Key {
        Key::of(&(path.file_name(), found.ino(), found.len(), found.mtime(), found.mtime_nsec()))
    }
}

/// An output, and where it landed. A row of outputs is a list of these.
#[derive(Serialize, Deserialize)]
pub(super) struct Landed {
    path: String,
    executable: bool,
    content: Option<StoredContent>,
    pub place: OsString,
    pub file: Key,
}

#[derive(Serialize, Deserialize)]
enum StoredContent {
    Inline(Vec<u8>),
    Blob { hash: [u8; 32], size: u64 },
}

impl Landed {
    pub fn new(entry: &FileEntry, place: OsString, file: Key) -> Landed {
        let content = entry.content.as_ref().map(|content| match content {
            Content::Inline(bytes) => StoredContent::Inline(bytes.clone()),
            Content::Blob(blob) => StoredContent::Blob { hash: blob.id.0, size: blob.size },
        });
        Landed { path: entry.path.clone(), executable: entry.executable, content, place, file }
    }

    pub fn entry(&self) -> FileEntry {
        let content = self.content.as_ref().map(|content| match *content {
            StoredContent::Inline(ref bytes) => Content::Inline(bytes.clone()),
            StoredContent::Blob { hash, size } => Content::Blob(Blob { id: BlobId(hash), size }),
        });
        FileEntry { path: self.path.clone(), executable: self.executable, content, ..FileEntry::default() }
    }
}
