//! The bytes that pass between a node and a process that answers calls. Numbers are 4 bytes, lowest first.
//!
//! Down goes a batch: its length, then for each call the number of its files, the length of its request, the
//! hash of each file, and the request. A batch of length 0 is a recall: the process is to begin no more of the
//! batch before it.
//!
//! Up goes a [`Reply`]: a byte for its kind, a length, and that many bytes.

use sapwood_protocol::{Blob, Content, FileEntry, INLINE_MAX, TaskSpec, is_safe_path};

/// Inputs in this folder are one call's. All others are there from the start of its process.
const CALL_INPUTS: &str = ".sapwood/call/";
const REPLY_MAX: usize = 1 << 20;
pub const RECALL: [u8; 4] = [0; 4];

pub enum Reply<'a> {
    /// It has started, so calls are timed from now.
    Ready,
    Printed(&'a [u8]),
    /// It has dropped what was left of its batch.
    Recalled,
    /// The end of the oldest call.
    Answer {
        value: Value<'a>,
        raised: bool,
        failed: bool,
    },
}

pub enum Value<'a> {
    Inline(&'a [u8]),
    /// In the process's folder.
    File(&'a str),
}

pub struct Garbled;

pub fn is_of_call(input: &FileEntry) -> bool {
    input.path.starts_with(CALL_INPUTS)
}

pub fn files_of_call(spec: &TaskSpec) -> impl Iterator<Item = Blob> + Clone {
    spec.inputs.iter().filter(|input| is_of_call(input)).filter_map(|input| input.content.as_ref()?.blob())
}

pub fn write_batch<'a>(calls: impl Iterator<Item = &'a TaskSpec>, out: &mut Vec<u8>) {
    let number = |number: usize| (number as u32).to_le_bytes();
    let start = out.len();
    out.extend(number(0));
    for spec in calls {
        let request = if let Some(Content::Inline(request)) = &spec.stdin { &request[..] } else { &[] };
        out.extend(number(files_of_call(spec).count()));
        out.extend(number(request.len()));
        files_of_call(spec).for_each(|blob| out.extend(blob.id.0));
        out.extend_from_slice(request);
    }
    let length = number(out.len() - start - 4);
    out[start..start + 4].copy_from_slice(&length);
}

/// Takes the first reply off `bytes`, if all of it is there.
pub fn read_reply<'a>(bytes: &mut &'a [u8]) -> Result<Option<Reply<'a>>, Garbled> {
    let Some((&[kind, length @ ..], rest)) = bytes.split_first_chunk::<5>() else { return Ok(None) };
    let length = u32::from_le_bytes(length) as usize;
    if length > REPLY_MAX {
        return Err(Garbled);
    }
    let Some((body, rest)) = rest.split_at_checked(length) else { return Ok(None) };
    *bytes = rest;
    Ok(Some(match kind {
        1 => Reply::Ready,
        2 => Reply::Printed(body),
        3 => Reply::Recalled,
        8..16 => {
            let value = match kind & 4 {
                0 if length <= INLINE_MAX => Value::Inline(body),
                0 => return Err(Garbled),
                _ => Value::File(str::from_utf8(body).ok().filter(|path| is_safe_path(path)).ok_or(Garbled)?),
            };
            Reply::Answer { value, raised: kind & 1 != 0, failed: kind & 2 != 0 }
        }
        _ => return Err(Garbled),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_taken_once_it_is_whole_and_a_bad_one_is_refused() {
        let frame = |kind: u8, body: &[u8]| [&[kind][..], &(body.len() as u32).to_le_bytes(), body].concat();
        let answer = frame(9, b"why");
        assert!((0..answer.len()).all(|end| matches!(read_reply(&mut &answer[..end]), Ok(None))));
        let read = read_reply(&mut &answer[..]).ok().flatten();
        assert!(matches!(
            read,
            Some(Reply::Answer { value: Value::Inline(b"why"), raised: true, failed: false })
        ));
        for bad in
            [frame(4, b""), frame(8, &[0; INLINE_MAX + 1]), frame(12, b"../x"), b"hello, world".to_vec()]
        {
            assert!(read_reply(&mut &bad[..]).is_err());
        }
    }
}
