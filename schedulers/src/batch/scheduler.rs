//! The events that the scheduler is told of, and the pass that starts jobs.

use super::choices::{Choices, Share};
use super::job::{Entry, Job, JobId, Piece, Shape, Site, SiteId, Start, Turn, expected_end};
use super::place::{Placement, Placer};
use super::pool::{Pool, total};
use super::queue::Queue;
use super::route;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Where a waiting job is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Spot {
    /// In the pool's queue, or in a site's.
    Queue(Option<SiteId>),
    /// Out of everyone's way until the pool grows.
    TooWide,
}

#[derive(Clone, Debug)]
pub struct Scheduler {
    pub(super) choices: Choices,
    pub(super) pool: Pool,
    pub(super) central: Queue,
    pub(super) local: Vec<Queue>,
    pub(super) too_wide: BTreeMap<Turn, Entry>,
    pub(super) waiting: FxHashMap<JobId, (Spot, Turn)>,
    sites_changed: bool,
    arrivals: u64,
    starts: u64,
}

impl Scheduler {
    pub fn new(choices: Choices) -> Scheduler {
        Scheduler {
            choices,
            pool: Pool::default(),
            central: Queue::default(),
            local: Vec::new(),
            too_wide: BTreeMap::new(),
            waiting: FxHashMap::default(),
            sites_changed: false,
            arrivals: 0,
            starts: 0,
        }
    }

    /// Adds or changes a site; size 0 takes it away. Jobs that run on it are left to the caller.
    pub fn set_site(&mut self, id: SiteId, site: Site) {
        let speed = if site.speed > 0.0 { site.speed.clamp(1e-6, 1e6) } else { 1.0 };
        let site = Site { speed, ..site };
        if self.pool.sites.get(id) != Some(&site) {
            self.pool.set_site(id, site);
            self.local.resize_with(self.pool.sites.len(), Queue::default);
            self.sites_changed = true;
            self.invalidate_plans();
        }
    }

    /// Queues a job behind those submitted before. False if its id is in use.
    pub fn submit(&mut self, job: Job) -> bool {
        self.admit(job).map(|entry| self.enqueue(entry)).is_some()
    }

    /// Takes on a job that already runs, as after a restart. Its sites need not be back yet. False if its
    /// id is in use.
    pub fn adopt(&mut self, job: Job, started: f64, pieces: Vec<Piece>) -> bool {
        self.admit(job).map(|entry| self.run_on(entry, started, pieces)).is_some()
    }

    fn run_on(&mut self, entry: Entry, started: f64, pieces: Vec<Piece>) -> f64 {
        if let Some(last) =
            pieces.iter().map(|piece| piece.site).max().filter(|&last| last >= self.local.len())
        {
            self.set_site(last, Site { size: 0, speed: 1.0 });
        }
        let Placement { pieces, stretch } = self.placer(started).placement(&entry.job.shape, pieces);
        let end = expected_end(started, entry.estimate, stretch);
        self.pool.start(entry, pieces, end);
        self.invalidate_plans();
        stretch
    }

    /// A job has ended or was cancelled, running or not. False if it is unknown.
    pub fn remove(&mut self, now: f64, id: JobId) -> bool {
        let Some((_, pieces, expected)) = self.pool.stop(id) else { return self.dequeue(id).is_some() };
        if now < expected {
            self.central.plan.loosen();
            pieces.iter().for_each(|piece| self.local[piece.site].plan.loosen());
        } else if now > expected {
            self.invalidate_plans();
        }
        true
    }

    /// A job was lost, or could not start after all: it takes its old place in the queue. False unless it ran.
    pub fn requeue(&mut self, id: JobId) -> bool {
        let Some((entry, ..)) = self.pool.stop(id) else { return false };
        self.invalidate_plans();
        self.enqueue(entry);
        true
    }

    /// A job that has started got other pieces than it was given, or none. Returns its stretch there.
    pub fn relocate(&mut self, now: f64, id: JobId, pieces: Vec<Piece>) -> Option<f64> {
        let (entry, ..) = self.pool.stop(id)?;
        Some(self.run_on(entry, now, pieces))
    }

