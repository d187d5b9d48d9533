//! Bare bincode, which cannot change: for what version 1 stored, and for hashes.

use super::error::{CodecError, FRAME_MAX, RECORD_MAX};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::Read;

/// Appends the value to `out`.
pub fn encode_into<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, out, bincode::config::standard())
        .expect("our own types encode, and a Vec takes any write");
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::new();
    encode_into(value, &mut out);
    out
}

/// Reads one frame's value, which must fill the frame.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    if bytes.len() > FRAME_MAX {
        return Err(CodecError::Oversized(bytes.len()));
    }
    // The limit counts an integer as 8 bytes, however short it was sent.
    decode_within::<T, { FRAME_MAX * 8 }>(bytes)
}

/// Reads a stored value, which may be larger than a frame.
pub fn decode_record<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    decode_within::<T, RECORD_MAX>(bytes)
}

/// Reads a stored value without holding all its bytes. What follows the value is left unread.
pub fn read_record<T: DeserializeOwned>(source: &mut impl Read) -> Result<T, CodecError> {
    bincode::serde::decode_from_std_read(source, bincode::config::standard().with_limit::<RECORD_MAX>())
        .map_err(|error| CodecError::Malformed(error.to_string()))
}

fn decode_within<T: DeserializeOwned, const LIMIT: usize>(bytes: &[u8]) -> Result<T, CodecError> {
    match bincode::serde::decode_from_slice(bytes, bincode::config::standard().with_limit::<LIMIT>()) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok((_, used)) => Err(CodecError::Malformed(format!("{} bytes left over", bytes.len() - used))),
        Err(error) => Err(CodecError::Malformed(error.to_string())),
    }
}
