//! `sapwood run`: one job, with a root and a node inside the process.

pub(super) mod earlier;
pub(super) mod folder;
pub(super) mod growing;
mod parts;

use super::root::{Serving, tell_how_to_join};
use super::{dry_run, results, workflow};
use crate::exit::Exit;
use crate::follow::feed::Feeder;
use crate::follow::{self, DeliveryArgs, Terminal, Watch};
use crate::launch::RunHosts;
use crate::output::{count, note};
use crate::signals;
use anyhow::{Context, Result, bail};
use earlier::tell_skipped;
use folder::Runs;
use growing::Growing;
use parts::Parts;
use rustix::fs::FileType;
use sapwood_client::resume::{Earlier, Successes};
use sapwood_client::{Delivery, Follower, Landing};
use sapwood_node::{Home, net, runner};
use sapwood_plan::{JobOptions, Piece, Plan, Prepared, Stream};
use sapwood_protocol::Slots;
use sapwood_root::policies::workflow::Outlook;
use sapwood_root::{InPlace, Root, RootConfig};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Run one job on this machine, and on any that join it
#[derive(clap::Args)]
pub struct Args {
    /// What this machine runs at once, such as 8 or cpu=8,gpu=2 [default: what it has]
    #[arg(long, short = 'j', value_name = "S")]
    slots: Option<Slots>,
    /// Do only what has not yet succeeded in this folder
    #[arg(long, conflicts_with = "pipe")]
    resume: bool,
    /// Where successes are remembered and tasks run [default: under $XDG_STATE_HOME/sapwood/runs]
    #[arg(long, env = "SAPWOOD_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// Draw when each task ran, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a table of each task's items, state and output: CSV, or JSON lines with --json
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    #[command(flatten)]
    delivery: DeliveryArgs,
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    hosts: RunHosts,
}

/// Without other machines, a task that does not fit this one would wait for ever.
fn check_fit(plan: &Plan, slots: &Slots) -> Result<()> {
    for step in plan.steps.iter().chain(plan.uncounted()) {
        let copies = step.settings.wide.as_ref().map_or(1, |wide| wide.min_width.unwrap_or(wide.width));
        let needs = step.settings.needs.times(copies.into());
        if !slots.fits(&needs) {
            bail!(
                "{} needs {needs}, but this machine offers {slots}; change --slots, or let others join with --listen",
                step.name
            );
        }
    }
    Ok(())
}

/// What is in the file stays until the run has ended.
fn open_results(path: &Path) -> Result<File> {
    let file = File::options().create(true).append(true).open(path);
    file.with_context(|| format!("cannot write {}", path.display()))
}

/// The job or, if its input is still open, an empty one with what will feed it.
fn prepare(args: &Args) -> Result<(Prepared, Option<(Feeder, Piece)>)> {
    let is_file = rustix::fs::fstat(std::io::stdin())
        .is_ok_and(|found| FileType::from_raw_mode(found.st_mode).is_file());
    let has_blocks = args.job.pipe.is_some();
    if has_blocks && args.job.dry_run {
        return Ok((Prepared { plan: super::plan_blocks(&args.job)?, files: Vec::new() }, None));
    }
    if !Stream::suits(&args.job) || (!has_blocks && (is_file || args.resume || args.job.dry_run)) {
        return Ok((super::prepare(&args.job)?, None));
    }
    let (feeder, first) = Feeder::start(&args.job)?;
    if feeder.is_spent() && !has_blocks {
        return Ok((Prepared { plan: first.plan, files: first.files }, None));
    }
    let plan = Plan::empty(first.plan.name.clone(), first.plan.settings.clone());
    Ok((Prepared { plan, files: Vec::new() }, Some((feeder, first))))
}

