//! `sim batch` through its flags.

use clap::Parser;
use flate2::{Compression, write::GzEncoder};
use sapwood_studies::batch::{BatchArgs, Log, Study, SwfHeader, SwfRecord, SwfStatus, write_swf};
use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

const SP2: &str = "SDSC-SP2-1998-4.2-cln.swf.gz";

const SWF: &str = "; MaxProcs: 4
1 0 -1 100 3 -1 -1 3 120 -1 1 -1 -1 -1 1 -1 -1 -1
2 10 -1 50 4 -1 -1 4 60 -1 1 -1 -1 -1 1 -1 -1 -1
3 20 -1 30 1 -1 -1 1 600 -1 0 -1 -1 -1 2 -1 -1 -1
4 30 -1 -1 -1 -1 -1 1 60 -1 5 -1 -1 -1 1 -1 -1 -1
5 40 -1 10 9 -1 -1 9 60 -1 1 -1 -1 -1 1 -1 -1 -1
6 50 -1 ten 1 -1 -1 1 60 -1 1 -1 -1 -1 1 -1 -1 -1
";

/// The first three jobs of [`SWF`], across a leap day.
const SACCT: &str = "JobID|JobName|Submit|Start|End|AllocCPUS|Timelimit|State|Partition
1|a|b|2024-02-29T23:59:50|2024-03-01T00:00:00|2024-03-01T00:01:40|3|02:00|COMPLETED|cpu
1.batch|batch|2024-03-01T00:00:00|2024-03-01T00:00:00|2024-03-01T00:01:40|3||COMPLETED|
2|\"b|2024-03-01T00:00:00|2024-03-01T00:01:40|2024-03-01T00:02:30|4|00:01:00|COMPLETED|cpu
=3|c|2024-03-01T00:00:10|2024-03-01T00:00:10|2024-03-01T00:00:40|1|0-00:10:00|CANCELLED by 7|gpu

4|d|2024-03-01T00:00:20|None|2024-03-01T00:00:21|1|UNLIMITED|CANCELLED by 7|cpu
5|e|2024-03-01T00:00:30|2024-03-01T00:00:31|Unknown|1|1-00:00:00|RUNNING|cpu
";

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    args: BatchArgs,
}

fn study(log: &Path, flags: &str) -> anyhow::Result<Study> {
    let words = ["batch", log.to_str().unwrap()].into_iter().chain(flags.split_whitespace());
    Flags::try_parse_from(words)?.args.study()
}

fn study_of(content: impl AsRef<[u8]>, flags: &str) -> anyhow::Result<Study> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("<my>.log");
    std::fs::write(&path, content).unwrap();
    study(&path, flags)
}

fn max_waits(study: &Study) -> Vec<f64> {
    study.runs.iter().map(|run| run.metrics.max_wait_s).collect()
}

fn skips(study: &Study) -> Vec<(&str, usize)> {
    study.skipped_reasons.0.iter().map(|skip| (skip.reason.as_str(), skip.first_line)).collect()
}

fn archive(file: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/swf").join(file);
    if !path.exists() {
        println!("skipped: no {}", path.display());
    }
    path.exists().then_some(path)
}

#[test]
fn a_small_log_gives_the_figures_worked_out_by_hand() {
    let study = study_of(SWF, "--policy fcfs,easy").unwrap();
    let json = serde_json::to_value(&study).unwrap();
    assert_eq!((&json["jobs"], &json["skipped"]), (&3.into(), &3.into()));
    // Under FCFS the jobs run 0-100, 100-150 and 150-180.
    for (field, expected) in [
        ("mean_wait_s", 220.0 / 3.0),
        ("max_wait_s", 130.0),
        ("mean_wait_ratio", (90.0 / 50.0 + 130.0 / 30.0) / 3.0),
        ("max_wait_ratio", 130.0 / 30.0),
        ("mean_turnaround_s", 400.0 / 3.0),
        ("utilization", 530.0 / 720.0),
        ("fragmentation", 0.0),
    ] {
        assert!((json["runs"][0][field].as_f64().unwrap() - expected).abs() < 1e-9, "{field}");
    }
    assert_eq!(max_waits(&study), [130.0, 90.0]);
    let too_wide = "too wide for the sites under --share multi-pool";
    assert_eq!(skips(&study), [("no runtime", 5), ("field 4 (runtime) is not a number", 7), (too_wide, 6)]);
    // The third job asked for so long that it may not pass.
    assert_eq!(max_waits(&study_of(SWF, "--policy easy --estimates user").unwrap()), [130.0]);
    let spread = study_of(SWF, "--policy fcfs --sites 4,3 --fit first").unwrap();
    assert_eq!(spread.runs[0].metrics.fragmentation, 2);
}

