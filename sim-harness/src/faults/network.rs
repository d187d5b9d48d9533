//! Connections: ordered within a stream, with any delay between streams, and dying without a word.

use super::world::{Local, SILENCE, Verdict, World};
use rand::Rng;
use sapwood_protocol::node::{Event, Rejection};
use sapwood_protocol::port::{Direction, Lane};
use sapwood_protocol::{Blob, Data, Down, Hello, LinkId, Time, Up};
use std::time::Duration;

#[derive(Debug)]
pub enum Packet {
    Hello(Hello),
    Up(Up),
    Down(Down),
    /// For a chunk, how many bytes it has and whether they are damaged.
    Data(Data, u64, bool),
}

pub struct Connection {
    pub parent: usize,
    pub child: usize,
    delay: Duration,
    is_alive: bool,
    /// When the last packet of each stream arrives.
    clear_at: [Time; 4],
}

impl World {
    pub fn send(&mut self, id: usize, from: usize, packet: Packet) {
        let jitter = self.up_to(self.connections[id].delay);
        let connection = &mut self.connections[id];
        let is_down = from == connection.parent;
        let to = if is_down { connection.child } else { connection.parent };
        let stream = usize::from(is_down) * 2 + usize::from(matches!(packet, Packet::Data(..)));
        let arrives = connection.clear_at[stream].max(self.now + connection.delay + jitter);
        connection.clear_at[stream] = arrives;
        if connection.is_alive {
            self.tell(to, arrives - self.now, Local::Packet(id, packet));
        }
    }

    /// What is on its way still arrives. Each end notices in its own time.
    pub fn sever(&mut self, id: usize) {
        if std::mem::take(&mut self.connections[id].is_alive) {
            for end in [self.connections[id].parent, self.connections[id].child] {
                let noticed = self.up_to(SILENCE.mul_f64(1.2));
                self.tell(end, noticed, Local::Silence(id));
            }
        }
    }

    pub fn sever_where(&mut self, pick: impl Fn(&Connection) -> bool) {
        for id in 0..self.connections.len() {
            if pick(&self.connections[id]) {
                self.sever(id);
            }
        }
    }

    pub fn dial(&mut self, at: usize) {
        let is_open =
            |to: &usize| self.hosts[*to].process.is_some() && self.hosts[*to].frozen_until <= self.now;
        let mut ancestors = std::iter::successors(self.hosts[at].parent, |&above| self.hosts[above].parent);
        let (Some(parent), true) = (ancestors.find(is_open), self.hosts[at].cut_until <= self.now) else {
            let pause = self.up_to(SILENCE / 4);
            return self.tell(at, pause, Local::Dial);
        };
        let (id, delay) = (self.connections.len(), self.hosts[at].delay);
        self.connections.push(Connection {
            parent,
            child: at,
            delay,
            is_alive: true,
            clear_at: [Time::ZERO; 4],
        });
        let Some(process) = &mut self.hosts[at].process else { return };
        process.uplink = Some(id);
        let hello = process.machine.hello();
        process.machine.step(self.now, Event::Attached { addresses: Vec::new() });
        self.send(id, at, Packet::Hello(hello));
    }

    pub fn close(&mut self, at: usize, id: usize) {
        self.sever(id);
        let Some(process) = &mut self.hosts[at].process else { return };
        if let Some(link) = process.link_of(id) {
            process.children.remove(&link);
            process.machine.step(self.now, Event::ChildLost(link));
        } else if process.uplink.take_if(|uplink| *uplink == id).is_some() {
            process.machine.step(self.now, Event::Detached);
            self.tell(at, Duration::ZERO, Local::Dial);
        }
    }

    pub fn receive(&mut self, at: usize, id: usize, packet: Packet) -> Verdict {
        let now = self.now;
        let Some(process) = &mut self.hosts[at].process else { return Ok(()) };
        let (link, is_uplink) = (process.link_of(id), process.uplink == Some(id));
        match (packet, link) {
            (Packet::Hello(hello), _) => self.admit(at, id, hello),
            (Packet::Up(message), Some(link)) => process.machine.step(now, Event::FromChild(link, message)),
            (Packet::Down(message), _) if is_uplink => process.machine.step(now, Event::FromParent(message)),
            (Packet::Data(Data::Ack { bytes, arrived }, ..), Some(link)) => {
                process.machine.port_mut().confirmed(
                    now,
                    Lane { link, direction: Direction::Down },
                    bytes,
                    arrived,
                );
            }
            (Packet::Data(Data::Chunk { blob, offset, asked }, bytes, is_damaged), Some(link)) => {
                process.machine.port_mut().confirmed(
                    now,
                    Lane { link, direction: Direction::Up },
                    asked,
                    now,
                );
                if process.machine.knows(blob) {
                    self.store_chunk(at, Some(link), blob, offset..offset + bytes, is_damaged);
                }
            }
            (Packet::Data(Data::Chunk { blob, offset, asked }, bytes, is_damaged), _) if is_uplink => {
                self.store_chunk(at, None, blob, offset..offset + bytes, is_damaged);
                self.send(id, at, Packet::Data(Data::Ack { bytes: asked, arrived: now }, 0, false));
            }
            (Packet::Data(Data::Pull { blob, offset, bytes }, ..), _) if is_uplink => {
                self.send_chunk(id, at, blob, offset, bytes);
            }
            _ => {}
        }
        Ok(())
    }

