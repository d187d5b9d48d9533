//! The loop that watches the pool and the queue, and submits and cancels allocations.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use sapwood_protocol::{MEMORY, Slots};
use sapwood_root::api::{Demand, NodeView};
use sapwood_root::{Client, ClientError};

use super::allocation::tag_of;
use super::args::Args;
use super::commands::{Job, JobId, Phase, Slurm};
use super::options::{requested_clusters, requested_time};
use super::pace::Pace;
use super::plan::Offer;
use crate::launch::node::LEAVE_TIME_MAX;
use crate::launch::process::{interrupted, tail, wait_for};
use crate::output::note;

/// This many failures in a row, of submissions or of allocations, stop the launcher.
const FAILURES_MAX: u32 = 3;
/// A controller that restarts is away for a while, and stopping would cancel work that is going well.
const QUEUE_FAILURES_MAX: u32 = 10;
const SHAPES_MAX: usize = 32;
const POLL_MIN: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Allocation {
    state: String,
    queued: bool,
    /// Its nodes in the pool now.
    nodes: usize,
    joined: bool,
    worked: bool,
    busy: bool,
    /// Whether it was ever there with nothing to do for good reason.
    saw_no_work: bool,
}

#[derive(Default)]
struct Streak(u32);

impl Streak {
    /// Says the cause and goes on, up to the limit.
    fn fail(&mut self, limit: u32, cause: &str) -> Result<()> {
        self.0 += 1;
        if self.0 >= limit || interrupted() {
            bail!("giving up after {} failures in a row: {cause}", self.0);
        }
        note(cause);
        Ok(())
    }
}

pub struct Launcher<'a> {
    args: &'a Args,
    client: Arc<Client>,
    slurm: Slurm,
    pace: Pace,
    script: String,
    folder: PathBuf,
    offer: Offer,
    /// Until they end.
    allocations: BTreeMap<JobId, Allocation>,
    submitted: u64,
    /// An `sbatch` that gave no answer may have made a job all the same.
    unsure: bool,
    sbatch_failures: Streak,
    squeue_failures: Streak,
    job_failures: Streak,
    passed_over: Vec<String>,
    last_needed: Instant,
}

impl<'a> Launcher<'a> {
    pub fn new(args: &'a Args, client: Client, script: String, folder: PathBuf) -> Self {
        let labels = args.node.tag.iter().chain(&args.node.site).cloned().collect();
        Launcher {
            args,
            client: Arc::new(client),
            slurm: Slurm::new(args.slurm_timeout, requested_clusters(&args.sbatch)),
            pace: Pace::new(args.poll.max(POLL_MIN)),
            script,
            folder,
            offer: Offer { time_limit: requested_time(&args.sbatch), labels, ..Offer::default() },
            allocations: BTreeMap::new(),
            submitted: 0,
            unsure: false,
            sbatch_failures: Streak::default(),
            squeue_failures: Streak::default(),
            job_failures: Streak::default(),
            passed_over: Vec::new(),
            last_needed: Instant::now(),
        }
    }

    pub fn submitted(&self) -> u64 {
        self.submitted
    }

    pub fn run(&mut self) -> Result<()> {
        note(format_args!(
            "watching for work; the jobs are named {} and log to {}",
            self.slurm.job_name,
            self.folder.display()
        ));
        let mut root_seen = Instant::now();
        while !interrupted() {
            match self.look_at_pool() {
                Ok(needed) => {
                    root_seen = Instant::now();
                    if self.look_at_queue()? {
                        self.adjust(needed)?;
                    }
                    if self.args.until_done && self.allocations.is_empty() && needed == 0 {
                        break;
                    }
                }
                Err(error) if root_seen.elapsed() > self.args.lifetime.orphan_exit => return Err(error),
                Err(_) if interrupted() => break,
                Err(error) => note(error),
            }
            let failures = self.sbatch_failures.0.max(self.squeue_failures.0).min(4);
            wait_for(self.args.poll.max(POLL_MIN) * (1 << failures), || interrupted().then_some(()));
        }
        Ok(())
    }

