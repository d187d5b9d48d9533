//! Stored jobs. Those of format 1 come from the released binary, by `stored/make.sh`.

use crate::{Folder, Job, blob, file};
use sapwood_plan::{Wide, stored};
use sapwood_protocol::{Declared, Mode, codec};
use std::path::{Path, PathBuf};
use std::time::Duration;

const JOBS: [&str; 7] = ["plain", "lines", "rows", "globs", "workflow", "wide", "shell"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(name)
}

fn read(mut bytes: &[u8]) -> Job {
    let (plan, blobs) = stored::read(&mut bytes).unwrap();
    assert!(bytes.is_empty());
    Job { plan, blobs, left: Default::default() }
}

fn open(format: u32, name: &str) -> Job {
    read(&std::fs::read(fixture(&format!("format-{format}/{name}.bin"))).unwrap())
}

#[test]
fn each_format_gives_the_tasks_that_were_submitted() {
    for name in JOBS {
        let (first, second) = (open(1, name), open(2, name));
        let listed = std::fs::read_to_string(fixture(&format!("format-1/{name}.txt"))).unwrap();
        assert_eq!(first.commands(), listed.lines().collect::<Vec<_>>());
        assert_eq!((format!("{:?}", first.plan), first.blobs), (format!("{:?}", second.plan), second.blobs));
    }
}

/// When a field is added, `format-2` stays as it is, and the bytes with that field go in a new folder.
#[test]
fn the_bytes_of_format_2_are_golden() {
    for name in JOBS {
        let (golden, stored) = (fixture(&format!("format-2/{name}.bin")), open(1, name).stored());
        if std::env::var_os("UPDATE_EXPECT").is_some() {
            std::fs::write(&golden, &stored).unwrap();
        }
        assert_eq!(stored, std::fs::read(golden).unwrap(), "{name}");
    }
}

#[test]
fn format_1_keeps_its_settings() {
    let [plain, lines, rows, _, flow, wide, _] = JOBS.map(|name| open(1, name));
    let (job, step, secs) = (&plain.plan.settings, &plain.plan.steps[0].settings, Duration::from_secs);
    assert_eq!((plain.plan.name.as_str(), job.priority, job.max_failures), ("job-plain", -2, Some(5)));
    assert_eq!((step.needs.to_string(), step.on.join(",")), ("gpu=0.5,mem=1GB".into(), "far,near".into()));
    assert_eq!((step.retries, step.retry_delay, step.speculate), (2, secs(3), true));
    assert_eq!((step.timeout, step.estimate), (Some(secs(3600)), Some(secs(90))));
    assert_eq!(plain.spec(1).env, [("A".into(), "10".into()), ("B".into(), "b".into())]);
    let (job, spec) = (&lines.plan.settings, lines.spec(1));
    assert_eq!((job.value, job.deadline, job.preemptible), (Some(2.5), Some(secs(3600)), true));
    assert_eq!((spec.cwd.as_deref(), spec.mode), (Some("/srv"), Mode::Persistent { line: "élm".into() }));
    assert_eq!(rows.plan.settings.map.as_deref(), Some("min-min"));
    assert_eq!(
        (flow.plan.settings.policy.as_deref(), flow.plan.steps[0].settings.priority),
        (Some("lspan"), 4)
    );
    let Wide { width, min_width, cross_site, site, leader_only, .. } =
        wide.plan.steps[0].settings.wide.clone().unwrap();
    assert_eq!(
        (width, min_width, cross_site, site.as_deref(), leader_only),
        (4, Some(2), true, Some("lab"), true)
    );
}

#[test]
fn format_1_keeps_its_files_and_order() {
    let globs = open(1, "globs");
    let spec = globs.spec(1);
    assert_eq!(globs.inputs(1), ["data/empty", "data/ref", "go", "reads/b_R1.fq"]);
    assert_eq!(spec.blobs().collect::<Vec<_>>(), ["data/ref\n", "#!/bin/sh\n", "reads/b_R1.fq\n"].map(blob));
    assert!(spec.inputs[2].executable && !spec.inputs[1].executable);
    assert_eq!(spec.outputs, [Declared::Glob("b-*.o".into()), Declared::Path("log".into())]);
    let mut flow = open(1, "workflow");
    assert_eq!((flow.plan.parents(2), flow.plan.children(1)), (&[0, 1][..], &[2][..]));
    flow.left.extend([(0, vec![file("a.bam", "")]), (1, vec![file("b.bam", "")])]);
    assert_eq!(flow.inputs(2), ["a.bam", "b.bam", "go"]);
    assert_eq!(flow.spec(0).argv[..3], ["bash", "-euo", "pipefail"]);
}

#[test]
fn a_long_list_comes_back_whole() {
    let folder = Folder::with(&[]);
    for count in [1, 1024, 1025, 5000] {
        folder.write("list", (0..count).map(|at| format!("{at}\n")).collect::<String>());
        let job = folder.job("--each-line list -- e");
        assert_eq!(read(&job.stored()).commands(), job.commands());
        let by_serde: sapwood_plan::Plan = codec::decode(&codec::encode(&job.plan)).unwrap();
        assert_eq!(by_serde.task_name(count - 1), (count - 1).to_string());
    }
}

#[test]
fn a_later_field_is_passed_over_and_a_later_format_or_a_short_file_refused() {
    let mut bytes = open(1, "wide").stored();
    for end in 0..bytes.len() {
        assert_eq!(stored::read(&mut &bytes[..end]).unwrap_err().code(), "bad_plan");
    }
    // The plan's length follows the mark and the format; the last byte counts the files.
    bytes[2] += 1;
    bytes.insert(bytes.len() - 1, 7);
    assert_eq!(read(&bytes).commands(), ["mpirun solve"]);
    bytes[1] = 3;
    assert!(stored::read(&mut &bytes[..]).unwrap_err().to_string().contains("format 3"));
}

/// Learned times are stored under signatures.
#[test]
fn signatures_are_golden() {
    let signature = |name| open(1, name).plan.steps[0].signature();
    assert_eq!(signature("plain"), "job-plain: echo {} {} [env e3a51d]");
    assert_eq!(signature("workflow"), "align: cat {} > {}.bam");
}
