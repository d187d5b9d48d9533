//! Carries file bytes as the live nodes do: in chunks that the parent paces and the receiver confirms.

use super::pool::{Carrier, Connection, Pool};
use crate::topology::Topology;
use crate::wire::Wire;
use rand::Rng;
use sapwood_protocol::Time;
use sapwood_protocol::node::uplink::{Direction, Lane};
use sapwood_protocol::node::{Event, Transfer};

const PACKET_BYTES: u64 = 1400;

pub struct Chunks {
    wire: Wire<Chunk>,
    /// The earliest time for which [`Step::Wire`] is on the agenda.
    wire_due: Option<f64>,
    /// For each node: when the last chunk down, chunk up, pull and acknowledgement on its link arrive.
    last_arrivals: Vec<[f64; 4]>,
}

#[derive(Clone, Copy)]
pub struct Chunk {
    over: Connection,
    part: Transfer,
    was_lost: bool,
}

pub enum Step {
    Wire,
    Pull(Chunk),
    Arrives(Direction, Chunk),
    Acknowledged(Chunk, Time),
}

/// Streams deliver in order, however late one part is.
fn schedule_in_order(pool: &mut Pool<Chunks>, node: usize, at: f64, step: Step) {
    let stream = match step {
        Step::Arrives(direction, _) => direction as usize,
        Step::Pull(_) => 2,
        _ => 3,
    };
    let at = pool.jittered(at).max(pool.carrier.last_arrivals[node][stream]);
    pool.carrier.last_arrivals[node][stream] = at;
    pool.schedule(at, step);
}

fn delay_s(pool: &Pool<Chunks>, node: usize) -> f64 {
    pool.tree.nodes[node].delay.as_secs_f64()
}

fn run_wire(pool: &mut Pool<Chunks>) {
    while let Some(delivery) = pool.carrier.wire.pop(pool.now) {
        let repair = if delivery.packet.was_lost { 2.0 * delay_s(pool, delivery.node) } else { 0.0 };
        schedule_in_order(
            pool,
            delivery.node,
            delivery.at + repair,
            Step::Arrives(delivery.direction, delivery.packet),
        );
    }
    if let Some(next) =
        pool.carrier.wire.next_time().filter(|&next| pool.carrier.wire_due.is_none_or(|due| next < due))
    {
        pool.carrier.wire_due = Some(next);
        pool.schedule(next, Step::Wire);
    }
}

/// A lost packet is sent again, and holds up its stream for a round trip.
fn transmit(pool: &mut Pool<Chunks>, direction: Direction, chunk: Chunk) {
    let (node, bytes) = (chunk.over.node, chunk.part.bytes);
    let loss = pool.tree.nodes[node].loss;
    run_wire(pool);
    let packets = bytes.div_ceil(PACKET_BYTES).min(i32::MAX as u64) as i32;
    let was_lost = loss > 0.0 && !pool.random.random_bool((1.0 - loss).powi(packets));
    pool.carrier.wire.send(
        pool.now,
        node,
        direction,
        (bytes as f64 / (1.0 - loss)) as usize,
        Chunk { was_lost, ..chunk },
    );
    run_wire(pool);
}

fn confirm(pool: &mut Pool<Chunks>, direction: Direction, chunk: Chunk, arrived: Time) {
    let now = pool.time();
    if let Some((parent, link)) = pool.parent_end(chunk.over)
        && let Some(machine) = pool.machine(parent)
    {
        machine.uplink_mut().confirmed(now, Lane { link, direction }, chunk.part.bytes, arrived);
        pool.unsettle(parent);
    }
}

impl Carrier for Chunks {
    type Event = Step;
    const RECALLS: bool = true;

    fn new(tree: &Topology) -> Chunks {
        Chunks {
            wire: Wire::new(&tree.nodes),
            wire_due: None,
            last_arrivals: vec![[0.0; 4]; tree.nodes.len()],
        }
    }

    fn pump(pool: &mut Pool<Self>, node: usize) {
        let now = pool.time();
        while let Some((lane, part)) = pool.machine(node).and_then(|machine| machine.next_chunk(now)) {
            let child = pool.children[node][lane.link.0 as usize];
            let chunk = Chunk { over: pool.connection(child), part, was_lost: false };
            match lane.direction {
                Direction::Down => transmit(pool, Direction::Down, chunk),
                Direction::Up => {
                    schedule_in_order(pool, child, pool.now + delay_s(pool, child), Step::Pull(chunk))
                }
            }
            pool.act(node);
        }
    }

    fn happen(pool: &mut Pool<Self>, step: Step) {
        match step {
            Step::Wire if pool.carrier.wire_due.is_some_and(|due| due <= pool.now) => {
                pool.carrier.wire_due = None;
                run_wire(pool);
            }
            Step::Wire => {}
            Step::Pull(chunk) => transmit(pool, Direction::Up, chunk),
            Step::Arrives(direction, chunk) => {
                let Some((parent, _)) = pool.parent_end(chunk.over) else { return };
                let (child, Transfer { blob, offset, bytes }) = (chunk.over.node, chunk.part);
                let stored = Event::Stored { blob, held: offset + bytes };
                if direction == Direction::Down {
                    pool.step(child, stored);
                    let acknowledged = Step::Acknowledged(chunk, pool.time());
                    schedule_in_order(pool, child, pool.now + delay_s(pool, child), acknowledged);
                } else {
                    pool.step(parent, stored);
                    confirm(pool, direction, chunk, pool.time());
                }
            }
            Step::Acknowledged(chunk, arrived) => confirm(pool, Direction::Down, chunk, arrived),
        }
    }

    fn changed(pool: &mut Pool<Self>, node: usize) {
        pool.carrier.wire.change(node, pool.tree.nodes[node].clone());
    }
}
