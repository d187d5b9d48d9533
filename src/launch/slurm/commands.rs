//! Slurm's own commands, each with a time limit, and the formats that they use.

use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sapwood_protocol::units::show_seconds;

use crate::launch::process::{interrupted, kill_group, tail, wait_for};

const OUTPUT_MAX: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Queued,
    Running,
    Ended,
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: String,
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
    timeout: Duration,
    give_up: fn() -> bool,
}

impl Slurm {
    pub fn new(timeout: Duration) -> Slurm {
        Slurm { job_name: format!("sapwood-{:08x}", rand::random::<u32>()), timeout, give_up: interrupted }
    }

    /// From now on commands run in spite of Ctrl-C, and so get less time.
    pub fn wind_down(&mut self) {
        self.timeout = self.timeout.min(Duration::from_secs(10));
        self.give_up = || false;
    }

    /// Returns the job's id.
    pub fn submit(&self, arguments: &[String], script: &str) -> Result<String> {
        let mut sbatch = Command::new("sbatch");
        sbatch.args(arguments).arg("--parsable").arg(format!("--job-name={}", self.job_name));
        let printed = output_of(sbatch, script, self.timeout, self.give_up)?;
        let id =
            printed.lines().filter_map(|line| line.trim().split(';').next()?.parse::<u64>().ok()).next_back();
        Ok(id.with_context(|| format!("sbatch printed no job id: {:?}", printed.trim()))?.to_string())
    }

    /// Includes those that ended in the last few minutes.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        let name = format!("--name={}", self.job_name);
        let listed = output_of(
            squeue(&[&name, "--states=all", "--format=%A|%T|%l|%r"]),
            "",
            self.timeout,
            self.give_up,
        )?;
        let job = |line: &str| match line.trim().splitn(4, '|').collect::<Vec<_>>()[..] {
            [id, state, limit, reason] => Some(Job {
                id: id.into(),
                state: state.into(),
                time_limit: parse_time(limit),
                reason: reason.into(),
            }),
            _ => None,
        };
        Ok(listed.lines().filter_map(job).collect())
    }

    pub fn cancel_queued(&self) -> Result<()> {
        output_of(self.scancel(&["--state=PENDING"]), "", self.timeout, self.give_up).map(drop)
    }

    pub fn cancel_all(&self) -> Result<()> {
        output_of(self.scancel(&[]), "", self.timeout, self.give_up).map(drop)
    }

    fn scancel(&self, arguments: &[&str]) -> Command {
        let mut scancel = Command::new("scancel");
        scancel.arg(format!("--name={}", self.job_name)).args(arguments);
        scancel
    }
}

/// `None` if the job has no limit.
pub fn time_left(job: &str) -> Result<Option<Duration>> {
    let squeue = squeue(&[&format!("--jobs={job}"), "--format=%L"]);
    Ok(parse_time(&output_of(squeue, "", Duration::from_secs(60), interrupted)?))
}

fn squeue(arguments: &[&str]) -> Command {
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--all"]).args(arguments);
    // A user's defaults would filter or reformat the list.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SQUEUE_")) {
        squeue.env_remove(name);
    }
    squeue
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

/// Takes `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` and `D-H:M:S`. Words such as `UNLIMITED` are `None`.
pub fn parse_time(text: &str) -> Option<Duration> {
    let numbers: Vec<u32> =
        text.trim().split(['-', ':']).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let scales: &[u64] = match (text.contains('-'), numbers.len()) {
        (true, ..=4) => &[86_400, 3600, 60, 1],
        (false, ..=2) => &[60, 1],
        (false, 3) => &[3600, 60, 1],
        _ => return None,
    };
    Some(Duration::from_secs(
        numbers.iter().zip(scales).map(|(&number, scale)| u64::from(number) * scale).sum(),
    ))
}

/// The time limit that these arguments of `sbatch` ask for. Slurm rounds it up to whole minutes.
pub fn requested_time(arguments: &[String]) -> Option<Duration> {
    let value_at = |at: usize| match arguments[at].as_str() {
        "-t" | "--time" => arguments.get(at + 1).map(String::as_str),
        argument => argument.strip_prefix("--time=").or(argument.strip_prefix("-t")),
    };
    let time = parse_time((0..arguments.len()).rev().find_map(value_at)?).filter(|time| !time.is_zero())?;
    Some(Duration::from_secs(time.as_secs().next_multiple_of(60)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_each_of_slurms_forms() {
        for (text, seconds) in [
            ("30", 1800),
            ("1:05", 65),
            ("2:00:01", 7201),
            ("1-2", 93_600),
            ("1-0:1", 86_460),
            ("1-00:00:01\n", 86_401),
        ] {
            assert_eq!(parse_time(text), Some(Duration::from_secs(seconds)), "{text}");
        }
        assert_eq!(["UNLIMITED", "", "1:2:3:4"].map(parse_time), [None; 3]);
    }

    #[test]
    fn the_last_time_argument_counts() {
        let minutes = |line: &str| {
            requested_time(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())
                .map(|time| time.as_secs() / 60)
        };
        assert_eq!(
            ["-t 5 --time=1:00:00", "--time 0:10 -p x", "-t30", "--time-min=5", "-t 0"].map(minutes),
            [Some(60), Some(1), Some(30), None, None]
        );
    }
}
