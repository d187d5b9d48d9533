//! The tree of nodes, and how far the measurements of its links can be believed.

use super::capacity::Capacity;
use crate::scheduler::core::Core;
use crate::state::NodeState;
use sapwood_protocol::bound::BoundNode;
use sapwood_protocol::{LinkSurvey, NodeId, Survey};
use std::collections::BTreeMap;

/// Files of less than two packets time the hosts, not the link.
const TINY_BYTES: f64 = 2000.0;
/// So do these, unless the link is so slow that each takes a while.
const SMALL_BYTES: f64 = 16_000.0;
const SMALL_S: f64 = 0.005;
/// With fewer tasks in the window, a rate may be off by more than a tenth.
pub const TASKS_MIN: f64 = 24.0;
/// A link that has brought this many times what it is said to allow is no limit: the inputs were there already.
const DISPROOF: f64 = 1.5;

pub struct Place<'a> {
    pub node: &'a NodeState,
    /// Its parent's place in the list.
    pub parent: Option<usize>,
    pub depth: u32,
    pub survey: Option<&'a Survey>,
    /// To its parent.
    pub link: Option<&'a LinkSurvey>,
    pub bytes_per_s: Option<f64>,
}

/// The connected nodes, each before its children.
pub fn walk<'a>(core: &'a Core, surveys: &'a BTreeMap<NodeId, Survey>) -> Vec<Place<'a>> {
    let root = core.own_node;
    let mut children: BTreeMap<NodeId, Vec<&NodeState>> = BTreeMap::new();
    for node in core.nodes.connected().filter(|node| node.id() != root) {
        children.entry(node.member.parent.unwrap_or(root)).or_default().push(node);
    }
    let links: BTreeMap<_, _> =
        surveys.values().flat_map(|it| it.links.iter().map(|link| ((it.node, link.child), link))).collect();
    let mut places: Vec<Place> = Vec::new();
    let mut next: Vec<(_, Option<usize>, u32)> =
        Vec::from_iter(core.nodes.get(&root).map(|it| (it, None, 0)));
    while let Some((node, parent, depth)) = next.pop() {
        let mut below = children.remove(&node.id()).unwrap_or_default();
        below.sort_by(|a, b| b.name.cmp(&a.name));
        next.extend(below.into_iter().map(|child| (child, Some(places.len()), depth + 1)));
        let link = parent.and_then(|at| links.get(&(places[at].node.id(), node.id())).copied());
        places.push(Place { node, parent, depth, survey: surveys.get(&node.id()), link, bytes_per_s: None });
    }
    // The largest files of a subtree have crossed the link above it.
    let mut files: Vec<_> = places.iter().map(|place| core.meter.file_bytes_on(place.node.id())).collect();
    for (at, place) in places.iter_mut().enumerate().rev() {
        let size = files[at];
        let is_noise =
            |rate: f64| size.is_some_and(|it| it < TINY_BYTES.max(SMALL_BYTES.min(rate * SMALL_S)));
        place.bytes_per_s = place.link.and_then(|link| link.bytes_per_s).filter(|&rate| !is_noise(rate));
        if let Some(parent) = place.parent {
            files[parent] = size.into_iter().chain(files[parent]).reduce(f64::max);
        }
    }
    places
}

/// The tree for the bound, which knows one size of task: `bytes`, of inputs and outputs. A link whose tasks are
/// larger counts as that much slower, and one that is not measured as no limit.
pub fn bound_nodes(places: &[Place], own: &[Capacity], bytes: [f64; 2], window_s: f64) -> Vec<BoundNode> {
    let (mut below, mut nodes) = (own.to_vec(), Vec::with_capacity(places.len()));
    let mut has_limiting_link = vec![false; places.len()];
    for (at, place) in places.iter().enumerate().rev() {
        let Capacity { rate, bytes: moved, tasks, .. } = below[at];
        let scaled =
            place.bytes_per_s.filter(|_| moved > 0.0).map(|it| it * (bytes[0] + bytes[1]) * rate / moved);
        let carried = tasks / window_s * bytes[0].max(bytes[1]);
        let speed = scaled.filter(|speed| tasks < TASKS_MIN || carried < speed * DISPROOF);
        let uplink = place.survey.and_then(|survey| survey.uplink).filter(|_| has_limiting_link[at]);
        let (parent, bytes_per_s) = (place.parent, speed.unwrap_or(f64::INFINITY));
        nodes.push(BoundNode { parent, compute_rate: own[at].rate, bytes_per_s, uplink });
        if let Some(parent) = parent {
            has_limiting_link[parent] |= speed.is_some();
            below[parent].rate += rate;
            below[parent].bytes += moved;
            below[parent].tasks += tasks;
        }
    }
    nodes.reverse();
    nodes
}
