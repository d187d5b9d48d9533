//! Looks at what SQLite has left unread of its write-ahead log: it drops all from the first bad frame in silence.
//!
//! The log is a header and then frames, each a page. A frame with another salt than the header's is left over
//! from before the log was last restarted.

use super::schema::PAGE_BYTES;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

const HEADER: u64 = 32;
const FRAME: u64 = 24 + PAGE_BYTES;
const BIG_ENDIAN_MAGIC: [u8; 4] = [0x37, 0x7f, 0x06, 0x83];

/// Where SQLite has stopped reading, although the log does not end there.
#[derive(Debug, PartialEq)]
pub struct Break {
    pub offset: u64,
    pub commits_beyond: u64,
}

impl Break {
    /// A power cut can tear the last commit anywhere, so that one alone is no more than a tail.
    pub fn is_tail(&self) -> bool {
        self.commits_beyond <= 1
    }
}

/// How many frames SQLite accepts.
pub fn frames_read(db: &rusqlite::Connection) -> rusqlite::Result<u64> {
    db.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| Ok(row.get::<_, i64>(1)?.max(0) as u64))
}

/// `None` if the header fails its checksum.
fn salt(header: &[u8; HEADER as usize]) -> Option<&[u8]> {
    let (words, _) = header.as_chunks::<4>();
    let word = if words[0] == BIG_ENDIAN_MAGIC { u32::from_be_bytes } else { u32::from_le_bytes };
    let sum = words[..6].chunks(2).fold([0u32; 2], |[first, second], pair| {
        let first = first.wrapping_add(word(pair[0])).wrapping_add(second);
        [first, second.wrapping_add(word(pair[1])).wrapping_add(first)]
    });
    (sum != [0; 2] && sum.map(u32::to_be_bytes) == words[6..]).then_some(&header[16..24])
}

pub fn break_after(path: &Path, frames_read: u64) -> io::Result<Option<Break>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let (size, mut header) = (file.metadata()?.len(), [0; HEADER as usize]);
    if size < HEADER {
        return Ok((size > 0).then_some(Break { offset: 0, commits_beyond: 0 }));
    }
    file.read_exact_at(&mut header, 0)?;
    let (salt, end) = (salt(&header), HEADER + frames_read * FRAME);
    let (mut commits_beyond, mut is_leftover) = (0, false);
    for offset in (end..=size.saturating_sub(FRAME)).step_by(FRAME as usize) {
        // Its page's number, a size if it ends a commit, and its salt.
        let mut frame = [0; 16];
        file.read_exact_at(&mut frame, offset)?;
        let is_current = salt.is_none_or(|salt| *salt == frame[8..]);
        is_leftover |= offset == end && !is_current && frame[..4] != [0; 4];
        commits_beyond += u64::from(is_current && frame[4..8] != [0; 4]);
    }
    let is_broken = commits_beyond > 0 || size > end && !is_leftover;
    Ok(is_broken.then_some(Break { offset: if salt.is_some() { end } else { 0 }, commits_beyond }))
}

#[cfg(test)]
mod tests {
    use super::super::schema;
    use super::*;

    #[test]
    fn leftovers_are_no_break_and_every_byte_before_them_counts() {
        let folder = tempfile::tempdir().unwrap();
        let [main, log] = ["db", "db-wal"].map(|name| folder.path().join(name));
        File::create(&main).unwrap();
        let db = schema::look_at(&main).unwrap();
        db.execute_batch("PRAGMA synchronous = OFF").unwrap();
        schema::create(&db, "WAL").and_then(|()| schema::checkpoint(&db)).unwrap();
        let commit = |times| {
            (0..times).for_each(|_| db.execute_batch("UPDATE tally SET commits = commits + 1").unwrap())
        };
        commit(20);
        db.query_row("PRAGMA wal_checkpoint(RESTART)", [], |_| Ok(())).unwrap();
        commit(5);
        drop(db);
        let look = || break_after(&log, frames_read(&schema::look_at(&main).unwrap()).unwrap()).unwrap();
        let (good, file) = (std::fs::read(&log).unwrap(), File::options().write(true).open(&log).unwrap());
        let before = std::fs::read(&main).unwrap();
        assert_eq!((good.len() as u64, look()), (HEADER + 20 * FRAME, None));
        assert!(std::fs::read(&main).unwrap() == before, "looking moves nothing out of the log");
        for at in (0..HEADER + 24).chain((HEADER + FRAME..HEADER + 3 * FRAME).step_by(509)) {
            let byte = good[at as usize];
            file.write_all_at(&[!byte], at).unwrap();
            let found = look().unwrap();
            let frame_start = at.checked_sub(HEADER).map_or(0, |into| at - into % FRAME);
            assert_eq!((found.offset, found.is_tail()), (frame_start, false), "byte {at}");
            file.write_all_at(&[byte], at).unwrap();
        }
    }
}
