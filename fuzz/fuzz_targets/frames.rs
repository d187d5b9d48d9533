//! Whatever a peer sends is refused or read, and what is read can be used and sent on unchanged.
#![no_main]

use sapwood_client::api::{Reply, Request};
use sapwood_plan::{Plan, stored};
use sapwood_protocol::codec::{self, Form, Records};
use sapwood_protocol::{Data, Down, Hello, Up};
use sapwood_transport::split_frame;

fn read<F: Form>(bytes: &[u8]) {
    let Ok(value) = codec::from_bytes::<F>(bytes) else { return };
    let sent_on = codec::to_bytes::<F>(&value);
    let again = codec::from_bytes::<F>(&sent_on).expect("our own bytes are read");
    assert_eq!(codec::to_bytes::<F>(&again), sent_on);
}

fn use_plan(plan: &Plan) {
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
    read::<Hello>(bytes);
    read::<Records<Up>>(bytes);
    read::<Records<Down>>(bytes);
    read::<Data>(bytes);
    read::<Request>(bytes);
    read::<Reply>(bytes);
    stored::read(&mut &bytes[..]).iter().for_each(|(plan, _)| use_plan(plan));
});
