//! Messages survive the codec, and no bytes make it panic or take memory that they only claim.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sapwood_protocol::codec::{self, CodecError, FRAME_MAX, Records};
use sapwood_protocol::*;
use std::sync::Arc;
use std::time::Duration;

fn blob() -> impl Strategy<Value = Blob> {
    any::<([u8; 32], u64)>().prop_map(|(id, size)| Blob { id: BlobId(id), size })
}

fn attempt() -> impl Strategy<Value = AttemptId> {
    any::<(u32, u32, u32, u64)>().prop_map(|(job, task, epoch, serial)| AttemptId {
        job,
        task,
        epoch,
        serial,
    })
}

fn content() -> impl Strategy<Value = Content> {
    prop_oneof![vec(any::<u8>(), 0..300).prop_map(Content::Inline), blob().prop_map(Content::Blob)]
}

fn files() -> impl Strategy<Value = Vec<FileEntry>> {
    let parts = (any::<String>(), any::<bool>(), proptest::option::of(content()));
    vec(
        parts.prop_map(|(path, executable, content)| FileEntry {
            path,
            executable,
            content,
            ..FileEntry::default()
        }),
        0..3,
    )
}

fn up() -> impl Strategy<Value = Up> {
    let end = prop_oneof![any::<i32>().prop_map(End::Exited), any::<String>().prop_map(End::NodeFault)];
    let finished = (attempt(), end, content(), files(), any::<Duration>());
    prop_oneof![
        finished.prop_map(|(id, end, stdout, outputs, elapsed)| {
            let outcome = Outcome { stdout, outputs, elapsed, ..Outcome::of(end) };
            Up::Finished(Arc::new(Finished { id, worker: Worker::default(), outcome }))
        }),
        any::<(u64, i64)>().prop_map(|(total, idle)| Up::Request(Request {
            total,
            idle,
            ..Request::default()
        })),
        (blob(), any::<u64>(), any::<bool>()).prop_map(|(blob, held, damaged)| Up::Lacks {
            blob,
            held,
            damaged
        }),
        any::<(String, Vec<String>)>().prop_map(|(name, tags)| {
            let slots = "cpu=2,gpu=1,mem=1GB".parse().unwrap();
            Up::Member(Arc::new(Member { name, tags, slots, ..Member::default() }))
        }),
        attempt().prop_map(Up::Lost),
    ]
}

fn down() -> impl Strategy<Value = Down> {
    let task = (attempt(), vec(any::<String>(), 0..4), files(), any::<Option<Duration>>(), any::<Duration>());
    prop_oneof![
        task.prop_map(|(id, argv, inputs, timeout, held)| {
            let spec = Arc::new(TaskSpec { argv, inputs, timeout, ..TaskSpec::default() });
            Down::Task { task: Arc::new(Task { id, spec, ..Task::default() }), held }
        }),
        any::<Vec<u64>>()
            .prop_map(|revoked| Down::Context(Arc::new(Context { revoked, ..Context::default() }))),
        attempt().prop_map(Down::Release),
        blob().prop_map(Down::Verify),
    ]
}

fn messages() -> impl Strategy<Value = (Vec<Up>, Vec<Down>)> {
    (vec(up(), 0..3), vec(down(), 0..3))
}

type Lists = (Records<Up>, Records<Down>);

fn encode(lists: &(Vec<Up>, Vec<Down>)) -> Vec<u8> {
    codec::to_bytes::<Lists>(lists)
}

fn decode(bytes: &[u8]) -> Result<(Vec<Up>, Vec<Down>), CodecError> {
    codec::from_bytes::<Lists>(bytes)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn messages_come_back_as_they_were(sent in messages()) {
        prop_assert_eq!(decode(&encode(&sent)).unwrap(), sent);
    }

    #[test]
    fn a_frame_that_is_cut_or_padded_is_refused(sent in messages(), at: prop::sample::Index, extra: u8) {
        let mut bytes = encode(&sent);
        prop_assert!(decode(&bytes[..at.index(bytes.len())]).is_err());
        bytes.push(extra);
        prop_assert!(decode(&bytes).is_err());
    }

    #[test]
    fn a_changed_frame_is_refused_or_can_be_sent_on(
        sent in messages(),
        changes in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = encode(&sent);
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        if let Ok(read) = decode(&bytes) {
            let sent_on = encode(&read);
            prop_assert_eq!(encode(&decode(&sent_on).unwrap()), sent_on);
        }
    }

    #[test]
    fn a_length_with_nothing_behind_it_is_refused(length in (1..64u32).prop_map(|bits| 1u64 << bits)) {
        let claim = codec::encode(&length);
        prop_assert!(codec::from_bytes::<String>(&claim).is_err());
        prop_assert!(codec::from_bytes::<Vec<Up>>(&claim).is_err());
        prop_assert!(codec::from_bytes::<Vec<u8>>(&claim).is_err());
    }
}

#[test]
fn a_frame_over_the_limit_is_refused_unread() {
    assert!(matches!(codec::decode::<u8>(&vec![0; FRAME_MAX + 1]), Err(CodecError::Oversized(_))));
}