    /// Changes a waiting job's shape or estimate. It keeps its place. False unless it waits.
    pub fn amend(&mut self, job: Job) -> bool {
        let Some(old) = self.entry(job.id) else { return false };
        let entry = Entry::new(Job { submitted: old.job.submitted, ..job }, old.arrival);
        if entry.job != old.job {
            self.dequeue(entry.job.id);
            self.enqueue(entry);
        }
        true
    }

    /// The sites that the choices leave open to a job.
    pub fn sites_for(&self, shape: &Shape) -> Vec<SiteId> {
        self.placer(0.0).sites(shape).collect()
    }

    /// The jobs that start now. They count as running from here on.
    pub fn schedule(&mut self, now: f64) -> Vec<Start> {
        if std::mem::take(&mut self.sites_changed) {
            self.sort_out_waiting();
        }
        if self.pool.has_late_job(now) {
            self.invalidate_plans();
        }
        let mut starts = Vec::new();
        if self.choices.share.has_one_queue() {
            self.serve(None, now, &mut starts);
            return starts;
        }
        loop {
            let before = starts.len();
            (0..self.local.len()).for_each(|site| self.serve(Some(site), now, &mut starts));
            self.hand_to_sites(now, &mut starts);
            if self.choices.share == Share::IdleOnly {
                self.lend_idle_units(now, &mut starts);
            }
            if starts.len() == before {
                return starts;
            }
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Whether the sites as they are could ever run a job.
    pub fn can_hold(&self, job: &Job) -> bool {
        self.placer(0.0).capacity(&job.shape) >= job.shape.min_width.max(1)
    }

    /// Whether the oldest job of some queue fits no site, though the free units add up to enough.
    pub fn is_fragmented(&self) -> bool {
        let free = &self.pool.free;
        self.queues().filter_map(Queue::oldest).any(|entry| {
            let width = i64::from(entry.job.shape.width);
            width <= total(free) && free.iter().all(|&free| free < width)
        })
    }

    /// Checks the indexes and counters against the jobs.
    pub fn validate(&self) -> Result<(), String> {
        let kept = self.too_wide.len() + self.queues().map(|queue| queue.jobs.len()).sum::<usize>();
        if kept != self.waiting.len() {
            return Err(format!("{} jobs wait, but the queues hold {kept}", self.waiting.len()));
        }
        match self.waiting.keys().find(|&&id| self.pool.runs(id) || self.entry(id).is_none()) {
            Some(id) => Err(format!("waiting job {id} runs, or is not in its queue")),
            None => self.pool.discrepancy().map_or(Ok(()), Err),
        }
    }

    fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.local.iter().chain([&self.central])
    }

    pub(super) fn queue(&self, site: Option<SiteId>) -> &Queue {
        site.map_or(&self.central, |site| &self.local[site])
    }

    pub(super) fn entry(&self, id: JobId) -> Option<&Entry> {
        match self.waiting.get(&id)? {
            (Spot::Queue(site), turn) => self.queue(*site).jobs.get(turn),
            (Spot::TooWide, turn) => self.too_wide.get(turn),
        }
    }

    pub(super) fn placer(&self, now: f64) -> Placer<'_> {
        Placer {
            choices: &self.choices,
            pool: &self.pool,
            now,
            scope: None,
            next_width: None,
            starts: self.starts,
        }
    }

    /// A queue, and the placer that serves it.
    pub(super) fn open(&mut self, scope: Option<SiteId>, now: f64) -> (&mut Queue, Placer<'_>) {
        let queue = scope.map_or(&mut self.central, |site| &mut self.local[site]);
        let next_width = queue.jobs.values().nth(1).map(|entry| entry.job.shape.width);
        (
            queue,
            Placer { choices: &self.choices, pool: &self.pool, now, scope, next_width, starts: self.starts },
        )
    }

    fn invalidate_plans(&mut self) {
        self.local.iter_mut().chain([&mut self.central]).for_each(|queue| queue.plan.invalidate());
    }

    fn admit(&mut self, job: Job) -> Option<Entry> {
        self.arrivals += 1;
        let is_new = !self.pool.runs(job.id) && !self.waiting.contains_key(&job.id);
        is_new.then(|| Entry::new(job, self.arrivals))
    }

