//! Conservative backfilling: each job books the earliest gap that moves no other booking.

use super::job::{Entry, Key, Turn, UNKNOWN_S, expected_end};
use super::place::{Placement, Placer, Selected, units};
use super::profile::Profile;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// The most bookings held; later jobs wait for one.
const DEPTH_MAX: usize = 4096;
/// Booking n jobs anew costs about n² steps, and every wrong estimate asks for it. Each job brings the steps
/// for this many bookings, so the plan gets shallower, down to this, rather than the scheduler slower.
const DEPTH_MIN: usize = 32;
const STEPS_MAX: usize = DEPTH_MAX * DEPTH_MAX;

#[derive(Clone, Debug)]
struct Booking {
    start: f64,
    turn: Turn,
    placement: Placement,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Plan {
    /// `None` once reality has left the plan.
    profile: Option<Profile>,
    is_broken: bool,
    /// By start, then by turn.
    booked: VecDeque<Booking>,
    unbooked: BTreeSet<Turn>,
    /// The job that was last found due: it leaves the queue as planned.
    starting: Option<Turn>,
    steps_spent: usize,
}

impl Plan {
    /// There is more room than planned: bookings may move up.
    pub fn loosen(&mut self) {
        self.profile = None;
    }

    /// The bookings cannot all be kept: the oldest jobs book first again.
    pub fn invalidate(&mut self) {
        self.profile = None;
        self.is_broken = true;
    }

    pub fn add(&mut self, turn: Turn, is_last: bool) {
        self.unbooked.insert(turn);
        self.steps_spent = self.steps_spent.saturating_sub(DEPTH_MIN * DEPTH_MIN);
        if !is_last {
            self.invalidate();
        }
    }

    pub fn remove(&mut self, turn: Turn) {
        if self.starting.take() != Some(turn) && !self.unbooked.remove(&turn) {
            self.booked.retain(|booking| booking.turn != turn);
            self.loosen();
        }
    }

    /// Whether a new job could book its gap without the whole plan being made anew.
    pub fn is_current(&self) -> bool {
        self.profile.is_some()
    }

    fn depth(&self) -> usize {
        (STEPS_MAX - self.steps_spent).isqrt().max(DEPTH_MIN)
    }

    /// Books what can be booked, and takes out a job whose time has come.
    pub fn due(&mut self, jobs: &BTreeMap<Turn, Entry>, placer: &Placer) -> Option<Selected> {
        if self.booked.front().is_some_and(|first| first.start < placer.now) {
            self.invalidate();
        }
        let mut profile = match self.profile.take() {
            Some(profile) => profile,
            None => self.book_anew(jobs, placer),
        };
        profile.advance(placer.now);
        while self.booked.len() < self.depth()
            && let Some(turn) = self.unbooked.pop_first()
        {
            if !self.book(&mut profile, &jobs[&turn], placer) {
                break;
            }
        }
        self.profile = Some(profile);
        let Booking { turn, placement, .. } = self.booked.pop_front_if(|first| first.start <= placer.now)?;
        self.starting = Some(turn);
        Some((turn, placement))
    }

    /// Unless the plan is broken, books in the order of the old starts, so that within a site an early end
    /// delays nobody.
    fn book_anew(&mut self, jobs: &BTreeMap<Turn, Entry>, placer: &Placer) -> Profile {
        let mut profile = Profile::of(placer.pool, placer.now);
        let depth = self.depth();
        let mut order: Vec<Turn> = self.booked.drain(..).map(|booking| booking.turn).collect();
        let last = order.iter().copied().max();
        let ahead = self.unbooked.iter().take_while(|&&turn| Some(turn) < last).take(depth).count();
        order.extend(std::iter::from_fn(|| self.unbooked.pop_first()).take(ahead));
        if std::mem::take(&mut self.is_broken) {
            order.sort_unstable();
        }
        self.unbooked.extend(order.drain(depth.min(order.len())..));
        self.steps_spent = (self.steps_spent + order.len().pow(2)).min(STEPS_MAX);
        for turn in order {
            self.book(&mut profile, &jobs[&turn], placer);
        }
        profile
    }