#[test]
fn sacct_output_gives_the_same_schedule() {
    let study = study_of(SACCT, "--sites 4 --policy fcfs,easy").unwrap();
    assert_eq!(max_waits(&study), [130.0, 90.0]);
    assert_eq!(skips(&study), [("a step of a job", 3), ("never started", 7), ("still running", 8)]);
    assert_eq!(study.queues, ["cpu", "gpu"]);
    let limits = Log::parse(SACCT).unwrap().records.into_iter().map(|record| record.requested_time);
    assert_eq!(limits.collect::<Vec<_>>(), [120.0, 60.0, 600.0].map(Some));
    assert_eq!(study_of(SACCT, "--sites 4 --completed-only").unwrap().jobs, 2);
    let raw = Log::parse("JobIDRaw|Submit|ElapsedRaw|NCPUS|TimelimitRaw\n7|1700000000|90|2K|3\n").unwrap();
    let record = &raw.records[0];
    assert_eq!((record.runtime, record.processors, record.requested_time), (90.0, 2048, Some(180.0)));
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let plain_sacct = SACCT.replace("a|b", "a").replace('"', "");
    for (text, separator) in [(SWF, ' '), (plain_sacct.as_str(), '|')] {
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(text.as_bytes()).unwrap();
        let mut forms = vec![packed.finish().unwrap()];
        forms.push(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect());
        forms.extend(["\t", ",", ";"].map(|other| text.replace(separator, other).into_bytes()));
        let titled = format!("\u{feff}March jobs\n\n{text}\n\n");
        forms.extend([text.replace('\n', "\r\n"), text.to_lowercase(), titled].map(String::into_bytes));
        forms.push(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect());
        forms.push([b"Caf\xe9\n", text.as_bytes(), b"\0\0\0"].concat());
        forms.extend([text.replace('\n', "\r"), text.replace('\n', "\n\u{feff}")].map(String::into_bytes));
        for (at, form) in forms.iter().enumerate() {
            let study = study_of(form, "--sites 4 --policy fcfs,easy").unwrap();
            assert_eq!((max_waits(&study), study.skipped), (vec![130.0, 90.0], 3), "form {at} of {text}");
        }
    }
}