    fn admit(&mut self, at: usize, id: usize, hello: Hello) {
        let child = self.connections[id].child;
        let known = self.hosts[at].process.iter().flat_map(|process| process.children.values());
        match known.copied().find(|&old| self.connections[old].child == child) {
            // A connection's hello cannot overtake that of a later one.
            Some(newer) if newer > id => return,
            Some(old) => self.close(at, old),
            None => {}
        }
        if !self.connections[id].is_alive {
            self.tell(at, SILENCE, Local::Silence(id));
        }
        let Some(process) = &mut self.hosts[at].process else { return };
        let link = (0..).map(LinkId).find(|link| !process.children.contains_key(link)).unwrap_or(LinkId(0));
        process.children.insert(link, id);
        process
            .machine
            .step(self.now, Event::ChildJoined { link, hello, rtt: 3 * self.connections[id].delay });
    }

    fn send_chunk(&mut self, id: usize, from: usize, blob: Blob, offset: u64, asked: u64) {
        let stored = self.hosts[from].blobs.get(&blob).copied().unwrap_or_default();
        if stored.held == 0 {
            self.tell(from, Duration::ZERO, Local::Machine(Event::BlobLost(blob)));
        }
        let is_damaged = stored.is_damaged || self.is_chaotic() && self.rng.random_bool(self.damage);
        let bytes = stored.held.saturating_sub(offset).min(asked);
        self.send(id, from, Packet::Data(Data::Chunk { blob, offset, asked }, bytes, is_damaged));
    }

    fn store_chunk(
        &mut self,
        at: usize,
        from: Option<LinkId>,
        blob: Blob,
        bytes: std::ops::Range<u64>,
        is_damaged: bool,
    ) {
        let (now, host) = (self.now, &mut self.hosts[at]);
        let mut stored = host.blobs.remove(&blob).unwrap_or_default();
        let mut why = (bytes.is_empty() || bytes.start > stored.held || host.full_until > now)
            .then_some(Rejection::Unusable);
        if why.is_none() && bytes.end > stored.held {
            (stored.held, stored.is_damaged) = (bytes.end, stored.is_damaged || is_damaged);
            if stored.held == blob.size && stored.is_damaged {
                (stored, why) = (Default::default(), Some(Rejection::Damaged));
            }
        }
        let held = stored.held;
        host.blobs.extend((held > 0).then_some((blob, stored)));
        let event = why.map_or(Event::Stored { blob, held }, |why| Event::Rejected { from, blob, held, why });
        if let Some(process) = &mut host.process {
            process.machine.step(now, event);
        }
    }

    /// As the live pump does. Returns whether a transfer ended.
    pub fn pump(&mut self, at: usize) -> bool {
        let (now, mut has_ended, mut chunks) = (self.now, false, Vec::new());
        let Some(process) = &mut self.hosts[at].process else { return false };
        for lane in process.machine.open_lanes().to_vec() {
            while let Some(transfer) = process.machine.transfer(lane) {
                let bytes = process.machine.port_mut().allowance(now, lane).min(transfer.bytes);
                let (Some(&id), 1..) = (process.children.get(&lane.link), bytes) else { break };
                chunks.push((id, lane.direction, transfer.blob, transfer.offset, bytes));
                if process.machine.moved(now, lane, bytes) {
                    has_ended = true;
                    break;
                }
            }
        }
        for (id, direction, blob, offset, bytes) in chunks {
            match direction {
                Direction::Down => self.send_chunk(id, at, blob, offset, bytes),
                Direction::Up => {
                    self.send(id, at, Packet::Data(Data::Pull { blob, offset, bytes }, 0, false))
                }
            }
        }
        has_ended
    }
}
