//! The variables that a node gives a task.

use super::fault::Fault;
use super::folder::Folder;
use super::gpus::GpuShare;
use super::marks::MARK;
use crate::executor::Launch;
use sapwood_protocol::{CPU, TaskSpec, WHOLE};
use std::ffi::{OsStr, OsString};

/// Never inherited: the node's secret, and what would be stale if the node is itself a task.
pub const WITHHELD: [&str; 4] = ["SAPWOOD_TICKET", "SAPWOOD_RANK", "SAPWOOD_WIDTH", "SAPWOOD_HOSTFILE"];
const OPENMP: &str = "OMP_NUM_THREADS";

struct ThreadCount {
    name: &'static str,
    /// Without its own variable the library reads OpenMP's, so to set it would overrule whoever set that.
    follows_openmp: bool,
    most: u64,
}

const THREAD_COUNTS: [ThreadCount; 8] = [
    ThreadCount { name: OPENMP, follows_openmp: true, most: u64::MAX },
    ThreadCount { name: "OPENBLAS_NUM_THREADS", follows_openmp: true, most: u64::MAX },
    ThreadCount { name: "MKL_NUM_THREADS", follows_openmp: true, most: u64::MAX },
    ThreadCount { name: "BLIS_NUM_THREADS", follows_openmp: true, most: u64::MAX },
    // It prints an error for more.
    ThreadCount { name: "NUMEXPR_NUM_THREADS", follows_openmp: true, most: 64 },
    ThreadCount { name: "NUMBA_NUM_THREADS", follows_openmp: false, most: u64::MAX },
    ThreadCount { name: "RAYON_NUM_THREADS", follows_openmp: false, most: u64::MAX },
    ThreadCount { name: "VECLIB_MAXIMUM_THREADS", follows_openmp: false, most: u64::MAX },
];

pub struct Environment {
    node_name: String,
    /// The thread counts that the node was started with.
    inherited: Vec<(&'static str, OsString)>,
}

/// What a task gets on top of the node's environment, or of its image's.
pub struct Variables<'a> {
    own: &'a [(String, String)],
    /// These win over its own.
    given: Vec<(&'static str, OsString)>,
}

impl Variables<'_> {
    /// Of two with one name, the later counts.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        let own = self.own.iter().map(|(name, value)| (name.as_str(), OsStr::new(value)));
        own.chain(self.given.iter().map(|(name, value)| (*name, value.as_os_str())))
    }
}

pub fn own_value<'a>(spec: &'a TaskSpec, name: &str) -> Option<&'a str> {
    spec.env.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_str())
}

impl Environment {
    pub fn new(node_name: String) -> Environment {
        let inherited = THREAD_COUNTS.iter().filter_map(|count| {
            Some((count.name, std::env::var_os(count.name).filter(|it| !it.is_empty())?))
        });
        Environment { node_name, inherited: inherited.collect() }
    }

    /// `gpus` lists the devices that the task may use.
    pub fn variables<'a>(
        &self,
        launch: &'a Launch,
        folder: &Folder,
        gpus: Option<&str>,
        mark: &str,
    ) -> Result<Variables<'a>, Fault> {
        let spec = &*launch.spec;
        if let Some((name, _)) = spec.env.iter().find(|(name, _)| name.is_empty() || name.contains('=')) {
            return Err(Fault::Task(format!("{name:?} cannot be the name of an environment variable")));
        }
        let number = |number: u64| OsString::from(number.to_string());
        let cpus = launch.needs.get(CPU).div_ceil(WHOLE).max(1);
        let mut given = vec![
            (MARK, mark.into()),
            ("PWD", folder.path().into()),
            ("SAPWOOD_JOB", launch.id.job.to_string().into()),
            ("SAPWOOD_TASK", number(u64::from(launch.id.task) + 1)),
            ("SAPWOOD_ATTEMPT", number(launch.attempt.into())),
            ("SAPWOOD_NODE", self.node_name.clone().into()),
            ("SAPWOOD_CPUS", number(cpus)),
        ];
        if let (Some(rank), Some(hostfile)) = (&launch.rank, folder.hostfile()) {
            given.push(("SAPWOOD_RANK", number(rank.rank.into())));
            given.push(("SAPWOOD_WIDTH", number(rank.hosts.len() as u64)));
            given.push(("SAPWOOD_HOSTFILE", hostfile.into()));
        }
        given
            .extend(gpus.into_iter().flat_map(GpuShare::variables).map(|(name, value)| (name, value.into())));
        if own_value(spec, "TMPDIR").is_none() {
            given.extend(folder.temporary().map(|path| ("TMPDIR", path.into())));
        }
        let inherited = |name| self.inherited.iter().find(|(known, _)| *known == name);
        let is_openmp_set = own_value(spec, OPENMP).is_some() || inherited(OPENMP).is_some();
        for count in THREAD_COUNTS.iter().filter(|count| own_value(spec, count.name).is_none()) {
            match inherited(count.name) {
                // A container would not inherit it.
                Some(variable) => given.push(variable.clone()),
                None if count.follows_openmp && is_openmp_set => {}
                None => given.push((count.name, number(cpus.min(count.most)))),
            }
        }
        Ok(Variables { own: &spec.env, given })
    }
}
