//! Moves file chunks as the port allows, and stores those that arrive.

use crate::hub::Hub;
use crate::store::StoreError;
use sapwood_protocol::node::{Event, Rejection};
use sapwood_protocol::port::{Direction, Lane};
use sapwood_protocol::{Blob, Data, LinkId, Time};

impl Hub {
    /// Fills the windows of the open lanes. Returns whether a transfer ended, which changes what is open.
    pub(crate) fn pump(&mut self, now: Time) -> bool {
        let mut has_ended = false;
        for at in 0..self.machine.open_lanes().len() {
            let lane = self.machine.open_lanes()[at];
            while let Some(transfer) = self.machine.transfer(lane) {
                let bytes = self.machine.port_mut().allowance(now, lane).min(transfer.bytes);
                let (Some(child), 1..) = (self.children.get(lane.link), bytes) else { break };
                let (blob, offset) = (transfer.blob, transfer.offset);
                child.wire.send_data(match lane.direction {
                    Direction::Down => Data::Chunk { blob, offset, asked: bytes },
                    Direction::Up => Data::Pull { blob, offset, bytes },
                });
                if lane.direction == Direction::Down {
                    metrics::counter!("sapwood_bytes_sent_total").increment(bytes);
                }
                if self.machine.moved(now, lane, bytes) {
                    has_ended = true;
                    break;
                }
            }
        }
        has_ended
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
