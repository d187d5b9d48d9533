//! Images, memory, and the permissions and times of inputs.

use crate::{Folder, file};
use sapwood_protocol::FileEntry;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

#[test]
fn an_image_file_travels_and_a_name_does_not() {
    let folder = Folder::with(&["box.sif", "../far.sif"]);
    for (flags, image, inputs) in [
        ("--image ./box.sif", "box.sif", &["box.sif"][..]),
        ("--image ../far.sif --persistent", "_up/far.sif", &["_up/far.sif"]),
        ("--image debian:13", "debian:13", &[]),
        ("--image oras://host/box.sif", "oras://host/box.sif", &[]),
        ("--image box.sif --cwd /srv", folder.path.join("box.sif").to_str().unwrap(), &[]),
    ] {
        let job = folder.job(&format!("{flags} --range 1..2 -- e"));
        assert_eq!(job.spec(1).image.as_deref(), Some(image));
        assert_eq!(job.inputs(1), inputs);
    }
    folder.refuses("--image none.sif -- e", "`none.sif` does not exist");
    folder.refuses("--image=--privileged -- e", "--image must be");
    folder.refuses("--max-memory 0B -- e", "above 0");
}

#[test]
fn a_workflow_takes_both_as_keys_and_a_step_may_make_the_image() {
    let folder = Folder::with(&[]);
    let steps = "max-memory = '1GB'\n[[task]]\nshell = 'e'\nimage = 'made.sif'\nmax_memory = '2 MB'\n\
        [[task]]\nshell = 'build'\noutput = 'made.sif'";
    folder.write("w.toml", steps);
    let mut job = folder.job("w.toml");
    job.left.insert(1, vec![file("made.sif", "")]);
    assert_eq!((job.plan.parents(0), job.inputs(0)), (&[1][..], vec!["made.sif".to_owned()]));
    assert_eq!([0, 1].map(|task| job.spec(task).max_memory), [Some(2_000_000), Some(1_000_000_000)]);
}

#[test]
fn inputs_keep_their_permissions_and_times_but_no_setuid_bit() {
    let folder = Folder::with(&["in"]);
    let path = folder.path.join("in");
    File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::new(7, 5)).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o6750)).unwrap();
    let mut job = folder.job("--input in -- e");
    let (stored, blobs) = sapwood_plan::stored::read(&mut &job.stored()[..]).unwrap();
    // After a part that has none.
    job.plan = sapwood_plan::Plan::rehearsal(1, 1, 0);
    job.plan.append(stored);
    job.blobs = [blobs.clone(), blobs].concat();
    let attributes = |task| job.spec(task).inputs.pop().map(|entry| (entry.mode, entry.modified));
    assert_eq!([0, 1].map(attributes), [Some((None, None)), Some((Some(0o750), Some(7_000_000_005)))]);
}

#[test]
fn the_same_file_from_two_tasks_is_no_clash_for_its_time() {
    let folder = Folder::with(&[]);
    let steps = "[[task]]\nrange = '1..2'\nshell = 'e'\noutput = 'd/'\n[[task]]\nshell = 'e'\ninput = 'd'";
    folder.write("w.toml", steps);
    let mut job = folder.job("w.toml");
    for task in 0..2 {
        job.left.insert(task, vec![FileEntry { modified: Some(task.into()), ..file("d/same", "s") }]);
    }
    assert_eq!(job.inputs(2), ["d/same"]);
}
