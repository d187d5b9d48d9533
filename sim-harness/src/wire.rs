//! The network of a topology, for the simulator and the emulator alike.
//!
//! It knows rate, delay and each parent's shared uplink, which it divides evenly by time among the lanes that
//! have packets. It has no priorities and does not look into packets. Times are seconds.

use crate::topology::Node;
use sapwood_protocol::node::uplink::Direction;
use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque};

/// Orders values by a time, and equal times by a serial number.
pub struct Timed<T>(pub f64, pub u64, pub T);

impl<T> Ord for Timed<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0).then(self.1.cmp(&other.1))
    }
}

impl<T> PartialOrd for Timed<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Timed<T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<T> Eq for Timed<T> {}

/// Events to come, earliest first, and first in first out among equals.
pub struct Agenda<T> {
    events: BinaryHeap<Reverse<Timed<T>>>,
    serial: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Agenda { events: BinaryHeap::new(), serial: 0 }
    }
}

impl<T> Agenda<T> {
    pub fn push(&mut self, at: f64, event: T) {
        self.serial += 1;
        self.events.push(Reverse(Timed(at, self.serial, event)));
    }

    pub fn next_time(&self) -> Option<f64> {
        self.events.peek().map(|Reverse(first)| first.0)
    }

    pub fn pop(&mut self) -> Option<(f64, T)> {
        self.events.pop().map(|Reverse(Timed(at, _, event))| (at, event))
    }
}

/// A packet at the far end of the link above `node`.
pub struct Delivery<P> {
    pub at: f64,
    pub node: usize,
    pub direction: Direction,
    pub packet: P,
}

struct Queue<P> {
    packets: VecDeque<(usize, P)>,
    bytes: usize,
    /// When the first packet began to be served.
    began: f64,
    /// Under a switched parent, when the link itself is free again.
    link_free: f64,
    last_delayed: f64,
}

/// A parent's uplink where it is shared by time, or else one direction of it.
#[derive(Default)]
struct Server {
    /// The service that a lane would have had if it had always been busy.
    service: f64,
    served_to: f64,
    /// Busy lanes, with the `service` at which their first packet is through.
    busy: Vec<(f64, usize)>,
    /// Tells the live entry in the agenda from outdated ones.
    version: u64,
}

impl Server {
    fn advance(&mut self, now: f64) {
        if !self.busy.is_empty() {
            self.service += (now - self.served_to).max(0.0) / self.busy.len() as f64;
        }
        self.served_to = self.served_to.max(now);
    }

    fn first_through(&self) -> Option<usize> {
        (0..self.busy.len()).min_by(|&a, &b| self.busy[a].0.total_cmp(&self.busy[b].0))
    }
}

enum Event<P> {
    Served { server: usize, version: u64 },
    Reaches { lane: usize, bytes: usize, packet: P },
    Arrives { lane: usize, packet: P },
}

/// Lanes and servers are numbered `2 × node + direction`.
pub struct Wire<P> {
    nodes: Vec<Node>,
    queues: Vec<Queue<P>>,
    servers: Vec<Server>,
    agenda: Agenda<Event<P>>,
}

impl<P> Wire<P> {
    pub fn new(nodes: &[Node]) -> Wire<P> {
        let queue =
            |_| Queue { packets: VecDeque::new(), bytes: 0, began: 0.0, link_free: 0.0, last_delayed: 0.0 };
        Wire {
            nodes: nodes.to_vec(),
            queues: (0..2 * nodes.len()).map(queue).collect(),
            servers: (0..2 * nodes.len()).map(|_| Server::default()).collect(),
            agenda: Agenda::default(),
        }
    }

    pub fn node(&self, at: usize) -> &Node {
        &self.nodes[at]
    }

    /// Packets that are being served keep their old time.
    pub fn change(&mut self, at: usize, node: Node) {
        self.nodes[at] = node;
    }

    pub fn queued_bytes(&self, node: usize, direction: Direction) -> usize {
        self.queues[2 * node + direction as usize].bytes
    }

    /// Puts a packet on the link above `node`. Take what is due with [`Self::pop`] first.
    pub fn send(&mut self, now: f64, node: usize, direction: Direction, bytes: usize, packet: P) {
        let lane = 2 * node + direction as usize;
        self.queues[lane].bytes += bytes;
        // The uplink is at the parent's end, so the delay comes before it on the way up.
        match direction {
            Direction::Up => self.delay(now, lane, Event::Reaches { lane, bytes, packet }),
            Direction::Down => self.enqueue(now, lane, bytes, packet),
        }
    }

