//! Checks a machine's counters and indexes against what it holds. The simulators call it after every step.

use super::attempts::{Recalled, State};
use super::own::is_persistent;
use super::{LOOKAHEAD_MAX, Machine};
use crate::{AttemptId, BUFFERS_MAX, Blob, LinkId};
use rustc_hash::FxHashMap;

fn ensure(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.to_owned()) }
}

impl Machine {
    /// Every attempt that this node has in its buffers, runs, has a result for, or knows to be below it.
    pub fn holdings(&self) -> impl Iterator<Item = AttemptId> {
        self.buffered().map(|task| task.id).chain(self.attempts.keys().copied())
    }

    pub fn validate(&self) -> Result<(), String> {
        self.validate_slots()?;
        self.validate_pins()?;
        self.validate_links()?;
        for kind in &self.kinds {
            let demand = &kind.demand;
            ensure(demand.received <= demand.request.total, "a task came that was not asked for")?;
            let most = u64::from(BUFFERS_MAX) + demand.grown + LOOKAHEAD_MAX;
            ensure(
                demand.request.total - demand.received <= most,
                "more was asked for than the buffers hold",
            )?;
            let is_stolen = |state: &State| matches!(state, State::Sent { task, recalled: Recalled::ByUs } if task.kind == kind.id);
            let stolen = self.attempts.values().filter(|held| is_stolen(&held.state)).count();
            ensure(stolen == kind.stealing as usize, "the count of recalls is off")?;
        }
        Ok(())
    }

    fn validate_slots(&self) -> Result<(), String> {
        let mut total = self.own.free.clone();
        let mut running = 0;
        for held in self.attempts.values() {
            if let State::Running { task, kind, .. } = &held.state {
                running += 1;
                if !is_persistent(task) {
                    total.add(&kind.needs);
                }
            }
        }
        self.own.crews.iter().for_each(|crew| total.add(&crew.needs.times(crew.processes.into())));
        self.own.holds.iter().flat_map(|hold| &hold.locked).for_each(|locked| total.add(locked));
        ensure(running == self.own.running, "the count of running tasks is off")?;
        ensure(
            total.iter().all(|(name, amount)| amount == self.me.slots.get(name)),
            "slots are oversubscribed or lost",
        )
    }

    fn validate_pins(&self) -> Result<(), String> {
        let held = self.attempts.values().map(|held| match &held.state {
            State::Sent { task, .. } | State::Running { task, .. } => task.spec.blobs().count(),
            State::Done(finished) => finished.outcome.blobs().count(),
            State::StartedBelow { .. } => 0,
        });
        let buffered = self.buffered().map(|task| task.spec.blobs().count());
        let collections = self.links.iter().flat_map(|(_, link)| &link.collections);
        let pins: usize =
            held.chain(buffered).chain(collections.map(|it| it.finished.outcome.blobs().count())).sum();
        ensure(pins as u64 == self.cache.pins(), "blobs are pinned by nothing, or not pinned")?;
        let results = self.attempts.values().filter(|held| matches!(held.state, State::Done(_))).count();
        ensure(results == self.waiting_results.0, "the count of results is off")
    }

    fn validate_links(&self) -> Result<(), String> {
        let mut users: FxHashMap<(LinkId, Blob), u32> = FxHashMap::default();
        for held in self.attempts.values() {
            ensure(
                held.paths.iter().all(|link| self.links.get(link).is_some()),
                "an attempt is on a dead link",
            )?;
            match (&held.state, held.paths.newest()) {
                (State::Sent { task, .. }, Some(link)) => {
                    task.spec.blobs().for_each(|blob| *users.entry((link, blob)).or_default() += 1);
                }
                (State::Sent { .. } | State::StartedBelow { .. }, None) => {
                    ensure(false, "an attempt is nowhere")?
                }
                _ => {}
            }
        }
        for (id, link) in self.links.iter() {
            for (blob, delivery) in &link.blobs {
                let counted = users.get(&(id, *blob)).copied().unwrap_or(0);
                ensure(delivery.users == counted, "the count of an input's users is off")?;
                let shelved = link.shelves.iter().filter(|shelf| shelf.blobs.contains(blob)).count();
                let is_owed = delivery.users > 0 && delivery.sent < blob.size;
                ensure(shelved == usize::from(is_owed), "an input is on no shelf, or on one too many")?;
            }
        }
        Ok(())
    }
}
