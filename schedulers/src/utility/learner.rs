//! Learns prices from the jobs that arrive, and decides when to trust them.
//!
//! Each full window of arrivals is fed to three models: one for each baseline, and one that decides by the
//! prices learned from earlier windows. That is a paired test on jobs that the prices have not seen, and
//! it risks no real job. The priced model is also what the two agents learn from.

use serde::{Deserialize, Serialize};

use super::decider::FixedRule;
use super::model::{Arrival, Model};
use super::pool::{Phase, Pool};
use super::rule::{Prices, Rule};
use super::value::{Agent, Experience, Features, RUNNING, STORED, Step, features};
use super::{JobId, Policy};

/// Arrivals between two updates.
pub const WINDOW: usize = 100;
/// The weight that old windows keep at each update. Evidence fades faster than experience, so that trust
/// is soon withdrawn from prices that have gone stale.
const KEPT: f64 = 0.98;
const LEAD_KEPT: f64 = 0.9;
/// In mean deadlines: the time over which rewards are discounted, and over which a state gets credit for them.
const HORIZON: f64 = 5.0;
const TRACE: f64 = 0.5;
/// No trust before this many windows, nor below this many standard errors.
const WINDOWS_MIN: u64 = 4;
const ERRORS_MIN: f64 = 2.5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Learner {
    window: Vec<(JobId, Arrival)>,
    windows: u64,
    experience: Experience,
    prices: Prices,
    /// Over NDP-RUU and over BDP-RUU.
    leads: [Lead; 2],
    /// After a restart the models begin empty, like the pool.
    #[serde(skip)]
    rehearsal: Option<Box<Rehearsal>>,
}

#[derive(Clone, Debug)]
struct Rehearsal {
    /// NDP-RUU, BDP-RUU and priced. They run on from window to window, so a window has no quiet start or end.
    models: [Model<FixedRule>; 3],
    last: Option<Seen>,
}

/// Fading sums of what the prices earned above a baseline, as a share of each window's value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lead {
    pub weight: f64,
    pub weight_squares: f64,
    pub sum: f64,
    pub squares: f64,
}

/// All of a [`Learner`] that outlasts a restart, as plain data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lessons {
    /// The arrivals since the last update.
    pub window: Vec<(JobId, Arrival)>,
    pub windows: u64,
    /// The agents' least-squares sums: their matrix, each feature's squares, and each agent's rewards.
    pub matrix: [[f64; 8]; 8],
    pub squares: [f64; 8],
    pub rewards: [[f64; 8]; 2],
    pub prices: Prices,
    /// Over NDP-RUU and over BDP-RUU.
    pub leads: [Lead; 2],
}

impl From<Lessons> for Learner {
    fn from(lessons: Lessons) -> Learner {
        let Lessons { window, windows, matrix, squares, rewards, prices, leads } = lessons;
        let experience = Experience { matrix, squares, rewards };
        Learner { window, windows, experience, prices, leads, rehearsal: None }
    }
}

impl Lead {
    fn add(&mut self, lead: f64) {
        self.weight = self.weight * LEAD_KEPT + 1.0;
        self.weight_squares = self.weight_squares * LEAD_KEPT * LEAD_KEPT + 1.0;
        self.sum = self.sum * LEAD_KEPT + lead;
        self.squares = self.squares * LEAD_KEPT + lead * lead;
    }

    fn is_clear(&self) -> bool {
        let mean = self.sum / self.weight;
        let variance = (self.squares / self.weight - mean * mean).max(0.0);
        let effective_count = self.weight * self.weight / self.weight_squares;
        mean > ERRORS_MIN * (variance / (effective_count - 1.0)).sqrt()
    }
}

impl Learner {
    /// The policy that decides now: `Learned` only while it clearly beats both baselines.
    pub fn acting(&self) -> Policy {
        let [over_ndp, over_bdp] = self.leads;
        if self.windows >= WINDOWS_MIN && over_ndp.is_clear() && over_bdp.is_clear() {
            Policy::Learned
        } else if over_ndp.sum < over_bdp.sum {
            Policy::NdpRuu
        } else {
            Policy::BdpRuu
        }
    }

    pub fn lessons(&self) -> Lessons {
        let Learner { windows, prices, leads, .. } = *self;
        let Experience { matrix, squares, rewards } = self.experience;
        Lessons { window: self.window.clone(), windows, matrix, squares, rewards, prices, leads }
    }

