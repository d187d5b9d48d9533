//! Carries file bytes as the paper does: one transfer at a time, interrupted at once, with no latency.

use super::pool::{Carrier, Pool};
use crate::topology::Topology;
use sapwood_protocol::node::uplink::Lane;
use sapwood_protocol::node::{Event, Transfer};
use std::time::Duration;

pub struct Fluid {
    /// For each parent: the lane that has the turn, and when that transfer will end.
    flowing: Vec<Option<(Lane, f64)>>,
    /// For each child: the seconds that its shelved transfer still needs.
    shelved: Vec<Option<f64>>,
}

impl Carrier for Fluid {
    /// A parent whose transfer ends now, unless it was interrupted.
    type Event = usize;
    const RECALLS: bool = false;

    fn new(tree: &Topology) -> Fluid {
        Fluid { flowing: vec![None; tree.nodes.len()], shelved: vec![None; tree.nodes.len()] }
    }

    fn pump(pool: &mut Pool<Self>, node: usize) {
        let (now, time) = (pool.now, pool.time());
        let open = pool.machine(node).and_then(|machine| machine.open_lanes().first().copied());
        if open == pool.carrier.flowing[node].map(|(lane, _)| lane) {
            return;
        }
        if let Some((lane, ends)) = pool.carrier.flowing[node].take() {
            pool.carrier.shelved[pool.children[node][lane.link.0 as usize]] = Some(ends - now);
        }
        let (Some(lane), Some(machine)) = (open, pool.machine(node)) else { return };
        machine.moved(time, lane, 0);
        let child = pool.children[node][lane.link.0 as usize];
        let ends = now + pool.carrier.shelved[child].take().unwrap_or(pool.tree.transfer_s(child));
        pool.carrier.flowing[node] = Some((lane, ends));
        pool.schedule(ends, node);
    }

    fn happen(pool: &mut Pool<Self>, node: usize) {
        let (now, time) = (pool.now, pool.time());
        let Some((lane, _)) = pool.carrier.flowing[node].take_if(|&mut (_, ends)| ends <= now) else {
            return;
        };
        let child = pool.children[node][lane.link.0 as usize];
        let took = Duration::from_secs_f64(pool.tree.transfer_s(child));
        let Some(machine) = pool.machine(node) else { return };
        let Some(Transfer { blob, bytes, .. }) = machine.transfer(lane) else { return };
        machine.moved(time, lane, bytes);
        machine.uplink_mut().flowed(lane, bytes, took);
        pool.unsettle(node);
        pool.step(child, Event::Stored { blob, held: blob.size });
    }
}
