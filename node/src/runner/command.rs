//! A task's program, arguments and environment.

use super::fault::Fault;
use super::folder::Folder;
use super::marks::MARK;
use crate::executor::Launch;
use crate::store::{disk, lock};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use sapwood_protocol::{CPU, TaskSpec, WHOLE};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// How long, and for how many programs, the result of searching PATH is kept.
const FOUND_LIFE: Duration = Duration::from_secs(1);
const FOUND_MAX: usize = 32;
/// Never inherited: the node's secret, and what would be stale if the node is itself a task.
const WITHHELD: [&str; 4] = ["SAPWOOD_TICKET", "SAPWOOD_RANK", "SAPWOOD_WIDTH", "SAPWOOD_HOSTFILE"];

pub struct Commands {
    node_name: String,
    search_path: OsString,
    found: Mutex<Vec<Found>>,
}

struct Found {
    search_path: OsString,
    name: String,
    program: PathBuf,
    at: Instant,
}

pub struct TaskCommand<'a> {
    /// It holds a `/`. With a bare name and a PATH of the task's own, std would fork.
    program: PathBuf,
    /// Its `argv` is not empty.
    spec: &'a TaskSpec,
    /// These win over the task's own variables.
    variables: Vec<(&'static str, OsString)>,
    cwd: &'a Path,
}

impl Commands {
    pub fn new(node_name: String) -> Commands {
        let search_path = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
        Commands { node_name, search_path, found: Mutex::default() }
    }

    /// `gpus` is the value for `CUDA_VISIBLE_DEVICES`.
    pub fn build<'a>(
        &self,
        launch: &'a Launch,
        folder: &'a Folder,
        gpus: Option<&str>,
        mark: String,
    ) -> Result<TaskCommand<'a>, Fault> {
        let (spec, cwd) = (&*launch.spec, folder.path());
        if let Some((name, _)) = spec.env.iter().find(|(name, _)| name.is_empty() || name.contains('=')) {
            return Err(Fault::Task(format!("{name:?} cannot be the name of an environment variable")));
        }
        if spec
            .env
            .iter()
            .flat_map(|(name, value)| [name, value])
            .chain(&spec.argv)
            .any(|it| it.contains('\0'))
        {
            return Err(Fault::Task("the command or its environment holds a NUL byte".to_owned()));
        }
        let number = |number: u64| OsString::from(number.to_string());
        let mut variables = vec![
            (MARK, mark.into()),
            ("PWD", cwd.into()),
            ("SAPWOOD_JOB", launch.id.job.to_string().into()),
            ("SAPWOOD_TASK", number(u64::from(launch.id.task) + 1)),
            ("SAPWOOD_ATTEMPT", number(launch.attempt.into())),
            ("SAPWOOD_NODE", self.node_name.clone().into()),
            ("SAPWOOD_CPUS", number(launch.needs.get(CPU).div_ceil(WHOLE).max(1))),
        ];
        if let (Some(rank), Some(hostfile)) = (&launch.rank, folder.hostfile()) {
            variables.push(("SAPWOOD_RANK", number(rank.rank.into())));
            variables.push(("SAPWOOD_WIDTH", number(rank.hosts.len() as u64)));
            variables.push(("SAPWOOD_HOSTFILE", hostfile.into()));
        }
        variables.extend(gpus.map(|gpus| ("CUDA_VISIBLE_DEVICES", gpus.into())));
        let own_path = spec.env.iter().rfind(|(name, _)| name == "PATH").map(|(_, value)| OsStr::new(value));
        let name = spec.argv.first().ok_or_else(|| Fault::Task("the command is empty".to_owned()))?;
        let program = self.find(name, own_path.unwrap_or(&self.search_path), cwd)?;
        Ok(TaskCommand { program, spec, variables, cwd })
    }

    fn find(&self, name: &str, search_path: &OsStr, cwd: &Path) -> Result<PathBuf, Fault> {
        if name.contains('/') {
            return Ok(name.into());
        }
        let mut found = lock(&self.found);
        found.retain(|known| known.at.elapsed() < FOUND_LIFE);
        if let Some(known) = found.iter().find(|known| known.name == name && known.search_path == search_path)
        {
            return Ok(known.program.clone());
        }
        let mut same_for_all = true;
        for folder in std::env::split_paths(search_path) {
            same_for_all &= folder.is_absolute();
            let program = cwd.join(folder).join(name);
            if access(&program, Access::EXEC_OK).is_ok() && program.is_file() {
                if same_for_all && found.len() < FOUND_MAX {
                    let (search_path, name) = (search_path.to_owned(), name.to_owned());
                    found.push(Found { search_path, name, program: program.clone(), at: Instant::now() });
                }
                return Ok(program);
            }
        }
        let hint = if !name.is_empty() && cwd.join(name).is_file() {
            format!("; for the file in the task's folder, write ./{name}")
        } else if name.contains(' ') {
            "; for a whole command line, use --shell".to_owned()
        } else {
            String::new()
        };
        Err(Fault::Task(format!("command `{name}` was not found in the node's PATH{hint}")))
    }
}

