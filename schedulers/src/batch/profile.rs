//! The free units of each site over time, as steps.

use super::job::{Piece, SiteId};
use super::pool::{End, Pool};

#[derive(Clone, Debug, Default)]
pub(super) struct Profile {
    /// When each step begins; the last lasts for ever.
    times: Vec<f64>,
    /// By site, then by step.
    free: Vec<Vec<i64>>,
}

impl Profile {
    /// What the running jobs leave.
    pub fn of(pool: &Pool, now: f64) -> Profile {
        let mut profile =
            Profile { times: vec![now], free: pool.free.iter().map(|&free| vec![free]).collect() };
        for End { at, pieces, .. } in pool.ends(now) {
            let step = profile.split_at(at);
            pieces.iter().for_each(|piece| profile.free[piece.site][step] += i64::from(piece.units));
        }
        profile
    }

    pub fn time(&self, step: usize) -> f64 {
        self.times[step]
    }

    fn step_at(&self, time: f64) -> usize {
        self.times.partition_point(|&begins| begins <= time).saturating_sub(1)
    }

    /// Forgets the past.
    pub fn advance(&mut self, now: f64) {
        let past = self.step_at(now);
        self.times.drain(..past);
        self.free.iter_mut().for_each(|steps| drop(steps.drain(..past)));
        self.times[0] = now;
    }

    fn split_at(&mut self, time: f64) -> usize {
        let step = self.step_at(time);
        if self.times[step] >= time {
            return step;
        }
        self.times.insert(step + 1, time);
        self.free.iter_mut().for_each(|steps| steps.insert(step + 1, steps[step]));
        step + 1
    }

    pub fn book(&mut self, start: f64, end: f64, pieces: &[Piece]) {
        let steps = self.split_at(start)..self.split_at(end);
        for piece in pieces {
            self.free[piece.site][steps.clone()].iter_mut().for_each(|free| *free -= i64::from(piece.units));
        }
    }

    pub fn free_at(&self, site: SiteId, step: usize) -> i64 {
        self.free[site][step]
    }

    /// The fewest free units on a site from a step until a time.
    pub fn least_free(&self, site: SiteId, step: usize, end: f64) -> i64 {
        let steps = self.times[step..].iter().zip(&self.free[site][step..]);
        steps.take_while(|(begins, _)| **begins < end).map(|(_, &free)| free).min().unwrap_or(0)
    }

    /// The first step in `from..` that begins by `latest`, and from which every step has room until the job ends.
    pub fn first_gap(
        &self,
        from: usize,
        latest: f64,
        has_room: impl Fn(usize) -> bool,
        end_from: impl Fn(f64) -> f64,
    ) -> Option<usize> {
        let last = self.times.partition_point(|&begins| begins <= latest);
        let mut step = from;
        loop {
            step = (step..last).find(|&step| has_room(step))?;
            let end = end_from(self.times[step]);
            let mut during = (step + 1..self.times.len()).take_while(|&later| self.times[later] < end);
            match during.find(|&later| !has_room(later)) {
                Some(full) => step = full + 1,
                None => return Some(step),
            }
        }
    }
}
