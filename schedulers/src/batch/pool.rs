//! The sites and what runs on them.

use super::job::{Entry, JobId, Key, Piece, Site, SiteId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
struct Running {
    entry: Entry,
    /// When its estimate ran or runs out.
    due: f64,
    /// When it is now expected to end.
    end: f64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Pool {
    pub sites: Vec<Site>,
    /// Negative where a site has shrunk below what runs on it.
    pub free: Vec<i64>,
    running: FxHashMap<JobId, Running>,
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
        self.running.insert(entry.job.id, Running { entry, due: end, end });
    }

    /// Gives the job, its pieces and when it was expected to end.
    pub fn stop(&mut self, id: JobId) -> Option<(Entry, Vec<Piece>, f64)> {
        let Running { entry, end, .. } = self.running.remove(&id)?;
        let pieces = self.by_end.remove(&(Key(end), id))?;
        give_back(&mut self.free, &pieces);
        Some((entry, pieces, end))
    }

    /// The running jobs by expected end.
    pub fn ends(&self) -> impl Iterator<Item = (f64, JobId, &[Piece])> {
        self.by_end.iter().map(|(&(end, id), pieces)| (end.0, id, pieces.as_slice()))
    }

    /// Expects each late job to overrun by as much again. Says whether there was one.
    pub fn extend_late_jobs(&mut self, now: f64) -> bool {
        let mut any = false;
        while let Some(first) = self.by_end.first_entry().filter(|first| first.key().0.0 <= now) {
            let ((_, id), pieces) = first.remove_entry();
            let Some(running) = self.running.get_mut(&id) else { continue };
            let more = (now - running.due).max(running.entry.estimate / 100.0);
            running.end = (now + more).max(now.next_up());
            self.by_end.insert((Key(running.end), id), pieces);
            any = true;
        }
        any
    }

    /// Unit-seconds that the running jobs still need on a site.
    pub fn work_left(&self, site: SiteId, now: f64) -> f64 {
        let units = |pieces: &[Piece]| pieces.iter().find(|piece| piece.site == site).map_or(0, |p| p.units);
        self.ends().map(|(end, _, pieces)| (end - now) * f64::from(units(pieces))).sum()
    }

    pub fn validate(&self) -> Result<(), String> {
        let mut free: Vec<i64> = self.sites.iter().map(|site| site.size.into()).collect();
        self.ends().for_each(|(_, _, pieces)| take(&mut free, pieces));
        if free != self.free || self.running.len() != self.by_end.len() {
            return Err(format!("free units are {:?}, but the running jobs leave {free:?}", self.free));
        }
        Ok(())
    }
}
