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
    if let Command::Script(script) = &step.command {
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
    let tables = step.sources.iter().filter(|source| !matches!(source, Source::Lines(_)));
    match tables.filter_map(Source::texts).flat_map(Texts::iter).find(|text| text.contains('\n')) {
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
        for task in 0..if is_uniform { 1 } else { step.count } {
            let path = output.render(step.items(task));
            if path.len() > PATH_MAX {
                refuse!(
                    OverLimit,
                    "an output of task {} is longer than the limit of {PATH_MAX} bytes",
                    task + 1
                );
            }
            if !is_safe_path(&path) {
                refuse!(
                    BadOption,
                    "the output `{}` names nothing inside the task's folder; give a relative path, and choose \
                     where it lands with --out",
                    output.template.render(step.items(task))
                );
            }
        }
    }
    split_declared(step.declared(step.items(0))).map(drop)
}
