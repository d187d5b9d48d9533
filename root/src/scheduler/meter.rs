//! The pool's measured rate, and the bound that its own measurements give.

use super::Core;
use super::pool::NodeState;
use super::share::weight;
use crate::api::{NodeView, TreeView};
use sapwood_protocol::bound::{BoundNode, bound};
use sapwood_protocol::{CPU, Finished, NodeId, Slots, Survey, Time, WHOLE};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// The rate is taken over this time, or over the last few tasks where they take longer.
const WINDOW: Duration = Duration::from_secs(10);
const MARK_SPACING: Duration = Duration::from_millis(250);
const MARKS_MIN: usize = 16;
const MEAN_WEIGHT: f64 = 0.05;

#[derive(Default)]
pub struct Meter {
    done: u64,
    /// How many tasks had been done at recent times.
    marks: VecDeque<(Time, u64)>,
    input_bytes: Option<f64>,
    output_bytes: Option<f64>,
}

fn blend(mean: &mut Option<f64>, sample: f64) {
    *mean = Some(mean.map_or(sample, |mean| mean + MEAN_WEIGHT * (sample - mean)));
}

fn slot_count(slots: &Slots) -> f64 {
    let cpus = slots.get(CPU);
    (if cpus > 0 { cpus } else { slots.slot_total() }) as f64 / WHOLE as f64
}

impl Core {
    /// What was measured on earlier work says little about the next.
    pub(super) fn restart_measuring(&mut self) {
        self.meter = Meter::default();
        self.nodes.values_mut().for_each(|node| node.task_cost = None);
    }

    pub(super) fn measure(&mut self, finished: &Finished) {
        let (meter, outcome) = (&mut self.meter, &finished.outcome);
        let Some(job) = self.jobs.get(&finished.id.job) else { return };
        meter.done += 1;
        if meter.marks.back().is_none_or(|&(at, _)| at + MARK_SPACING <= self.now) {
            meter.marks.push_back((self.now, meter.done));
        }
        while meter.marks.len() > MARKS_MIN && meter.marks[0].0 + WINDOW < self.now {
            meter.marks.pop_front();
        }
        blend(&mut meter.input_bytes, job.mean_input_bytes);
        blend(&mut meter.output_bytes, outcome.blobs().map(|blob| blob.size as f64).sum());
        if let Some(node) = self.nodes.get_mut(&finished.worker.node) {
            node.done += 1;
            let kind = &job.step_state(finished.id.task).kind;
            let room = node.member.slots.room_for(&kind.needs) as f64;
            let share = if room > 0.0 { slot_count(&node.member.slots) / room } else { weight(kind) };
            blend(&mut node.task_cost, outcome.elapsed.as_secs_f64() * share);
        }
    }

    fn rate(&self) -> f64 {
        match self.meter.marks.front() {
            Some(&(since, done)) if !self.jobs.is_empty() && since < self.now => {
                (self.meter.done - done) as f64 / (self.now - since).as_secs_f64()
            }
            _ => 0.0,
        }
    }

    /// The connected nodes, each before its children, with its parent's place in the list and its depth.
    fn walk(&self) -> Vec<(&NodeState, Option<usize>, u32)> {
        let root = self.settings.node;
        let mut children: BTreeMap<NodeId, Vec<&NodeState>> = BTreeMap::new();
        for node in self.connected().filter(|node| node.member.id() != root) {
            children.entry(node.member.parent.unwrap_or(root)).or_default().push(node);
        }
        let mut walked = Vec::new();
        let mut next: Vec<_> = self.nodes.get(&root).map(|root| (root, None, 0)).into_iter().collect();
        while let Some((node, parent, depth)) = next.pop() {
            let mut below = children.remove(&node.member.id()).unwrap_or_default();
            below.sort_by(|a, b| b.name.cmp(&a.name));
            next.extend(below.into_iter().map(|child| (child, Some(walked.len()), depth + 1)));
            walked.push((node, parent, depth));
        }
        walked
    }

    /// A node that has run nothing counts as the mean of those that have, and an unmeasured link as no limit.
    pub fn tree(&self, surveys: &BTreeMap<NodeId, Survey>) -> TreeView {
        let walked = self.walk();
        let costs: Vec<f64> = walked.iter().filter_map(|(node, ..)| node.task_cost).collect();
        let mean_cost = costs.iter().sum::<f64>() / costs.len().max(1) as f64;
        let (mut views, mut inputs) = (Vec::new(), Vec::new());
        for &(node, parent, depth) in &walked {
            let (member, above) = (&node.member, parent.map(|at| walked[at].0));
            let links = above.and_then(|above| surveys.get(&above.member.id())).map(|survey| &survey.links);
            let link = links.and_then(|links| links.iter().find(|link| link.child == member.id()));
            let (own, slots) = (surveys.get(&member.id()), slot_count(&member.slots));
            inputs.push(BoundNode {
                parent,
                compute_rate: slots / node.task_cost.unwrap_or(mean_cost).max(1e-9),
                bytes_per_s: link.and_then(|link| link.bytes_per_s).unwrap_or(f64::INFINITY),
                uplink: own.and_then(|survey| survey.uplink),
            });
            views.push(NodeView {
                name: node.name.to_string(),
                parent: above.map(|above| above.name.to_string()),
                site: member.site.clone(),
                slots: slots.ceil() as u64,
                running: node.running,
                done: node.done,
                bandwidth_bit_s: link.and_then(|link| link.bytes_per_s).map(|rate| rate * 8.0),
                rtt_s: link.map(|link| link.rtt.as_secs_f64()),
                bytes_in: own.map_or(0, |survey| survey.bytes_in),
                resources: member.slots.to_string(),
                depth,
                host: member.host.clone(),
                tags: member.tags.clone(),
                ticket: format!("{:016x}", member.ticket),
                via: member.via.clone(),
                interruptions: link.map_or(0, |link| link.interruptions),
                draining: member.draining,
                trouble: member.trouble.clone(),
                ..NodeView::default()
            });
        }
        let mut tree = TreeView { rate: self.rate(), nodes: views, ..TreeView::default() };
        if !costs.is_empty() {
            let bound =
                bound(&inputs, self.meter.input_bytes.unwrap_or(0.0), self.meter.output_bytes.unwrap_or(0.0));
            let names: Vec<&str> = walked.iter().map(|(node, ..)| &*node.name).collect();
            (tree.bound, tree.bottleneck) = (Some(bound.rate), Some(bound.bottleneck(&names)));
            for (view, share) in tree.nodes.iter_mut().zip(bound.shares) {
                (view.bound, view.limit) = (Some(share.rate), Some(share.limit.to_string()));
            }
        }
        tree
    }
}
