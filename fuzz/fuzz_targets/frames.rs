//! Whatever a peer sends is refused or read, and what is read can be used and sent on unchanged.
#![no_main]

use sapwood_transport::split_frame;
use sapwood_protocol::{Data, Down, Hello, Up, codec};
use sapwood_root::api::{Reply, Request};
use sapwood_root::record::{JobRecord, Submission, TaskRecord};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn read<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let value: T = codec::decode(bytes).ok()?;
    let sent_on = codec::encode(&value);
    assert_eq!(codec::encode(&codec::decode::<T>(&sent_on).expect("our own bytes are read")), sent_on);
    Some(value)
}

fn use_plan(Submission { plan, .. }: Submission) {
    if plan.validate().is_err() {
        return;
    }
    for task in (0..plan.len()).take(4).chain(plan.len().checked_sub(1)) {
        assert!(plan.step_of(task) < plan.steps.len());
        assert!(plan.files_of(task).iter().all(|&file| file < plan.file_count()));
        assert!(plan.parents(task).iter().chain(plan.children(task)).all(|&other| other < plan.len()));
        let _ = (plan.task_name(task), plan.input_bytes(task), plan.check_outputs(task, &[]));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Some((body, used))) = split_frame(bytes, codec::FRAME_MAX) {
        assert!(body.len() < used && used <= bytes.len());
    }
    let _ = (read::<Hello>(bytes), read::<Vec<Up>>(bytes), read::<Vec<Down>>(bytes), read::<Data>(bytes));
    let _ =
        (read::<Request>(bytes), read::<Reply>(bytes), read::<JobRecord>(bytes), read::<TaskRecord>(bytes));
    read::<Submission>(bytes).into_iter().for_each(use_plan);
});