    pub fn prices(&self) -> Prices {
        self.prices
    }

    pub fn jobs_seen(&self) -> u64 {
        self.windows * WINDOW as u64 + self.window.len() as u64
    }

    pub(super) fn arrived(&mut self, id: JobId, arrival: Arrival, per_slot: bool) {
        self.window.push((id, arrival));
        if self.window.len() >= WINDOW {
            let window: Vec<Arrival> = self.window.drain(..).map(|(_, arrival)| arrival).collect();
            self.learn(&window, per_slot);
        }
    }

    /// Replaces an estimate by what the job really took, if its window is still open.
    pub(super) fn measured(&mut self, id: JobId, work_s: f64) {
        if let Some((_, arrival)) = self.window.iter_mut().rfind(|(each, _)| *each == id) {
            arrival.work_s = work_s;
        }
    }

    fn learn(&mut self, window: &[Arrival], per_slot: bool) {
        let offered: f64 = window.iter().map(|arrival| arrival.job.value).sum();
        let deadline_s =
            window.iter().map(|arrival| arrival.job.deadline_s).sum::<f64>() / window.len() as f64;
        self.experience.fade(KEPT);
        let Rehearsal { models, last } = &mut **self.rehearsal.get_or_insert_with(|| {
            let model = Model::new(FixedRule { pool: Pool::default(), rule: Rule::Fcfs });
            Box::new(Rehearsal { models: [model.clone(), model.clone(), model], last: None })
        });
        let mut observer =
            Observer { experience: &mut self.experience, prices: self.prices, deadline_s, last };
        let earn = |model: &mut Model<FixedRule>, rule, observe: &mut dyn FnMut(&Pool)| {
            let before = model.scheduler().pool.totals.earned;
            model.scheduler().rule = rule;
            window.iter().for_each(|arrival| model.feed(arrival, observe));
            model.scheduler().pool.totals.earned - before
        };
        let priced = earn(&mut models[2], Rule::Priced(self.prices), &mut |pool| observer.see(pool));
        for ((lead, model), preempts) in self.leads.iter_mut().zip(models).zip([false, true]) {
            let baseline = earn(model, Rule::Density { preempts, per_slot }, &mut |_| ());
            lead.add((priced - baseline) / offered.max(f64::MIN_POSITIVE));
        }
        self.windows += 1;
        let (cpu, storage) = (self.experience.weights(Agent::Cpu), self.experience.weights(Agent::Storage));
        self.prices =
            Prices { slot_second: (-cpu[RUNNING + 1]).max(0.0), byte_second: (-storage[STORED]).max(0.0) };
    }
}

/// Turns the states of a replay into experience.
struct Observer<'a> {
    experience: &'a mut Experience,
    prices: Prices,
    /// The mean deadline, which sets how far the agents look ahead.
    deadline_s: f64,
    last: &'a mut Option<Seen>,
}

#[derive(Clone, Debug)]
struct Seen {
    now: f64,
    features: Features,
    trace: Features,
    /// The running totals whose rises are the two agents' rewards.
    scores: [f64; 2],
}

impl Observer<'_> {
    fn see(&mut self, pool: &Pool) {
        let features = features(pool);
        // The storage agent is paid what the staged jobs add to the CPU agent's value function when they
        // are handed over, and later the difference between that and what they really earn.
        let staged = pool.jobs.iter().filter(|entry| matches!(entry.phase, Phase::Ready | Phase::Running));
        let slots_only = Prices { byte_second: 0.0, ..self.prices };
        let handed: f64 = staged.map(|entry| slots_only.worth(entry, pool.now, pool.time_left(entry))).sum();
        let scores = [pool.totals.earned, pool.totals.earned + handed];
        let mut trace = features;
        if let Some(last) = &*self.last {
            let deadlines = (pool.now - last.now) / self.deadline_s;
            let discount = (-deadlines / HORIZON).exp();
            let step = Step { trace: last.trace, from: last.features, to: features, discount };
            self.experience.add(&step, [scores[0] - last.scores[0], scores[1] - last.scores[1]]);
            let kept = (-deadlines / TRACE).exp();
            trace.iter_mut().zip(last.trace).for_each(|(now, before)| *now += kept * before);
        }
        *self.last = Some(Seen { now: pool.now, features, trace, scores });
    }
}
