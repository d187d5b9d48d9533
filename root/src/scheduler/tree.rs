//! The tree as clients see it, with the bound that the pool's own measurements give.

use super::core::Core;
use crate::api::{NodeView, TreeView};
use crate::state::{Meter, NodeState};
use sapwood_protocol::bound::{BoundNode, bound};
use sapwood_protocol::{NodeId, Survey};
use std::collections::BTreeMap;

/// The connected nodes, each before its children, with its parent's place in the list and its depth.
fn walk(core: &Core) -> Vec<(&NodeState, Option<usize>, u32)> {
    let root = core.own_node;
    let mut children: BTreeMap<NodeId, Vec<&NodeState>> = BTreeMap::new();
    for node in core.nodes.connected().filter(|node| node.id() != root) {
        children.entry(node.member.parent.unwrap_or(root)).or_default().push(node);
    }
    let mut walked = Vec::new();
    let mut next: Vec<_> = core.nodes.get(&root).map(|root| (root, None, 0)).into_iter().collect();
    while let Some((node, parent, depth)) = next.pop() {
        let mut below = children.remove(&node.id()).unwrap_or_default();
        below.sort_by(|a, b| b.name.cmp(&a.name));
        next.extend(below.into_iter().map(|child| (child, Some(walked.len()), depth + 1)));
        walked.push((node, parent, depth));
    }
    walked
}

/// A node that has run nothing counts as the mean of those that have, and an unmeasured link as no limit.
pub fn tree(core: &Core, surveys: &BTreeMap<NodeId, Survey>) -> TreeView {
    let walked = walk(core);
    let costs: Vec<f64> = walked.iter().filter_map(|(node, ..)| core.meter.task_cost_on(node.id())).collect();
    let mean_cost = costs.iter().sum::<f64>() / costs.len().max(1) as f64;
    let (mut views, mut inputs) = (Vec::new(), Vec::new());
    for &(node, parent, depth) in &walked {
        let (member, above) = (&node.member, parent.map(|at| walked[at].0));
        let links = above.and_then(|above| surveys.get(&above.id())).map(|survey| &survey.links);
        let link = links.and_then(|links| links.iter().find(|link| link.child == member.id()));
        let (own, slots) = (surveys.get(&member.id()), Meter::slot_count(&member.slots));
        inputs.push(BoundNode {
            parent,
            compute_rate: slots / core.meter.task_cost_on(node.id()).unwrap_or(mean_cost).max(1e-9),
            bytes_per_s: link.and_then(|link| link.bytes_per_s).unwrap_or(f64::INFINITY),
            uplink: own.and_then(|survey| survey.uplink),
        });
        views.push(NodeView {
            name: node.name.to_string(),
            parent: above.map(|above| above.name.to_string()),
            site: member.site.clone(),
            slots: slots.ceil() as u64,
            running: core.attempts.count_on(node.id()),
            done: core.meter.done_on(node.id()),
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
    let rate = if core.jobs.is_empty() { 0.0 } else { core.meter.rate(core.now()) };
    let mut tree = TreeView { rate, nodes: views, ..TreeView::default() };
    if !costs.is_empty() {
        let (input_bytes, output_bytes) = core.meter.task_bytes();
        let bound = bound(&inputs, input_bytes, output_bytes);
        let names: Vec<&str> = walked.iter().map(|(node, ..)| &*node.name).collect();
        (tree.bound, tree.bottleneck) = (Some(bound.rate), Some(bound.bottleneck(&names)));
        for (view, share) in tree.nodes.iter_mut().zip(bound.shares) {
            (view.bound, view.limit) = (Some(share.rate), Some(share.limit.to_string()));
        }
    }
    tree
}
