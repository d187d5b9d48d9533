//! The pool's measured rate, and the measurements that its bound is worked out from.

use super::usage::weight;
use rustc_hash::FxHashMap;
use sapwood_protocol::{CPU, Kind, Member, NodeId, Outcome, Slots, Time, WHOLE};
use std::collections::VecDeque;
use std::time::Duration;

/// The rate is taken over this time, or over the last few tasks where they take longer.
const WINDOW: Duration = Duration::from_secs(10);
const MARK_SPACING: Duration = Duration::from_millis(250);
const MARKS_MIN: usize = 16;
const MEAN_WEIGHT: f64 = 0.05;

#[derive(Default)]
struct OfNode {
    done: u64,
    /// The slot-seconds of its recent tasks.
    task_cost: Option<f64>,
}

#[derive(Default)]
pub struct Meter {
    done: u64,
    /// How many tasks had been done at recent times.
    marks: VecDeque<(Time, u64)>,
    input_bytes: Option<f64>,
    output_bytes: Option<f64>,
    nodes: FxHashMap<NodeId, OfNode>,
}

fn blend(mean: &mut Option<f64>, sample: f64) {
    *mean = Some(mean.map_or(sample, |mean| mean + MEAN_WEIGHT * (sample - mean)));
}

impl Meter {
    /// The `cpu` slots, or all slots where there is no `cpu`.
    pub fn slot_count(slots: &Slots) -> f64 {
        let cpus = slots.get(CPU);
        (if cpus > 0 { cpus } else { slots.slot_total() }) as f64 / WHOLE as f64
    }

    /// What was measured on earlier work says little about the next.
    pub fn restart(&mut self) {
        *self = Meter { nodes: std::mem::take(&mut self.nodes), ..Meter::default() };
        self.nodes.values_mut().for_each(|node| node.task_cost = None);
    }

    pub fn note_success(
        &mut self,
        now: Time,
        node: Option<&Member>,
        kind: &Kind,
        input_bytes: f64,
        outcome: &Outcome,
    ) {
        self.done += 1;
        if self.marks.back().is_none_or(|&(at, _)| at + MARK_SPACING <= now) {
            self.marks.push_back((now, self.done));
        }
        while self.marks.len() > MARKS_MIN && self.marks[0].0 + WINDOW < now {
            self.marks.pop_front();
        }
        blend(&mut self.input_bytes, input_bytes);
        blend(&mut self.output_bytes, outcome.blobs().map(|blob| blob.size as f64).sum());
        if let Some(member) = node {
            let room = member.slots.room_for(&kind.needs) as f64;
            let share = if room > 0.0 { Meter::slot_count(&member.slots) / room } else { weight(kind) };
            let node = self.nodes.entry(member.id()).or_default();
            node.done += 1;
            blend(&mut node.task_cost, outcome.elapsed.as_secs_f64() * share);
        }
    }

    pub fn forget_nodes(&mut self, is_known: impl Fn(NodeId) -> bool) {
        self.nodes.retain(|&node, _| is_known(node));
    }

    /// Tasks a second, lately.
    pub fn rate(&self, now: Time) -> f64 {
        let earlier = self.marks.front().filter(|(since, _)| *since < now);
        earlier.map_or(0.0, |&(since, done)| (self.done - done) as f64 / (now - since).as_secs_f64())
    }

    pub fn done_on(&self, node: NodeId) -> u64 {
        self.nodes.get(&node).map_or(0, |node| node.done)
    }

    pub fn task_cost_on(&self, node: NodeId) -> Option<f64> {
        self.nodes.get(&node)?.task_cost
    }

    /// Of a recent task's inputs, and of its outputs.
    pub fn task_bytes(&self) -> (f64, f64) {
        (self.input_bytes.unwrap_or(0.0), self.output_bytes.unwrap_or(0.0))
    }
}
