//! Carries file bytes as the live nodes do: in chunks that the parent paces and the receiver confirms.

use super::loss::{PACKET_BYTES, least_s_per_byte, repair};
use super::pool::{Carrier, Connection, Pool};
use crate::topology::Topology;
use crate::wire::{Delivery, Wire};
use sapwood_protocol::Time;
use sapwood_protocol::node::uplink::{Direction, Lane};
use sapwood_protocol::node::{Event, Transfer};

pub struct Chunks {
    wire: Wire<Chunk>,
    /// The earliest time for which [`Step::Wire`] is on the agenda.
    wire_due: Option<f64>,
    /// For each node: when the last chunk down, chunk up, pull and acknowledgement on its link arrive.
    last_arrivals: Vec<[f64; 4]>,
    /// For each node: when its parent has read the chunks that wait for it.
    read_at: Vec<f64>,
    /// For each node and direction: when a sender that loss has slowed is through with its chunks.
    slowed_until: Vec<[f64; 2]>,
    /// For each node: the packets of chunks that were lost and sent on its link.
    packets: Vec<(u64, u64)>,
}

#[derive(Clone, Copy)]
pub struct Chunk {
    over: Connection,
    part: Transfer,
    repair_s: f64,
}

pub enum Step {
    Wire,
    Read(Chunk),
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

fn run_wire(pool: &mut Pool<Chunks>) {
    while let Some(Delivery { at, node, direction, packet: chunk }) = pool.carrier.wire.pop(pool.now) {
        let slowed_until = &mut pool.carrier.slowed_until[node][direction as usize];
        *slowed_until =
            at.max(*slowed_until + chunk.part.bytes as f64 * least_s_per_byte(&pool.tree.nodes[node]));
        let at = *slowed_until + chunk.repair_s;
        schedule_in_order(pool, node, at, Step::Arrives(direction, chunk));
    }
    if let Some(next) =
        pool.carrier.wire.next_time().filter(|&next| pool.carrier.wire_due.is_none_or(|due| next < due))
    {
        pool.carrier.wire_due = Some(next);
        pool.schedule(next, Step::Wire);
    }
}

/// A parent reads all the chunks that wait for a child together, on another thread, after it has noted the time.
fn read(pool: &mut Pool<Chunks>, chunk: Chunk) {
    let node = chunk.over.node;
    if pool.settings.jitter.is_zero() {
        return transmit(pool, Direction::Down, chunk);
    }
    if pool.carrier.read_at[node] <= pool.now {
        pool.carrier.read_at[node] = pool.jittered(pool.now);
    }
    pool.schedule(pool.carrier.read_at[node], Step::Read(chunk));
}

fn transmit(pool: &mut Pool<Chunks>, direction: Direction, chunk: Chunk) {
    let (node, bytes) = (chunk.over.node, chunk.part.bytes);
    run_wire(pool);
    let packets = bytes.div_ceil(PACKET_BYTES);
    let repair = repair(&mut pool.random, &pool.tree.nodes[node], packets);
    let (lost, sent) = &mut pool.carrier.packets[node];
    (*lost, *sent) = (*lost + repair.lost, *sent + packets + repair.lost);
    let chunk = Chunk { repair_s: repair.seconds, ..chunk };
    pool.carrier.wire.send(
        pool.now,
        node,
        direction,
        (bytes + repair.lost * bytes / packets.max(1)) as usize,
        chunk,
    );
    run_wire(pool);
}

fn confirm(pool: &mut Pool<Chunks>, direction: Direction, chunk: Chunk, arrived: Time) {
    let (now, (lost, sent)) = (pool.time(), pool.carrier.packets[chunk.over.node]);
    if let Some((parent, link)) = pool.parent_end(chunk.over)
        && let Some(machine) = pool.machine(parent)
    {
        machine.uplink_mut().confirmed(now, Lane { link, direction }, chunk.part.bytes, arrived);
        machine.uplink_mut().observe_loss(link, lost, sent);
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
            read_at: vec![0.0; tree.nodes.len()],
            slowed_until: vec![[0.0; 2]; tree.nodes.len()],
            packets: vec![(0, 0); tree.nodes.len()],
        }
    }

    fn pump(pool: &mut Pool<Self>, node: usize) {
        let now = pool.time();
        while let Some((lane, part)) = pool.machine(node).and_then(|machine| machine.next_chunk(now)) {
            let child = pool.children[node][lane.link.0 as usize];
            let chunk = Chunk { over: pool.connection(child), part, repair_s: 0.0 };
            match lane.direction {
                Direction::Down => read(pool, chunk),
                Direction::Up => {
                    let at = pool.now + pool.crossing_s(child);
                    schedule_in_order(pool, child, at, Step::Pull(chunk))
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
            Step::Read(chunk) => transmit(pool, Direction::Down, chunk),
            Step::Pull(chunk) => transmit(pool, Direction::Up, chunk),
            Step::Arrives(direction, chunk) => {
                let Some((parent, _)) = pool.parent_end(chunk.over) else { return };
                let (child, Transfer { blob, offset, bytes }) = (chunk.over.node, chunk.part);
                let stored = Event::Stored { blob, held: offset + bytes };
                if direction == Direction::Down {
                    if !pool.is_in_use(child) {
                        return;
                    }
                    pool.step(pool.ways.child[child], stored);
                    let acknowledged = Step::Acknowledged(chunk, pool.time());
                    let at = pool.now + pool.crossing_s(child);
                    schedule_in_order(pool, child, at, acknowledged);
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