impl TaskCommand<'_> {
    /// Gives `start` the command, as the leader of a new process group.
    pub fn start<T>(&self, start: impl Fn(Command) -> io::Result<T>) -> io::Result<T> {
        match start(self.command(&self.program, &self.spec.argv[0], None)) {
            // Like a shell, take text with no #! line for a shell script.
            Err(error)
                if Errno::from_io_error(&error) == Some(Errno::NOEXEC)
                    && !self.first_line()?.contains(&0) =>
            {
                start(self.command(Path::new("/bin/sh"), "sh", Some(&self.program)))
            }
            other => other,
        }
    }

    /// Only what std can do with `posix_spawn`: a `pre_exec` would make it fork.
    fn command(&self, program: &Path, name: &str, script: Option<&Path>) -> Command {
        let mut command = Command::new(program);
        command.arg0(name).args(script).args(&self.spec.argv[1..]).current_dir(self.cwd).process_group(0);
        for name in WITHHELD {
            command.env_remove(name);
        }
        command.envs(self.spec.env.iter().map(|(name, value)| (name, value)));
        command.envs(self.variables.iter().map(|(name, value)| (name, value)));
        command
    }

    /// Why it did not start, and whose fault that is.
    pub fn explain(&self, error: &io::Error) -> Fault {
        let (line, errno) = (self.first_line().unwrap_or_default(), Errno::from_io_error(error));
        let cause = match (errno, line.strip_prefix(b"#!")) {
            (Some(Errno::NOENT), Some(rest)) if rest.ends_with(b"\r") => {
                "its #! line ends in a carriage return; save it with Unix line ends".to_owned()
            }
            (Some(Errno::NOENT), Some(rest)) => {
                format!("its interpreter `{}` is not on this node", String::from_utf8_lossy(rest).trim())
            }
            (Some(Errno::NOENT), None) if self.file().exists() => "its loader is not on this node".to_owned(),
            (Some(Errno::NOENT), None) => "there is no such file".to_owned(),
            (Some(Errno::ACCESS), _) if self.file().is_dir() => "it is a folder".to_owned(),
            (Some(Errno::ACCESS), _) => "permission denied; is it executable (chmod +x)?".to_owned(),
            (Some(Errno::NOEXEC), _) => "it is not a program for this kind of machine".to_owned(),
            _ => error.to_string(),
        };
        let message = format!("cannot run `{}`: {cause}", self.program.display());
        let is_nodes = disk::out_of_descriptors(error)
            || matches!(errno, Some(Errno::AGAIN | Errno::NOMEM | Errno::NOSPC | Errno::IO));
        if is_nodes { Fault::Node(message) } else { Fault::Task(message) }
    }

    fn file(&self) -> PathBuf {
        self.cwd.join(&self.program)
    }

    fn first_line(&self) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        // Opening a named pipe would hang.
        if self.file().is_file() {
            File::open(self.file())?.take(256).read_to_end(&mut start)?;
        }
        Ok(start.split(|byte| *byte == b'\n').next().unwrap_or_default().to_vec())
    }
}
