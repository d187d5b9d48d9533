//! Slurm's own commands, each with a time limit, and the formats that they use.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sapwood_protocol::units::show_seconds;

use super::options::parse_time;
use crate::launch::process::{interrupted, kill_group, tail, wait_for};

const OUTPUT_MAX: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Queued,
    Running,
    Ended,
    Failed,
}

/// Each cluster numbers its own jobs. `None` is the cluster of this machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId {
    pub number: String,
    cluster: Option<String>,
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.number)?;
        self.cluster.iter().try_for_each(|cluster| write!(out, " on {cluster}"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    /// Slurm's word for it.
    pub state: String,
    pub time_limit: Option<Duration>,
    pub reason: String,
}

impl Job {
    pub fn phase(&self) -> Phase {
        match self.state.as_str() {
            "COMPLETED" | "CANCELLED" | "TIMEOUT" | "PREEMPTED" => Phase::Ended,
            "FAILED" | "BOOT_FAIL" | "NODE_FAIL" | "OUT_OF_MEMORY" | "DEADLINE" => Phase::Failed,
            "PENDING" | "CONFIGURING" => Phase::Queued,
            _ => Phase::Running,
        }
    }
}

/// The jobs of one launcher. They share a name, so even one whose `sbatch` never answered is found.
pub struct Slurm {
    pub job_name: String,
    /// Where its jobs may be.
    clusters: BTreeSet<Option<String>>,
    timeout: Duration,
    give_up: fn() -> bool,
}

impl Slurm {
    /// `clusters` are those that `sbatch` is told to use, if any.
    pub fn new(timeout: Duration, clusters: Vec<String>) -> Slurm {
        let (job_name, clusters) =
            (format!("sapwood-{:08x}", rand::random::<u32>()), clusters.into_iter().map(Some));
        Slurm { job_name, clusters: clusters.collect(), timeout, give_up: interrupted }
    }

    /// From now on commands run in spite of Ctrl-C, and so get less time.
    pub fn wind_down(&mut self) {
        self.timeout = self.timeout.min(Duration::from_secs(10));
        self.give_up = || false;
    }

    pub fn submit(&mut self, arguments: &[String], script: &str) -> Result<JobId> {
        let mut sbatch = Command::new("sbatch");
        sbatch.args(arguments).arg("--parsable").arg(format!("--job-name={}", self.job_name));
        let printed = output_of(sbatch, script, self.timeout, self.give_up)?;
        let read = |line: &str| {
            let mut parts = line.trim().split(';');
            let number = parts.next()?.parse::<u64>().ok()?.to_string();
            Some(JobId { number, cluster: parts.next().filter(|name| !name.is_empty()).map(str::to_owned) })
        };
        let id = printed.lines().rev().find_map(read);
        let id = id.with_context(|| format!("sbatch printed no job id: {:?}", printed.trim()))?;
        self.clusters.insert(id.cluster.clone());
        Ok(id)
    }

    /// Includes those that ended in the last few minutes.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for cluster in self.clusters() {
            let mut squeue = squeue(&["--me", "--states=all", "--format=%A|%T|%l|%r"]);
            squeue.args(self.selection(cluster));
            let job = |line: &str| match line.trim().splitn(4, '|').collect::<Vec<_>>()[..] {
                [number, state, limit, reason] => Some(Job {
                    id: JobId { number: number.into(), cluster: cluster.clone() },
                    state: state.into(),
                    time_limit: parse_time(limit),
                    reason: reason.into(),
                }),
                _ => None,
            };
            jobs.extend(output_of(squeue, "", self.timeout, self.give_up)?.lines().filter_map(job));
        }
        Ok(jobs)
    }

    pub fn cancel_queued(&self) -> Result<()> {
        self.cancel(&["--state=PENDING"])
    }

    pub fn cancel_all(&self) -> Result<()> {
        self.cancel(&[])
    }

    /// What the user can run where [`Slurm::cancel_all`] failed.
    pub fn cancel_line(&self) -> String {
        let lines = self.clusters().map(|cluster| format!("scancel {}", self.selection(cluster).join(" ")));
        lines.collect::<Vec<_>>().join("; ")
    }

    /// A cluster that fails does not spare the others.
    fn cancel(&self, arguments: &[&str]) -> Result<()> {
        let cancel_on = |cluster| {
            let mut scancel = without_defaults("scancel");
            scancel.args(self.selection(cluster)).args(arguments);
            output_of(scancel, "", self.timeout, self.give_up).map(drop)
        };
        self.clusters().map(cancel_on).collect::<Vec<_>>().into_iter().collect()
    }

    fn clusters(&self) -> impl Iterator<Item = &Option<String>> {
        self.clusters.iter().chain(self.clusters.is_empty().then_some(&None))
    }

    fn selection(&self, cluster: &Option<String>) -> Vec<String> {
        let cluster = cluster.iter().map(|cluster| format!("--clusters={cluster}"));
        std::iter::once(format!("--name={}", self.job_name)).chain(cluster).collect()
    }
}

/// `None` if the job has no limit.
pub fn time_left(job: &str) -> Result<Option<Duration>> {
    let squeue = squeue(&[&format!("--jobs={job}"), "--format=%A|%L"]);
    let listed = output_of(squeue, "", Duration::from_secs(60), interrupted)?;
    // One job of an array has the array's own id, for which all of them are listed.
    let left = listed.lines().find_map(|line| line.trim().strip_prefix(job)?.strip_prefix('|'));
    Ok(parse_time(left.with_context(|| format!("squeue does not list job {job}"))?))
}

fn squeue(arguments: &[&str]) -> Command {
    let mut squeue = without_defaults("squeue");
    squeue.args(["--noheader", "--all"]).args(arguments);
    squeue
}

/// A user's `SQUEUE_*` or `SCANCEL_*` would filter the jobs, or reformat their list.
fn without_defaults(program: &str) -> Command {
    let (mut command, prefix) = (Command::new(program), format!("{}_", program.to_uppercase()));
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    {
        command.env_remove(name);
    }
    command
}

/// Files stand in for pipes, so that a command that stalls can hold nothing up.
fn output_of(mut command: Command, input: &str, timeout: Duration, give_up: fn() -> bool) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let (mut stdin, mut stdout, stderr) =
        (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    // sbatch would hand the user's ticket on to every task.
    command.env_remove("SAPWOOD_TICKET").process_group(0);
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut child =
        command.spawn().with_context(|| format!("cannot run {name}; is this a machine with Slurm?"))?;
    let ended = wait_for(timeout, || child.try_wait().ok().flatten().map(Some).or(give_up().then_some(None)));
    let Some(status) = ended.flatten() else {
        kill_group(&mut child)?;
        bail!("{name} did not answer within {}", show_seconds(timeout.as_secs_f64()));
    };
    if !status.success() {
        bail!("{name} failed ({status}): {}", tail(&stderr));
    }
    let mut printed = Vec::new();
    stdout.rewind()?;
    stdout.take(OUTPUT_MAX).read_to_end(&mut printed)?;
    Ok(String::from_utf8_lossy(&printed).into_owned())
}
