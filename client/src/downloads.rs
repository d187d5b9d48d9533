//! Files from the root, many small ones to a request and large ones in pieces.

use crate::api::{PAGE_MAX, Reply, Request, TRANSFER_MAX};
use crate::client::{Client, ClientError, ask};
use rustc_hash::FxHashMap;
use sapwood_plan::{Plan, stored};
use sapwood_protocol::{Blob, Content, JobId};
use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;

impl Client {
    /// With all that has been appended so far.
    pub fn plan(&self, job: JobId) -> Result<Arc<Plan>, ClientError> {
        let blob = ask!(self, Request::Submission(job), Reply::Submission(blob) => blob)?;
        let blob = blob.ok_or_else(|| {
            ClientError::invalid("job_of_run", format!("job {job} belongs to `run`, which lands its outputs"))
        })?;
        let read = |description: &Content| {
            let mut bytes = Vec::new();
            let written = Downloads::new(self).write(description, &mut bytes);
            let read = written.and_then(|()| stored::read(&mut &bytes[..]).map_err(io::Error::other));
            read.map(|(plan, _)| plan).map_err(|cause| {
                ClientError::unable("damaged_file", format!("the description of job {job}: {cause}"))
            })
        };
        let mut plan = read(&Content::Blob(blob))?;
        loop {
            let page =
                ask!(self, Request::Additions { job, from: plan.len() }, Reply::Additions(page) => page)?;
            let before = plan.len();
            page.iter().try_for_each(|description| read(description).map(|part| plan.append(part)))?;
            if plan.len() == before {
                return Ok(Arc::new(plan));
            }
        }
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
