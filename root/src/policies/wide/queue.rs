//! The wide tasks that wait or run, as jobs of the batch schedulers: one scheduler for each kind of slot.

use super::floor::{Floor, NEVER};
use super::gang::Gang;
use super::sites::Sites;
use super::want::{Want, saturate};
use super::{TaskKey, is_awaited, is_ready};
use crate::scheduler::{Core, InOrder, Order};
use sapwood_protocol::{JobId, NodeId, TaskIndex, Time, WHOLE};
use sapwood_schedulers::batch::{self, Choices, Piece, Scheduler, Site, SiteId};
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The most tasks of one step that wait in a scheduler. Each that starts lets the next join the back of the queue.
const WINDOW: usize = 16;
/// What is not the scheduler's own is shown to it as at most this many jobs on each site.
const STRANGERS_MAX: usize = 16;
/// How many starts `status` looks ahead.
const FORECAST_MAX: usize = 2000;
/// A node that hands a copy back is left out for this long, and for twice as long each further time.
const SHUN_MIN: Duration = Duration::from_millis(50);
const SHUN_MAX: Duration = Duration::from_secs(60);

pub type Ticket = batch::JobId;
type StepKey = (JobId, usize);

pub struct Market {
    pub scheduler: Scheduler,
    /// Stand-ins for pulled tasks, and for wide ones that queued for another kind of slot.
    strangers: Vec<Ticket>,
    /// When each ticket should start, as of the last pass. Listing many jobs would otherwise forecast for each.
    forecast: OnceCell<BTreeMap<Ticket, f64>>,
}

impl Market {
    pub fn expected_start(&self, ticket: Ticket, now: Time) -> Option<Time> {
        let forecast = self.forecast.get_or_init(|| {
            let starts = self.scheduler.forecast(now.as_secs_f64(), FORECAST_MAX);
            starts.into_iter().map(|start| (start.job, start.at)).collect()
        });
        forecast.get(&ticket).copied().filter(|at| at.is_finite()).map(Time::from_secs_f64)
    }

    pub fn has_strangers(&self) -> bool {
        !self.strangers.is_empty()
    }
}

pub struct StepQueue {
    pub want: Want,
    pub waiting: BTreeSet<Ticket>,
    /// Until when, and for how long.
    shunned: BTreeMap<NodeId, (Time, Duration)>,
}

impl StepQueue {
    pub fn shuns(&self, node: NodeId, now: Time) -> bool {
        self.shunned.get(&node).is_some_and(|&(until, _)| now < until)
    }
}

pub struct Queue {
    pub choices: Choices,
    pub markets: BTreeMap<String, Market>,
    pub steps: BTreeMap<StepKey, StepQueue>,
    /// Ready tasks that have no ticket yet.
    backlog: BTreeMap<JobId, InOrder>,
    /// The jobs whose backlog may move up.
    unfed: BTreeSet<JobId>,
    tickets: BTreeMap<TaskKey, (Ticket, usize)>,
    holders: BTreeMap<Ticket, TaskKey>,
    last_ticket: Ticket,
    /// Whether nodes or estimates may have changed since the wants were worked out.
    pub is_stale: bool,
}

