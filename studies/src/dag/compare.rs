//! `sim dag`: runs each policy on a workflow, or on many generated jobs.

use super::gantt::{GanttRow, gantt_html};
use super::options::{DagOptions, Shape};
use super::report::{Averages, Mean, Report, Row, Run, Single};
use super::workload::Workload;
use super::{generate, wfformat, workflow_file};
use crate::files::{SizeLimit, read_file, shown, write};
use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use sapwood_protocol::{Slots, WHOLE};
use sapwood_schedulers::dag::{self, Policy, Schedule, TaskIndex, Variant, free_transfer};
use std::path::Path;

/// Preemption decides every slot anew at each event; this bounds those decisions.
const PREEMPTIONS_MAX: f64 = 2e7;

pub fn run(options: &DagOptions) -> Result<Report> {
    let workload = match (&options.file, &options.slots, options.generate) {
        (Some(path), Some(slots), _) => load(path, slots, options)?,
        (_, _, Some(shape)) if options.jobs.is_some() => {
            return averages(shape, options).map(Report::Averages);
        }
        (_, _, Some(shape)) => generate::job(shape, options, options.seed)?,
        _ => bail!("give a FILE and --slots, or --generate"),
    };
    workload.notes.iter().for_each(|note| eprintln!("note: {note}"));
    if let Some(path) = &options.save {
        write(path, &generate::as_workflow(&workload))?;
    }
    single(&workload, options).map(Report::Single)
}

fn load(path: &Path, slots: &Slots, options: &DagOptions) -> Result<Workload> {
    let bytes = read_file(path, SizeLimit::GIB_1).with_context(|| format!("cannot read {}", shown(path)))?;
    let text = sapwood_plan::decode_text(bytes, &shown(path))?;
    if text.trim_start().starts_with('{')
        || path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"))
    {
        return wfformat::read(&text, slots, &options.kind).with_context(|| shown(path));
    }
    drop(text);
    ensure!(options.kind.is_empty(), "--kind is for WfFormat; in {}, `needs` gives the kinds", shown(path));
    ensure!(
        options.bandwidth.is_none(),
        "--bandwidth needs the sizes of files, which only WfFormat gives; try --latency"
    );
    workflow_file::read(path, &shown(path), slots)
}

fn transfer(workload: &Workload, options: &DagOptions) -> Option<impl Fn(TaskIndex, TaskIndex) -> f64> {
    let latency = options.latency.unwrap_or_default().as_secs_f64();
    let bandwidth = options.bandwidth.unwrap_or(f64::INFINITY);
    let bytes = &workload.bytes;
    let seconds = move |parent, child| {
        latency + bytes.get(&(parent, child)).map_or(0.0, |bytes| bytes * 8.0 / bandwidth)
    };
    (options.bandwidth.is_some() || options.latency.is_some()).then_some(seconds)
}

fn quantum(workload: &Workload, options: &DagOptions) -> Result<f64> {
    let (work, tasks) = (workload.graph.total_seconds(), workload.graph.len() as f64);
    let given = options.quantum.or(options.generate.map(|_| options.unit));
    let quantum = given.map_or(work / tasks / 5.0, |quantum| quantum.as_secs_f64());
    let running = tasks.min((workload.slots.slot_total() / WHOLE) as f64);
    ensure!(
        work <= 0.0 || work / quantum + tasks * running <= PREEMPTIONS_MAX,
        "--preempt would take over {PREEMPTIONS_MAX} decisions; use a longer --quantum, or fewer tasks or slots"
    );
    Ok(quantum)
}

/// The schedule, and with link costs each task's slot.
fn schedule(
    workload: &Workload,
    policy: Policy,
    options: &DagOptions,
    seed: u64,
) -> Result<(Schedule, Vec<u32>)> {
    let quantum = options.preempt.then(|| quantum(workload, options)).transpose()?;
    let variant = Variant { quantum, lookahead: options.lookahead, estimates: options.estimates, seed };
    match transfer(workload, options) {
        Some(transfer) => dag::schedule_with_transfers(&workload.graph, policy, &variant, transfer)
            .context("link costs work only where all tasks of a kind need the same, and nothing else"),
        None => Ok((dag::simulate(&workload.graph, policy, &variant), Vec::new())),
    }
}

fn ratio(makespan: f64, bound: f64) -> f64 {
    if bound > 0.0 { makespan / bound } else { 1.0 }
}

