//! Expands a workflow's steps, each after the steps whose outputs may be its items.

use super::feeders::{item_globs, possible_feeders};
use crate::draft::{Draft, Role};
use crate::error::{PlanError, fault, quoted, refuse};
use crate::file_items::each_file;
use crate::limits::WORKFLOW_TASKS_MAX;
use crate::local::Catalog;
use crate::made::{Made, Maker};
use crate::plan::Step;
use crate::read::files::find;
use crate::source::{Source, Table};
use crate::validate::cycle_from;
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

/// Each comparison with the disk lists a folder, and a generated workflow may have a glob for each task.
const GLOBS_COMPARED_MAX: usize = 100;

pub(super) fn cycle_error(names: &[String]) -> PlanError {
    const SHOWN_MAX: usize = 30;
    let mut shown: Vec<&str> = names.iter().map(String::as_str).take(SHOWN_MAX).collect();
    shown.extend((names.len() > SHOWN_MAX).then_some("…"));
    shown.extend(names.first().map(String::as_str));
    fault!(BadWorkflow, "the workflow has a cycle: {}", shown.join(" -> "))
}

/// The steps in the file's order, the roles of their inputs, and what they make.
type Expanded = (Vec<Step>, Vec<Vec<Role>>, Made);

pub(super) fn expand_all(drafts: &mut [Draft], catalog: &mut Catalog) -> Result<Expanded, PlanError> {
    let feeders = possible_feeders(drafts, catalog)?;
    let (mut steps, mut roles) = (Vec::with_capacity(drafts.len()), vec![Vec::new(); drafts.len()]);
    let mut made = Made::default();
    let mut pending: BTreeSet<usize> = (0..drafts.len()).collect();
    let mut unmet: Vec<usize> = feeders.iter().map(Vec::len).collect();
    let mut fed = vec![Vec::new(); drafts.len()];
    (0..drafts.len()).for_each(|at| feeders[at].iter().for_each(|&feeder| fed[feeder].push(at)));
    let mut ready: Vec<usize> = (0..drafts.len()).filter(|&at| unmet[at] == 0).collect();
    let mut order = vec![None; drafts.len()];
    let mut tasks = 0u32;
    while let Some(&first_pending) = pending.first() {
        let waits_for = |at: usize| feeders[at].iter().copied().find(|&feeder| order[feeder].is_none());
        if ready.is_empty() {
            // Feeders are only possible ones, so start from a step that has items already.
            let mut has_items =
                |at: usize| item_globs(&drafts[at]).all(|text| each_file(text, None, catalog, &made).is_ok());
            ready.extend(pending.iter().copied().find(|&at| has_items(at)));
        }
        if ready.is_empty() {
            let cycle =
                cycle_from(first_pending as u32, |at| waits_for(at as usize).map_or(at, |next| next as u32));
            let names: Vec<String> = cycle.iter().map(|&at| drafts[at as usize].name.clone()).collect();
            let first = &drafts[cycle[0] as usize];
            let globs = item_globs(first).collect::<Vec<_>>().join("`, `");
            refuse!(BadWorkflow, "{}: no file matches `{globs}`, or {}", first.place, cycle_error(&names));
        }
        for at in std::mem::take(&mut ready) {
            let draft = &drafts[at];
            let (mut step, step_roles) = refuse_unknown_items(at, drafts, catalog, &made)
                .and_then(|()| draft.expand(catalog, &made))
                .map_err(|error| error.at(&draft.place))?;
            drop_stale_items(&mut step, &made, &mut catalog.remarks);
            tasks = tasks.saturating_add(step.count);
            if tasks > WORKFLOW_TASKS_MAX {
                refuse!(
                    OverLimit,
                    "{}: the workflow has more than the limit of {WORKFLOW_TASKS_MAX} tasks",
                    draft.place
                );
            }
            declare(&step, at, drafts, &mut made).map_err(|error| error.at(&draft.place))?;
            (order[at], roles[at]) = (Some(steps.len()), step_roles);
            // Until tasks have their numbers, `first` keeps the step's place in the file.
            steps.push(Step { first: at as u32, ..step });
            drafts[at].drop_options();
            pending.remove(&at);
            for &next in &fed[at] {
                unmet[next] -= 1;
                ready.extend((unmet[next] == 0 && pending.contains(&next)).then_some(next));
            }
        }
        ready.sort_unstable();
    }
    // A step that went ahead of a possible feeder must not have missed items by it.
    for (at, draft) in drafts.iter().enumerate() {
        for text in item_globs(draft).filter(|_| feeders[at].iter().any(|&feeder| order[feeder] > order[at]))
        {
            let glob = catalog.glob_inside(text)?;
            if let Some((path, maker)) =
                made.matching(&glob).find(|(_, by)| order[by.step as usize] > order[at])
            {
                let other = drafts[maker.step as usize].name.clone();
                let cycle = cycle_error(&[draft.name.clone(), other.clone()]);
                refuse!(
                    BadWorkflow,
                    "{}: `{text}` matches {path}, which `{other}` makes later, so {cycle}",
                    draft.place
                );
            }
        }
    }
    let globs = (0..drafts.len()).flat_map(|at| item_globs(&drafts[at]).map(move |text| (at, text)));
    for (at, text) in globs.take(GLOBS_COMPARED_MAX) {
        let remark = hidden_files(text, at, catalog, &made);
        catalog.remarks.extend(remark.map(|remark| format!("{}: {remark}", drafts[at].place)));
    }
    steps.sort_unstable_by_key(|step| step.first);
    for at in 1..steps.len() {
        steps[at].first = steps[at - 1].tasks().end;
    }
    Ok((steps, roles, made))
}

