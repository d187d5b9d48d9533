//! Reads SQLite's write-ahead log before SQLite does, which would drop all from the first bad frame in silence.
//!
//! The log is a header and then frames, each a page with a checksum that runs on from the frame before. A frame
//! with another salt than the header's is left over from before the log was last restarted.

use super::PAGE_BYTES;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;

const HEADER: usize = 32;
const FRAME_HEADER: usize = 24;
const FRAME: usize = FRAME_HEADER + PAGE_BYTES as usize;
const BIG_ENDIAN_MAGIC: [u8; 4] = [0x37, 0x7f, 0x06, 0x83];

/// Where SQLite will stop reading, although the log does not end there.
#[derive(Debug, PartialEq)]
pub struct Break {
    pub offset: u64,
    /// Those that end in the bad frame or after it.
    pub commits_beyond: u64,
}

impl Break {
    /// A power cut can tear the last commit anywhere, so that one alone is no more than a tail.
    pub fn is_tail(&self) -> bool {
        self.commits_beyond <= 1
    }
}

type Sum = [u32; 2];

fn stored_sum(bytes: &[u8]) -> Sum {
    let (words, _) = bytes.as_chunks();
    [u32::from_be_bytes(words[0]), u32::from_be_bytes(words[1])]
}

fn add(sum: Sum, bytes: &[u8], is_big_endian: bool) -> Sum {
    let word = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
    bytes.as_chunks::<4>().0.chunks_exact(2).fold(sum, |[first, second], pair| {
        let first = first.wrapping_add(word(pair[0])).wrapping_add(second);
        [first, second.wrapping_add(word(pair[1])).wrapping_add(first)]
    })
}

pub fn first_break(path: &Path) -> io::Result<Option<Break>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => BufReader::with_capacity(64 * FRAME, file?),
    };
    let mut next = |size: usize| {
        let mut bytes = Vec::with_capacity(size);
        file.by_ref().take(size as u64).read_to_end(&mut bytes).map(|_| bytes)
    };
    let header = next(HEADER)?;
    if header.len() < HEADER {
        return Ok((!header.is_empty()).then_some(Break { offset: 0, commits_beyond: 0 }));
    }
    let is_big_endian = header[..4] == BIG_ENDIAN_MAGIC;
    let mut sum = stored_sum(&header[24..]);
    let is_header_good = sum != [0; 2] && add([0; 2], &header[..24], is_big_endian) == sum;
    let mut salt = is_header_good.then(|| header[16..24].to_vec());
    // With whether the bad frame may be a mere leftover.
    let mut first_bad = (!is_header_good).then_some((0, false));
    let mut commits_beyond = 0;
    for offset in (HEADER as u64..).step_by(FRAME) {
        let frame = next(FRAME)?;
        if frame.len() < FRAME {
            // The size limit cuts a restarted log in the middle of a leftover.
            first_bad = first_bad.or((!frame.is_empty()).then_some((offset, false)));
            break;
        }
        let (is_blank, stored) = (frame[..4] == [0; 4], stored_sum(&frame[16..]));
        let computed = add(add(sum, &frame[..8], is_big_endian), &frame[FRAME_HEADER..], is_big_endian);
        let is_sound = !is_blank && computed == stored;
        if is_sound && salt.is_none() {
            salt = Some(frame[8..16].to_vec());
        }
        let is_current = salt.as_deref() == Some(&frame[8..16]);
        if !(is_sound && is_current) {
            first_bad.get_or_insert((offset, !is_blank && !is_current));
        }
        commits_beyond += u64::from(first_bad.is_some() && is_current && frame[4..8] != [0; 4]);
        sum = stored;
    }
    let is_news = |&(_, is_leftover): &(u64, bool)| !is_leftover || commits_beyond > 0;
    Ok(first_bad.filter(is_news).map(|(offset, _)| Break { offset, commits_beyond }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::FileExt;

    #[test]
    fn leftovers_are_no_break_and_every_byte_before_them_counts() {
        let folder = tempfile::tempdir().unwrap();
        let db = super::super::open(&folder.path().join("db"), false).unwrap();
        let commit = |times| {
            (0..times).for_each(|_| db.execute_batch("UPDATE tally SET commits = commits + 1").unwrap())
        };
        commit(20);
        db.query_row("PRAGMA wal_checkpoint(RESTART)", [], |_| Ok(())).unwrap();
        commit(5);
        let path = folder.path().join("db-wal");
        let (good, file) = (std::fs::read(&path).unwrap(), File::options().write(true).open(&path).unwrap());
        assert_eq!((good.len(), first_break(&path).unwrap()), (HEADER + 20 * FRAME, None));
        for at in (0..HEADER + FRAME_HEADER).chain((HEADER + FRAME..HEADER + 3 * FRAME).step_by(509)) {
            file.write_all_at(&[!good[at]], at as u64).unwrap();
            let found = first_break(&path).unwrap().unwrap();
            let frame_start = at.checked_sub(HEADER).map_or(0, |into| at - into % FRAME);
            assert_eq!((found.offset, found.is_tail()), (frame_start as u64, false), "byte {at}");
            file.write_all_at(&good[at..=at], at as u64).unwrap();
        }
    }
}
