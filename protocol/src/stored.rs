//! The forms in which the journal and stored plans keep files.

use crate::codec::{record, tagged};
use crate::{Blob, Content, FileEntry};

tagged!(pub StoredContent for Content {
    0 => Inline(bytes: Vec<u8>),
    1 => Blob(blob: Blob),
});

record!(pub StoredFile for FileEntry { path: String, executable: bool, content: Option<StoredContent>, mode: Option<u32> = None, modified: Option<i64> = None });
