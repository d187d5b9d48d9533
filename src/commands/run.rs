//! `sapwood run`: one job, with a root and a node inside the process.

use super::root::{Serving, tell_how_to_join};
use super::{dry_run, workflow};
use crate::exit::Exit;
use crate::follow::{self, DeliveryArgs, Terminal, Watch};
use crate::launch::RunHosts;
use crate::output::{count, note};
use crate::signals;
use anyhow::{Result, bail};
use sapwood_client::resume::{Earlier, Successes};
use sapwood_client::{Delivery, Follower, Landing};
use sapwood_node::{Home, net, runner, state_root};
use sapwood_plan::{JobOptions, Plan, Prepared};
use sapwood_protocol::Slots;
use sapwood_root::{InPlace, Root, RootConfig};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Run one job on this machine, and on any that join it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sapwood run --each-file 'photos/*.raw' --output '{/.}.jpg' --out done -- ./develop {} {/.}.jpg"
)]
pub struct Args {
    /// What this machine runs at once, such as 8 or cpu=8,gpu=2 [default: what it has]
    #[arg(long, short = 'j', value_name = "S")]
    slots: Option<Slots>,
    /// Do only what has not yet succeeded in this folder
    #[arg(long)]
    resume: bool,
    /// Where successes are remembered and tasks run [default: under $XDG_STATE_HOME/sapwood/runs]
    #[arg(long, env = "SAPWOOD_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// Draw when each task ran, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    delivery: DeliveryArgs,
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    hosts: RunHosts,
}

/// The folder for runs in this working folder. It has the host in its name, as machines may share a home.
fn runs_folder(state: Option<&Path>) -> Result<PathBuf> {
    let place = blake3::hash(std::env::current_dir()?.as_os_str().as_bytes()).to_hex();
    Ok(state.map_or_else(state_root, Path::to_owned).join("runs").join(format!(
        "{}-{}",
        net::host_name(),
        &place[..16]
    )))
}

/// Without other machines, a task that does not fit this one would wait for ever.
fn check_fit(plan: &Plan, slots: &Slots) -> Result<()> {
    for step in &plan.steps {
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

pub fn run(mut args: Args, json: bool) -> Result<Exit> {
    // Set by the first Ctrl-C once there is a job to cancel; before that, and at the second, the process just ends.
    let is_stopping = Arc::new(AtomicBool::new(true));
    let flag = is_stopping.clone();
    signals::on_stop(move |_| {
        if flag.swap(true, Ordering::Relaxed) {
            crate::exit::interrupted(json);
        }
    })?;
    let Prepared { plan, files } = super::prepare(&args.job)?;
    let detected = runner::detect_slots().0;
    let slots = args.slots.map_or(detected.clone(), |slots| slots.with_memory_of(&detected));
    if args.job.dry_run {
        return dry_run::show(&plan, &|| Some(slots.clone()), json);
    }
    let is_open = args.serving.listen.is_some();
    args.serving.listen = args.serving.listen.or(args.hosts.listen());
    let is_alone = args.serving.listen.is_none();
    if is_alone {
        check_fit(&plan, &slots)?;
    }
    let (plan, runs) = (Arc::new(plan), runs_folder(args.state.as_deref())?);
    let hashes = Arc::default();
    let mut successes = Successes::open(&runs, plan.clone(), Arc::clone(&hashes))?;
    let mut landing = Landing::new(plan.clone(), &args.job.out, args.job.overwrite);
    let Earlier { tasks: skipped, done, results, outputs } =
        if args.resume { successes.resume(&files, &mut landing)? } else { Earlier::default() };
    let job = InPlace { open: false, plan: plan.clone(), files, hashes, done, results, outputs };
    landing.check(&|task| skipped.binary_search(&task).is_ok())?;
    if args.resume {
        note(format_args!("{} of {} had succeeded before", count(skipped.len() as u64, "task"), plan.len()));
    }
    let home = match &args.state {
        Some(state) if !is_alone => Home::open(state)?,
        _ => Home::first_free(&runs, "run")?.0,
    };
    let state = home.path.clone();
    let mut config =
        RootConfig { slots, name: net::host_name(), temporary: true, ..args.serving.config(home) };
    if plan.is_workflow() {
        config.policies.workflow.times = workflow::earlier_times(&runs);
    }
    let root = Root::start(config)?;
    if is_open {
        tell_how_to_join(&root, &state);
    }
    let _nodes = args.hosts.borrow(&root.client())?;
    let (client, id) = (root.client(), root.submit_in_place(job)?);
    is_stopping.store(false, Ordering::Relaxed);
    let refuge = runs.join(format!("kept-{}", std::process::id()));
    let mut delivery =
        Delivery::new(&client, id, plan.len(), landing, args.delivery.options(Some(refuge.clone())));
    delivery.skip(&skipped);
    let mut terminal = Terminal::new(json);
    let watch = Watch { cancel: Some(&is_stopping), fail_if_stuck: is_alone };
    let status = watch.follow(Follower::new(&client, id).with_results(), &mut |results| {
        successes.before_landing(results, &delivery)?;
        let printed = delivery.deliver(results, &mut terminal)?;
        successes.after_landing(results, &delivery)?;
        root.landed(id, printed.into_iter().filter(|&task| plan.children(task).is_empty()).collect());
        Ok(())
    })?;
    let refused = delivery.finish(&mut terminal)?;
    if refused > 0 {
        let tasks = count(refused as u64, "task");
        note(format_args!("outputs of {tasks} did not land, and are kept in {}", refuge.display()));
    }
    successes.finish()?;
    if plan.is_workflow() {
        workflow::keep_times(&client, &runs)?;
    }
    args.html.iter().try_for_each(|path| workflow::write_gantt(&client, id, &plan, path))?;
    Ok(match follow::conclude(&client, &status, json)? {
        _ if is_stopping.load(Ordering::Relaxed) => {
            note("interrupted; the same command with --resume does the rest");
            Exit::Interrupted
        }
        Exit::Success if refused > 0 => Exit::BadInput,
        exit => exit,
    })
}