    fn spot_for(&self, entry: &Entry) -> Spot {
        match self.can_hold(&entry.job) {
            true => Spot::Queue(route::fixed_site(&self.placer(0.0), entry)),
            false => Spot::TooWide,
        }
    }

    fn enqueue(&mut self, entry: Entry) {
        self.put(self.spot_for(&entry), entry);
    }

    fn put(&mut self, spot: Spot, entry: Entry) {
        self.waiting.insert(entry.job.id, (spot, entry.turn()));
        match spot {
            Spot::Queue(None) => self.central.push(entry, &self.choices),
            Spot::Queue(Some(site)) => self.local[site].push(entry, &self.choices),
            Spot::TooWide => drop(self.too_wide.insert(entry.turn(), entry)),
        }
    }

    fn dequeue(&mut self, id: JobId) -> Option<Entry> {
        match self.waiting.remove(&id)? {
            (Spot::Queue(None), turn) => self.central.remove(turn, &self.choices),
            (Spot::Queue(Some(site)), turn) => self.local[site].remove(turn, &self.choices),
            (Spot::TooWide, turn) => self.too_wide.remove(&turn),
        }
    }

    /// After sites have changed, moves the jobs that are now in the wrong place.
    fn sort_out_waiting(&mut self) {
        let is_misplaced = |entry: &Entry, spot: Spot| match (spot, self.spot_for(entry)) {
            (Spot::Queue(scope @ Some(_)), Spot::Queue(None)) => {
                Placer { scope, ..self.placer(0.0) }.capacity(&entry.job.shape) < entry.job.shape.min_width
            }
            (spot, right) => spot != right,
        };
        let mut moving: Vec<(Turn, JobId)> = (self.waiting.iter())
            .filter(|&(&id, &(spot, _))| self.entry(id).is_some_and(|entry| is_misplaced(entry, spot)))
            .map(|(&id, &(_, turn))| (turn, id))
            .collect();
        moving.sort_unstable();
        for (_, id) in moving {
            if let Some(entry) = self.dequeue(id) {
                self.enqueue(entry);
            }
        }
    }

    fn start(&mut self, id: JobId, placement: Placement, now: f64) -> Option<Start> {
        let entry = self.dequeue(id)?;
        let width = placement.width();
        let Placement { pieces, stretch } = placement;
        let end = expected_end(now, entry.estimate, stretch);
        self.pool.start(entry, pieces.clone(), end);
        self.starts += 1;
        Some(Start { job: id, at: now, width, pieces, stretch })
    }

    fn serve(&mut self, scope: Option<SiteId>, now: f64, starts: &mut Vec<Start>) {
        loop {
            let (queue, placer) = self.open(scope, now);
            let free = scope.map_or_else(|| total(&placer.pool.free), |site| placer.pool.free[site]);
            // A conservative job books its gap on arrival, even in a full pool.
            if queue.jobs.is_empty() || (free <= 0 && !queue.plan.is_current()) {
                return;
            }
            let Some((turn, placement)) = queue.select(&placer) else { return };
            let id = queue.jobs[&turn].job.id;
            starts.extend(self.start(id, placement, now));
        }
    }

    fn front(&mut self, scope: Option<SiteId>, now: f64) -> Option<Entry> {
        let (queue, placer) = self.open(scope, now);
        queue.front(&placer).cloned()
    }

    fn hand_to_sites(&mut self, now: f64, starts: &mut Vec<Start>) {
        while let Some(entry) = self.front(None, now)
            && let Some(site) = route::site_now(&self.placer(now), &self.local, &entry)
        {
            self.dequeue(entry.job.id);
            self.put(Spot::Queue(Some(site)), entry);
            self.serve(Some(site), now, starts);
        }
    }

    fn lend_idle_units(&mut self, now: f64, starts: &mut Vec<Start>) {
        for home in 0..self.local.len() {
            let Some(entry) = self.front(Some(home), now) else { continue };
            let placer = self.placer(now);
            if let Some(site) = route::idle_site(&placer, &self.local, &entry) {
                let placement = placer.on_site(&entry.job.shape, site, placer.width(&entry.job.shape));
                starts.extend(self.start(entry.job.id, placement, now));
                self.local[site].plan.invalidate();
            }
        }
    }
}
