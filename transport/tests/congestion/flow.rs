//! Connections that share a bottleneck, and what they send.

use crate::end::End;
use crate::path::{Path, Shape};
use quinn_proto::TransportConfig;
use sapwood_protocol::node::uplink::{Direction, Lane, UplinkScheduler};
use sapwood_protocol::{LinkId, Time};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// As coarse as the runtime's timers.
const TICK_S: f64 = 0.001;
/// An acknowledgement or a pull.
const NOTE_BYTES: u64 = 40;
const LINK: LinkId = LinkId(0);
const PARENT: usize = 0;
const CHILD: usize = 1;

#[derive(Clone, Copy, Debug)]
pub enum Load {
    /// All that the connection takes, from the parent.
    Bulk,
    /// Chunks as the uplink scheduler grants them.
    Paced(Direction),
}

/// A chunk, or a note about one, that ends at `offset` in its stream.
struct Frame {
    offset: u64,
    chunk_bytes: u64,
    written: Time,
}

pub struct Flow {
    ends: [End; 2],
    load: Load,
    pub uplink: UplinkScheduler,
    /// What each end has written and the other has not read.
    frames: [VecDeque<Frame>; 2],
    pub is_idle: bool,
}

impl Flow {
    fn write(&mut self, end: usize, now: Time, chunk_bytes: u64, is_chunk: bool) {
        self.ends[end].offered += NOTE_BYTES + if is_chunk { chunk_bytes } else { 0 };
        self.frames[end].push_back(Frame { offset: self.ends[end].offered, chunk_bytes, written: now });
    }

    fn next_frame(&mut self, from: usize) -> Option<Frame> {
        self.frames[from].pop_front_if(|frame| frame.offset <= self.ends[1 - from].read)
    }

    fn pace(&mut self, now: Time, direction: Direction) {
        let Some(path) = self.ends[PARENT].connection().map(|it| it.stats().path) else { return };
        let (lane, is_down) = (Lane { link: LINK, direction }, direction == Direction::Down);
        if self.uplink.ranked().is_empty() {
            self.uplink.add_link(now, LINK, path.min_rtt);
        }
        self.uplink.observe_rtt(LINK, path.min_rtt);
        self.uplink.observe_loss(LINK, path.lost_packets, path.sent_packets);
        while let Some(frame) = self.next_frame(PARENT) {
            self.write(CHILD, now, frame.chunk_bytes, !is_down);
        }
        while let Some(frame) = self.next_frame(CHILD) {
            self.uplink.confirmed(now, lane, frame.chunk_bytes, if is_down { frame.written } else { now });
        }
        self.uplink.set_wanted(lane, !self.is_idle);
        while !self.uplink.choose(now).is_empty()
            && let bytes @ 1.. = self.uplink.allowance(now, lane)
        {
            self.uplink.sent(now, lane, bytes, false);
            self.write(PARENT, now, bytes, is_down);
        }
    }

    fn received(&self) -> u64 {
        self.ends[if matches!(self.load, Load::Paced(Direction::Up)) { PARENT } else { CHILD }].read
    }

    /// The parent's smoothed round trip.
    pub fn rtt_ms(&self) -> f64 {
        self.ends[PARENT].connection().unwrap().rtt().as_secs_f64() * 1e3
    }

    /// Of all the packets that the parent has sent.
    pub fn loss(&self) -> f64 {
        let path = self.ends[PARENT].connection().unwrap().stats().path;
        path.lost_packets as f64 / path.sent_packets as f64
    }

    pub fn measured_bytes_per_s(&self) -> f64 {
        self.uplink.estimate(LINK).bytes_per_s.unwrap()
    }
}

pub struct Network {
    pub shape: Shape,
    pub flows: Vec<Flow>,
    /// From the parents, and from the children.
    paths: [Path; 2],
    began: Instant,
    ticks: u32,
}

impl Network {
    pub fn new(shape: Shape, seed: u64) -> Network {
        let paths = [Path::new(2 * seed), Path::new(2 * seed + 1)];
        Network { shape, flows: Vec::new(), paths, began: Instant::now(), ticks: 0 }
    }

    fn seconds(&self) -> f64 {
        f64::from(self.ticks) * TICK_S
    }

    fn now(&self) -> Instant {
        self.began + Duration::from_secs_f64(self.seconds())
    }

    pub fn with(mut self, transport: TransportConfig, load: Load) -> Network {
        let (ends, uplink) = (End::pair(self.now(), transport), UplinkScheduler::default());
        self.flows.push(Flow { ends, load, uplink, frames: Default::default(), is_idle: false });
        self
    }

    /// Returns the share of the bottleneck's rate that each flow delivered in that time.
    pub fn run(&mut self, seconds: f64) -> Vec<f64> {
        let before: Vec<u64> = self.flows.iter().map(Flow::received).collect();
        (0..(seconds / TICK_S) as u32).for_each(|_| self.tick());
        let most = self.shape.bytes_per_s() * seconds;
        self.flows.iter().zip(before).map(|(flow, before)| (flow.received() - before) as f64 / most).collect()
    }

    /// Both hosts note the time, lose their cores for `seconds`, and then read what has come.
    pub fn preempt(&mut self, seconds: f64) {
        self.ticks += 1;
        let noted = self.now();
        self.ticks += (seconds / TICK_S) as u32;
        self.receive(noted);
    }

    fn receive(&mut self, noted: Instant) {
        let seconds = self.seconds();
        for from in [PARENT, CHILD] {
            for (_, flow, packet) in self.paths[from].arrivals(seconds, self.shape) {
                self.flows[flow].ends[1 - from].receive(noted, &packet);
            }
        }
    }

    fn tick(&mut self) {
        self.ticks += 1;
        let (seconds, now, count) = (self.seconds(), self.now(), self.flows.len());
        self.receive(now);
        // The flow that always came last to a full queue would take all the loss.
        for number in (0..count).map(|turn| (turn + self.ticks as usize) % count) {
            let flow = &mut self.flows[number];
            flow.ends.iter_mut().for_each(End::read_stream);
            match flow.load {
                Load::Bulk => flow.ends[PARENT].offered = u64::MAX,
                Load::Paced(direction) => flow.pace(Time::from_secs_f64(seconds), direction),
            }
            for (end, path) in flow.ends.iter_mut().zip(&mut self.paths) {
                end.transmit(now, |packet| path.send(seconds, self.shape, number, packet));
            }
        }
    }
}
