//! Reads WfCommons' WfFormat, versions 1.0 to 1.5. The layout decides, not the stated version, and unknown fields
//! are passed over.

use super::workload::{Draft, Workload, assumed_seconds, one_slot};
use anyhow::{Context, Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use sapwood_protocol::units::show_seconds;
use sapwood_protocol::{CPU, Slots, WHOLE};
use sapwood_schedulers::dag::TaskIndex;
use serde::Deserialize;

/// Pairs of a file's writer and reader. Without a limit, one name that every task reads and writes is quadratic.
const HANDOVERS_MAX: usize = 20_000_000;

#[derive(Deserialize)]
struct Document {
    workflow: Body,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    #[serde(alias = "jobs")]
    tasks: Vec<Entry>,
    specification: Option<Section>,
    execution: Option<Section>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Section {
    tasks: Vec<Entry>,
    files: Option<Vec<File>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: Option<Label>,
    id: Option<Label>,
    runtime: Option<f64>,
    runtime_in_seconds: Option<f64>,
    cores: Option<serde_json::Value>,
    core_count: Option<serde_json::Value>,
    parents: Option<Vec<Label>>,
    children: Option<Vec<Label>>,
    files: Option<Vec<File>>,
    input_files: Option<Vec<Label>>,
    output_files: Option<Vec<Label>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    id: Option<Label>,
    name: Option<Label>,
    path: Option<String>,
    link: Option<String>,
    /// Bytes in every real file, although the schemas to 1.3 say KB.
    size: Option<f64>,
    size_in_bytes: Option<f64>,
}

/// A name or id, which some writers give as a number.
#[derive(Deserialize)]
#[serde(try_from = "serde_json::Value")]
struct Label(String);

impl TryFrom<serde_json::Value> for Label {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Label, Self::Error> {
        match value {
            serde_json::Value::String(text) => Ok(Label(text)),
            serde_json::Value::Number(number) => Ok(Label(number.to_string())),
            _ => Err("a name or id must be text"),
        }
    }
}

fn text(label: &Option<Label>) -> Option<&str> {
    label.as_ref().map(|label| label.0.as_str())
}

impl File {
    fn bytes(&self) -> f64 {
        self.size_in_bytes.or(self.size).unwrap_or(0.0).clamp(0.0, 1e18)
    }
}

/// A file's folder and name.
type FileKey<'a> = (&'a str, &'a str);

impl Entry {
    fn seconds(&self) -> Option<f64> {
        self.runtime_in_seconds.or(self.runtime)
    }

    /// Some writers give `2.0`.
    fn cores(&self) -> Option<u64> {
        Some(self.core_count.as_ref().or(self.cores.as_ref())?.as_f64()?.ceil() as u64)
    }

    /// Its inputs or its outputs, each once, with their sizes.
    fn linked<'a>(&'a self, link: &str, sizes: &FxHashMap<&str, f64>) -> FxHashMap<FileKey<'a>, f64> {
        let is_linked = |file: &&File| file.link.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(link));
        let own = self.files.iter().flatten().filter(is_linked);
        let own = own
            .filter_map(|file| Some(((file.path.as_deref().unwrap_or(""), text(&file.name)?), file.bytes())));
        let listed = if link == "input" { &self.input_files } else { &self.output_files };
        let size = |id: &str| sizes.get(id).copied().unwrap_or(0.0);
        own.chain(listed.iter().flatten().map(|id| (("", id.0.as_str()), size(&id.0)))).collect()
    }
}

