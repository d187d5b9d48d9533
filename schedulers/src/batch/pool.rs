//! The sites and what runs on them.

use super::job::{Entry, JobId, Key, Piece, Site, SiteId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A running job's expected end.
pub(super) struct End<'a> {
    pub job: JobId,
    pub at: f64,
    /// How long ago its estimate ran out, or 0.
    pub overrun: f64,
    pub pieces: &'a [Piece],
}

#[derive(Clone, Debug, Default)]
pub(super) struct Pool {
    pub sites: Vec<Site>,
    /// Negative where a site has shrunk below what runs on it.
    pub free: Vec<i64>,
    running: FxHashMap<JobId, (Entry, f64)>,
    by_end: BTreeMap<(Key, JobId), Vec<Piece>>,
}

pub(super) fn give_back(free: &mut [i64], pieces: &[Piece]) {
    pieces.iter().for_each(|piece| free[piece.site] += i64::from(piece.units));
}

pub(super) fn take(free: &mut [i64], pieces: &[Piece]) {
    pieces.iter().for_each(|piece| free[piece.site] -= i64::from(piece.units));
}

pub(super) fn total(free: &[i64]) -> i64 {
    free.iter().map(|&units| units.max(0)).sum()
}

impl Pool {
    pub fn set_site(&mut self, id: SiteId, site: Site) {
        if id >= self.sites.len() {
            self.sites.resize(id + 1, Site { size: 0, speed: 1.0 });
            self.free.resize(id + 1, 0);
        }
        self.free[id] += i64::from(site.size) - i64::from(self.sites[id].size);
        self.sites[id] = site;
    }

    pub fn runs(&self, id: JobId) -> bool {
        self.running.contains_key(&id)
    }

    pub fn start(&mut self, entry: Entry, pieces: Vec<Piece>, end: f64) {
        take(&mut self.free, &pieces);
        self.by_end.insert((Key(end), entry.job.id), pieces);
        self.running.insert(entry.job.id, (entry, end));
    }

    /// Gives the job, its pieces and when it was expected to end.
    pub fn stop(&mut self, id: JobId) -> Option<(Entry, Vec<Piece>, f64)> {
        let (entry, end) = self.running.remove(&id)?;
        let pieces = self.by_end.remove(&(Key(end), id))?;
        give_back(&mut self.free, &pieces);
        Some((entry, pieces, end))
    }

    /// The running jobs by expected end. Late jobs end at once but one by one, the longest overdue first. A
    /// reservation thus waits for a fixed set of them, and jobs that understate their length cannot starve it.
    pub fn ends(&self, now: f64) -> impl Iterator<Item = End<'_>> {
        self.by_end.iter().scan(now, move |at, (&(Key(due), job), pieces)| {
            *at = if due <= now { at.next_up() } else { due.max(*at) };
            Some(End { job, at: *at, overrun: (now - due).max(0.0), pieces })
        })
    }

    pub fn has_late_job(&self, now: f64) -> bool {
        self.by_end.first_key_value().is_some_and(|((due, _), _)| due.0 <= now)
    }

    /// Unit-seconds that the running jobs still need on a site.
    pub fn work_left(&self, site: SiteId, now: f64) -> f64 {
        let units = |pieces: &[Piece]| pieces.iter().find(|piece| piece.site == site).map_or(0, |p| p.units);
        self.ends(now).map(|end| (end.at - now + end.overrun) * f64::from(units(end.pieces))).sum()
    }

    /// What is wrong with its counts, if anything.
    pub fn discrepancy(&self) -> Option<String> {
        let mut free: Vec<i64> = self.sites.iter().map(|site| site.size.into()).collect();
        self.by_end.values().for_each(|pieces| take(&mut free, pieces));
        (free != self.free || self.running.len() != self.by_end.len())
            .then(|| format!("free units are {:?}, but the running jobs leave {free:?}", self.free))
    }
}
