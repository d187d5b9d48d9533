//! The thread that measures tasks, and picks those to stop.

use super::census::Census;
use super::gauges::{self, Gauges};
use super::table::{Table, Watched};
use super::usage::Usage;
use crate::runner::marks::Marks;
use crate::store::lock;
use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};
use sapwood_protocol::End;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A task that is younger than the shortest pause is not measured.
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(100);
/// About as fast as a few processes can fill memory.
const BYTES_PER_NANOSECOND: u64 = 4;
/// The thread rests for this many times the CPU time of each look.
const REST: u32 = 20;
/// How long the system may take to show what a killed task gives back.
const FREEING: Duration = Duration::from_millis(250);

pub fn pause_for(room: u64) -> Duration {
    Duration::from_nanos(room / BYTES_PER_NANOSECOND).clamp(PAUSE_MIN, PAUSE_MAX)
}

pub struct Lookout {
    table: Arc<Table>,
    /// For all tasks together.
    limit: u64,
    gauges: Gauges,
    census: Census,
    /// By mark, of the tasks that were last measured and not killed.
    usage: FxHashMap<u64, Usage>,
    /// When tasks were killed within the last [`FREEING`], and what they held.
    freed: Vec<(Instant, u64)>,
}

impl Lookout {
    pub fn new(table: Arc<Table>, offered: u64, marks: Arc<Marks>) -> Lookout {
        let (limit, census) = (offered.min(gauges::granted()), Census::new(marks));
        Lookout {
            table,
            limit,
            gauges: Gauges::find(),
            census,
            usage: FxHashMap::default(),
            freed: Vec::new(),
        }
    }

    pub fn run(mut self) {
        let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        while let Some(tasks) = self.table.next_look() {
            let before = spent();
            if !tasks.is_empty() {
                let room = self.look(&tasks);
                self.table.look_by(Instant::now() + pause_for(room));
            }
            std::thread::sleep(spent().saturating_sub(before) * REST);
        }
    }

    /// Returns the least that is left below any limit.
    fn look(&mut self, tasks: &FxHashMap<u64, Watched>) -> u64 {
        let is_due = |task: &Watched| task.verdict.is_none() && task.started.elapsed() >= PAUSE_MIN;
        self.usage.retain(|mark, _| tasks.get(mark).is_some_and(is_due));
        let mut room = self.limit;
        if tasks.values().any(is_due) {
            lock(&self.table.kernel_kills).read();
            let leaders = tasks.iter().map(|(mark, task)| (task.leader, *mark)).collect();
            for (mark, processes) in self.census.take(&leaders) {
                if let Some(task) = tasks.get(&mark).filter(|task| is_due(task)) {
                    self.usage.entry(mark).or_default().update(processes);
                    self.hold_to_limit(mark, task);
                }
            }
            room = self.protect_node(tasks);
        }
        let used = |mark| self.usage.get(mark).map_or(0, Usage::bytes);
        let own_rooms = tasks.iter().filter_map(|(mark, task)| Some(task.limit?.saturating_sub(used(mark))));
        own_rooms.fold(room, u64::min)
    }

    fn hold_to_limit(&mut self, mark: u64, task: &Watched) {
        let (Some(usage), limit) = (self.usage.get_mut(&mark), task.limit.unwrap_or(u64::MAX)) else {
            return;
        };
        if usage.bytes() > limit {
            usage.make_exact();
        }
        self.table.note(mark, usage.bytes());
        if usage.bytes() > limit {
            self.kill(mark, |peak| End::OverMemory { peak, limit });
        }
    }

    /// Returns the room that is left.
    fn protect_node(&mut self, tasks: &FxHashMap<u64, Watched>) -> u64 {
        let mut room = self.room();
        if room < 0 {
            self.usage.values_mut().for_each(Usage::make_exact);
            room = self.room();
        }
        let load = |(mark, usage): (&u64, &Usage)| {
            Some(Load { mark: *mark, used: usage.bytes(), declared: tasks.get(mark)?.declared })
        };
        for mark in choose(self.usage.iter().filter_map(load).collect(), room) {
            self.kill(mark, |peak| End::CrowdedOut { peak });
        }
        u64::try_from(room).unwrap_or(0)
    }

    /// Below 0 if the node is too near a limit.
    fn room(&mut self) -> i128 {
        self.freed.retain(|(at, _)| at.elapsed() < FREEING);
        let freed: i128 = self.freed.iter().map(|(_, bytes)| i128::from(*bytes)).sum();
        let used: i128 = self.usage.values().map(|usage| i128::from(usage.bytes())).sum();
        self.gauges.rooms().map(|room| room + freed).fold(i128::from(self.limit) - used, i128::min)
    }

    fn kill(&mut self, mark: u64, verdict: impl FnOnce(u64) -> End) {
        if let Some(usage) = self.usage.remove(&mark) {
            self.table.note(mark, usage.bytes());
            self.table.kill(mark, usage.processes(), verdict);
            self.freed.push((Instant::now(), usage.bytes()));
        }
    }
}

struct Load {
    mark: u64,
    used: u64,
    declared: u64,
}

/// The tasks to stop to make room, furthest over what they declared first. None, if all that tasks are over
/// by does not explain the lack: then the cause is some other program.
fn choose(mut loads: Vec<Load>, mut room: i128) -> Vec<u64> {
    loads.retain(|load| load.used > load.declared);
    if room + loads.iter().map(|load| i128::from(load.used - load.declared)).sum::<i128>() < 0 {
        return Vec::new();
    }
    loads.sort_unstable_by_key(|load| (load.used - load.declared, load.mark));
    let mut chosen = Vec::new();
    while room < 0
        && let Some(load) = loads.pop()
    {
        room += i128::from(load.used);
        chosen.push(load.mark);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn as_few_are_stopped_as_make_room_and_none_for_another_programs_fault() {
        let chosen = |room| {
            let loads = [(1, 900, 1000), (2, 500, 450), (3, 80, 0), (4, 10, 0)];
            choose(loads.map(|(mark, used, declared)| Load { mark, used, declared }).into(), room)
        };
        assert_eq!([0, -1, -80, -81, -141].map(chosen), [vec![], vec![3], vec![3], vec![3, 2], vec![]]);
    }
}