    fn delay(&mut self, from: f64, lane: usize, event: Event<P>) {
        // A delay that shrinks must not reorder packets.
        let last = &mut self.queues[lane].last_delayed;
        *last = last.max(from + self.nodes[lane / 2].delay.as_secs_f64());
        self.agenda.push(*last, event);
    }

    fn enqueue(&mut self, now: f64, lane: usize, bytes: usize, packet: P) {
        let queue = &mut self.queues[lane];
        queue.packets.push_back((bytes, packet));
        if queue.packets.len() == 1 {
            self.begin(now, lane);
        }
    }

    /// When [`Self::pop`] may next have something.
    pub fn next_time(&self) -> Option<f64> {
        self.agenda.next_time()
    }

    /// The next packet that has arrived by `now`. A late call loses no capacity: the wire catches up.
    pub fn pop(&mut self, now: f64) -> Option<Delivery<P>> {
        while self.agenda.next_time()? <= now {
            match self.agenda.pop()? {
                (at, Event::Arrives { lane, packet }) => {
                    let direction = [Direction::Down, Direction::Up][lane % 2];
                    return Some(Delivery { at, node: lane / 2, direction, packet });
                }
                (at, Event::Served { server, version }) if version == self.servers[server].version => {
                    self.finish(at, server);
                }
                (at, Event::Reaches { lane, bytes, packet }) => self.enqueue(at, lane, bytes, packet),
                _ => {}
            }
        }
        None
    }

    fn uplink(&self, lane: usize) -> Option<f64> {
        self.nodes[self.nodes[lane / 2].parent?].uplink
    }

    fn begin(&mut self, now: f64, lane: usize) {
        let (node, uplink) = (&self.nodes[lane / 2], self.uplink(lane));
        let (Some(parent), Some(&(bytes, _))) = (node.parent, self.queues[lane].packets.front()) else {
            return;
        };
        let number = 2 * parent + if uplink.is_some() { lane % 2 } else { 0 };
        let server = &mut self.servers[number];
        server.advance(now);
        server.busy.push((server.service + bytes as f64 / uplink.unwrap_or(node.bytes_per_s), lane));
        self.queues[lane].began = now;
        self.plan(number);
    }

    fn plan(&mut self, number: usize) {
        let server = &mut self.servers[number];
        server.version += 1;
        if let Some(first) = server.first_through() {
            let left = (server.busy[first].0 - server.service).max(0.0) * server.busy.len() as f64;
            self.agenda
                .push(server.served_to + left, Event::Served { server: number, version: server.version });
        }
    }

    fn finish(&mut self, now: f64, number: usize) {
        let server = &mut self.servers[number];
        server.advance(now);
        let Some((_, lane)) = server.first_through().map(|first| server.busy.swap_remove(first)) else {
            return;
        };
        let (node, switched) = (&self.nodes[lane / 2], self.uplink(lane).is_some());
        let queue = &mut self.queues[lane];
        if let Some((bytes, packet)) = queue.packets.pop_front() {
            queue.bytes -= bytes;
            let own_time = if switched { bytes as f64 / node.bytes_per_s } else { 0.0 };
            queue.link_free = now.max(queue.link_free.max(queue.began) + own_time);
            let (through, arrives) = (queue.link_free, Event::Arrives { lane, packet });
            if lane % 2 == Direction::Down as usize {
                self.delay(through, lane, arrives)
            } else {
                self.agenda.push(through, arrives)
            }
        }
        self.plan(number);
        self.begin(now, lane);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    /// When 100 bytes down each of two links, of 100 and 50 bytes a second, have arrived.
    fn arrivals(uplink: Option<f64>) -> Vec<f64> {
        let child = |bytes_per_s| Node {
            bytes_per_s,
            delay: Duration::from_secs(10),
            ..Node::relay("c".into(), Some(0))
        };
        let mut wire =
            Wire::new(&[Node { uplink, ..Node::relay("r".into(), None) }, child(100.0), child(50.0)]);
        for packet in 0..200 {
            wire.send(0.0, 1 + packet % 2, Direction::Down, 1, packet >= 198);
        }
        let lasts = std::iter::from_fn(|| wire.pop(f64::MAX)).filter(|delivery| delivery.packet);
        lasts.map(|delivery| (delivery.at * 10.0).round() / 10.0).collect()
    }

    #[test]
    fn one_uplink_is_shared_evenly_by_time() {
        assert_eq!(arrivals(None), [12.0, 13.0]);
    }

    #[test]
    fn switched_links_work_side_by_side_up_to_the_uplink() {
        assert_eq!(arrivals(Some(1000.0)), [11.0, 12.0]);
        assert_eq!(arrivals(Some(50.0)), [14.0, 14.0]);
    }
}
