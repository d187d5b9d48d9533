//! Holds messages against a file of their bytes, one in hexadecimal to a line.

use sapwood_protocol::codec::{self, CodecError, Form};
use std::fmt::Debug;
use std::sync::Mutex;

/// A message as its tag and its body.
type Parts = (u32, Vec<u8>);

/// Checks the lines of the file that start with `name`. `UPDATE_EXPECT=1` writes them anew, which is right only
/// for a field or a message that was added.
#[track_caller]
pub fn assert_bytes<T: Form<Value = T> + Debug>(path: &str, name: &str, messages: &[T]) {
    static FILE: Mutex<()> = Mutex::new(());
    let _turn = FILE.lock();
    let hex =
        |message| codec::to_bytes::<T>(message).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let written: Vec<String> = messages.iter().map(|message| format!("{name} {}", hex(message))).collect();
    let file = std::fs::read_to_string(path).unwrap();
    let (kept, mut lines): (Vec<&str>, Vec<&str>) =
        file.lines().partition(|line| line.split(' ').next() == Some(name));
    if std::env::var_os("UPDATE_EXPECT").is_some() {
        lines.extend(written.iter().map(String::as_str));
        lines.sort_by_key(|line| line.split(' ').next());
        std::fs::write(path, lines.join("\n") + "\n").unwrap();
    } else {
        assert!(kept == written, "the bytes are now:\n{}", written.join("\n"));
    }
    for message in messages {
        assert_reads_as(&codec::to_bytes::<T>(message), message);
    }
}

/// Each message is read with a field appended, and is unknown under another tag.
#[track_caller]
pub fn assert_can_grow<T: Form<Value = T> + Debug>(messages: &[T]) {
    for message in messages {
        let (tag, mut body) = codec::from_bytes::<Parts>(&codec::to_bytes::<T>(message)).unwrap();
        body.extend(b"more");
        assert_reads_as(&codec::to_bytes::<Parts>(&(tag, body.clone())), message);
        assert!(matches!(
            codec::from_bytes::<T>(&codec::to_bytes::<Parts>(&(900, body))),
            Err(CodecError::Unknown(900))
        ));
    }
}

#[track_caller]
pub fn assert_reads_as<T: Form<Value = T> + Debug>(bytes: &[u8], message: &T) {
    assert_eq!(format!("{:?}", codec::from_bytes::<T>(bytes).unwrap()), format!("{message:?}"));
}