/// `kinds` maps the starts of names to kinds of slot.
pub fn read(json: &str, slots: &Slots, kinds: &[(String, String)]) -> Result<Workload> {
    let body = serde_json::from_str::<Document>(json).context("invalid WfFormat")?.workflow;
    let by_id = body.specification.is_some();
    let Section { tasks: entries, files } =
        body.specification.unwrap_or(Section { tasks: body.tasks, files: None });
    ensure!(!entries.is_empty(), "there are no tasks under workflow.jobs, .tasks or .specification.tasks");
    let mut names = Vec::with_capacity(entries.len());
    for (number, entry) in (1..).zip(&entries) {
        let (name, id) = (text(&entry.name), text(&entry.id));
        let name = if by_id { id.or(name) } else { name.or(id) };
        names.push(name.with_context(|| format!("task {number} has no name or id"))?);
    }

    let executed = body.execution.iter().flat_map(|section| &section.tasks);
    let executed: FxHashMap<_, _> = executed.filter_map(|entry| Some((text(&entry.id)?, entry))).collect();
    let runtimes: Vec<Option<f64>> = entries
        .iter()
        .zip(&names)
        .map(|(entry, name)| executed.get(name).and_then(|run| run.seconds()).or(entry.seconds()))
        .collect();
    let assumed = assumed_seconds(runtimes.iter().flatten().copied());
    if let Some((start, _)) = kinds.iter().find(|rule| !names.iter().any(|name| starts_like(name, &rule.0))) {
        bail!("--kind: no task's name starts with {start:?}; the first task is {:?}", names[0]);
    }
    let mut draft = Draft::default();
    let (pool_cores, mut too_wide) = ((slots.get(CPU) / WHOLE).max(1), 0);
    for ((name, seconds), entry) in names.iter().zip(&runtimes).zip(&entries) {
        let rule = kinds.iter().filter(|rule| starts_like(name, &rule.0)).max_by_key(|rule| rule.0.len());
        let class = draft.class(match rule {
            Some((_, kind)) if kind != CPU => one_slot(kind),
            _ => {
                let cores = executed.get(name).and_then(|run| run.cores()).or(entry.cores()).unwrap_or(1);
                too_wide += usize::from(cores > pool_cores);
                Slots::cpus(cores.clamp(1, pool_cores))
            }
        });
        draft.task((*name).to_owned(), class, seconds.unwrap_or(assumed));
    }

    let mut notes = Vec::new();
    if too_wide > 0 {
        notes.push(format!(
            "{too_wide} tasks ask for more cores than --slots gives, and take all {pool_cores}"
        ));
    }
    let bytes = handovers(&entries, files.as_deref().unwrap_or_default())?;
    draft.edges = declared_edges(&entries, &names)?;
    if draft.edges.is_empty() && !bytes.is_empty() {
        draft.edges = bytes.keys().copied().collect();
        notes.push(format!("no task names a parent, so {} edges are taken from files", bytes.len()));
    }
    if let missing @ 1.. = runtimes.iter().filter(|seconds| seconds.is_none()).count() {
        notes.push(format!("{missing} tasks have no runtime, and count as {}", show_seconds(assumed)));
    }
    let mut ids = Vec::new();
    if names.iter().collect::<FxHashSet<_>>().len() < names.len() {
        ids = entries.iter().map(|entry| text(&entry.id).unwrap_or("").to_owned()).collect();
        ensure!(
            ids.iter().collect::<FxHashSet<_>>().len() == ids.len(),
            "two tasks have the same name and id"
        );
    }
    Ok(Workload { ids, bytes, notes, ..draft.finish(slots)? })
}

/// Whether `name` starts with `pattern`, in which `*` is any text.
fn starts_like(name: &str, pattern: &str) -> bool {
    let mut parts = pattern.split('*');
    let rest = parts.next().and_then(|first| name.strip_prefix(first));
    rest.is_some_and(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some())
}

fn declared_edges(entries: &[Entry], names: &[&str]) -> Result<Vec<(TaskIndex, TaskIndex)>> {
    // `None` marks a label that several tasks have.
    fn index<'a>(labels: impl Iterator<Item = Option<&'a str>>) -> FxHashMap<&'a str, Option<TaskIndex>> {
        let mut index = FxHashMap::default();
        for (label, task) in labels.zip(0..).filter_map(|(label, task)| Some((label?, task))) {
            index.entry(label).and_modify(|known| *known = None).or_insert(Some(task));
        }
        index
    }
    let indexes = [
        index(names.iter().copied().map(Some)),
        index(entries.iter().map(|entry| text(&entry.id))),
        index(entries.iter().map(|entry| text(&entry.name))),
    ];
    let mut edges = Vec::new();
    for ((entry, name), task) in entries.iter().zip(names).zip(0..) {
        let find = |Label(label): &Label, role| match indexes
            .iter()
            .find_map(|index| index.get(label.as_str()))
        {
            Some(Some(other)) => Ok(*other),
            Some(None) => bail!("task {name:?} has the {role} {label:?}, and several tasks have that name"),
            None => bail!("task {name:?} has the {role} {label:?}, which is not a task"),
        };
        for parent in entry.parents.iter().flatten() {
            edges.push((find(parent, "parent")?, task));
        }
        for child in entry.children.iter().flatten() {
            edges.push((task, find(child, "child")?));
        }
    }
    Ok(edges)
}

/// The bytes that one task writes and another reads.
fn handovers(entries: &[Entry], files: &[File]) -> Result<FxHashMap<(TaskIndex, TaskIndex), f64>> {
    let sizes = files.iter().filter_map(|file| Some((text(&file.id)?, file.bytes()))).collect();
    let mut writers: FxHashMap<FileKey, Vec<(TaskIndex, f64)>> = FxHashMap::default();
    for (entry, task) in entries.iter().zip(0..) {
        for (key, size) in entry.linked("output", &sizes) {
            writers.entry(key).or_default().push((task, size));
        }
    }
    let (mut bytes, mut pairs) = (FxHashMap::default(), 0);
    for (entry, task) in entries.iter().zip(0..) {
        for written in entry.linked("input", &sizes).keys().filter_map(|key| writers.get(key)) {
            pairs += written.len();
            ensure!(pairs <= HANDOVERS_MAX, "files link more than {HANDOVERS_MAX} pairs of tasks");
            for &(writer, size) in written.iter().filter(|(writer, _)| *writer != task) {
                *bytes.entry((writer, task)).or_insert(0.0) += size;
            }
        }
    }
    Ok(bytes)
}
