//! Moves file chunks as the port allows, and stores those that arrive.

use crate::hub::Hub;
use crate::store::StoreError;
use sapwood_protocol::node::{Event, Machine, Rejection, Transfer};
use sapwood_protocol::port::{Direction, Lane};
use sapwood_protocol::{Blob, Data, LinkId, Time};
use std::sync::OnceLock;

type Watcher = Box<dyn Fn(Time, &mut Machine) + Send + Sync>;
static WATCHER: OnceLock<Watcher> = OnceLock::new();

/// Shows the machine of this process to `watcher` after each round of decisions, as the emulator needs for
/// its reports. Like a tracing subscriber, it can be set once.
pub fn watch_machine(watcher: impl Fn(Time, &mut Machine) + Send + Sync + 'static) {
    let _ = WATCHER.set(Box::new(watcher));
}

impl Hub {
    /// Fills the windows of the open lanes. Returns whether that has left the machine with more to do.
    pub(crate) fn pump(&mut self, now: Time) -> bool {
        while let Some((lane, Transfer { blob, offset, bytes })) = self.machine.next_chunk(now) {
            let Some(child) = self.children.get(lane.link) else { continue };
            child.wire.send_data(match lane.direction {
                Direction::Down => Data::Chunk { blob, offset, asked: bytes },
                Direction::Up => Data::Pull { blob, offset, bytes },
            });
            if lane.direction == Direction::Down {
                metrics::counter!("sapwood_bytes_sent_total").increment(bytes);
            }
        }
        WATCHER.get().into_iter().for_each(|watcher| watcher(now, &mut self.machine));
        self.machine.has_actions()
    }

    pub(crate) fn data_from_child(&mut self, link: LinkId, data: Data, bytes: &[u8], arrived: Time) {
        let now = self.clock.now();
        let (direction, confirmed, arrived) = match data {
            Data::Ack { bytes, arrived } => (Direction::Down, bytes, arrived),
            Data::Chunk { blob, offset, asked } => {
                // A child may fill only blobs that a result of its own has announced.
                if self.machine.knows(blob) {
                    self.keep_chunk(Some(link), blob, offset, bytes);
                }
                (Direction::Up, asked, arrived)
            }
            Data::Pull { .. } => return,
        };
        self.machine.port_mut().confirmed(now, Lane { link, direction }, confirmed, arrived);
    }

    /// Returns the reply.
    pub(crate) fn data_from_parent(&mut self, data: Data, bytes: &[u8], arrived: Time) -> Option<Data> {
        match data {
            Data::Chunk { blob, offset, asked } => {
                self.machine.count_bytes_in(bytes.len() as u64);
                self.keep_chunk(None, blob, offset, bytes);
                Some(Data::Ack { bytes: asked, arrived })
            }
            Data::Pull { blob, offset, bytes } => Some(Data::Chunk { blob, offset, asked: bytes }),
            Data::Ack { .. } => None,
        }
    }

    fn keep_chunk(&mut self, from: Option<LinkId>, blob: Blob, offset: u64, bytes: &[u8]) {
        metrics::counter!("sapwood_bytes_received_total").increment(bytes.len() as u64);
        let why = match self.store.append(blob, offset, bytes) {
            Ok(held) if !bytes.is_empty() => return self.step(Event::Stored { blob, held }),
            Ok(_) => Rejection::Unusable,
            Err(StoreError::Damaged(id)) => {
                tracing::warn!("file {id:?} arrived damaged, and is fetched again");
                Rejection::Damaged
            }
            Err(error @ (StoreError::Full { .. } | StoreError::Io { .. })) => {
                self.pause(error.to_string());
                Rejection::Unusable
            }
            Err(_) => Rejection::Unusable,
        };
        self.step(Event::Rejected { from, blob, held: self.store.held(blob), why });
    }
}