#[test]
fn bad_input_names_its_cause() {
    for (content, flags, cause) in [
        (&b""[..], "", "<my>.log: no jobs found"),
        (b"1 2 3 4\n", "", "fewer than 18 fields: 1 (first on line 1)"),
        (b"\x1f\x8b\x08\x00", "", "gzip"),
        (b"\x7fELF\0\0\0x", "", "line 1: a NUL byte"),
        (b"JobID|State|NCPUS\n1|COMPLETED|2\n", "", "line 1: sacct output with no Submit column"),
        (b"JobID    State   NCPUS\n", "", "without --parsable2"),
        (b"JobID|Submit|Elapsed|NCPUS\n1|03/01/24 10:00|00:01|2\n", "", "Submit is not a time like"),
        (b"JobID|Submit|Elapsed|NCPUS\n1|45342.5|00:01|2\n", "", "Submit is not a time like"),
        (SACCT.as_bytes(), "", "give --sites"),
        (SWF.as_bytes(), "--sites 4,4 --speeds 1,2,3", "--speeds has 3 values"),
        (SWF.as_bytes(), "--sites 0", "1 or more"),
        (SWF.as_bytes(), "--load NaN", "expected a number"),
        (SWF.as_bytes(), "--policy eazy", "easy"),
        (SWF.as_bytes(), "--share all --fit all", "the most is 1000"),
    ] {
        let error = format!("{:#}", study_of(content, flags).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_schedule_and_the_page_keep_text_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let [csv, html] = ["schedule.csv", "report.html"].map(|name| folder.path().join(name));
    let files = format!("--schedule {} --html {}", csv.display(), html.display());
    study_of(SACCT, &format!("--sites 2,2 --share single-pool --slowdown 2 --policy easy {files}")).unwrap();
    let rows =
        std::fs::read_to_string(csv).unwrap().replace("easy,single-pool,adaptive,larger-first,none,", "");
    let expected = [
        "1,1709251190,1709251190,1709251390,0,3,3,site1=2 site2=1",
        "2,1709251200,1709251390,1709251490,190,4,4,site1=2 site2=2",
        "'=3,1709251210,1709251210,1709251240,0,1,1,site2=1",
    ];
    assert_eq!(rows.lines().skip(1).collect::<Vec<_>>(), expected);
    let page = std::fs::read_to_string(html).unwrap();
    assert!(page.contains("Replay of &#60;my&#62;.log") && page.contains("<td>63.33</td>"), "{page}");
}

#[test]
fn a_written_history_reads_back() {
    let ran = SwfRecord {
        submit: 2.25,
        wait: Some(1.0),
        runtime: Some(0.75),
        processors: Some(3),
        requested_processors: 4,
        requested_time: None,
        status: SwfStatus::Completed,
        queue: Some(2),
        partition: Some(1),
    };
    let cancelled = SwfRecord { submit: 1.0, runtime: None, status: SwfStatus::Cancelled, ..ran.clone() };
    for (fractions, times) in [(true, (2.25, 0.75)), (false, (2.0, 1.0))] {
        let header =
            SwfHeader { computer: "a\nb".into(), processors: Some(8), fractions, ..SwfHeader::default() };
        let mut out = Vec::new();
        write_swf(&mut out, &header, &[ran.clone(), cancelled.clone()]).unwrap();
        let log = Log::parse(&String::from_utf8(out).unwrap()).unwrap();
        let [job] = &log.records[..] else { panic!("{log:?}") };
        assert_eq!((job.id.as_str(), (job.submit, job.runtime), job.processors), ("2", times, 3));
        assert_eq!(
            (job.completed, job.queue, log.processors, log.skipped.count()),
            (true, Some(2), Some(8), 1)
        );
    }
}

#[test]
fn the_archive_logs_load() {
    for (file, processors, usable, records) in [
        (SP2, 128, 54_044, 59_715),
        ("NASA-iPSC-1993-3.1-cln.swf.gz", 128, 18_239, 18_239),
        ("KTH-SP2-1996-2.1-cln.swf.gz", 100, 28_475, 28_476),
        ("CTC-SP2-1996-3.1-cln.swf.gz", 338, 77_222, 77_222),
        ("LLNL-Atlas-2006-2.1-cln.swf.gz", 9216, 39_190, 43_778),
        ("Sandia-Ross-2001-1.1-cln.swf.gz", 1524, 57_867, 57_882),
    ] {
        let Some(path) = archive(file) else { return };
        let log = Log::read(&path).unwrap();
        let counts = (log.processors, log.records.len(), log.records.len() + log.skipped.count());
        assert_eq!(counts, (Some(processors), usable, records), "{file}");
    }
}

fn check_expected_rows(is_wanted: impl Fn(usize) -> bool) {
    let (Some(table), Some(log)) = (archive("expected.csv"), archive(SP2)) else { return };
    let rows = csv::Reader::from_path(table).unwrap().into_deserialize::<HashMap<String, String>>();
    for (_, row) in rows.enumerate().filter(|(at, _)| is_wanted(*at)) {
        let row = row.unwrap();
        let share = row["setup"].replace("cluster", "multi-pool");
        let mut flags =
            format!("--completed-only --sites {} --share {share}", row["processors"].replace('/', ","));
        for name in
            ["load", "policy", "fit", "split", "slowdown"].into_iter().filter(|&name| !row[name].is_empty())
        {
            flags += &format!(" --{name} {}", row[name]);
        }
        let run = study(&log, &flags).unwrap().runs.remove(0).metrics;
        let ours = format!("{:.2} {} {:.2}", run.mean_wait_s, run.max_wait_s, run.max_wait_ratio);
        assert_eq!(ours, format!("{} {} {}", row["mean_wait"], row["max_wait"], row["max_ratio"]), "{flags}");
    }
}

#[test]
fn a_sample_of_the_reference_schedules_is_reproduced() {
    // Conservative and EASY at load 4, independent sites, and spanning with a slowdown.
    check_expected_rows(|row| [44, 45, 52, 71].contains(&row));
}

#[test]
#[ignore = "a minute in a debug build"]
fn every_reference_schedule_is_reproduced() {
    check_expected_rows(|_| true);
}

#[test]
fn adaptive_sharing_wins_the_lectures_table_10() {
    let Some(log) = archive(SP2) else { return };
    let flags = "--completed-only --sites 8,128,128,128,50 --speeds 4,1,2,1,5 --load 5 --slowdown 1.5 \
                 --policy fcfs --share adaptive,multi-pool,single-pool,moldable";
    let runs = study(&log, flags).unwrap().runs;
    let times: Vec<f64> = runs.iter().map(|run| run.metrics.mean_turnaround_s).collect();
    assert!(times[1..].iter().all(|&other| times[0] < other), "{times:?}");
}

#[test]
fn a_preempted_job_is_replayed_once() {
    let line =
        |(runtime, status)| format!("1 0 -1 {runtime} 2 -1 -1 2 120 -1 {status} -1 -1 -1 1 -1 -1 -1\n");
    let log = Log::parse(&[(100, 1), (60, 2), (40, 3), (5, 4)].map(line).concat()).unwrap();
    assert_eq!(log.records.iter().map(|record| record.runtime).collect::<Vec<_>>(), [100.0]);
    assert_eq!(log.skipped.count(), 3);
    assert_eq!(Log::parse(&line((60, 2))).unwrap().records.len(), 1, "an exit code of 2");
}

#[test]
fn the_suggested_sacct_line_reaches_back_past_midnight() {
    let advice = Log::parse("nothing").unwrap_err().to_string();
    assert!(advice.contains(" -S now-30days "), "{advice}");
}
