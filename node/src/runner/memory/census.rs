//! Which processes are each task's: its group, whatever carries its mark, and their descendants.
//!
//! It reads `/proc`, so it finds none on systems without it.

use crate::runner::marks::{Marks, all_processes};
use rustc_hash::FxHashMap;
use rustix::process::Pid;
use std::fs;
use std::sync::Arc;

/// How much likelier than the node a task is made to be killed by the kernel, in thousandths of all memory.
const KILL_BIAS: i32 = 800;
const BIAS_MAX: i32 = 1000;

pub struct Census {
    marks: Arc<Marks>,
    known: FxHashMap<Pid, Owner>,
    task_bias: String,
}

#[derive(Clone, Copy)]
enum Owner {
    Task(u64),
    /// It is asked again ever more rarely: a process shows its mark only once it has started its program.
    Other {
        times_seen: u64,
    },
}

impl Census {
    pub fn new(marks: Arc<Marks>) -> Census {
        let own =
            fs::read_to_string("/proc/self/oom_score_adj").ok().and_then(|text| text.trim().parse().ok());
        let task_bias = (own.unwrap_or(0) + KILL_BIAS).min(BIAS_MAX).to_string();
        Census { marks, known: FxHashMap::default(), task_bias }
    }

    /// The processes of each mark. `leaders` gives the mark of each task's group.
    pub fn take(&mut self, leaders: &FxHashMap<Pid, u64>) -> FxHashMap<u64, Vec<Pid>> {
        let mut tasks: FxHashMap<u64, Vec<Pid>> = FxHashMap::default();
        let Ok(processes) = all_processes() else { return tasks };
        let before = std::mem::take(&mut self.known);
        for pid in processes {
            let owner = match (before.get(&pid).copied(), leaders.get(&pid)) {
                (Some(Owner::Task(mark)), leader) if leader.is_none_or(|led| *led == mark) => {
                    Owner::Task(mark)
                }
                (_, Some(mark)) => self.claim(pid, *mark),
                (known, None) => {
                    let seen = if let Some(Owner::Other { times_seen }) = known { times_seen + 1 } else { 1 };
                    let mark = seen.is_power_of_two().then(|| self.mark_of(pid, leaders)).flatten();
                    mark.map_or(Owner::Other { times_seen: seen }, |mark| self.claim(pid, mark))
                }
            };
            if let Owner::Task(mark) = owner {
                tasks.entry(mark).or_default().push(pid);
            }
            self.known.insert(pid, owner);
        }
        tasks
    }

    fn claim(&self, pid: Pid, mark: u64) -> Owner {
        let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), &self.task_bias); // it may have ended
        Owner::Task(mark)
    }

    fn mark_of(&self, pid: Pid, leaders: &FxHashMap<Pid, u64>) -> Option<u64> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // After its name: the state, the parent and the group.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let field =
            |at| fields.split_whitespace().nth(at)?.parse().ok().filter(|id| *id > 0).and_then(Pid::from_raw);
        match field(1).and_then(|parent| self.known.get(&parent)) {
            Some(Owner::Task(mark)) => Some(*mark),
            _ => {
                field(2).and_then(|group| leaders.get(&group).copied()).or_else(|| self.marks.of(pid).ok()?)
            }
        }
    }
}
