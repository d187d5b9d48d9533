//! `sim dag` and `sim workflows`, through their flags and their JSON.

use clap::Parser;
use sapwood_studies::dag::{DagCommand, GanttRow, gantt_html};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::path::Path;

#[derive(Parser)]
struct Sim {
    #[command(subcommand)]
    command: DagCommand,
}

fn output(words: &str, file: Option<&Path>, json: bool) -> anyhow::Result<String> {
    let words = ["sim"].into_iter().chain(words.split(' ')).chain(file.and_then(Path::to_str));
    Sim::try_parse_from(words)?.command.output(json)
}

fn sim(words: &str, file: Option<&Path>) -> anyhow::Result<Value> {
    output(words, file, true).map(|text| serde_json::from_str(&text).unwrap())
}

fn sim_on(words: &str, name: &str, content: impl AsRef<[u8]>) -> anyhow::Result<Value> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    sim(words, Some(&folder.path().join(name)))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn each(report: &Value, field: &str) -> Vec<f64> {
    list(&report["runs"]).iter().map(|run| number(&run[field])).collect()
}

/// Checks a schedule against the WfFormat document itself.
fn check(document: &Value, schedule: &[Value], slots: &[(&str, usize)]) {
    let workflow = &document["workflow"];
    let tasks =
        [&workflow["jobs"], &workflow["tasks"], &workflow["specification"]["tasks"]].map(list).concat();
    let key = if workflow["specification"].is_null() && schedule[0]["id"].is_null() { "name" } else { "id" };
    let label = |row: &Value| row.get("id").unwrap_or(&row["name"]).clone();
    let times: HashMap<Value, (f64, f64)> =
        schedule.iter().map(|row| (label(row), (number(&row["start_s"]), number(&row["end_s"])))).collect();
    assert_eq!((schedule.len(), times.len()), (tasks.len(), tasks.len()));
    for task in tasks.iter().chain(list(&workflow["execution"]["tasks"])) {
        let (start, end) = times[&task[key]];
        assert!(list(&task["parents"]).iter().all(|parent| times[parent].1 <= start));
        let runtime = task.get("runtime").or(task.get("runtimeInSeconds"));
        assert!(runtime.is_none_or(|runtime| (end - start - number(runtime)).abs() < 1e-6));
    }
    for &(kind, slots) in slots {
        let rows = schedule.iter().filter(|row| row["kind"] == kind).map(|row| times[&label(row)]);
        let mut changes: Vec<(f64, i64)> = rows.flat_map(|(start, end)| [(start, 1), (end, -1)]).collect();
        changes.sort_by(|a, b| a.partial_cmp(b).unwrap());
        let peak = changes
            .iter()
            .fold((0, 0), |(used, peak), change| (used + change.1, peak.max(used + change.1)))
            .1;
        assert!(peak <= slots as i64);
    }
}

#[test]
fn real_workflows_load_with_their_known_figures() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/wfformat");
    if !folder.exists() {
        return eprintln!("skipped: {} is absent", folder.display());
    }
    let known = [
        ("montage-chameleon-dss-05d-001", "1.0 1.2 1.3 1.4 1.5", "mProject", 58, 114, 5585.811, 559.794),
        ("epigenomics-chameleon-hep-1seq-50k-001", "1.2", "map_", 73, 88, 1243.776, 117.862),
        ("1000genome-chameleon-12ch-100k-001", "1.4", "freq", 312, 456, 18343.788, 266.502),
        ("seismology-chameleon-1000p-001", "1.0", "wrap", 1001, 1000, 538.433, 5.437),
        ("montage-chameleon-2mass-05d-001", "1.5", "mDiff", 1738, 4698, 8694.654, 102.430),
        ("blast-chameleon-large-001", "1.0 1.5", "cat", 103, 300, 154331.156, 1819.117),
        ("bwa-chameleon-small-001", "1.4", "cat", 104, 400, 379.989, 91.371),
        ("taxprofiler-dirt02-001", "1.4 1.5", "*FASTQC", 127, 246, 3398.646, 741.580),
    ];
    for (name, versions, on_gpu, tasks, edges, total, path) in known {
        for file in versions.split(' ').map(|version| folder.join(format!("{name}.v{version}.json"))) {
            let report =
                sim(&format!("dag --slots cpu=6,gpu=2 --kind {on_gpu}=gpu --schedule"), Some(&file)).unwrap();
            assert_eq!((&report["tasks"], &report["edges"]), (&json!(tasks), &json!(edges)), "{file:?}");
            assert!((number(&report["total_runtime_s"]) - total).abs() < 0.001, "{file:?}");
            assert!((number(&report["critical_path_s"]) - path).abs() < 0.001, "{file:?}");
            let document = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
            for run in list(&report["runs"]) {
                check(&document, list(&run["schedule"]), &[("cpu", 6), ("gpu", 2)]);
            }
            let makespans = each(&report, "makespan_s");
            assert!(makespans.iter().all(|&other| makespans[6] <= other), "{file:?}");
        }
    }
    let error = format!(
        "{:#}",
        sim("dag --slots 4", Some(&folder.join("viralrecon-nextflow-chameleon-001.v1.3.json"))).unwrap_err()
    );
    assert!(error.contains("cycle") && error.contains("quast"), "{error}");
}