    fn book(&mut self, profile: &mut Profile, entry: &Entry, placer: &Placer) -> bool {
        let turn = entry.turn();
        let Some((start, placement)) = best_gap(profile, entry, placer) else {
            self.unbooked.insert(turn);
            return false;
        };
        profile.book(start, expected_end(start, entry.estimate, placement.stretch), &placement.pieces);
        let at = self.booked.partition_point(|other| (other.start, other.turn) < (start, turn));
        self.booked.insert(at, Booking { start, turn, placement });
        true
    }
}

type Gap = (f64, Placement);

fn best_gap(profile: &Profile, entry: &Entry, placer: &Placer) -> Option<Gap> {
    let whole = gap_on_one_site(profile, entry, placer);
    let latest = whole.as_ref().map_or(f64::INFINITY, |(start, _)| start.next_down());
    if latest < placer.now {
        return whole;
    }
    let by_end = placer.is_adaptive() && entry.estimate < UNKNOWN_S;
    let gaps =
        [whole, gap_across_sites(profile, entry, placer, latest), narrower_now(profile, entry, placer)];
    gaps.into_iter().flatten().min_by_key(|(start, placement)| {
        Key(if by_end { expected_end(*start, entry.estimate, placement.stretch) } else { *start })
    })
}

fn gap_on_one_site(profile: &Profile, entry: &Entry, placer: &Placer) -> Option<Gap> {
    let shape = &entry.job.shape;
    let width = placer.width(shape);
    let mut earliest = f64::INFINITY;
    let mut free = vec![0; placer.pool.sites.len()];
    for site in placer.sites(shape).filter(|&site| placer.pool.sites[site].size >= width) {
        let stretch = placer.stretch_on(shape, site, width);
        let has_room = |step| profile.free_at(site, step) >= width.into();
        let end_from = |start| expected_end(start, entry.estimate, stretch);
        if let Some(step) = profile.first_gap(0, earliest, has_room, end_from) {
            if profile.time(step) < earliest {
                earliest = profile.time(step);
                free.fill(0);
            }
            free[site] = profile.free_at(site, step);
        }
    }
    Some((earliest, placer.on_site(shape, placer.pick_site(shape, width, &free)?, width)))
}

fn gap_across_sites(profile: &Profile, entry: &Entry, placer: &Placer, latest: f64) -> Option<Gap> {
    let shape = &entry.job.shape;
    if !placer.may_span(shape) {
        return None;
    }
    let width = placer.width(shape);
    let sites: Vec<_> = placer.sites(shape).filter(|&site| placer.pool.sites[site].size > 0).collect();
    // Which sites it gets is not yet known, so the gap must suit the slowest.
    let slowest = sites.iter().map(|&site| placer.stretch_on(shape, site, width)).fold(0.0, f64::max);
    let end_from = |start| expected_end(start, entry.estimate, slowest * placer.choices.slowdown);
    let has_room =
        |step| sites.iter().map(|&site| profile.free_at(site, step).max(0)).sum::<i64>() >= width.into();
    let mut free = vec![0; placer.pool.sites.len()];
    let mut from = 0;
    loop {
        let step = profile.first_gap(from, latest, has_room, end_from)?;
        let start = profile.time(step);
        sites.iter().for_each(|&site| free[site] = profile.least_free(site, step, end_from(start)));
        if let Some(placement) = placer.span(shape, width, &free) {
            return Some((start, placement));
        }
        from = step + 1;
    }
}

fn narrower_now(profile: &Profile, entry: &Entry, placer: &Placer) -> Option<Gap> {
    let shape = &entry.job.shape;
    if !placer.choices.shrinks() || shape.min_width == shape.width {
        return None;
    }
    let widest_on = |site| {
        let mut width = placer.width(shape).min(units(profile.free_at(site, 0)));
        // A narrower job runs longer, and so may meet a step with still less room.
        while width >= shape.min_width {
            let end = expected_end(placer.now, entry.estimate, placer.stretch_on(shape, site, width));
            match units(profile.least_free(site, 0, end)) {
                room if room >= width => return Some(placer.on_site(shape, site, width)),
                room => width = room,
            }
        }
        None
    };
    let best = placer.sites(shape).filter_map(widest_on).min_by_key(|placement| Key(placement.stretch))?;
    Some((placer.now, best))
}
