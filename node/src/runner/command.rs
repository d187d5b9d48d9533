//! A task's program, arguments and environment, as the system wants them.

use super::folder::Folder;
use super::strays::MARK;
use super::{Fault, Launch, spawn};
use crate::store::{disk, lock};
use sapwood_protocol::{CPU, WHOLE};
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";
/// How long, and for how many programs, the result of searching PATH is kept.
const FOUND_LIFE: Duration = Duration::from_secs(1);
const FOUND_MAX: usize = 32;
/// Never inherited: the node's secret, and what would be stale if the node is itself a task.
const WITHHELD: [&str; 11] = [
    "SAPWOOD_TICKET",
    "SAPWOOD_JOB",
    "SAPWOOD_TASK",
    "SAPWOOD_ATTEMPT",
    "SAPWOOD_NODE",
    "SAPWOOD_CPUS",
    "SAPWOOD_RANK",
    "SAPWOOD_WIDTH",
    "SAPWOOD_HOSTFILE",
    MARK,
    "PWD",
];

pub struct Commands {
    node_name: String,
    inherited: Vec<CString>,
    found: Mutex<Vec<Found>>,
}

struct Found {
    search_path: Vec<u8>,
    name: String,
    program: CString,
    at: Instant,
}

pub struct Command<'a> {
    program: CString,
    argv: Vec<CString>,
    inherited: Vec<&'a CStr>,
    own: Vec<CString>,
    cwd: CString,
}

fn c_string(bytes: impl Into<Vec<u8>>) -> Result<CString, Fault> {
    CString::new(bytes).map_err(|_| Fault::Task("the command or its environment holds a NUL byte".to_owned()))
}

fn as_path(string: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(string.to_bytes()))
}

/// Up to and with the `=`.
fn name_of(variable: &CStr) -> &[u8] {
    variable.to_bytes().split_inclusive(|byte| *byte == b'=').next().unwrap_or_default()
}

