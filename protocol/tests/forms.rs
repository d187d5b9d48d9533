//! Forms of two ages read each other's bytes, from memory and from streams.

use sapwood_protocol::codec::{self, CodecError, Form, Plain, Records, record, tagged};

#[derive(Clone, Debug, Default, PartialEq)]
struct File {
    path: String,
    mode: u32,
}

#[derive(Debug, PartialEq)]
enum Old {
    Files(Vec<File>, u64),
    Stop,
}

#[derive(Debug, PartialEq)]
enum New {
    Files(Vec<File>, u64),
    Stop { hard: bool },
    Pause(String),
}

#[derive(Debug, PartialEq)]
enum Carried {
    Stop,
    Other(u32, Vec<u8>),
}

record!(OldFile for File { path: String, ..File::default() });
record!(NewFile for File { path: String, mode: u32 = 0o644 });
record!(StrictFile for File { path: String, mode: u32 });
tagged!(impl Old { 0 => Files(files: Vec<OldFile>, total: u64), 1 => Stop });
tagged!(impl New {
    0 => Files(files: Vec<NewFile>, total: u64),
    1 => Stop { hard: bool = true },
    2 => Pause(why: String),
});
tagged!(impl Carried { 1 => Stop, _ => Other });

/// Lengths of one, three and five bytes.
fn files(mode: u32) -> Vec<File> {
    [1, 249, 250, 251, 70_000].map(|length| File { path: "x".repeat(length), mode }).into()
}

/// Writes as `W` and reads as `R`, both ways.
fn pass<W: Form, R: Form<Value: PartialEq>>(value: &W::Value) -> R::Value {
    let (bytes, mut streamed) = (codec::to_bytes::<W>(value), Vec::new());
    codec::write::<W>(value, &mut streamed).unwrap();
    assert!(bytes == streamed && bytes.len() == codec::size::<W>(value));
    let read = codec::from_bytes::<R>(&bytes).unwrap();
    assert!(read == codec::read::<R>(&mut &bytes[..]).unwrap());
    read
}

#[test]
fn an_old_reader_passes_over_new_records_and_fields() {
    let sent = vec![New::Pause("why".into()), New::Files(files(7), 9), New::Stop { hard: false }];
    assert!(pass::<Records<New>, Records<Old>>(&sent) == [Old::Files(files(0), 9), Old::Stop]);
}

#[test]
fn a_new_reader_gives_later_fields_their_defaults() {
    let read = pass::<Records<Old>, Records<New>>(&vec![Old::Files(files(0), 9), Old::Stop]);
    assert!(read == [New::Files(files(0o644), 9), New::Stop { hard: true }]);
}

#[test]
fn a_missing_original_field_is_an_error() {
    let bytes = codec::to_bytes::<(OldFile, u32)>(&(File::default(), 5));
    assert!(matches!(codec::from_bytes::<(StrictFile, u32)>(&bytes), Err(CodecError::Malformed(_))));
}

#[test]
fn an_unknown_part_of_a_known_record_is_an_error() {
    enum Outer<T> {
        Holds(T),
    }
    tagged!(NewOuter for Outer<New> { 0 => Holds(inner: New) });
    tagged!(OldOuter for Outer<Old> { 0 => Holds(inner: Old) });
    let bytes = codec::to_bytes::<Records<NewOuter>>(&vec![Outer::Holds(New::Pause("why".into()))]);
    assert!(matches!(codec::from_bytes::<Records<OldOuter>>(&bytes), Err(CodecError::Malformed(_))));
}

#[test]
fn an_unknown_record_can_be_carried_on() {
    let carried = pass::<New, Carried>(&New::Pause("why".into()));
    assert_eq!(pass::<Carried, New>(&carried), New::Pause("why".into()));
}

#[test]
fn bytes_that_are_cut_short_are_refused() {
    let bytes = codec::to_bytes::<New>(&New::Files(files(7)[..4].into(), 9));
    for mut cut in (0..bytes.len()).map(|end| &bytes[..end]) {
        assert!(codec::from_bytes::<Old>(cut).is_err() && codec::read::<Old>(&mut cut).is_err());
    }
}

#[test]
fn a_full_stream_is_an_error() {
    assert!(codec::write::<Vec<NewFile>>(&files(1), &mut &mut [0; 100][..]).is_err());
}

#[test]
fn fields_are_bincode() {
    type Fields = (Vec<String>, Option<i64>, std::time::Duration, Vec<u8>);
    let value: Fields = (vec!["a".into()], Some(-300), std::time::Duration::from_millis(1500), vec![255]);
    assert_eq!(pass::<Fields, Plain<Fields>>(&value), value);
}
