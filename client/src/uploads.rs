//! Handing jobs and their files to the root, many small files to a request and large ones in pieces.

use crate::api::{PAGE_MAX, Reply, Request, TRANSFER_MAX};
use crate::client::{Client, ClientError, ask};
use rustc_hash::FxHashSet;
use sapwood_plan::{LocalFile, Plan, stored};
use sapwood_protocol::{Blob, Content, JobId, TaskIndex};
use std::fs::File;
use std::io::{self, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// A root that restarts drops what no job refers to yet, so an upload may have to be made good.
const UPLOAD_ROUNDS: usize = 20;

/// The description of an addition travels in its request, and is kept in the journal, up to this size.
const DESCRIPTION_INLINE_MAX: usize = 256 << 10;

/// Where the bytes of one of a job's files are.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Input(&'a LocalFile),
    Bytes(&'a [u8]),
    /// Only at the root, such as an earlier task's output.
    Root,
    /// The job's description waits in a file, so that a long list of items is in memory once.
    Description(&'a File),
}

impl Source<'_> {
    fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>, ClientError> {
        let mut bytes = vec![0; length as usize];
        match self {
            Source::Bytes(all) => {
                bytes.copy_from_slice(all.get(offset as usize..(offset + length) as usize).ok_or_else(gone)?)
            }
            Source::Root => return Err(gone()),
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

fn gone() -> ClientError {
    ClientError::invalid("missing_input", "the root no longer has one of the job's files")
}

fn hashed<'a>(files: &'a [LocalFile], advance: &dyn Fn(u64)) -> Result<Vec<(Blob, Source<'a>)>, ClientError> {
    let hash = |file: &'a LocalFile| {
        file.hash().inspect(|blob| advance(blob.size)).map(|blob| (blob, Source::Input(file)))
    };
    files
        .iter()
        .map(hash)
        .collect::<Result<_, _>>()
        .map_err(|error| ClientError::invalid("unreadable_file", error))
}

fn blobs_of(files: &[(Blob, Source)]) -> Vec<Blob> {
    files.iter().map(|file| file.0).collect()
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
        self.begin(plan, files, advance, |submission, token| Request::Submit { submission, token })
    }

    /// The same for a job that takes more tasks until it is closed. Its plan may be [`Plan::empty`].
    pub fn open(
        &self,
        plan: Arc<Plan>,
        files: &[LocalFile],
        advance: &dyn Fn(u64),
    ) -> Result<JobId, ClientError> {
        self.begin(plan, files, advance, |submission, token| Request::Open { submission, token })
    }

    fn begin(
        &self,
        plan: Arc<Plan>,
        files: &[LocalFile],
        advance: &dyn Fn(u64),
        request: fn(Blob, u64) -> Request,
    ) -> Result<JobId, ClientError> {
        let mut sources = hashed(files, advance)?;
        let (submission, described) = describe(&plan, &blobs_of(&sources)).map_err(undescribed)?;
        drop(plan);
        sources.push((submission, Source::Description(&described)));
        self.hand_in(sources, advance, request(submission, rand::random()), true)
    }

    /// Adds the plan's tasks to an open job, once, and returns the job's numbers for them.
    pub fn append(
        &self,
        job: JobId,
        plan: &Plan,
        files: &[LocalFile],
        advance: &dyn Fn(u64),
    ) -> Result<Range<TaskIndex>, ClientError> {
        self.append_from(job, plan, hashed(files, advance)?, advance)
    }

    /// The same, for files whose hashes are known. Where the root has them all, it takes one round trip.
    pub fn append_from(
        &self,
        job: JobId,
        plan: &Plan,
        files: Vec<(Blob, Source)>,
        advance: &dyn Fn(u64),
    ) -> Result<Range<TaskIndex>, ClientError> {
        let (mut bytes, mut sources) = (Vec::new(), files);
        stored::write(plan, &blobs_of(&sources), &mut bytes).map_err(undescribed)?;
        let is_large = bytes.len() > DESCRIPTION_INLINE_MAX;
        let description = match is_large {
            true => Content::Blob(Blob::from(&*blake3::Hasher::new().update(&bytes))),
            false => Content::Inline(std::mem::take(&mut bytes)),
        };
        sources.extend(description.blob().map(|blob| (blob, Source::Bytes(&bytes))));
        let first = self.hand_in(
            sources,
            advance,
            Request::Append { job, description, token: rand::random() },
            is_large,
        )?;
        Ok(first..first.saturating_add(plan.len()))
    }

    /// The job takes no more tasks, and ends with those that it has.
    pub fn close(&self, job: JobId) -> Result<(), ClientError> {
        ask!(self, Request::Close(job), Reply::Done => ())
    }

    /// Makes the request, sending the files that the root lacks, and returns the number that it answers with.
    fn hand_in(
        &self,
        mut sources: Vec<(Blob, Source)>,
        advance: &dyn Fn(u64),
        request: Request,
        sends_first: bool,
    ) -> Result<u32, ClientError> {
        let mut seen = FxHashSet::default();
        sources.retain(|(blob, _)| seen.insert(*blob));
        for round in 0..UPLOAD_ROUNDS {
            if sends_first || round > 0 {
                sources.chunks(PAGE_MAX as usize).try_for_each(|page| self.upload(page, advance))?;
            }
            if let Reply::Job(number) | Reply::Count(number) = self.call(request.clone())? {
                return Ok(number);
            }
        }
        Err(ClientError::unable("root_storage", "the root keeps losing the job's files"))
    }

    /// Sends what the root lacks of these. It keeps them only if a job comes to refer to them.
    pub fn upload(&self, sources: &[(Blob, Source)], advance: &dyn Fn(u64)) -> Result<(), ClientError> {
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
