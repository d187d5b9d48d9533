//! Files to and from the root, many small ones to a request and large ones in pieces.

use crate::api::{PAGE_MAX, Reply, Request, TRANSFER_MAX};
use crate::client::{Client, ClientError, ask};
use rustc_hash::{FxHashMap, FxHashSet};
use sapwood_plan::{LocalFile, Plan, stored};
use sapwood_protocol::{Blob, Content, JobId};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// A root that restarts drops what no job refers to yet, so an upload may have to be made good.
const UPLOAD_ROUNDS: usize = 20;

enum Source<'a> {
    Input(&'a LocalFile),
    /// The job's description waits in a file, so that a long list of items is in memory once.
    Description(&'a File),
}

impl Source<'_> {
    fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>, ClientError> {
        let mut bytes = vec![0; length as usize];
        match self {
            Source::Description(file) => file.read_exact_at(&mut bytes, offset).map_err(undescribed)?,
            Source::Input(file) => {
                File::open(&file.path).and_then(|open| open.read_exact_at(&mut bytes, offset)).map_err(
                    |cause| {
                        ClientError::invalid(
                            "unreadable_file",
                            format!("cannot read the input {}: {cause}", file.path.display()),
                        )
                    },
                )?;
            }
        }
        Ok(bytes)
    }
}

fn undescribed(cause: io::Error) -> ClientError {
    ClientError::invalid(
        "unwritable_file",
        format!("cannot keep the job's description in {}: {cause}", std::env::temp_dir().display()),
    )
}

fn describe(plan: &Plan, files: &[Blob]) -> io::Result<(Blob, File)> {
    let mut out = io::BufWriter::with_capacity(1 << 16, tempfile::tempfile()?);
    stored::write(plan, files, &mut out)?;
    let mut file = out.into_inner()?;
    file.rewind()?;
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(&file)?;
    Ok((Blob::from(&hasher), file))
}

impl Client {
    /// Returns once the root holds the job and every input. `advance` is told of bytes hashed, and again when sent.
    pub fn submit(
        &self,
        plan: Arc<Plan>,
        files: &[LocalFile],
        advance: &dyn Fn(u64),
    ) -> Result<JobId, ClientError> {
        let hash = |file: &LocalFile| file.hash().inspect(|blob| advance(blob.size));
        let blobs: Vec<Blob> = files
            .iter()
            .map(hash)
            .collect::<Result<_, _>>()
            .map_err(|error| ClientError::invalid("unreadable_file", error))?;
        let (submission, described) = describe(&plan, &blobs).map_err(undescribed)?;
        drop(plan);
        let mut seen = FxHashSet::default();
        let inputs =
            blobs.into_iter().zip(files.iter().map(Source::Input)).filter(|(blob, _)| seen.insert(*blob));
        let sources: Vec<(Blob, Source)> =
            inputs.chain([(submission, Source::Description(&described))]).collect();
        let token = rand::random();
        for _ in 0..UPLOAD_ROUNDS {
            sources.chunks(PAGE_MAX as usize).try_for_each(|page| self.upload(page, advance))?;
            if let Reply::Job(job) = self.call(Request::Submit { submission, token })? {
                return Ok(job);
            }
        }
        Err(ClientError::unable("root_storage", "the root keeps losing the job's files"))
    }

    pub fn plan(&self, job: JobId) -> Result<Arc<Plan>, ClientError> {
        let blob = ask!(self, Request::Submission(job), Reply::Submission(blob) => blob)?;
        let blob = blob.ok_or_else(|| {
            ClientError::invalid("job_of_run", format!("job {job} belongs to `run`, which lands its outputs"))
        })?;
        let unusable = |cause: String| {
            ClientError::unable("damaged_file", format!("the description of job {job}: {cause}"))
        };
        let mut bytes = Vec::new();
        Downloads::new(self).write_blob(blob, &mut bytes).map_err(|error| unusable(error.to_string()))?;
        let (plan, _) = stored::read(&mut &bytes[..]).map_err(|error| unusable(error.to_string()))?;
        Ok(Arc::new(plan))
    }