/// A glob that matches declared outputs means only those, which may leave out files that the user has put there.
fn hidden_files(text: &str, step: usize, catalog: &Catalog, made: &Made) -> Option<String> {
    let glob = catalog.glob_inside(text).ok()?;
    made.matching(&glob).find(|(_, by)| by.step as usize != step)?;
    let mut found = find(&glob, &catalog.cwd, false).ok()?;
    found.retain(|path| !made.makers_of_path(path, &mut Vec::new()));
    let (first, count) = (quoted(found.first()?), found.len());
    Some(format!("`{text}` means what steps make, so the file {first} is no item ({count} such in all)"))
}

/// Tasks are counted before anything runs, so items cannot come from files that are only known later.
fn refuse_unknown_items(
    at: usize,
    drafts: &[Draft],
    catalog: &Catalog,
    made: &Made,
) -> Result<(), PlanError> {
    for text in item_globs(&drafts[at]) {
        let (glob, mut makers) = (catalog.glob_inside(text)?, Vec::new());
        if made.matching(&glob).next().is_none() {
            made.unlisted_makers(&glob, &mut makers);
        }
        if let Some(maker) = makers.first() {
            refuse!(
                BadWorkflow,
                "`{text}` would match files that `{}` does not name one by one, so the number of tasks is \
                 unknown; list its outputs, or use `range` with an `input`",
                drafts[maker.step as usize].name
            );
        }
    }
    Ok(())
}

/// With `each-file = "*.txt"` and `output = "{.}.sorted.txt"`, an earlier run's outputs are no items.
fn drop_stale_items(step: &mut Step, made: &Made, remarks: &mut Vec<String>) {
    for source in 0..step.sources.len() {
        let Source::Files(table) = &step.sources[source] else { continue };
        let rows = || (0..step.sources[source].len()).map(|row| (row, table.cell(row, 0)));
        let on_disk: FxHashSet<&str> =
            rows().map(|(_, path)| path).filter(|path| !made.declares(path)).collect();
        let mut stale = FxHashSet::default();
        for output in step.outputs.iter().filter(|output| !output.is_glob && !on_disk.is_empty()) {
            for items in step.tasks().flat_map(|task| step.items(task).each()) {
                let path = output.render(items);
                stale.extend(on_disk.get(path.as_str()).filter(|_| path != items.item(source)).copied());
            }
        }
        if stale.is_empty() || stale.len() == step.sources[source].len() {
            continue;
        }
        let (step_name, first) = (quoted(&step.name), quoted(stale.iter().min().unwrap_or(&"")));
        remarks.push(format!(
            "{step_name} makes {first} itself, so the file of that name is no item ({} such in all)",
            stale.len()
        ));
        let mut fresh = Table { names: table.names.clone(), ..Table::default() };
        for (row, _) in rows().filter(|(_, path)| !stale.contains(path)) {
            (0..table.names.len()).for_each(|column| fresh.cells.push(table.cell(row, column)));
        }
        step.sources[source] = Source::Files(fresh);
        step.count = step.grouping.tasks(&step.sources).unwrap_or(0) as u32;
    }
}

fn declare(step: &Step, at: usize, drafts: &[Draft], made: &mut Made) -> Result<(), PlanError> {
    for output in &step.outputs {
        let each = |index| output.template.spread(step.items(index)).map(move |items| (index, items));
        for (index, items) in (0..step.count).flat_map(each) {
            let (path, maker) = (output.render(items), Maker { step: at as u32, index });
            if output.is_glob {
                made.add_glob(&path, maker)?;
            } else if let Err(other) = made.add_path(path, output.ends_in_slash(), maker) {
                let path = output.render(items);
                let both = match other.step == maker.step {
                    true => [other.index, index].map(|at| format!("{}:{}", step.name, step.items(at).name())),
                    false => [drafts[other.step as usize].name.clone(), step.name.clone()],
                };
                refuse!(
                    BadWorkflow,
                    "`{}` and `{}` both make {path}; give each its own output, or write `{path}/` for a folder \
                     that they fill together",
                    both[0],
                    both[1]
                );
            }
        }
    }
    Ok(())
}
