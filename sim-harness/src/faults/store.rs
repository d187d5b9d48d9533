//! A host's blob store: how much is held of each blob, and whether that is sound.

use sapwood_node::StoreError;
use sapwood_node::driver::Blobs;
use sapwood_protocol::Blob;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Copy, Default)]
pub struct Stored {
    pub held: u64,
    pub is_damaged: bool,
}

/// The bytes of a chunk.
#[derive(Clone, Copy, Debug, Default)]
pub struct Payload {
    pub length: u64,
    pub is_damaged: bool,
}

/// A host's blobs, for one turn of its driver.
pub struct BlobStore<'a> {
    pub blobs: &'a mut BTreeMap<Blob, Stored>,
    pub is_full: bool,
    /// What the driver has deleted in this turn.
    pub removed: Vec<Blob>,
}

impl BlobStore<'_> {
    fn check_room(&self) -> Result<(), StoreError> {
        if self.is_full { Err(StoreError::Full { path: "blobs".into() }) } else { Ok(()) }
    }
}

impl Blobs for BlobStore<'_> {
    type Bytes = Payload;

    fn length(bytes: &Payload) -> u64 {
        bytes.length
    }

    fn held(&self, blob: Blob) -> u64 {
        self.blobs.get(&blob).map_or(0, |stored| stored.held)
    }

    fn append(&mut self, blob: Blob, offset: u64, bytes: &Payload) -> Result<u64, StoreError> {
        let (held, end) = (self.held(blob), offset + bytes.length);
        if offset > held {
            return Err(StoreError::Gap { id: blob.id, offset, held });
        }
        if end <= held {
            return Ok(held);
        }
        self.check_room()?;
        let is_damaged = self.blobs.remove(&blob).is_some_and(|old| old.is_damaged) || bytes.is_damaged;
        if end == blob.size && is_damaged {
            return Err(StoreError::Damaged(blob.id));
        }
        self.blobs.insert(blob, Stored { held: end, is_damaged });
        Ok(end)
    }

    fn adopt(&mut self, staged: &[(Blob, PathBuf)]) -> Result<(), StoreError> {
        for &(blob, _) in staged {
            self.check_room()?;
            self.blobs.insert(blob, Stored { held: blob.size, is_damaged: false });
        }
        Ok(())
    }

    fn remove(&mut self, blob: Blob) {
        self.removed.extend(self.blobs.remove(&blob).map(|_| blob));
    }

    fn free_space(&self) -> u64 {
        if self.is_full { 0 } else { u64::MAX }
    }
}
