//! Watches what tasks take of memory, and stops one that passes its own limit or endangers the node.
//!
//! One thread looks at the tasks that have lived a while, the more often the less room there is. So a short
//! task costs an entry in a table, and nothing else.

mod census;
mod cgroup;
mod gauges;
mod lookout;
mod table;
mod usage;

pub use cgroup::TaskCgroup;

use super::marks::Marks;
use crate::executor::Launch;
use crate::store::lock;
use cgroup::Cgroups;
use lookout::Lookout;
use rustix::process::{Pid, Signal};
use sapwood_protocol::{End, MEMORY, WHOLE};
use std::io;
use std::sync::Arc;
use std::time::Instant;
use table::{Table, Watched};

const SIGKILL: i32 = Signal::KILL.as_raw();
/// The exit code of a shell whose command was ended by SIGKILL.
const KILLED: i32 = 128 + SIGKILL;

pub struct MemoryWatch {
    table: Arc<Table>,
    /// What the node offers its tasks.
    offered: u64,
    cgroups: Option<Cgroups>,
}

impl MemoryWatch {
    /// Call it before the node starts any process.
    pub fn start(offered: Option<u64>, marks: Arc<Marks>) -> io::Result<MemoryWatch> {
        let (table, cgroups) = (Arc::new(Table::default()), offered.and_then(|_| Cgroups::delegated()));
        let (watched, offered) = (table.clone(), offered.unwrap_or(u64::MAX));
        let look_out = move || Lookout::new(watched, offered, marks).run();
        std::thread::Builder::new().name("memory".to_owned()).spawn(look_out)?;
        Ok(MemoryWatch { table, offered, cgroups })
    }

    /// Only for a task with a limit, since it takes milliseconds to start in one.
    pub fn cgroup_for(&self, mark: u64, launch: &Launch) -> Option<TaskCgroup> {
        self.cgroups.as_ref()?.make(mark, launch.spec.max_memory?)
    }

    pub fn watch(&self, mark: u64, leader: Pid, launch: &Launch) {
        let (declared, limit) = (launch.needs.get(MEMORY) / WHOLE, launch.spec.max_memory);
        let task = Watched { leader, started: Instant::now(), declared, limit, peak: 0, verdict: None };
        self.table.add(mark, task, lookout::pause_for(limit.unwrap_or(u64::MAX).min(self.offered)));
    }

    /// Call it before the task's leader is reaped. Returns the peak, and the end if the task was stopped here.
    pub fn forget(&self, mark: u64) -> (u64, Option<End>) {
        self.table.remove(mark).map_or((0, None), |task| (task.peak, task.verdict))
    }

    /// Whether the kernel, for want of memory, is the likely cause of an end that the node did not bring about.
    pub fn is_kernels_doing(&self, end: &End) -> bool {
        matches!(end, End::Signalled(SIGKILL) | End::Exited(KILLED))
            && lock(&self.table.kernel_kills).has_just_risen()
    }
}

impl Drop for MemoryWatch {
    fn drop(&mut self) {
        self.table.close();
    }
}