fn fork() -> Value {
    let reads = |name| json!({"name": name, "runtime": 2, "parents": ["a"], "files": [{"link": "input", "name": "x"}]});
    let writes = json!({"name": "a", "runtime": 1, "new": {}, "files": [{"link": "output", "name": "x", "size": 1e6}]});
    json!({"schemaVersion": "1.3", "workflow": {"tasks": [reads("b"), reads("c"), writes]}})
}

#[test]
fn link_costs_come_from_the_sizes_of_files() {
    let report =
        sim_on("dag --slots 2 --policy lspan --bandwidth 2MB/s --latency 0.5s", "w.json", fork().to_string())
            .unwrap();
    assert_eq!(each(&report, "makespan_s"), [4.0]);
    assert_eq!(["ccr", "granularity", "lower_bound_s"].map(|field| number(&report[field])), [0.4, 1.0, 3.0]);
}

#[test]
fn a_wfformat_task_takes_its_cores() {
    let old = |name| json!({"name": name, "runtime": 10, "cores": 2.0});
    let run = |id| json!({"id": id, "runtimeInSeconds": 10, "coreCount": 2});
    let specification = json!({"tasks": [{"id": "a"}, {"id": "b"}]});
    for workflow in [
        json!({"tasks": [old("a"), old("b")]}),
        json!({"specification": specification, "execution": {"tasks": [run("a"), run("b")]}}),
    ] {
        for (slots, makespan) in [(4, 10.0), (3, 20.0), (1, 20.0)] {
            let file = json!({"workflow": workflow}).to_string();
            let report = sim_on(&format!("dag --slots {slots} --policy lspan"), "w.json", file).unwrap();
            assert_eq!(each(&report, "makespan_s"), [makespan], "{slots} slots");
        }
    }
}