    /// Call it once the nodes have been told to leave. Slurm signals every process of a job that it cancels,
    /// which tasks would take for a failure of their own, so the nodes first get time to hand them back.
    pub fn cancel_all(&mut self) {
        if !self.unsure && self.allocations.is_empty() {
            return;
        }
        self.slurm.wind_down();
        let any_runs = |jobs: Vec<Job>| jobs.iter().any(|job| job.state == "RUNNING");
        let cancelled = self.slurm.cancel_queued().and_then(|()| {
            let start = Instant::now();
            while start.elapsed() < LEAVE_TIME_MAX && self.slurm.jobs().is_ok_and(any_runs) {
                std::thread::sleep(Duration::from_secs(1));
            }
            self.slurm.cancel_all()
        });
        if let Err(error) = cancelled {
            note(format_args!("{error:#}; run `{}`", self.slurm.cancel_line()));
        }
    }

    /// On a thread of its own, since the client waits for a root that is away, and Ctrl-C must not.
    fn ask_root(&self) -> Result<(Vec<NodeView>, Vec<Demand>)> {
        let client = self.client.clone();
        let asking =
            std::thread::spawn(move || Ok::<_, ClientError>((client.tree()?.nodes, client.demand()?)));
        wait_for(Duration::MAX, || (asking.is_finished() || interrupted()).then_some(()));
        match asking.is_finished().then(|| asking.join()) {
            Some(Ok(answer)) => Ok(answer?),
            _ => bail!("interrupted"),
        }
    }

    /// Returns how many allocations the waiting work is worth.
    fn look_at_pool(&mut self) -> Result<u64> {
        let (nodes, demand) = self.ask_root()?;
        for (id, allocation) in &mut self.allocations {
            let tag = tag_of(&id.number);
            let own: Vec<_> = nodes.iter().filter(|node| node.tags.contains(&tag)).collect();
            if std::mem::replace(&mut allocation.nodes, own.len()) != own.len() {
                self.pace.stir();
            }
            allocation.joined |= !own.is_empty();
            allocation.busy = own.iter().any(|node| node.running > 0);
            allocation.worked |= allocation.busy || own.iter().any(|node| node.done > 0);
            self.offer.width = self.offer.width.max(own.len() as u64);
            for shape in own.iter().filter_map(|node| shape_of(node)) {
                if !self.offer.shapes.contains(&shape) && self.offer.shapes.len() < SHAPES_MAX {
                    self.offer.shapes.push(shape);
                }
            }
        }
        let need = self.offer.need(&demand);
        for why in need.passed_over.iter().filter(|why| !self.passed_over.contains(why)) {
            note(format_args!("asking for nothing: {why}"));
        }
        self.passed_over = need.passed_over;
        if need.allocations == 0 {
            self.allocations.values_mut().for_each(|allocation| allocation.saw_no_work |= allocation.joined);
        }
        Ok(need.allocations)
    }

    /// Returns whether the state of the queue is known.
    fn look_at_queue(&mut self) -> Result<bool> {
        if self.allocations.is_empty() && !self.unsure || !self.pace.is_due(Instant::now()) {
            return Ok(true);
        }
        let jobs = match self.slurm.jobs() {
            Ok(jobs) => jobs,
            Err(error) => {
                self.pace.stir();
                return self.squeue_failures.fail(QUEUE_FAILURES_MAX, &format!("{error:#}")).map(|()| false);
            }
        };
        self.squeue_failures = Streak::default();
        self.allocations.retain(|id, _| jobs.iter().any(|job| job.id == *id));
        for job in &jobs {
            match job.phase() {
                Phase::Queued | Phase::Running => self.note_live(job),
                Phase::Ended | Phase::Failed => self.note_end(job)?,
            }
        }
        Ok(true)
    }

