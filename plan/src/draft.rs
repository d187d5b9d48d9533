//! Turns one step's options into a [`Step`]: its items, command and paths, checked.

use crate::arena::Texts;
use crate::check::{check_command, check_outputs};
use crate::command::{Command, Written};
use crate::error::{PlanError, refuse};
use crate::glob::{self, Glob};
use crate::limits::{LIST_MAX, SOURCES_MAX, TASKS_MAX};
use crate::local::Catalog;
use crate::made::Made;
use crate::options::{SourceOption, StepFlags};
use crate::path_template::PathTemplate;
use crate::paths;
use crate::plan::{Step, StepSettings, Wide};
use crate::read;
use crate::source::{Source, Table, combinations};
use crate::template::{Cut, Field, Part, Template, Value};
use std::path::Path;

/// A step as the user wrote it.
#[derive(Clone, Debug)]
pub(crate) struct Draft {
    pub name: String,
    /// Where it is written, for messages; empty for the command line.
    pub place: String,
    pub sources: Vec<SourceOption>,
    pub flags: StepFlags,
    pub command: Written,
    pub priority: i32,
    pub after: Vec<String>,
}

/// What the drafts are of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Command,
    Workflow,
    Shape,
}

/// Why a task has an input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Given,
    Program,
    /// What looks like a program in a script, which may as well make it itself.
    Guessed,
}

impl Draft {
    /// Frees what [`Draft::expand`] has used up: a generated workflow may have a step for each task.
    pub fn drop_options(&mut self) {
        (self.flags, self.command) = (StepFlags::default(), Written::Words(Vec::new()));
    }

    /// The step, with its inputs not yet looked up, and the role of each.
    pub fn expand(&self, catalog: &mut Catalog, made: &Made) -> Result<(Step, Vec<Role>), PlanError> {
        let settings = self.settings(&catalog.cwd)?;
        let sends_files = settings.cwd.is_none();
        if self.sources.len() > SOURCES_MAX {
            refuse!(OverLimit, "more than the limit of {SOURCES_MAX} sources of items");
        }
        let read = |option| self.read_source(option, settings.cwd.as_deref(), catalog, made);
        let mut sources = self.sources.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        let Some(count) = combinations(&sources).filter(|&count| count <= TASKS_MAX.into()) else {
            let sizes: Vec<String> = sources.iter().map(|source| source.len().to_string()).collect();
            refuse!(OverLimit, "{} tasks are over the limit of {TASKS_MAX} a job", sizes.join(" × "));
        };

        let mut written = self.command.clone();
        let is_script = matches!(written, Written::Script { .. });
        let programs = if sends_files { written.local_programs() } else { Vec::new() };
        let programs =
            programs.iter().map(|text| (text, if is_script { Role::Guessed } else { Role::Program }));
        let mut inputs = Vec::new();
        for (text, role) in programs.chain(self.flags.input.iter().map(|text| (text, Role::Given))) {
            if text.is_empty() {
                refuse!(BadOption, "an input is empty");
            }
            let mut text = text.clone();
            if sends_files && paths::is_outside(&text) && role != Role::Guessed {
                let inside = catalog.take_in(&text);
                let is_bare_program = !inside.contains('/');
                let to = if is_bare_program { format!("./{inside}") } else { inside };
                written.redirect(text.trim_end_matches('/'), &to);
                text = to;
            }
            let template = Template::parse(&text, &sources)?;
            if let (true, [Part::Field(field)]) = (sends_files, &template.0[..]) {
                take_items_in(field, &mut sources, catalog);
            }
            let input = if role == Role::Given { PathTemplate::new } else { PathTemplate::exact };
            inputs.push((input(template), role));
        }
        for source in (0..sources.len()).filter(|&at| matches!(sources[at], Source::Files(_))) {
            inputs.push((PathTemplate::exact(Template(vec![Part::Field(Field::item(source))])), Role::Given));
        }

        let command = Command::new(&written, &sources, !settings.persistent)?;
        let mut step = Step::new(self.name.clone(), count as u32, settings, command);
        for text in &self.flags.output {
            step.outputs.push(PathTemplate::new(Template::parse(text, &sources)?));
        }
        for text in &self.flags.env {
            let (name, value) = variable(text, &sources)?;
            step.env.retain(|(known, _)| *known != name);
            step.env.push((name, value));
        }
        step.env.sort_by(|a, b| a.0.cmp(&b.0));
        let roles;
        (step.inputs, roles) = inputs.into_iter().unzip();
        step.sources = sources;
        // A generated workflow may have a step for each task.
        step.inputs.shrink_to_fit();
        step.outputs.shrink_to_fit();
        check_command(&step)?;
        check_outputs(&step)?;
        Ok((step, roles))
    }

