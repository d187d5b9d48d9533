//! Refuses a step whose tasks would fail for their command or outputs.

use crate::arena::Texts;
use crate::command::Command;
use crate::error::{PlanError, refuse};
use crate::limits::COMMAND_MAX;
use crate::plan::Step;
use crate::source::Source;
use crate::spec::split_declared;
use crate::template::Template;
use sapwood_protocol::{PATH_MAX, is_safe_path};

pub(crate) fn check_command(step: &Step) -> Result<(), PlanError> {
    let (first, bytes) = step.bare_spec(0);
    if bytes > COMMAND_MAX {
        refuse!(OverLimit, "the command and its environment are over the limit of {COMMAND_MAX} bytes");
    }
    if first.argv.iter().chain(first.env.iter().map(|(_, value)| value)).any(|text| text.contains('\0')) {
        refuse!(BadOption, "the command or its environment holds a NUL character");
    }
    if step.grouping.batch > 1 && step.env.iter().any(|(_, value)| value.has_item()) {
        refuse!(BadOption, "with --batch a task has several items, so --env can hold none");
    }
    if let Command::Script(script) = &step.command {
        if step.grouping.batch > 1 && !script.has_bare_items() {
            refuse!(
                BadOption,
                "with --batch a placeholder becomes several words, so in a script it stands alone and outside \
                 quotes, as in `for x in {{}}; do …`"
            );
        }
        for field in script.arithmetic_fields().filter(|field| !field.is_number(&step.sources)) {
            let mut texts = step.tasks().map(|task| field.text(step.items(task)));
            if let Some(text) = texts.find(|text| text.trim().parse::<i64>().is_err()) {
                refuse!(BadOption, "the item `{text}` is used inside $((…)), but is no whole number");
            }
        }
    }
    if !step.settings.persistent {
        return Ok(());
    }
    if !step
        .command
        .templates()
        .iter()
        .chain(step.env.iter().map(|(_, value)| value))
        .all(Template::is_constant)
    {
        refuse!(
            BadOption,
            "with --persistent, items go to the command's stdin, so it and --env can hold no placeholder"
        );
    }
    let broken = step.sources.iter().filter_map(Source::texts).filter(|texts| texts.text.contains('\n'));
    match broken.flat_map(Texts::iter).find(|text| text.contains('\n')) {
        Some(text) => {
            refuse!(BadOption, "with --persistent an item is one line, but `{text}` has a line break")
        }
        None => Ok(()),
    }
}

pub(crate) fn check_outputs(step: &Step) -> Result<(), PlanError> {
    if step.settings.cwd.is_some() {
        return Ok(());
    }
    for output in &step.outputs {
        // If one number gives a safe path, all do.
        let is_uniform = output.template.fields().all(|field| field.is_number(&step.sources));
        let tasks = 0..if is_uniform { 1 } else { step.count };
        for items in tasks.flat_map(|task| output.template.spread(step.items(task))) {
            let path = output.render(items);
            if path.len() > PATH_MAX {
                refuse!(
                    OverLimit,
                    "an output of task {} is longer than the limit of {PATH_MAX} bytes",
                    items.number
                );
            }
            if !is_safe_path(&path) {
                refuse!(
                    BadOption,
                    "the output `{}` names nothing inside the task's folder; give a relative path, and choose \
                     where it lands with --out",
                    output.template.render(items)
                );
            }
        }
    }
    split_declared(step.declared(step.items(0))).map(drop)
}