pub fn run(mut args: Args, json: bool) -> Result<Exit> {
    // Set by the first Ctrl-C once there is a job to cancel; before that, and at the second, the process just ends.
    let is_stopping = Arc::new(AtomicBool::new(true));
    let flag = is_stopping.clone();
    signals::on_stop(move |_| {
        if flag.swap(true, Ordering::Relaxed) {
            follow::leave(json);
        }
    })?;
    let (Prepared { plan, files }, stream) = prepare(&args)?;
    let detected = runner::detect_slots().0;
    let slots = args.slots.map_or(detected.clone(), |slots| slots.with_memory_of(&detected));
    let is_done_with_stdin = stream.is_some() || super::warn_of_stdin();
    let (plan, runs) = (Arc::new(plan), Runs::of_working_folder(args.state.as_deref())?);
    let hashes = Arc::default();
    let mut successes = Successes::open(&runs.folder, plan.clone(), Arc::clone(&hashes))?;
    if args.resume {
        successes.also_read(&runs.others());
    }
    if args.job.dry_run {
        let mut found = Earlier::default();
        if args.resume {
            found = successes.find_earlier(&files, None, None)?;
            tell_skipped(&found, successes.plan());
        }
        let machine = || Some(Outlook::of_machine(slots.clone()));
        return dry_run::show_rest(successes.plan(), &found.tasks, &machine, json);
    }
    let is_open = args.serving.listen.is_some();
    args.serving.listen = args.serving.listen.or(args.hosts.listen());
    let is_alone = args.serving.listen.is_none();
    if is_alone {
        check_fit(stream.as_ref().map_or(&plan, |(_, first)| &first.plan), &slots)?;
    }
    runs.create()?;
    let mut landing = Landing::new(plan.clone(), &args.job.out, args.job.overwrite);
    let mut found = Earlier::default();
    if args.resume {
        landing.may_replace(successes.ownership()?);
        found = successes.find_earlier(&files, None, Some(&mut landing))?;
    }
    let plan = successes.plan().clone();
    landing.check(&|task| found.tasks.binary_search(&task).is_ok())?;
    if let Some((_, first)) = &stream {
        Landing::new(Arc::new(first.plan.clone()), &args.job.out, args.job.overwrite).check(&|_| false)?;
    }
    if args.resume {
        tell_skipped(&found, &plan);
    }
    let Earlier { tasks: skipped, done, results, outputs, offers, offered, .. } = found;
    let carrying = earlier::carrying(&plan, Vec::new(), offers);
    let job = InPlace { open: stream.is_some(), plan: carrying, files, hashes, done, results, outputs };
    let table = args.results.as_deref().map(open_results).transpose()?;
    if table.is_some() && !skipped.is_empty() {
        note("warning: what those printed was not kept, so --results has no stdout for them");
    }
    let (home, _scratch) = match &args.state {
        Some(state) if !is_alone => (Home::open(state)?, None),
        _ => runs.home()?,
    };
    let state = home.path.clone();
    let mut config =
        RootConfig { slots, name: net::host_name(), temporary: true, ..args.serving.config(home) };
    if plan.is_workflow() {
        config.policies.workflow.times = workflow::earlier_times(&runs.folder);
    }
    let root = Root::start(config)?;
    if is_open {
        tell_how_to_join(&root, &state);
    }
    let nodes = args.hosts.borrow(&root.client())?;
    // These are copied, not lent: the tasks that do run again land in their places.
    earlier::send(&root.client(), &offered)?;
    // Tasks may be running before the submission has returned.
    is_stopping.store(false, Ordering::Relaxed);
    let (client, id) = (root.client(), root.submit_in_place(job)?);
    let refuge = runs.folder.join(format!("kept-{}", std::process::id()));
    let mut delivery =
        Delivery::new(&client, id, plan.len(), landing, args.delivery.options(Some(refuge.clone())));
    delivery.skip(&skipped);
    let is_read_again = stream.is_some() && (table.is_some() || args.html.is_some());
    let parts =
        Parts::new(&root, &is_stopping, args.delivery.keep_order, is_read_again.then(|| Plan::clone(&plan)));
    let growing = Growing::new(&client, id, plan.clone());
    let name = |task| parts.name(task).unwrap_or_else(|| growing.name(task));
    let mut terminal = Terminal::new(json, &args.delivery, &name);
    let watch = Watch {
        cancel: Some(&is_stopping),
        pool: (!is_alone).then_some(&client),
        fail_if_stuck: is_alone || (!is_open && nodes.is_empty()),
    };
    let mut take = |results: &[_]| {
        let plan = growing.for_results(results)?;
        successes.grow(plan.clone());
        successes.before_landing(results, &delivery)?;
        let printed = delivery.deliver(results, &mut terminal)?;
        successes.after_landing(results, &delivery, &|task| parts.key(task))?;
        parts.pass(results);
        if table.is_none() {
            root.landed(id, printed.into_iter().filter(|&task| !plan.is_needed(task)).collect());
        }
        Ok(())
    };
    let (status, fed) = std::thread::scope(|scope| {
        let feed = |(feeder, first): (Feeder, Piece)| {
            let fed = feeder.feed(first, &client, id, Some(&parts));
            if let Err(error) = &fed {
                note(format_args!("no more tasks are added: {error:#}"));
            }
            // After Ctrl-C the job is cancelled instead, so that it does not pass for done.
            fed.and(if is_stopping.load(Ordering::Relaxed) {
                Ok(())
            } else {
                client.close(id).map_err(Into::into)
            })
        };
        let feeding = stream.map(|stream| scope.spawn(move || feed(stream)));
        let status = watch.follow(Follower::new(&client, id).with_results(), &mut take);
        parts.stop();
        (status, feeding.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    });
    let status = status?;
    let refused = delivery.finish(&mut terminal)?;
    if refused > 0 {
        let tasks = count(refused as u64, "task");
        note(format_args!("outputs of {tasks} did not land, and are kept in {}", refuge.display()));
    }
    successes.finish()?;
    if plan.is_workflow() {
        workflow::keep_times(&client, &runs.folder)?;
    }
    let plan = parts.whole().map_or(growing.latest()?, Arc::new);
    if let Some(file) = table {
        if file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        results::write(&client, id, &plan, json, file)?;
    }
    // A slow program may have written nothing at the start.
    let _ = is_done_with_stdin || super::warn_of_stdin();
    args.html.iter().try_for_each(|path| workflow::write_gantt(&client, id, &plan, path))?;
    if let Some(Err(error)) = fed {
        // The document is that of the error.
        follow::conclude(&client, &status, false)?;
        return Err(error);
    }
    Ok(match follow::conclude(&client, &status, json)? {
        _ if is_stopping.load(Ordering::Relaxed) => {
            let advice =
                if args.job.pipe.is_none() { "; the same command with --resume does the rest" } else { "" };
            note(format_args!("interrupted{advice}"));
            Exit::Interrupted
        }
        Exit::Success if refused > 0 => Exit::BadInput,
        exit => exit,
    })
}
