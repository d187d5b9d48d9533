//! What takes each node's slots and until when, and which nodes a task's copies get.

use super::TaskKey;
use super::gang::Gang;
use super::holds::{Claim, Seat, width_of};
use super::sites::Sites;
use super::want::{Want, saturate};
use crate::scheduler::Core;
use sapwood_protocol::{Member, NodeId, Slots, Time};
use sapwood_schedulers::batch::{SiteId, Start};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// The end of a wide task that has no estimate.
pub const NEVER: Time = Time(u64::MAX);

/// A pulled task, or a gang's copies on one node.
pub struct Tenant {
    pub slots: Slots,
    pub since: Time,
    /// Always in the future.
    pub ends: Time,
    pub gang: Option<TaskKey>,
}

pub struct Plot {
    pub member: Arc<Member>,
    pub site: SiteId,
    pub tenants: Vec<Tenant>,
}

impl Plot {
    /// What is free once the tenants that `stays` rejects have gone.
    pub fn free_beside(&self, stays: impl Fn(&Tenant) -> bool) -> Slots {
        let mut free = self.member.slots.clone();
        self.tenants.iter().filter(|tenant| stays(tenant)).for_each(|tenant| free.subtract(&tenant.slots));
        free
    }

    pub fn free_at(&self, at: Time) -> Slots {
        self.free_beside(|tenant| tenant.ends > at)
    }
}

/// The nodes that take tasks.
pub struct Floor {
    pub plots: BTreeMap<NodeId, Plot>,
    now: Time,
}

/// A task that is late, or has no estimate, is taken to need as long again.
fn expected_end(since: Time, length: Option<Duration>, now: Time) -> Time {
    let due = since + length.unwrap_or_default();
    if due > now { due } else { now + (now - due).max(Duration::from_millis(1)) }
}

impl Floor {
    pub fn survey(core: &Core, sites: &Sites, gangs: &BTreeMap<TaskKey, Gang>) -> Floor {
        let working = core.connected().filter(|node| !node.member.draining && node.member.trouble.is_none());
        let plots = working.filter_map(|node| {
            let plot = Plot { member: node.member.clone(), site: sites.of(node)?, tenants: Vec::new() };
            Some((node.member.id(), plot))
        });
        let mut floor = Floor { plots: plots.collect(), now: core.now };
        let mut running: Vec<_> = core.attempts.iter().filter(|(_, it)| it.result.is_none()).collect();
        running.sort_unstable_by_key(|&(id, _)| id);
        for (&id, attempt) in running {
            let Some(run) = attempt.run else { continue };
            let is_seated = gangs.get(&(id.job, id.task)).is_some_and(|gang| gang.has_copy(id));
            if let Some(plot) = floor.plots.get_mut(&run.worker.node).filter(|_| !is_seated) {
                let usual = || core.jobs.get(&id.job)?.step_state(id.task).mean_time();
                let ends = expected_end(run.since, attempt.kind.lasts.or_else(usual), core.now);
                plot.tenants.push(Tenant {
                    slots: attempt.kind.needs.clone(),
                    since: run.since,
                    ends,
                    gang: None,
                });
            }
        }
        gangs.iter().for_each(|(&key, gang)| floor.add(key, gang));
        floor
    }

    pub fn add(&mut self, key: TaskKey, gang: &Gang) {
        let ends = gang.length.map_or(NEVER, |length| expected_end(gang.since, Some(length), self.now));
        for seat in &gang.claim().seats {
            if let Some(plot) = self.plots.get_mut(&seat.worker.node) {
                let slots = gang.claim().slots_of(seat);
                plot.tenants.push(Tenant { slots, since: gang.since, ends, gang: Some(key) });
            }
        }
    }

    /// Now, and each later time at which slots come free.
    pub fn moments(&self) -> Vec<Time> {
        let ends = self.plots.values().flat_map(|plot| &plot.tenants).map(|tenant| tenant.ends);
        let mut moments: Vec<Time> = ends.chain([self.now]).collect();
        moments.sort_unstable();
        moments.dedup();
        moments
    }