    fn note_live(&mut self, job: &Job) {
        self.offer.time_limit = job.time_limit.or(self.offer.time_limit);
        let allocation = self.allocations.entry(job.id.clone()).or_default();
        allocation.queued = job.phase() == Phase::Queued;
        let reason = if allocation.queued && job.reason != "None" {
            format!(" ({})", job.reason)
        } else {
            String::new()
        };
        let state = job.state.to_lowercase() + &reason;
        if state != allocation.state && job.state != "COMPLETING" {
            note(format_args!("allocation {}: {state}", job.id));
            allocation.state = state;
        }
    }

    fn note_end(&mut self, job: &Job) -> Result<()> {
        let Some(allocation) = self.allocations.remove(&job.id) else { return Ok(()) };
        let log = self.folder.join(format!("{}.log", job.id.number));
        let what = format!("allocation {}: {}", job.id, job.state.to_lowercase());
        if allocation.worked {
            self.job_failures = Streak::default();
        }
        if job.phase() == Phase::Failed {
            let said = match File::open(&log) {
                Ok(file) => format!("{} (in {})", tail(&file), log.display()),
                Err(_) => format!(
                    "{}, and no log in {}; can the compute nodes see it?",
                    job.reason,
                    self.folder.display()
                ),
            };
            self.job_failures.fail(FAILURES_MAX, &format!("{what}: {said}"))
        } else if allocation.joined && !allocation.worked && !allocation.saw_no_work {
            let hint = "it took none of the tasks that wait; `sapwood status` says why they do";
            self.job_failures.fail(FAILURES_MAX, &format!("{what}, but {hint}"))
        } else {
            note(what);
            if job.state == "COMPLETED" {
                let _ = std::fs::remove_file(log); // sbatch's --output may have put it elsewhere
            }
            Ok(())
        }
    }

    fn adjust(&mut self, needed: u64) -> Result<()> {
        if needed == 0 {
            // A place in the queue is worth keeping over the gap between two steps of a workflow.
            let long_unneeded =
                self.last_needed.elapsed() > self.args.lifetime.idle_exit || self.args.until_done;
            if long_unneeded && self.allocations.values().any(|allocation| allocation.queued) {
                self.pace.stir();
                self.slurm.cancel_queued().unwrap_or_else(|error| note(format_args!("{error:#}")));
            }
            return Ok(());
        }
        self.last_needed = Instant::now();
        let on_the_way = self.allocations.values().filter(|allocation| !allocation.busy).count() as u64;
        let room = self.args.max_allocations.saturating_sub(self.allocations.len() as u64);
        // The first job shows the partition's time limit, and after a failure one job is trial enough.
        let careful = (self.submitted == 0 && self.offer.time_limit.is_none()) || self.job_failures.0 > 0;
        for _ in 0..if careful { needed.min(1) } else { needed }.saturating_sub(on_the_way).min(room) {
            let folder = self.folder.to_string_lossy().replace('%', "%%");
            let own = [format!("--output={folder}/%j.log"), "--no-requeue".to_owned()];
            self.pace.stir();
            match self.slurm.submit(&[&own, &self.args.sbatch[..]].concat(), &self.script) {
                Ok(id) => {
                    self.allocations.insert(id, Allocation { queued: true, ..Allocation::default() });
                    self.submitted += 1;
                    self.sbatch_failures = Streak::default();
                }
                Err(error) => {
                    self.unsure = true;
                    // With jobs of ours in the queue, this is likely the site's limit on their number.
                    let limit = if self.allocations.is_empty() { FAILURES_MAX } else { u32::MAX };
                    return self.sbatch_failures.fail(limit, &format!("{error:#}"));
                }
            }
        }
        Ok(())
    }
}

fn shape_of(node: &NodeView) -> Option<Slots> {
    let mut shape: Slots = node.resources.parse().ok()?;
    // The root shows memory to three digits. Rounding down would rule out a task that needs all of it.
    shape.set(MEMORY, shape.get(MEMORY).saturating_add(shape.get(MEMORY) / 200));
    Some(shape)
}
