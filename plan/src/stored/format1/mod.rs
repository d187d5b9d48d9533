//! Turns a job of format 1 into today's types. Lists move; none is copied.

// What the live types gain gets its default.
#![allow(clippy::needless_update)]

mod types;

use crate::arena::{Lists, Texts};
use crate::command::Command;
use crate::path_template::PathTemplate;
use crate::plan::{Inputs, JobSettings, Plan, Step, StepSettings, Wide};
use crate::shell::{Context, Script};
use crate::source::{Source, Table};
use crate::template::{Cut, Field, Part, Template, Value};
use sapwood_protocol::codec::{self, CodecError};
use sapwood_protocol::{Blob, BlobId, Slots};
use std::io::Read;
use types as old;

/// A task never needed more kinds of slot, and putting them in order takes quadratic time.
const NEEDS_MAX: usize = 1000;

pub(super) fn read(source: &mut impl Read) -> Result<(Plan, Vec<Blob>), CodecError> {
    let old::Submission { plan: stored, files } = codec::read_record(source)?;
    if stored.steps.iter().any(|step| step.settings.needs.len() > NEEDS_MAX) {
        return Err(CodecError::malformed("a step needs too many kinds of slot"));
    }
    Ok((plan(stored), each(files, |(hash, size)| Blob { id: BlobId(hash), size })))
}

fn each<A, B>(list: Vec<A>, convert: impl Fn(A) -> B) -> Vec<B> {
    list.into_iter().map(convert).collect()
}

fn plan(plan: old::Plan) -> Plan {
    let old::JobSettings { priority, max_failures, policy, map, value, deadline, preemptible } =
        plan.settings;
    let old::Inputs { paths, files, group_ends, sizes, executable } = plan.inputs;
    Plan {
        name: plan.name,
        settings: JobSettings {
            priority,
            max_failures,
            policy,
            map,
            value,
            deadline,
            preemptible,
            ..JobSettings::default()
        },
        steps: each(plan.steps, step),
        workflow: plan.workflow,
        inputs: Inputs { paths: texts(paths), files, group_ends, sizes, executable, ..Inputs::default() },
        parents: lists(plan.parents),
        ..Plan::default()
    }
}

fn step(step: old::Step) -> Step {
    let path = |path: old::PathTemplate| PathTemplate {
        is_glob: path.is_glob,
        ..PathTemplate::exact(template(path.template))
    };
    Step {
        first: step.first,
        sources: each(step.sources, source),
        env: each(step.env, |(name, value)| (name, template(value))),
        inputs: each(step.inputs, path),
        outputs: each(step.outputs, path),
        shared_groups: step.shared_groups,
        own_groups: lists(step.own_groups),
        ..Step::new(step.name, step.count, step_settings(step.settings), command(step.command))
    }
}

fn step_settings(settings: old::StepSettings) -> StepSettings {
    let mut needs = Slots::default();
    settings.needs.iter().for_each(|(name, amount)| needs.set(name, *amount));
    StepSettings {
        needs,
        on: settings.on,
        cwd: settings.cwd,
        retries: settings.retries,
        retry_delay: settings.retry_delay,
        timeout: settings.timeout,
        estimate: settings.estimate,
        priority: settings.priority,
        speculate: settings.speculate,
        persistent: settings.persistent,
        wide: settings.wide.map(|old::Wide { width, min_width, cross_site, site, leader_only }| Wide {
            width,
            min_width,
            cross_site,
            site,
            leader_only,
            ..Wide::default()
        }),
        ..StepSettings::default()
    }
}

fn source(source: old::Source) -> Source {
    let table = |old::Table { names, cells }| Table { names, cells: texts(cells), ..Table::default() };
    match source {
        old::Source::Range { start, step, count, digits } => Source::Range { start, step, count, digits },
        old::Source::Lines(lines) => Source::Lines(texts(lines)),
        old::Source::Files(files) => Source::Files(table(files)),
        old::Source::Rows(rows) => Source::Rows(table(rows)),
    }
}

fn command(command: old::Command) -> Command {
    match command {
        old::Command::Words(words) => Command::Words(each(words, template)),
        old::Command::Script { strict, template: parts, contexts } => {
            Command::Script(Script { strict, template: template(parts), contexts: each(contexts, context) })
        }
        old::Command::Rehearsal { output_bytes } => Command::rehearsal(output_bytes),
    }
}

fn context(context: old::Context) -> Context {
    match context {
        old::Context::Plain => Context::Plain,
        old::Context::Parentheses => Context::Parentheses,
        old::Context::Backticks => Context::Backticks,
        old::Context::Single => Context::Single,
        old::Context::Escaping => Context::Escaping,
        old::Context::Double => Context::Double,
        old::Context::Arithmetic => Context::Arithmetic,
        old::Context::Comment => Context::Comment,
        old::Context::HereDocument => Context::HereDocument,
        old::Context::QuotedHereDocument => Context::QuotedHereDocument,
    }
}

fn template(parts: Vec<old::Part>) -> Template {
    Template(each(parts, |part| match part {
        old::Part::Text(text) => Part::Text(text),
        old::Part::Field { value, cut, guard_dash } => Part::Field(field(value, cut, guard_dash)),
    }))
}

fn field(value: old::Value, cut: old::Cut, guard_dash: bool) -> Field {
    let value = match value {
        old::Value::TaskNumber => Value::TaskNumber,
        old::Value::Item { source } => Value::Item { source },
        old::Value::Cell { source, column } => Value::Cell { source, column },
    };
    let cut = match cut {
        old::Cut::Whole => Cut::Whole,
        old::Cut::NoExtension => Cut::NoExtension,
        old::Cut::BaseName => Cut::BaseName,
        old::Cut::Stem => Cut::Stem,
        old::Cut::Folder => Cut::Folder,
    };
    Field { value, cut, guard_dash }
}

fn texts(old::Texts { text, ends }: old::Texts) -> Texts {
    Texts { text, ends }
}

fn lists(old::Lists { values, ends }: old::Lists) -> Lists {
    Lists { values, ends }
}
