//! Where a form takes its bytes from.

use super::error::CodecError;
use bincode::config::standard;
use bincode::error::DecodeError;
use std::io::{self, Read};

/// Reads a slice or a stream, never beyond the body that it is in.
pub struct Reader<'a> {
    slice: &'a [u8],
    stream: Option<&'a mut dyn Read>,
    /// Bytes up to the end of the innermost body.
    left: usize,
    /// How many bytes have been passed over as unknown.
    passed: usize,
}

impl<'a> Reader<'a> {
    pub fn of_slice(slice: &'a [u8]) -> Reader<'a> {
        Reader { slice, stream: None, left: slice.len(), passed: 0 }
    }

    /// Takes at most `limit` bytes, in small reads.
    pub fn of_stream(stream: &'a mut dyn Read, limit: usize) -> Reader<'a> {
        Reader { slice: &[], stream: Some(stream), left: limit, passed: 0 }
    }

    /// Whether the innermost body, or else the slice, has been read to its end.
    #[inline]
    pub fn at_end(&self) -> bool {
        self.left == 0
    }

    #[inline]
    pub fn number<T: bincode::Decode<()>>(&mut self) -> Result<T, CodecError> {
        if self.stream.is_some() {
            return bincode::decode_from_reader(self, standard()).map_err(unreadable);
        }
        // From a slice, bincode looks ahead and does not copy byte by byte.
        let (number, used) = bincode::decode_from_slice(self.slice, standard()).map_err(unreadable)?;
        if used > self.left {
            return Err(cut_short());
        }
        self.advance(used);
        Ok(number)
    }

    /// A count of bytes, or of things that take a byte at least.
    #[inline]
    pub fn length(&mut self) -> Result<usize, CodecError> {
        let length = self.number()?;
        if length > self.left { Err(cut_short()) } else { Ok(length) }
    }

    /// What [`Writer::bytes`](super::Writer::bytes) wrote.
    #[inline]
    pub fn bytes(&mut self) -> Result<Vec<u8>, CodecError> {
        let length = self.length()?;
        if self.stream.is_none() {
            return Ok(self.advance(length).to_vec());
        }
        // Zeroed pages take no memory until the bytes have really come.
        let mut bytes = vec![0; length];
        bincode::de::read::Reader::read(self, &mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    /// Reads a body with `fields`, and passes over whatever that leaves of it.
    #[inline]
    pub fn body<T>(
        &mut self,
        fields: impl FnOnce(&mut Self) -> Result<T, CodecError>,
    ) -> Result<T, CodecError> {
        let length = self.length()?;
        let after = std::mem::replace(&mut self.left, length) - length;
        let value = fields(self).map_err(within_known)?;
        if self.left > 0 {
            self.pass_over()?;
        }
        self.left = after;
        Ok(value)
    }

    /// The value, and its bytes if a part of them was unknown. A stream keeps none.
    #[inline]
    pub fn keeping<T>(
        &mut self,
        take: impl FnOnce(&mut Self) -> Result<T, CodecError>,
    ) -> Result<(T, Option<&'a [u8]>), CodecError> {
        let (start, passed) = (self.slice, self.passed);
        let value = take(self)?;
        let unknown = self.passed > passed && self.stream.is_none();
        Ok((value, unknown.then(|| &start[..start.len() - self.slice.len()])))
    }

    /// Passes over the rest of the innermost body, and returns it. A stream returns none.
    pub fn pass_over(&mut self) -> Result<&'a [u8], CodecError> {
        let length = self.left;
        self.passed += length;
        let Some(stream) = &mut self.stream else { return Ok(self.advance(length)) };
        self.left = 0;
        let copied = io::copy(&mut stream.take(length as u64), &mut io::sink());
        if copied.map_err(CodecError::malformed)? < length as u64 { Err(cut_short()) } else { Ok(&[]) }
    }

    /// Passes over the body of a record whose tag is unknown.
    pub fn unknown(&mut self, tag: u32) -> CodecError {
        self.passed += 1; // even if the body is empty
        self.body(|_| Ok(())).err().unwrap_or(CodecError::Unknown(tag))
    }

    /// `count` must be within `left`.
    #[inline]
    fn advance(&mut self, count: usize) -> &'a [u8] {
        let (taken, rest) = self.slice.split_at(count);
        self.slice = rest;
        self.left -= count;
        taken
    }
}

#[cold]
fn cut_short() -> CodecError {
    CodecError::malformed("it ends too soon")
}

#[cold]
pub(super) fn unreadable(error: DecodeError) -> CodecError {
    match error {
        DecodeError::UnexpectedEnd { .. } => cut_short(),
        DecodeError::Io { inner, .. } if inner.kind() == io::ErrorKind::UnexpectedEof => cut_short(),
        DecodeError::Io { inner, .. } => CodecError::malformed(inner),
        other => CodecError::malformed(other),
    }
}

/// A known record must not be dropped in silence because a part of it is unknown.
#[cold]
fn within_known(error: CodecError) -> CodecError {
    match error {
        CodecError::Unknown(_) => CodecError::malformed(error),
        other => other,
    }
}

impl bincode::de::read::Reader for Reader<'_> {
    #[inline]
    fn read(&mut self, bytes: &mut [u8]) -> Result<(), DecodeError> {
        let additional = bytes.len();
        if additional > self.left {
            return Err(DecodeError::UnexpectedEnd { additional });
        }
        match &mut self.stream {
            None => bytes.copy_from_slice(self.advance(additional)),
            Some(stream) => {
                stream.read_exact(bytes).map_err(|inner| DecodeError::Io { inner, additional })?;
                self.left -= additional;
            }
        }
        Ok(())
    }
}
