//! What the package and the bridge say to each other. A frame is two lengths, a JSON head, and bytes.

use sapwood_protocol::{Blob, JobId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The package's number for a call or a command.
pub type CallId = u64;
/// Bytes that the package has left in a file with this name.
pub type Parcel = u64;

/// Job options as the command line takes them, and the folder that their paths start from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Options {
    pub words: Vec<String>,
    pub folder: PathBuf,
    pub command: Vec<String>,
}

/// How the processes for some calls start.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Kind {
    /// Input files are read anew for each.
    pub serial: u64,
    pub options: Options,
    pub files: Vec<(String, Parcel)>,
}

/// A value that the root keeps until the package releases it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub job: JobId,
    pub blob: Blob,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
pub enum Input {
    Parcel(Parcel),
    Stored(Stored),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// Each with the length of its request among the frame's bytes.
    Calls {
        kind: Kind,
        calls: Vec<(CallId, usize, Vec<Input>)>,
    },
    Command {
        id: CallId,
        options: Options,
        keep_failed: Option<PathBuf>,
    },
    /// One stored value of this job is no longer wanted.
    Release(JobId),
    /// No more calls will come.
    Finish,
}

/// These have a socket of their own, so that the thread that reads answers can ask one.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Question {
    Check(Options),
    Fetch { blob: Blob, path: PathBuf },
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Ready {
        folder: PathBuf,
        slots: u64,
    },
    Refused(String),
    Slots(u64),
    /// Why calls will wait until the pool changes.
    Stuck(String),
    /// Each with the length of its value among the frame's bytes. Its stdout and stderr follow that.
    Answers(Vec<(CallId, usize, Option<Detail>)>),
}

/// Left out for a call that printed nothing and returned a small value.
#[derive(Default, Serialize)]
pub struct Detail {
    pub node: Option<String>,
    pub raised: bool,
    pub error: Option<String>,
    pub exit_code: Option<i32>,
    pub stored: Option<Stored>,
    pub stdout: usize,
    pub stderr: usize,
}

/// `None` once the package has closed its end, or has died.
pub fn read_frame<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<Option<(T, Vec<u8>)>> {
    let mut parts = || {
        let mut lengths = [[0; 8]; 2];
        from.read_exact(lengths.as_flattened_mut()).ok()?;
        let [head, bytes] = lengths.map(u64::from_le_bytes).map(|length| {
            let mut part = Vec::with_capacity(length.min(1 << 20) as usize);
            (from.by_ref().take(length).read_to_end(&mut part).ok()? as u64 == length).then_some(part)
        });
        head.zip(bytes)
    };
    parts().map(|(head, bytes)| Ok((serde_json::from_slice(&head)?, bytes))).transpose()
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Outbox(pub Mutex<UnixStream>);

impl Outbox {
    /// If the package has gone, whoever reads from it ends the process.
    pub fn send(&self, head: &impl Serialize, bytes: &[u8]) {
        let head = serde_json::to_vec(head).unwrap_or_default();
        let lengths = [head.len(), bytes.len()].map(|length| (length as u64).to_le_bytes());
        let _ = lock(&self.0).write_all(&[lengths.as_flattened(), &head, bytes].concat());
    }

    pub fn fail(&self, calls: impl IntoIterator<Item = CallId>, cause: &str) {
        let failure = |id| (id, 0, Some(Detail { error: Some(cause.to_owned()), ..Detail::default() }));
        self.send(&Event::Answers(calls.into_iter().map(failure).collect()), &[]);
    }
}