#[test]
fn wfformat_reads_the_same_however_it_is_saved() {
    let text = format!("\u{feff}{:#}", fork()).replace('\n', "\r\n");
    let clean = sim_on("dag --slots 2", "w.json", fork().to_string()).unwrap();
    let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes(), &little, &big] {
        assert_eq!(sim_on("dag --slots 2", "w.txt", bytes).unwrap(), clean);
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let text = fork().to_string();
    for (flags, content, cause) in [
        ("--slots 2", text.replace("[\"a\"]", "[\"z\"]"), "\"z\", which is not a task"),
        ("--slots 2", text.replace("\"runtime\":1", "\"runtime\":-1"), "`a` has a runtime below 0"),
        ("--slots 2", text.replace("\"runtime\":1", "\"runtime\":\"x\""), "line 1"),
        ("--slots 2", text.replace("\"c\"", "\"b\""), "same name"),
        ("--slots gpu=2", text.clone(), "needs cpu=1"),
        ("--slots 2 --kind q=gpu", text.clone(), "no task's name"),
        ("--slots 2 --policy heft", text.clone(), "not one of kgreedy"),
        ("--slots 2 --preempt --quantum 0s", text.clone(), "from 1 us"),
    ] {
        let error = format!("{:#}", sim_on(&format!("dag {flags}"), "w.json", content).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn mqb_beats_kgreedy_on_layered_jobs_and_not_much_on_random_ones() {
    for shape in ["ep", "tree", "ir"] {
        let ratios = |layout| {
            each(
                &sim(&format!("dag --generate {layout}-{shape} --jobs 20 --policy kgreedy,mqb"), None)
                    .unwrap(),
                "ratio",
            )
        };
        let (layered, random) = (ratios("layered"), ratios("random"));
        assert!(
            layered[1] < 0.75 * layered[0] && random[1] > 0.75 * random[0],
            "{shape}: {layered:?} {random:?}"
        );
    }
}

#[test]
fn a_workflow_file_shares_every_slot_that_its_tasks_need() {
    let file = r#"
        [[task]]
        name = "train"
        range = "1..4"
        command = ["train", "{}"]
        output = ["{}.model"]
        needs = "cpu=1,gpu=1,mem=1GB"
        estimate = "10 s"

        [[task]]
        name = "index"
        command = ["index"]
        needs = "cpu=3"
        estimate = "5 s"

        [[task]]
        name = "pick"
        command = ["pick"]
        input = ["*.model"]
        estimate = "1 s"
    "#;
    let run =
        |slots| sim_on(&format!("dag --slots {slots} --policy auto --schedule"), "w.toml", file).unwrap();
    let makespans =
        ["cpu=5,gpu=2", "cpu=3,gpu=2", "cpu=5,gpu=2,mem=1GB"].map(|slots| each(&run(slots), "makespan_s")[0]);
    assert_eq!(makespans, [21.0, 26.0, 41.0]);
    assert_eq!(run("cpu=5,gpu=2")["runs"][0]["schedule"][0]["kind"], "gpu");
}

#[test]
fn a_saved_job_simulates_as_it_did_when_generated() {
    let folder = tempfile::tempdir().unwrap();
    let (file, flags) = (folder.path().join("job.toml"), "dag --slots a=2,b=2 --policy kgreedy,mqb");
    let generated = sim(&format!("{flags} --generate ir --save"), Some(&file)).unwrap();
    assert_eq!(sim(flags, Some(&file)).unwrap(), generated);
}

#[test]
fn sharing_policies_are_compared_on_the_same_workflows() {
    let flags = "workflows --runs 1 --workflows 30 --max-width 4";
    let report = sim(flags, None).unwrap();
    let slr = each(&report, "mean_slr");
    assert!(slr[0] < slr[1] && slr[0] < slr[2], "{slr:?}");
    assert!((each(&report, "wins").iter().sum::<f64>() - 1.0).abs() < 1e-9);
    assert_eq!(each(&sim(&format!("{flags} --policy fairness"), None).unwrap(), "mean_slr"), slr[2..]);
}

#[test]
fn the_chart_marks_the_critical_path_and_keeps_names_as_text() {
    let row = |name: &str, kind: &str, start_s, end_s, parents: &[usize]| GanttRow {
        name: name.to_owned(),
        kind: kind.to_owned(),
        start_s,
        end_s,
        parents: parents.to_vec(),
    };
    let rows = [
        row("<b>x", "cpu", 100.0, 103.0, &[]),
        row("short", "cpu", 100.0, 101.0, &[7]),
        row("z", "gpu", 103.0, 104.0, &[0, 1]),
    ];
    let page = gantt_html("<i>", &rows);
    let marked: Vec<&str> = page.lines().filter(|line| line.starts_with("<rect class=critical")).collect();
    assert!(
        marked.len() == 2 && marked[0].contains("&#60;b&#62;x") && marked[1].contains("x='75.000%'"),
        "{marked:?}"
    );
    assert!(!page.contains("<b>x") && !page.contains("<i>") && page.contains("up to 2 at once"));
    assert!(gantt_html("", &[]).contains("0 tasks"));

    let many: Vec<_> = (0..30_000).map(|at| row("t", "cpu", f64::from(at), f64::from(at + 1), &[])).collect();
    assert!(gantt_html("", &many).len() < 100_000);
}
