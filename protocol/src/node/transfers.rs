//! File bytes on the move: which are next on each lane, and what to do when some go missing.

use super::link::Shelf;
use super::{Action, Machine};
use crate::port::{Direction, Lane};
use crate::{Blob, Down, KindId, LinkId, Task, Time, Up};

/// Bytes that a lane can move now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub blob: Blob,
    pub offset: u64,
    /// Less than the rest of the blob while that is still arriving here.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// The whole did not match its hash, and is gone.
    Damaged,
    /// The chunk did not follow on from what is held, or there was no room for it.
    Unusable,
}

impl Machine {
    /// The lanes that the port has open, best first, as of the last [`Machine::settle`].
    pub fn open_lanes(&self) -> &[Lane] {
        &self.chosen
    }

    /// What a lane would move next. A driver moves some of it and calls [`Machine::moved`]; to shelve a
    /// transfer is only to leave its lane out of [`Machine::open_lanes`].
    pub fn transfer(&self, lane: Lane) -> Option<Transfer> {
        let link = self.links.get(lane.link)?;
        match lane.direction {
            Direction::Down => self.next_shelf(lane.link).map(|(_, transfer)| transfer),
            // Waiting results stop requests, not this: the root may be keeping them until it has the rest of a
            // wide task.
            Direction::Up if self.me.trouble.is_some() => None,
            Direction::Up => link.uploads.iter().find_map(|&(blob, asked)| {
                let offset = asked.max(self.cache.held(blob));
                (offset < blob.size).then(|| Transfer { blob, offset, bytes: blob.size - offset })
            }),
        }
    }

    fn next_shelf(&self, id: LinkId) -> Option<(usize, Transfer)> {
        let link = &self.links[id];
        link.shelves.iter().enumerate().find_map(|(at, shelf)| {
            let blob = *shelf.blobs.last()?;
            let offset = link.sent(blob);
            let bytes = self.cache.held(blob).min(blob.size).saturating_sub(offset);
            (bytes > 0).then_some((at, Transfer { blob, offset, bytes }))
        })
    }

    /// The driver has sent, or asked for, the first `bytes` of [`Machine::transfer`]. Returns whether that
    /// ended a task's inputs or an output, after which the machine should settle.
    pub fn moved(&mut self, now: Time, lane: Lane, bytes: u64) -> bool {
        self.now = now;
        let Some(Transfer { blob, offset, bytes: most }) = self.transfer(lane) else { return true };
        let reached = offset + bytes.min(most);
        let has_ended = match lane.direction {
            Direction::Down => self.advance_shelf(lane.link, blob, reached),
            Direction::Up => {
                let uploads = &mut self.links[lane.link].uploads;
                while uploads.pop_front().is_some_and(|(queued, _)| queued != blob) {}
                if reached < blob.size {
                    uploads.push_front((blob, reached));
                }
                reached == blob.size
            }
        };
        self.port.sent(now, lane, bytes, has_ended);
        has_ended
    }

    fn advance_shelf(&mut self, id: LinkId, blob: Blob, reached: u64) -> bool {
        let Some((at, _)) = self.next_shelf(id) else { return true };
        let link = &mut self.links[id];
        link.blobs.entry(blob).or_default().sent = reached;
        let Some(mut shelf) = link.shelves.remove(at) else { return true };
        shelf.moved = self.now;
        while shelf.blobs.pop_if(|blob| link.sent(*blob) == blob.size).is_some() {}
        let has_ended = shelf.blobs.is_empty();
        if !has_ended {
            link.shelves.push_back(shelf);
        }
        has_ended
    }

    /// Counts file bytes that came from the parent.
    pub fn count_bytes_in(&mut self, bytes: u64) {
        self.bytes_in += bytes;
    }

    /// Queues the inputs of a task that the child neither has nor is being sent.
    pub(super) fn start_delivering(&mut self, id: LinkId, task: &Task) {
        let link = &mut self.links[id];
        let mut blobs = Vec::new();
        for blob in task.spec.blobs() {
            let delivery = link.blobs.entry(blob).or_default();
            delivery.users += 1;
            if delivery.users == 1 && delivery.sent < blob.size {
                blobs.push(blob);
            }
        }
        if !blobs.is_empty() {
            blobs.reverse();
            link.shelves.push_back(Shelf { kind: task.kind, task: Some(task.id), blobs, moved: self.now });
        }
    }

    pub(super) fn stop_delivering(&mut self, id: LinkId, task: &Task) {
        let link = &mut self.links[id];
        let mut is_cut_short = false;
        for blob in task.spec.blobs() {
            let Some(delivery) = link.blobs.get_mut(&blob) else { continue };
            delivery.users -= 1;
            is_cut_short |= delivery.users == 0 && delivery.sent < blob.size;
            if delivery.users == 0 && delivery.sent == 0 {
                link.blobs.remove(&blob);
            }
        }
        if is_cut_short {
            link.shelves.retain_mut(|shelf| {
                shelf.blobs.retain(|blob| link.blobs.get(blob).is_some_and(|delivery| delivery.users > 0));
                !shelf.blobs.is_empty()
            });
        }
    }

    /// The one repair for every way that an input can go missing: evicted, damaged, or not stored.
    pub(super) fn child_lacks(&mut self, id: LinkId, blob: Blob, held: u64, damaged: bool) {
        if damaged && self.cache.held(blob) > 0 {
            self.act(Action::Verify(blob));
        }
        let link = &mut self.links[id];
        let Some(delivery) = link.blobs.get_mut(&blob) else { return };
        let was_whole = delivery.sent == blob.size;
        delivery.sent = delivery.sent.min(held);
        if delivery.users == 0 && delivery.sent == 0 {
            link.blobs.remove(&blob);
        } else if delivery.users > 0 && was_whole && delivery.sent < blob.size {
            let shelf = Shelf { kind: KindId::default(), task: None, blobs: vec![blob], moved: self.now };
            link.shelves.push_back(shelf);
        }
    }

    pub(super) fn rejected(&mut self, from: Option<LinkId>, blob: Blob, held: u64, why: Rejection) {
        self.cache.set_held(self.now, blob, held);
        let damaged = why == Rejection::Damaged;
        match from {
            None => self.tell_parent(Up::Lacks { blob, held, damaged }),
            Some(link) if self.links.get(link).is_some() => {
                if damaged {
                    self.act(Action::Down(link, Down::Verify(blob)));
                }
                self.collect_again(link, blob);
            }
            Some(_) => {}
        }
        if damaged {
            self.blob_lost(blob);
        }
    }

    pub(super) fn blob_lost(&mut self, blob: Blob) {
        self.cache.set_held(self.now, blob, 0);
        self.tell_parent(Up::Lacks { blob, held: 0, damaged: true });
        self.spoil_results(blob);
        for id in self.links.ids() {
            if self.links.get(id).is_some() {
                self.collect_again(id, blob);
            }
        }
    }
}
