//! Runs a task's command in an image, with apptainer or podman.

use super::environment::Variables;
use super::fault::Fault;
use super::folder::Folder;
use super::gpus::GpuMaker;
use super::marks::MARK;
use rustix::fs::{Access, access};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

const REMOVAL_PATIENCE: Duration = Duration::from_secs(30);
const APPTAINER_ONLY: [&str; 4] = ["library://", "oras://", "shub://", "/"];
/// How the names start that both programs read as a place, and not as a registry's image.
const TRANSPORTS: [&str; 5] = ["docker://", "docker-archive:", "docker-daemon:", "oci:", "oci-archive:"];
/// How the variables start that would steer podman itself. The mark would reach its shared helper processes.
const NOT_FOR_PODMAN: [&str; 10] =
    [MARK, "HOME", "PATH", "USER", "TMPDIR", "XDG_", "LD_", "DBUS_", "CONTAINER", "STORAGE_"];

/// The programs that this node has.
pub struct Runtimes {
    apptainer: Option<PathBuf>,
    podman: Option<PathBuf>,
}

/// A task, as far as a container must know it.
pub struct Contents<'a> {
    pub image: &'a str,
    pub folder: &'a Folder,
    pub variables: &'a Variables<'a>,
    pub mark: &'a str,
    /// If the task has a share of any GPU.
    pub gpus: Option<GpuMaker>,
}

/// The runtime's command, which the task's words follow.
pub struct Container {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub variables: Vec<(String, OsString)>,
    pub record: Option<PodmanRecord>,
}

/// What podman keeps of a container, and leaves behind if it is killed.
#[derive(Clone)]
pub struct PodmanRecord {
    podman: PathBuf,
    name: String,
}

impl Runtimes {
    pub fn find() -> Runtimes {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let find = |name: &str| {
            std::env::split_paths(&search_path)
                .map(|folder| folder.join(name))
                .find(|path| path.is_absolute() && access(path, Access::EXEC_OK).is_ok() && path.is_file())
        };
        Runtimes { apptainer: find("apptainer"), podman: find("podman") }
    }

    pub fn any(&self) -> bool {
        self.apptainer.is_some() || self.podman.is_some()
    }

    pub fn container(&self, task: &Contents) -> Result<Container, Fault> {
        let image = task.image;
        if image.is_empty() || image.starts_with('-') {
            return Err(Fault::Task(format!("{image:?} cannot be the name of an image")));
        }
        let file =
            (image.ends_with(".sif") && !image.contains("://")).then(|| task.folder.path().join(image));
        if file.as_ref().is_some_and(|file| !file.is_file()) {
            return Err(Fault::Task(format!("the image {image} is not on this node")));
        }
        let is_apptainers = file.is_some() || APPTAINER_ONLY.iter().any(|start| image.starts_with(start));
        match (&self.apptainer, &self.podman) {
            (Some(program), other) if is_apptainers || other.is_none() => {
                let is_located = is_apptainers || TRANSPORTS.iter().any(|start| image.starts_with(start));
                let name = if is_located { image.to_owned() } else { format!("docker://{image}") };
                Ok(apptainer(program, file.map_or(name.into(), Into::into), task))
            }
            (_, Some(program)) => {
                Ok(podman(program, file.map_or(image.into(), |file| joined("sif:", file.as_ref())), task))
            }
            (_, None) => Err(Fault::Task("this node has neither apptainer nor podman".to_owned())),
        }
    }
}

fn apptainer(program: &Path, image: OsString, task: &Contents) -> Container {
    let mut arguments = words(&["--quiet", "exec", "--cleanenv", "--no-eval"]);
    arguments.extend(mounts(task.folder));
    arguments.push(joined("--pwd=", task.folder.path().as_ref()));
    arguments.extend(match task.gpus {
        Some(GpuMaker::Nvidia) => words(&["--nv"]),
        Some(GpuMaker::Amd) => words(&["--rocm"]),
        None => Vec::new(),
    });
    arguments.push(image);
    let mut variables: Vec<_> =
        task.variables.iter().map(|(name, value)| (format!("APPTAINERENV_{name}"), value.into())).collect();
    // For apptainer itself, so that its helpers and what it unpacks go with the task.
    variables.push((MARK.to_owned(), task.mark.into()));
    variables.extend(task.folder.temporary().map(|path| ("TMPDIR".to_owned(), path.into())));
    Container { program: program.to_owned(), arguments, variables, record: None }
}

fn podman(program: &Path, image: OsString, task: &Contents) -> Container {
    let name = format!("sapwood-{}", task.mark);
    let mut arguments = words(&["run", "--rm", "--quiet", "--interactive", "--log-driver=none"]);
    // As under apptainer: the node's user and network, and the command alone. Root inside is that user.
    arguments.extend(words(&[
        "--user=0:0",
        "--network=host",
        "--entrypoint=",
        "--security-opt=label=disable",
    ]));
    arguments.extend([format!("--name={name}").into(), joined("--workdir=", task.folder.path().as_ref())]);
    arguments.extend(mounts(task.folder));
    // All devices, so that they keep the numbers by which the task's variable names its share.
    arguments.extend(match task.gpus {
        Some(GpuMaker::Nvidia) => words(&["--device=nvidia.com/gpu=all"]),
        Some(GpuMaker::Amd) => words(&["--device=/dev/kfd", "--device=/dev/dri", "--group-add=keep-groups"]),
        None => Vec::new(),
    });
    let mut variables = Vec::new();
    for (name, value) in task.variables.iter().collect::<BTreeMap<_, _>>() {
        // Other users can read a command line, so a value goes there only if it must.
        if NOT_FOR_PODMAN.iter().any(|start| name.starts_with(start)) || name.ends_with('*') {
            arguments.push(joined(&format!("--env={name}="), value));
        } else {
            arguments.push(format!("--env={name}").into());
            variables.push((name.to_owned(), value.into()));
        }
    }
    arguments.push(image);
    let record = Some(PodmanRecord { podman: program.to_owned(), name });
    Container { program: program.to_owned(), arguments, variables, record }
}

/// Each path is the same inside as outside.
fn mounts(folder: &Folder) -> impl Iterator<Item = OsString> {
    [Some(folder.path()), folder.temporary(), folder.hostfile()].into_iter().flatten().map(|path| {
        // The option is a row of CSV.
        let path =
            path.as_os_str().as_bytes().split(|byte| *byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]);
        let parts: [&[u8]; 5] = [b"--mount=type=bind,\"source=", &path, b"\",\"destination=", &path, b"\""];
        OsString::from_vec(parts.concat())
    })
}

fn words(words: &[&str]) -> Vec<OsString> {
    words.iter().map(OsString::from).collect()
}

fn joined(start: &str, rest: &OsStr) -> OsString {
    [OsStr::new(start), rest].join(OsStr::new(""))
}

impl PodmanRecord {
    /// Ends the container too, if it still runs.
    pub async fn remove(&self) {
        let mut command = tokio::process::Command::new(&self.podman);
        command.args(["rm", "--force", "--ignore", "--time=0", &self.name]).kill_on_drop(true);
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let removed = tokio::time::timeout(REMOVAL_PATIENCE, command.status()).await;
        if !matches!(removed, Ok(Ok(status)) if status.success()) {
            tracing::warn!("podman did not remove the container {}", self.name);
        }
    }
}
