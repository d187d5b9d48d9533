//! Reading blobs, and noticing those that are no longer what they were.

use super::{Loan, State, Store, StoreError, disk};
use sapwood_protocol::Blob;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Below this, a copy costs no more than sharing blocks.
const REFLINK_MIN: u64 = 64 << 10;

/// A blob's file, open for reading.
struct Source {
    file: File,
    path: PathBuf,
    held: u64,
    loan: Option<Arc<Loan>>,
}

impl Source {
    fn check_loan(&self, blob: Blob) -> Result<(), StoreError> {
        let Some(loan) = &self.loan else { return Ok(()) };
        let now = self.file.metadata().map_err(StoreError::at(&self.path))?;
        if now.len() == blob.size && now.modified().is_ok_and(|time| time == loan.modified) {
            return Ok(());
        }
        Err(StoreError::Changed { path: self.path.clone() })
    }
}

impl Store {
    /// Up to `len` bytes: fewer if no more are held. They are not checked against the hash.
    pub fn read(&self, blob: Blob, offset: u64, len: usize) -> Result<Vec<u8>, StoreError> {
        if blob.size == 0 {
            return Ok(Vec::new());
        }
        let source = self.source(blob, |path| File::open(path))?;
        let mut bytes = vec![0; source.held.saturating_sub(offset).min(len as u64) as usize];
        let read = source.file.read_exact_at(&mut bytes, offset);
        source.check_loan(blob)?;
        match read {
            Ok(()) => Ok(bytes),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(self.condemn(blob, &source)),
            Err(error) => Err(StoreError::at(&source.path)(error)),
        }
    }

    /// Writes a whole blob at the file's position, checking it against its hash. A damaged blob is removed.
    pub fn copy_to(&self, blob: Blob, target: &mut File) -> Result<(), StoreError> {
        if blob.size == 0 {
            return Ok(());
        }
        let source = self.whole_source(blob)?;
        let name = PathBuf::from(format!("the copy of {}", source.path.display()));
        let empty = |target: &File| target.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
        if blob.size >= REFLINK_MIN && empty(target) && disk::reflink(&source.file, target) {
            target.seek(SeekFrom::End(0)).map_err(StoreError::at(&name))?;
            return self.check_hash(blob, &source, |_| Ok(()));
        }
        self.check_hash(blob, &source, |piece| target.write_all(piece).map_err(StoreError::at(&name)))
    }

    /// Hashes a whole blob again, and removes it if it is damaged.
    pub fn verify(&self, blob: Blob) -> Result<(), StoreError> {
        if blob.size == 0 {
            return Ok(());
        }
        self.check_hash(blob, &self.whole_source(blob)?, |_| Ok(()))
    }

    /// Whether the blob is whole and, if lent, unchanged, without reading it.
    pub(crate) fn check_present(&self, blob: Blob) -> Result<(), StoreError> {
        self.whole_source(blob).map(drop)
    }

    fn check_hash(
        &self,
        blob: Blob,
        source: &Source,
        each: impl FnMut(&[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        // One byte more, to notice a file that has grown.
        let hasher = disk::hash_through(&source.file, &source.path, blob.size.saturating_add(1), each)?;
        if Blob::from(&hasher) == blob { Ok(()) } else { Err(self.condemn(blob, source)) }
    }

    fn condemn(&self, blob: Blob, source: &Source) -> StoreError {
        if source.loan.is_some() {
            return StoreError::Changed { path: source.path.clone() };
        }
        self.remove(blob.id);
        StoreError::Damaged(blob.id)
    }

    fn whole_source(&self, blob: Blob) -> Result<Source, StoreError> {
        let source = self.source(blob, |path| disk::patiently(|| File::open(path)))?;
        source.check_loan(blob)?;
        if source.held == blob.size { Ok(source) } else { Err(StoreError::Missing(blob.id)) }
    }

    fn source(&self, blob: Blob, open: impl Fn(&Path) -> io::Result<File>) -> Result<Source, StoreError> {
        let (held, loan) = match self.index().get(&blob.id).filter(|entry| entry.size == blob.size) {
            None => return Err(StoreError::Missing(blob.id)),
            Some(entry) => match &entry.state {
                State::Lent(loan) => (blob.size, Some(loan.clone())),
                _ => (entry.held(), None),
            },
        };
        let path = loan.as_ref().map_or_else(|| self.path_of(blob), |loan| loan.path.clone());
        match open(&path) {
            Ok(file) => Ok(Source { file, path, held, loan }),
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Err(StoreError::at(&path)(error))
            }
            Err(_) if loan.is_some() => Err(StoreError::Changed { path }),
            Err(_) => {
                self.remove(blob.id);
                Err(StoreError::Missing(blob.id))
            }
        }
    }
}