    fn upload(&self, sources: &[(Blob, Source)], advance: &dyn Fn(u64)) -> Result<(), ClientError> {
        let held = ask!(self, Request::Held(sources.iter().map(|(blob, _)| *blob).collect()), Reply::Held(held) => held)?;
        let (mut pieces, mut room) = (Vec::new(), TRANSFER_MAX);
        for ((blob, source), mut offset) in sources.iter().zip(held) {
            advance(offset.min(blob.size));
            while offset < blob.size {
                let length = room.min(blob.size - offset);
                pieces.push((*blob, offset, source.read(offset, length)?));
                (offset, room) = (offset + length, room - length);
                advance(length);
                if room == 0 {
                    if let Reply::Missing = self.call(Request::Write(std::mem::take(&mut pieces)))? {
                        return Ok(());
                    }
                    room = TRANSFER_MAX;
                }
            }
        }
        if !pieces.is_empty() {
            self.call(Request::Write(pieces))?;
        }
        Ok(())
    }
}

/// Reads blobs from the root, checking each against its hash.
pub struct Downloads<'a> {
    client: &'a Client,
    /// Small blobs that will be wanted, in that order.
    expected: VecDeque<Blob>,
    fetched: FxHashMap<Blob, Vec<u8>>,
}

impl<'a> Downloads<'a> {
    pub fn new(client: &'a Client) -> Downloads<'a> {
        Downloads { client, expected: VecDeque::new(), fetched: FxHashMap::default() }
    }

    /// Lets small blobs share a round trip with the ones after them.
    pub fn expect(&mut self, blobs: impl Iterator<Item = Blob>) {
        self.expected = blobs.filter(|blob| blob.size <= TRANSFER_MAX / 4).collect();
    }

    fn read(&self, pieces: Vec<(Blob, u64, u32)>) -> io::Result<Vec<Vec<u8>>> {
        let read = || ask!(self.client, Request::Read(pieces), Reply::Bytes(bytes) => bytes);
        read().map_err(io::Error::other::<ClientError>)
    }

    fn fetch_ahead(&mut self, wanted: Blob) {
        let Some(at) = self.expected.iter().position(|&blob| blob == wanted) else { return };
        self.expected.drain(..at);
        let (mut blobs, mut bytes) = (Vec::new(), 0);
        while blobs.len() < PAGE_MAX as usize
            && let Some(blob) = self.expected.pop_front_if(|blob| bytes + blob.size <= TRANSFER_MAX)
        {
            bytes += blob.size;
            blobs.push(blob);
        }
        // If one cannot be read, each is asked for by itself, and only that one fails.
        let read = self.read(blobs.iter().map(|&blob| (blob, 0, blob.size as u32)).collect());
        self.fetched = blobs.into_iter().zip(read.unwrap_or_default()).collect();
    }

    pub fn write_blob(&mut self, blob: Blob, out: &mut dyn Write) -> io::Result<()> {
        if !self.fetched.contains_key(&blob) {
            self.fetch_ahead(blob);
        }
        let mut hasher = blake3::Hasher::new();
        while hasher.count() < blob.size {
            let length = TRANSFER_MAX.min(blob.size - hasher.count()) as u32;
            let piece = match self.fetched.get(&blob).filter(|_| hasher.count() == 0) {
                Some(whole) => whole,
                None => &self.read(vec![(blob, hasher.count(), length)])?.pop().unwrap_or_default(),
            };
            if piece.is_empty() {
                break;
            }
            hasher.update(piece);
            out.write_all(piece)?;
        }
        if Blob::from(&hasher) == blob {
            Ok(())
        } else {
            let _ = self.client.call(Request::Verify(blob));
            Err(io::Error::other(ClientError::invalid(
                "damaged_file",
                format!("the root's copy, file {:?}, is damaged", blob.id),
            )))
        }
    }

    pub fn write(&mut self, content: &Content, out: &mut dyn Write) -> io::Result<()> {
        match content {
            Content::Inline(bytes) => out.write_all(bytes),
            Content::Blob(blob) => self.write_blob(*blob, out),
        }
    }

    /// The last `most` bytes, unchecked.
    pub fn tail(&self, content: &Content, most: u32) -> io::Result<Vec<u8>> {
        let from = content.size().saturating_sub(most.into());
        match content {
            Content::Inline(bytes) => Ok(bytes[from as usize..].to_vec()),
            Content::Blob(blob) => {
                Ok(self.read(vec![(*blob, from, (blob.size - from) as u32)])?.pop().unwrap_or_default())
            }
        }
    }
}