    /// When every seat of a claim is free, if each tenant leaves at the time that `ends` gives. `None` if a node is gone.
    pub fn clears(&self, claim: &Claim, ends: impl Fn(&Tenant) -> Time) -> Option<Time> {
        claim.seats.iter().try_fold(self.now, |latest, seat| {
            let (plot, slots) = (self.plots.get(&seat.worker.node)?, claim.slots_of(seat));
            let mut moments: Vec<Time> = plot.tenants.iter().map(&ends).chain([self.now]).collect();
            moments.sort_unstable();
            let taken = |&at: &Time| !plot.free_beside(|tenant| ends(tenant) > at).fits(&slots);
            Some(latest.max(*moments.get(moments.partition_point(taken))?))
        })
    }

    /// Nodes for a start. Where its own sites cannot seat it after all, it moves to another of `others`, or
    /// spreads over them if it may, or else gets fewer copies.
    pub fn seat(
        &self,
        want: &Want,
        start: &Start,
        others: &[SiteId],
        free: impl Fn(&Plot) -> Slots,
    ) -> Vec<Seat> {
        let mut room: BTreeMap<SiteId, Vec<(u32, &Plot)>> = BTreeMap::new();
        for plot in self.plots.values() {
            let copies = saturate(free(plot).room_for(&want.kind.needs));
            room.entry(plot.site).or_default().extend((copies > 0).then_some((copies, plot)));
        }
        let room_on =
            |site| room.get(&site).into_iter().flatten().map(|it| it.0).fold(0, u32::saturating_add);
        let width = (start.width / want.grain).min(want.width);
        let mut shares: Vec<(SiteId, u32)> =
            start.pieces.iter().map(|it| (it.site, room_on(it.site).min(it.units / want.grain))).collect();
        let mut lacking = width.saturating_sub(shares.iter().map(|share| share.1).sum());
        let roomiest = others.iter().copied().min_by_key(|&site| Reverse(room_on(site)));
        match roomiest {
            _ if lacking == 0 => {}
            Some(site)
                if room_on(site) >= width || !want.shape.may_span && room_on(site) > width - lacking =>
            {
                shares = vec![(site, room_on(site).min(width))];
            }
            _ if want.shape.may_span => {
                let is_new = |site: &&SiteId| start.pieces.iter().all(|piece| piece.site != **site);
                shares.extend(others.iter().filter(is_new).map(|&site| (site, 0)));
                for (site, copies) in &mut shares {
                    let more = lacking.min(room_on(*site) - *copies);
                    (*copies, lacking) = (*copies + more, lacking - more);
                }
            }
            _ => {}
        }
        let seats =
            shares.into_iter().map(|(site, copies)| pack(room.remove(&site).unwrap_or_default(), copies));
        let seats: Vec<Seat> = seats.flatten().collect();
        if width_of(&seats) >= want.least { seats } else { Vec::new() }
    }
}

/// As few nodes as can be: the roomiest first, and for the rest the tightest that holds it.
fn pack(mut room: Vec<(u32, &Plot)>, mut lacking: u32) -> Vec<Seat> {
    room.sort_by(|a, b| (b.0, &a.1.member.name).cmp(&(a.0, &b.1.member.name)));
    let mut seats = Vec::new();
    let mut rest = &room[..];
    while let Some((roomiest, others)) = rest.split_first().filter(|_| lacking > 0) {
        let tightest = rest.iter().take_while(|it| it.0 >= lacking).min_by_key(|it| it.0);
        let (copies, plot) = tightest.unwrap_or(roomiest);
        let copies = lacking.min(*copies);
        seats.push(Seat { worker: plot.member.worker, site: plot.member.site.clone(), copies });
        (rest, lacking) = (others, lacking - copies);
    }
    seats
}
