//! Carries the real packets between the processes through the model of the network.
//!
//! Each link has one socket on loopback. The child dials it, and the parent sees the child there. A node that
//! may move has a second one on its own link, to probe that while it is in use.

use crate::topology::{Node, Ways};
use crate::wire::Wire;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sapwood_protocol::node::uplink::Direction;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const SOCKET_BUFFER: usize = 4 << 20;
/// A lane drops packets beyond this, like a router with a deep queue.
const QUEUE_BYTES_MAX: usize = 4 << 20;
const LATE_S: f64 = 0.005;
/// Packets due within this time are delivered together, which spares every process many wake-ups.
const QUANTUM_S: f64 = 0.000_25;
/// How soon an order is noticed when no packets move.
const IDLE_S: f64 = 0.02;
/// No flood on one link may hold up the deliveries on others.
const READS_MAX: usize = 64;

enum Order {
    Listens(usize, SocketAddr),
    Change(usize, Node),
}

/// Packets delivered, and how many of them late.
#[derive(Clone, Copy, Debug, Default)]
pub struct Punctuality {
    pub packets: u64,
    pub late: u64,
}

pub struct Relay {
    /// For each of the [`Ways`], where the child dials.
    pub addresses: Vec<SocketAddr>,
    /// For each node that may move, where it probes its own link.
    pub second_addresses: Vec<Option<SocketAddr>>,
    orders: Sender<Order>,
    thread: JoinHandle<io::Result<Punctuality>>,
}

struct Carrier {
    sockets: Vec<UdpSocket>,
    /// For each socket: its way, the node at the lower end, and where that last sent from.
    ends: Vec<(usize, usize, Option<SocketAddr>)>,
    /// For each node.
    listens: Vec<Option<SocketAddr>>,
    /// Each packet with its socket.
    wire: Wire<(usize, Vec<u8>)>,
    random: StdRng,
    started: Instant,
    punctuality: Punctuality,
}

fn bind() -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.set_nonblocking(true)?;
    // A smaller buffer only loses packets in a burst.
    let _ = rustix::net::sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER);
    Ok(socket)
}

impl Relay {
    pub fn start(ways: &Ways, seed: u64) -> io::Result<Relay> {
        let Ways { nodes, child, island, .. } = ways;
        let seconds = (0..island.len()).filter(|&at| island[at].is_some());
        let ends: Vec<_> = (0..nodes.len()).chain(seconds).map(|way| (way, child[way], None)).collect();
        let sockets: Vec<UdpSocket> = ends.iter().map(|_| bind()).collect::<io::Result<_>>()?;
        let mut addresses: Vec<_> = sockets.iter().map(UdpSocket::local_addr).collect::<io::Result<_>>()?;
        let mut seconds = addresses.split_off(nodes.len()).into_iter();
        let second_addresses = island.iter().map(|island| island.and_then(|_| seconds.next())).collect();
        let carrier = Carrier {
            sockets,
            listens: vec![None; nodes.len()],
            ends,
            wire: Wire::new(nodes),
            random: StdRng::seed_from_u64(seed),
            started: Instant::now(),
            punctuality: Punctuality::default(),
        };
        let (orders, inbox) = channel();
        let thread = std::thread::Builder::new().name("links".into()).spawn(move || carrier.run(&inbox))?;
        Ok(Relay { addresses, second_addresses, orders, thread })
    }

    // If the thread has failed, `stop` tells why.
    pub fn listens(&self, node: usize, address: SocketAddr) {
        let _ = self.orders.send(Order::Listens(node, address));
    }

    pub fn change(&self, node: usize, becomes: Node) {
        let _ = self.orders.send(Order::Change(node, becomes));
    }

    pub fn stop(self) -> io::Result<Punctuality> {
        drop(self.orders);
        self.thread.join().map_err(|_| io::Error::other("the link emulator failed"))?
    }
}

impl Carrier {
    fn now(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    fn run(mut self, orders: &Receiver<Order>) -> io::Result<Punctuality> {
        let mut poller = super::poller::Poller::new(&self.sockets)?;
        let mut buffer = vec![0; 1 << 16];
        loop {
            let wait =
                self.wire.next_time().map_or(IDLE_S, |due| (due - self.now()).clamp(QUANTUM_S, IDLE_S));
            let ready = poller.wait(&self.sockets, Duration::from_secs_f64(wait))?;
            loop {
                match orders.try_recv() {
                    Ok(Order::Listens(node, address)) => self.listens[node] = Some(address),
                    Ok(Order::Change(node, becomes)) => self.wire.change(node, becomes),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(self.punctuality),
                }
            }
            ready.into_iter().for_each(|socket| self.receive(socket, &mut buffer));
            // A small packet on a link without delay is through by now.
            self.deliver(self.now());
        }
    }

    fn parent_address(&self, node: usize) -> Option<SocketAddr> {
        self.listens[self.wire.node(node).parent?]
    }

    fn receive(&mut self, socket: usize, buffer: &mut [u8]) {
        let node = self.ends[socket].0;
        for _ in 0..READS_MAX {
            let Ok((size, from)) = self.sockets[socket].recv_from(buffer) else { return };
            // With a time from before the read, a pause of this thread would shorten the link's delay.
            let now = self.now();
            self.deliver(now);
            let direction =
                if Some(from) == self.parent_address(node) { Direction::Down } else { Direction::Up };
            if direction == Direction::Up {
                self.ends[socket].2 = Some(from);
            }
            let is_lost = self.random.random_bool(self.wire.node(node).loss);
            if !is_lost && self.wire.queued_bytes(node, direction) < QUEUE_BYTES_MAX {
                self.wire.send(now, node, direction, size, (socket, buffer[..size].to_vec()));
            }
        }
    }

    fn deliver(&mut self, now: f64) {
        while let Some(delivery) = self.wire.pop(now) {
            let (node, (socket, packet)) = (self.wire.node(delivery.node), &delivery.packet);
            let (_, child, dials_from) = self.ends[*socket];
            // The port of a dead process may be another program's by now.
            let to = match delivery.direction {
                Direction::Down => dials_from.filter(|_| self.wire.node(child).alive),
                Direction::Up => self
                    .parent_address(delivery.node)
                    .filter(|_| node.parent.is_some_and(|at| self.wire.node(at).alive)),
            };
            if let Some(to) = to {
                // A packet that the system will not take is one more lost packet.
                let _ = self.sockets[*socket].send_to(packet, to);
                self.punctuality.packets += 1;
                self.punctuality.late += u64::from(now - delivery.at > LATE_S);
            }
        }
    }
}