impl Queue {
    pub fn new(choices: &Choices) -> Queue {
        let width_limit = choices.width_limit.map(|slots| saturate(u64::from(slots) * WHOLE));
        Queue {
            choices: Choices { home_first: true, width_limit, ..choices.clone() },
            markets: BTreeMap::new(),
            steps: BTreeMap::new(),
            backlog: BTreeMap::new(),
            unfed: BTreeSet::new(),
            tickets: BTreeMap::new(),
            holders: BTreeMap::new(),
            last_ticket: 0,
            is_stale: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tickets.is_empty() && self.unfed.is_empty()
    }

    pub fn has_waiting(&self) -> bool {
        self.markets.values().any(|market| market.scheduler.waiting() > 0)
    }

    /// Whether a restart still keeps some task back. Nothing else starts meanwhile, so that it keeps its turn.
    pub fn is_held_up(&self, core: &Core) -> bool {
        let firsts = self.steps.values().filter_map(|step| self.holder(*step.waiting.first()?));
        core.now <= Time::ZERO + 2 * core.fence_time() && firsts.into_iter().any(|key| is_awaited(core, key))
    }

    pub fn holder(&self, ticket: Ticket) -> Option<TaskKey> {
        self.holders.get(&ticket).copied()
    }

    pub fn find(&self, key: TaskKey) -> Option<(Ticket, &StepQueue)> {
        let &(ticket, step) = self.tickets.get(&key)?;
        Some((ticket, self.steps.get(&(key.0, step))?))
    }

    fn open(&mut self, key: TaskKey) -> Option<(Ticket, &mut StepQueue, &mut Scheduler)> {
        let &(ticket, step) = self.tickets.get(&key)?;
        let step = self.steps.get_mut(&(key.0, step))?;
        let market = self.markets.get_mut(&step.want.currency)?;
        Some((ticket, step, &mut market.scheduler))
    }

    pub fn ready(&mut self, core: &Core, (id, task): TaskKey) {
        let Some(job) = core.jobs.get(&id) else { return };
        self.backlog.entry(id).or_insert_with(|| InOrder::new(&job.plan)).ready(job.plan.step_of(task), task);
        self.unfed.insert(id);
    }

    fn issue(
        &mut self,
        core: &Core,
        sites: &Sites,
        key: TaskKey,
    ) -> Option<(Ticket, &mut StepQueue, &mut Scheduler)> {
        let step = core.jobs.get(&key.0)?.plan.step_of(key.1);
        if !self.steps.contains_key(&(key.0, step)) {
            let want = Want::of(core, sites, &self.choices, key.0, step)?;
            let market = || Market {
                scheduler: Scheduler::new(self.choices.clone()),
                strangers: Vec::new(),
                forecast: OnceCell::new(),
            };
            self.markets.entry(want.currency.clone()).or_insert_with(market);
            self.steps.insert(
                (key.0, step),
                StepQueue { want, waiting: BTreeSet::new(), shunned: BTreeMap::new() },
            );
        }
        self.last_ticket += 1;
        self.tickets.insert(key, (self.last_ticket, step));
        self.holders.insert(self.last_ticket, key);
        self.open(key)
    }

    /// Takes on a gang from before a restart.
    pub fn adopt(&mut self, core: &Core, sites: &mut Sites, key: TaskKey, gang: &Gang) {
        if !self.tickets.contains_key(&key)
            && let Some((ticket, step, scheduler)) = self.issue(core, sites, key)
        {
            let pieces = step.want.pieces(sites, &gang.claim().seats);
            let job = step.want.job(ticket, core.now);
            scheduler.adopt(job.clone(), 0.0, pieces.clone());
            // The scheduler reckons the end from the start, which lies before this root's clock began.
            let whole = scheduler.relocate(0.0, ticket, pieces.clone()).and_then(|it| step.want.length(it));
            let ran =
                whole.zip(gang.length).map_or(0.0, |(whole, left)| whole.as_secs_f64() - left.as_secs_f64());
            scheduler.relocate(-ran, ticket, pieces);
        }
    }

    /// Moves ready tasks into the schedulers. Returns whether there were any.
    pub fn feed(&mut self, core: &Core, sites: &Sites) -> bool {
        let before = self.last_ticket;
        for id in std::mem::take(&mut self.unfed) {
            loop {
                let has_room = |step| self.steps.get(&(id, step)).is_none_or(|it| it.waiting.len() < WINDOW);
                let (Some(job), Some(backlog)) = (core.jobs.get(&id), self.backlog.get_mut(&id)) else {
                    break;
                };
                let Some(task) = backlog.next(&has_room).map(|pick| pick.task) else { break };
                backlog.taken(job.plan.step_of(task), task);
                if is_ready(core, (id, task))
                    && !self.tickets.contains_key(&(id, task))
                    && let Some((ticket, step, scheduler)) = self.issue(core, sites, (id, task))
                {
                    step.waiting.insert(ticket);
                    scheduler.submit(step.want.job(ticket, core.now));
                }
            }
        }
        self.last_ticket > before
    }

    pub fn started(&mut self, key: TaskKey) {
        if let Some((ticket, step, _)) = self.open(key) {
            step.waiting.remove(&ticket);
            self.unfed.insert(key.0);
        }
    }

    /// The task did not run after all, and takes its old place.
    pub fn put_back(&mut self, core: &Core, key: TaskKey) {
        let Some((ticket, step, scheduler)) = self.open(key) else { return self.ready(core, key) };
        step.waiting.insert(ticket);
        scheduler.requeue(ticket);
        scheduler.amend(step.want.job(ticket, core.now));
    }

    pub fn remove(&mut self, now: Time, key: TaskKey) {
        if let Some((ticket, step, scheduler)) = self.open(key) {
            step.waiting.remove(&ticket);
            scheduler.remove(now.as_secs_f64(), ticket);
            self.holders.remove(&ticket);
            self.unfed.insert(key.0);
        }
        self.tickets.remove(&key);
    }

    /// Drops the job's waiting tasks. Returns whether it had wide ones.
    pub fn job_ended(&mut self, core: &Core, id: JobId, gangs: &BTreeMap<TaskKey, Gang>) -> bool {
        // It may have been retried since.
        if core.jobs.get(&id).is_some_and(|job| job.record.finished.is_none()) {
            return false;
        }
        let keys = self.tickets.range((id, 0)..=(id, TaskIndex::MAX)).map(|(&key, _)| key);
        let waiting: Vec<TaskKey> = keys.filter(|key| !gangs.contains_key(key)).collect();
        waiting.into_iter().for_each(|key| self.remove(core.now, key));
        self.backlog.remove(&id).is_some()
    }

    pub fn shun(&mut self, core: &Core, key: TaskKey, node: NodeId) {
        if let Some((_, step, _)) = self.open(key) {
            let span = step.shunned.get(&node).map_or(SHUN_MIN, |&(_, span)| (2 * span).min(SHUN_MAX));
            step.shunned.insert(node, (core.now + span, span));
        }
    }

    /// Works out anew what each step can get, and forgets the steps that are over.
    pub fn refresh(&mut self, core: &Core, sites: &Sites) {
        let in_use: BTreeSet<StepKey> = self.tickets.iter().map(|(key, &(_, step))| (key.0, step)).collect();
        self.steps.retain(|key, _| in_use.contains(key));
        let currencies: BTreeSet<&String> = self.steps.values().map(|step| &step.want.currency).collect();
        self.markets.retain(|currency, _| currencies.contains(currency));
        for (&(id, at), step) in &mut self.steps {
            step.shunned.retain(|node, _| core.nodes.contains_key(node));
            let want = Want::of(core, sites, &self.choices, id, at).filter(|want| *want != step.want);
            let (Some(want), Some(market)) = (want, self.markets.get_mut(&step.want.currency)) else {
                continue;
            };
            for &ticket in &step.waiting {
                market.scheduler.amend(want.job(ticket, core.now));
            }
            step.want = want;
        }
    }

    /// Tells a scheduler how large the sites are, and what else takes their slots.
    pub fn show(&mut self, currency: &str, floor: &Floor, sites: &Sites, now: Time) {
        let mut sizes = vec![0u64; sites.len()];
        let mut taken: BTreeMap<SiteId, Vec<(Time, u64)>> = BTreeMap::new();
        for plot in floor.plots.values() {
            let size = plot.member.slots.get(currency);
            sizes[plot.site] = sizes[plot.site].saturating_add(size);
            let is_own = |key| self.find(key).is_some_and(|(_, step)| step.want.currency == currency);
            // A persistent process has many tasks in flight, which together take one slot.
            let mut left = plot.free_beside(|tenant| tenant.gang.is_some_and(is_own)).get(currency);
            for tenant in plot.tenants.iter().filter(|tenant| !tenant.gang.is_some_and(is_own)) {
                let units = tenant.slots.get(currency).min(left);
                left -= units;
                taken.entry(plot.site).or_default().extend((units > 0).then_some((tenant.ends, units)));
            }
        }
        let Some(Market { scheduler, strangers, forecast }) = self.markets.get_mut(currency) else { return };
        forecast.take();
        for ticket in strangers.drain(..) {
            scheduler.remove(now.as_secs_f64(), ticket);
        }
        for (site, size) in sizes.into_iter().enumerate() {
            scheduler.set_site(site, Site { size: saturate(size), speed: sites.speed(site) });
        }
        for (site, mut tenants) in taken {
            tenants.sort_unstable();
            for group in tenants.chunks(tenants.len().div_ceil(STRANGERS_MAX).max(1)) {
                let (ends, units) = (group[group.len() - 1].0, saturate(group.iter().map(|it| it.1).sum()));
                let estimate = (ends != NEVER).then(|| (ends - now).as_secs_f64() * sites.speed(site));
                let ticket = Ticket::MAX - strangers.len() as Ticket;
                let job = batch::Job::rigid(ticket, 0.0, units, estimate);
                scheduler.adopt(job, now.as_secs_f64(), vec![Piece { site, units }]);
                strangers.push(ticket);
            }
        }
    }
}