    fn settings(&self, cwd: &Path) -> Result<StepSettings, PlanError> {
        let StepFlags { min_width, cross_site, leader_only, ref site, .. } = self.flags;
        let flags = &self.flags;
        if flags.width.is_none() && (min_width.is_some() || cross_site || leader_only || site.is_some()) {
            refuse!(
                BadOption,
                "--min-width, --cross-site, --site and --leader-only need --width; to pick nodes, use --on"
            );
        }
        let mut on: Vec<String> = flags.on.iter().map(|name| name.trim().to_owned()).collect();
        if on.iter().any(String::is_empty) {
            refuse!(BadOption, "--on has an empty name");
        }
        on.sort_unstable();
        on.dedup();
        let settings = StepSettings {
            needs: flags.needs.clone().unwrap_or_default().as_needs(),
            on,
            cwd: flags
                .cwd
                .as_ref()
                .map(|folder| paths::tidy(cwd.join(folder).to_string_lossy().into_owned())),
            retries: flags.retries.unwrap_or(0),
            retry_delay: flags.retry_delay.unwrap_or_default(),
            timeout: flags.timeout,
            estimate: flags.estimate,
            priority: self.priority,
            speculate: flags.speculate,
            persistent: flags.persistent,
            framed: false,
            image: None,
            max_memory: None,
            wide: flags.width.map(|width| Wide {
                width,
                min_width,
                cross_site,
                site: site.clone(),
                leader_only,
            }),
        };
        settings.check()?;
        Ok(settings)
    }

    fn read_source(
        &self,
        option: &SourceOption,
        runs_in: Option<&str>,
        catalog: &mut Catalog,
        made: &Made,
    ) -> Result<Source, PlanError> {
        match option {
            SourceOption::Range(text) => read::range(text),
            SourceOption::Files(text) => each_file(text, runs_in, catalog, made).map(Source::Files),
            SourceOption::Lines(name) => read::lines(name, &catalog.cwd).map(Source::Lines),
            SourceOption::Rows(name) => read::rows(name, &catalog.cwd).map(Source::Rows),
        }
    }
}

/// The declared outputs that the glob matches, or if there are none, the files on disk.
pub(crate) fn each_file(
    text: &str,
    runs_in: Option<&str>,
    catalog: &mut Catalog,
    made: &Made,
) -> Result<Table, PlanError> {
    let mut glob = catalog.glob_inside(text)?;
    let mut found: Vec<String> = made.matching(&glob).map(|(path, _)| path.to_owned()).collect();
    let is_made = !found.is_empty();
    let mut base = catalog.cwd.clone();
    if is_made {
        found.sort_unstable();
        found.dedup();
    } else {
        let mut pattern = paths::tidy(text.to_owned());
        if let (Some(rest), Ok(home)) = (pattern.strip_prefix("~/"), std::env::var("HOME")) {
            pattern = format!("{}/{rest}", glob::escape(home.trim_end_matches('/')));
        }
        // A name such as `a[1].txt` is a file if there is one. A file called `*` is what a failed shell glob
        // leaves behind, and must not hide the others.
        let is_name = !pattern.contains('*') && base.join(&pattern).exists();
        glob = Glob::parse(&if is_name { glob::escape(&pattern) } else { pattern })?;
        for folder in runs_in.map(Path::new).into_iter().chain([catalog.cwd.as_path()]) {
            if found.is_empty() {
                found = read::files::find(&glob, folder, text.ends_with('/'))?;
                base = folder.to_owned();
            }
        }
    }
    if found.is_empty() {
        refuse!(MissingInput, "no file matches `{text}` in {}", base.display());
    }
    let mut table = Table { names: [&[String::new()], &glob.captures[..]].concat(), ..Table::default() };
    for path in &found {
        table.cells.push(&match runs_in {
            _ if is_made => path.clone(),
            None => catalog.take_in(path),
            Some(folder) if base == Path::new(folder) => path.clone(),
            Some(_) => base.join(path).to_string_lossy().into_owned(),
        });
        if !glob.captures.is_empty() {
            glob.capture(path).into_iter().flatten().for_each(|text| table.cells.push(text));
        }
        if table.cells.bytes() > LIST_MAX {
            refuse!(OverLimit, "the paths that match `{text}` are over the limit of {LIST_MAX} bytes");
        }
    }
    Ok(table)
}

/// Lines or cells that are inputs are paths: those from outside get a place inside, as files' items do.
fn take_items_in(field: &Field, sources: &mut [Source], catalog: &mut Catalog) {
    let (source, column) = match (field.value, field.cut) {
        (Value::Item { source }, Cut::Whole) => (source, 0),
        (Value::Cell { source, column }, Cut::Whole) => (source, column),
        _ => return,
    };
    let width = sources[source].names().len().max(1);
    let (Source::Lines(cells) | Source::Rows(Table { cells, .. })) = &mut sources[source] else { return };
    let moves = |(at, cell): (usize, &str)| at % width == column && paths::is_outside(cell);
    if cells.iter().enumerate().any(moves) {
        let mut moved = Texts::default();
        for (at, cell) in cells.iter().enumerate() {
            moved.push(&if moves((at, cell)) { catalog.take_in(cell) } else { cell.to_owned() });
        }
        *cells = moved;
    }
}

fn variable(text: &str, sources: &[Source]) -> Result<(String, Template), PlanError> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
        refuse!(BadOption, "--env `{text}` has no usable name; write it like NAME=value");
    }
    let value = match (value, std::env::var(name)) {
        (Some(value), _) => Template::parse(value, sources)?,
        (None, Ok(value)) => Template::literal(&value),
        (None, Err(cause)) => refuse!(BadOption, "cannot forward --env {name}: {cause}"),
    };
    Ok((name.to_owned(), value))
}
