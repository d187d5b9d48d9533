//! Holds messages against a file of their bytes, one in hexadecimal to a line.

use sapwood_protocol::codec::{self, CodecError, Form};
use std::fmt::Debug;

/// A message as its tag and its body.
type Parts = (u32, Vec<u8>);

/// Checks the lines that start with `name`.
#[track_caller]
pub fn assert_bytes<T: Form<Value = T> + Debug>(file: &str, name: &str, messages: &[T]) {
    let hex =
        |message| codec::to_bytes::<T>(message).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let written: Vec<String> = messages.iter().map(|message| format!("{name} {}", hex(message))).collect();
    let kept: Vec<&str> = file.lines().filter(|line| line.split(' ').next() == Some(name)).collect();
    assert!(kept == written, "the bytes are now:\n{}", written.join("\n"));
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
