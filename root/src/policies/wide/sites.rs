//! The sites' numbers, and their speeds: given, or learned from steps whose tasks ran on several sites.

use crate::memo::{Memo, Memos};
use crate::policy::{Decisions, View};
use crate::state::NodeState;
use sapwood_protocol::{Finished, JobId, NodeId};
use sapwood_schedulers::batch::SiteId;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

/// Shorter tasks tell more of overheads than of speed.
const TELLING: Duration = Duration::from_millis(200);
/// What is believed of a site counts for this many tasks.
const PRIOR_TASKS: f64 = 2.0;
/// A learned speed this near to 1 is taken for noise.
const NOISE: f64 = 0.1;
const LEARNED_MAX: usize = 1000;

/// Nodes with no site make one together.
type Name = Option<String>;

/// How many tasks, and the sum of the logarithms of their times.
#[derive(Clone, Copy, Default)]
struct Times(f64, f64);
type BySite = BTreeMap<SiteId, Times>;

pub struct Sites {
    ids: BTreeMap<Name, SiteId>,
    names: Vec<Name>,
    given: BTreeMap<String, f64>,
    learned: BTreeMap<Name, f64>,
    /// For unfinished jobs, by step and width.
    times: BTreeMap<JobId, BTreeMap<(usize, usize), BySite>>,
}

impl Sites {
    pub fn restore(given: &[(String, f64)], memos: &Memos) -> Sites {
        let (given, learned) = (given.iter().cloned().collect(), memos.site_speeds.clone());
        Sites { ids: BTreeMap::new(), names: Vec::new(), given, learned, times: BTreeMap::new() }
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn find(&self, name: &Name) -> Option<SiteId> {
        self.ids.get(name).copied()
    }

    pub fn of(&self, node: &NodeState) -> Option<SiteId> {
        self.find(&node.member.site)
    }

    pub fn add(&mut self, name: &Name) -> SiteId {
        self.find(name).unwrap_or_else(|| {
            self.ids.insert(name.clone(), self.names.len());
            self.names.push(name.clone());
            self.names.len() - 1
        })
    }

    pub fn node_seen(&mut self, view: &View, id: NodeId) {
        if let Some(node) = view.nodes.get(&id).filter(|node| node.member.slots.slot_total() > 0) {
            self.add(&node.member.site);
        }
    }

    fn given(&self, site: SiteId) -> Option<f64> {
        self.given.get(self.names.get(site)?.as_ref()?).copied()
    }

    fn believed(&self, site: SiteId) -> f64 {
        self.given(site).or_else(|| self.learned.get(self.names.get(site)?).copied()).unwrap_or(1.0)
    }

    pub fn speed(&self, site: SiteId) -> f64 {
        let beyond_noise = || Some(self.believed(site)).filter(|speed| speed.ln().abs() > NOISE);
        self.given(site).or_else(beyond_noise).unwrap_or(1.0)
    }

    pub fn observe(&mut self, view: &View, finished: &Finished) {
        let Finished { id, worker, outcome } = finished;
        if self.len() < 2 || outcome.elapsed < TELLING || !outcome.succeeded() {
            return;
        }
        let site_of = |node: NodeId| self.of(view.nodes.get(&node)?);
        let (Some(job), Some(site)) = (view.jobs.get(&id.job), site_of(worker.node)) else { return };
        let copies = job.attempts_of(id.task);
        let is_here =
            |copy| view.attempts.get(copy).and_then(|it| site_of(it.run?.worker.node)) == Some(site);
        // A wide task counts once, and only if it ran within one site.
        if copies.first().is_some_and(|first| first != id) || !copies.iter().all(is_here) {
            return;
        }
        // A job that grows has steps without end.
        if id.task >= job.plan.len() {
            return;
        }
        let alike = self.times.entry(id.job).or_default().entry((job.plan.step_of(id.task), copies.len()));
        let Times(count, sum) = alike.or_default().entry(site).or_default();
        (*count, *sum) = (*count + 1.0, *sum + outcome.elapsed.as_secs_f64().ln());
    }

    pub fn job_ended(&mut self, out: &mut Decisions, id: JobId) {
        let steps = self.times.remove(&id).unwrap_or_default();
        let compared: Vec<_> = steps.into_values().filter(|by_site| by_site.len() > 1).collect();
        compared.iter().for_each(|by_site| self.learn(by_site));
        if !compared.is_empty() {
            out.save(Memo::SiteSpeeds(self.learned.clone()));
        }
    }

    /// Times tell only how sites compare. The scale comes from those whose speed is given, or else stays as it is.
    fn learn(&mut self, by_site: &BySite) {
        let has_given = by_site.keys().any(|&site| self.given(site).is_some());
        let anchors = by_site.iter().filter(|&(&site, _)| !has_given || self.given(site).is_some());
        let works: Vec<f64> =
            anchors.map(|(&site, Times(count, sum))| sum / count + self.believed(site).ln()).collect();
        let work = works.iter().sum::<f64>() / works.len() as f64;
        for (&site, &Times(count, sum)) in by_site {
            let name = &self.names[site];
            if self.given(site).is_none()
                && (self.learned.len() < LEARNED_MAX || self.learned.contains_key(name))
            {
                let (old, seen) = (self.believed(site).ln(), work - sum / count);
                let speed = (old + (seen - old) * count / (count + PRIOR_TASKS)).exp();
                self.learned.insert(name.clone(), speed.clamp(1e-3, 1e3));
            }
        }
    }

    pub fn describe(&self) -> serde_json::Value {
        let site = |(name, &site): (&Name, &SiteId)| json!({"site": name, "speed": self.speed(site), "given": self.given(site).is_some()});
        self.ids.iter().map(site).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The speeds after a job whose 98 tasks on each site took these times.
    fn learned(given: &[(String, f64)], seconds: [f64; 2]) -> [f64; 2] {
        let mut sites = Sites::restore(given, &Memos::default());
        let ids = ["east", "west"].map(|name| sites.add(&Some(name.to_owned())));
        sites.learn(&ids.into_iter().zip(seconds.map(|time| Times(98.0, 98.0 * time.ln()))).collect());
        ids.map(|site| (sites.speed(site) * 10.0).round() / 10.0)
    }

    #[test]
    fn speeds_are_learned_from_how_times_compare() {
        assert_eq!(learned(&[], [40.0, 10.0]), [0.5, 2.0]);
        assert_eq!(learned(&[], [11.5, 10.0]), [1.0, 1.0]);
        assert_eq!(learned(&[("east".to_owned(), 0.5)], [20.0, 10.0]), [0.5, 1.0]);
    }
}