impl Commands {
    pub fn new(node_name: &str) -> Commands {
        let inherited = std::env::vars_os()
            .filter(|(name, _)| !WITHHELD.iter().any(|withheld| name == withheld))
            .filter_map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()).ok())
            .collect();
        Commands { node_name: node_name.to_owned(), inherited, found: Mutex::default() }
    }

    /// `mark` is a whole variable. `gpus` is the value for `CUDA_VISIBLE_DEVICES`.
    pub fn build(
        &self,
        launch: &Launch,
        folder: &Folder,
        gpus: Option<&str>,
        mark: String,
    ) -> Result<Command<'_>, Fault> {
        let cwd = folder.path().as_os_str().as_bytes();
        let mut own = vec![
            c_string(mark)?,
            c_string([b"PWD=", cwd].concat())?,
            c_string(format!("SAPWOOD_JOB={}", launch.id.job))?,
            c_string(format!("SAPWOOD_TASK={}", u64::from(launch.id.task) + 1))?,
            c_string(format!("SAPWOOD_ATTEMPT={}", launch.attempt))?,
            c_string(format!("SAPWOOD_NODE={}", self.node_name))?,
            c_string(format!("SAPWOOD_CPUS={}", launch.needs.get(CPU).div_ceil(WHOLE).max(1)))?,
        ];
        if let (Some(rank), Some(hostfile)) = (&launch.rank, folder.hostfile()) {
            own.push(c_string(format!("SAPWOOD_RANK={}", rank.rank))?);
            own.push(c_string(format!("SAPWOOD_WIDTH={}", rank.hosts.len()))?);
            own.push(c_string([b"SAPWOOD_HOSTFILE=", hostfile.as_os_str().as_bytes()].concat())?);
        }
        let always_withheld = own.len();
        if let Some(gpus) = gpus {
            own.push(c_string(format!("CUDA_VISIBLE_DEVICES={gpus}"))?);
        }
        // Of two values for a name, the node's wins, and then the user's last.
        for (name, value) in launch.spec.env.iter().rev() {
            if name.is_empty() || name.contains('=') {
                return Err(Fault::Task(format!("{name:?} cannot be the name of an environment variable")));
            }
            let variable = c_string(format!("{name}={value}"))?;
            if !own.iter().any(|set| name_of(set) == name_of(&variable)) {
                own.push(variable);
            }
        }
        let replaced =
            |variable: &CStr| own[always_withheld..].iter().any(|set| name_of(set) == name_of(variable));
        let inherited: Vec<&CStr> =
            self.inherited.iter().map(|v| v.as_c_str()).filter(|v| !replaced(v)).collect();
        let mut all = own.iter().map(|v| v.as_c_str()).chain(inherited.iter().copied());
        let search_path = all.find_map(|v| v.to_bytes().strip_prefix(b"PATH=")).unwrap_or(DEFAULT_PATH);
        let name = launch.spec.argv.first().ok_or_else(|| Fault::Task("the command is empty".to_owned()))?;
        let program = self.find(name, search_path, folder.path())?;
        let argv = launch.spec.argv.iter().map(|word| c_string(word.as_str())).collect::<Result<_, _>>()?;
        Ok(Command { program, argv, inherited, own, cwd: c_string(cwd)? })
    }

    fn find(&self, name: &str, search_path: &[u8], cwd: &Path) -> Result<CString, Fault> {
        if name.contains('/') {
            return c_string(name);
        }
        let mut found = lock(&self.found);
        found.retain(|known| known.at.elapsed() < FOUND_LIFE);
        if let Some(known) = found.iter().find(|known| known.name == name && known.search_path == search_path)
        {
            return Ok(known.program.clone());
        }
        let mut same_for_all = true;
        for folder in search_path.split(|byte| *byte == b':').map(|bytes| Path::new(OsStr::from_bytes(bytes)))
        {
            same_for_all &= folder.is_absolute();
            let program = c_string(cwd.join(folder).join(name).as_os_str().as_bytes())?;
            // SAFETY: the path is a C string that outlives the call.
            if unsafe { libc::access(program.as_ptr(), libc::X_OK) } == 0 && as_path(&program).is_file() {
                if same_for_all && found.len() < FOUND_MAX {
                    let (search_path, name) = (search_path.to_vec(), name.to_owned());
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

impl Command<'_> {
    pub fn spawn(&self, stdio: [BorrowedFd<'_>; 3]) -> io::Result<libc::pid_t> {
        let argv = || self.argv.iter().map(CString::as_c_str);
        let env = || self.inherited.iter().copied().chain(self.own.iter().map(CString::as_c_str));
        match spawn::spawn(&self.program, argv(), env(), &self.cwd, stdio) {
            // Like a shell, take text with no #! line for a shell script.
            Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) && !self.first_line()?.contains(&0) => {
                let argv = [c"sh", &self.program].into_iter().chain(argv().skip(1));
                spawn::spawn(c"/bin/sh", argv, env(), &self.cwd, stdio)
            }
            other => other,
        }
    }

    /// Why [`Command::spawn`] failed, and whose fault that is.
    pub fn explain(&self, error: &io::Error) -> Fault {
        let line = self.first_line().unwrap_or_default();
        let cause = match (error.raw_os_error(), line.strip_prefix(b"#!")) {
            (Some(libc::ENOENT), Some(rest)) if rest.ends_with(b"\r") => {
                "its #! line ends in a carriage return; save it with Unix line ends".to_owned()
            }
            (Some(libc::ENOENT), Some(rest)) => {
                format!("its interpreter `{}` is not on this node", String::from_utf8_lossy(rest).trim())
            }
            (Some(libc::ENOENT), None) if self.file().exists() => "its loader is not on this node".to_owned(),
            (Some(libc::ENOENT), None) => "there is no such file".to_owned(),
            (Some(libc::EACCES), _) if self.file().is_dir() => "it is a folder".to_owned(),
            (Some(libc::EACCES), _) => "permission denied; is it executable (chmod +x)?".to_owned(),
            (Some(libc::ENOEXEC), _) => "it is not a program for this kind of machine".to_owned(),
            _ => error.to_string(),
        };
        let message = format!("cannot run `{}`: {cause}", self.program.to_string_lossy());
        let nodes = disk::out_of_descriptors(error)
            || matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOMEM | libc::ENOSPC | libc::EIO));
        if nodes { Fault::Node(message) } else { Fault::Task(message) }
    }

    fn file(&self) -> PathBuf {
        as_path(&self.cwd).join(as_path(&self.program))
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