fn single(workload: &Workload, options: &DagOptions) -> Result<Single> {
    let graph = &workload.graph;
    let lower_bound_s = graph.lower_bound();
    let name = |task: TaskIndex| workload.names[task as usize].clone();
    let transfer = transfer(workload, options);
    let cost = |parent, child| transfer.as_ref().map_or(0.0, |transfer| transfer(parent, child));
    let levels = options.schedule.then(|| (graph.top_levels(cost), graph.bottom_levels(cost)));
    let mut runs = Vec::new();
    let mut shortest: Option<(Policy, Schedule)> = None;
    for &policy in &options.policy.0 {
        let (schedule, slots) = schedule(workload, policy, options, options.seed)?;
        let rows = levels.as_ref().map(|(top, bottom)| {
            let row = |piece: &dag::Piece| Row {
                name: name(piece.task),
                id: workload.ids.get(piece.task as usize).cloned(),
                kind: workload.kind_name(piece.task).to_owned(),
                slot: slots.get(piece.task as usize).copied(),
                start_s: piece.start,
                end_s: piece.end,
                top_level_s: top[piece.task as usize],
                bottom_level_s: bottom[piece.task as usize],
            };
            schedule.pieces.iter().map(row).collect()
        });
        let makespan_s = schedule.makespan;
        runs.push(Run { policy, makespan_s, ratio: ratio(makespan_s, lower_bound_s), schedule: rows });
        if shortest.as_ref().is_none_or(|(_, best)| makespan_s < best.makespan) {
            shortest = Some((policy, schedule));
        }
    }
    if let (Some(path), Some((policy, schedule))) = (&options.html, &shortest) {
        let source = options
            .file
            .as_deref()
            .and_then(Path::file_name)
            .map_or("A generated job".into(), |name| name.to_string_lossy());
        let title = format!("{source} on {}, by {policy}", workload.slots);
        write(path, &gantt_html(&title, &chart_rows(workload, schedule)))?;
    }
    let (critical_path_s, path) = graph.critical_path(free_transfer);
    let communication = graph.communication(cost);
    Ok(Single {
        tasks: graph.len(),
        edges: graph.edge_count(),
        levels: graph.depth(),
        slots: workload.slots.to_string(),
        total_runtime_s: graph.total_seconds(),
        critical_path_s,
        critical_path: path.into_iter().map(name).collect(),
        critical_path_with_transfers_s: transfer.as_ref().map(|transfer| graph.critical_path(transfer).0),
        granularity: communication.granularity,
        weak_granularity: communication.weak_granularity,
        ccr: communication.ccr,
        lower_bound_s,
        runs,
    })
}

/// A row for each piece. A preempted task's piece follows its last one.
fn chart_rows(workload: &Workload, schedule: &Schedule) -> Vec<GanttRow> {
    let mut latest: Vec<Option<usize>> = vec![None; workload.graph.len()];
    let row = |(index, piece): (usize, &dag::Piece)| {
        let parents = match latest[piece.task as usize].replace(index) {
            Some(previous) => vec![previous],
            None => workload
                .graph
                .parents(piece.task)
                .iter()
                .filter_map(|&parent| latest[parent as usize])
                .collect(),
        };
        let (name, kind) =
            (workload.names[piece.task as usize].clone(), workload.kind_name(piece.task).to_owned());
        GanttRow { name, kind, start_s: piece.start, end_s: piece.end, parents }
    };
    schedule.pieces.iter().enumerate().map(row).collect()
}

fn averages(shape: Shape, options: &DagOptions) -> Result<Averages> {
    let jobs = options.jobs.unwrap_or(1);
    let measure = |number: u32| {
        let seed = options.seed.wrapping_add(u64::from(number) << 32);
        let workload = generate::job(shape, options, seed)?;
        let makespans =
            options.policy.0.iter().map(|&policy| Ok(schedule(&workload, policy, options, seed)?.0.makespan));
        Ok((workload.graph.len(), workload.graph.lower_bound(), makespans.collect::<Result<Vec<f64>>>()?))
    };
    let results: Vec<_> = (0..jobs).into_par_iter().map(measure).collect::<Result<_>>()?;
    let count = f64::from(jobs);
    let mean = |(at, &policy): (usize, &Policy)| {
        let ratios = || results.iter().map(|(_, bound, makespans)| ratio(makespans[at], *bound));
        Mean {
            policy,
            makespan_s: results.iter().map(|job| job.2[at]).sum::<f64>() / count,
            ratio: ratios().sum::<f64>() / count,
            max_ratio: ratios().fold(0.0, f64::max),
        }
    };
    Ok(Averages {
        jobs,
        tasks: results.iter().map(|job| job.0).sum::<usize>() / results.len(),
        lower_bound_s: results.iter().map(|job| job.1).sum::<f64>() / count,
        runs: options.policy.0.iter().enumerate().map(mean).collect(),
    })
}
