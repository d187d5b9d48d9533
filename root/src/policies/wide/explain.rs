//! Why a job waits on account of wide tasks, and when it should start.

use super::Wide;
use super::floor::NEVER;
use super::holds::Claim;
use super::queue::StepQueue;
use crate::scheduler::{Core, Wait};
use sapwood_protocol::{JobId, NodeId, TaskIndex, units};
use sapwood_schedulers::batch::{Reason, Share};
use std::time::Duration;

/// The most nodes that a message names.
const NAMED_MAX: usize = 4;
/// Every task gathers for a moment; only a longer wait is worth a note.
const SLOW_GATHERING: Duration = Duration::from_secs(3);

fn names(core: &Core, nodes: impl Iterator<Item = NodeId>) -> String {
    let mut names: Vec<String> =
        nodes.filter_map(|id| core.nodes.get(&id)).map(|it| it.name.to_string()).collect();
    if names.len() > NAMED_MAX {
        let more = format!("and {} more", names.len() - NAMED_MAX);
        names.splice(NAMED_MAX.., [more]);
    }
    names.join(", ")
}

fn nodes_of(core: &Core, claim: &Claim) -> String {
    names(core, claim.seats.iter().map(|seat| seat.worker.node))
}

impl Wide {
    pub(super) fn why_wide_waits(&self, core: &Core, job: JobId) -> Option<Wait> {
        let steps =
            || self.queue.steps.range((job, 0)..=(job, usize::MAX)).filter(|it| !it.1.waiting.is_empty());
        let too_wide = steps().find(|(_, step)| step.want.most < step.want.least);
        let (&(_, at), step) = too_wide.or_else(|| steps().next())?;
        let plan = &core.jobs.get(&job)?.plan;
        let wait = if too_wide.is_some() {
            self.too_wide(step, plan.steps[at].settings.wide.as_ref()?)
        } else {
            self.queued(core, step)?
        };
        let prefix = if plan.is_workflow() { format!("{}: ", plan.steps[at].name) } else { String::new() };
        Some(Wait { reason: prefix + &wait.reason, ..wait })
    }

    fn too_wide(&self, step: &StepQueue, wide: &sapwood_plan::Wide) -> Wait {
        let (want, share) = (&step.want, self.queue.choices.share);
        let limit = match &wide.site {
            Some(home) if share == Share::Independent => {
                format!("its site {home} has room for {}", want.most)
            }
            _ if want.most == want.most_across => format!("the nodes it may use have room for {}", want.most),
            _ => format!("the largest site has room for {}", want.most),
        };
        let remedy = match want.most_across >= want.least {
            true if share.spans() => "; --cross-site would let it span sites",
            true => "; the root's --share lets no task span sites",
            false if want.most > 0 => "; add nodes, or give a lower --min-width",
            false => "",
        };
        let (copies, needs) = (want.least, &want.kind.needs);
        let reason = format!("wider than the pool: it needs {copies} × {needs} at once, and {limit}{remedy}");
        Wait { reason, stuck: true, starts_in: None }
    }

    fn queued(&self, core: &Core, step: &StepQueue) -> Option<Wait> {
        let (want, &ticket) = (&step.want, step.waiting.first()?);
        let market = self.queue.markets.get(&want.currency)?;
        let cause = market.scheduler.reason(core.now.as_secs_f64(), ticket)?;
        let own =
            self.reservations.get(&want.currency).filter(|it| Some(it.key()) == self.queue.holder(ticket));
        let refusing = names(core, core.nodes.keys().copied().filter(|&node| step.shuns(node, core.now)));
        let copies = |units: u32| units / want.grain;
        let mut reason = match cause {
            _ if !refusing.is_empty() => format!("its copies were handed back by {refusing}"),
            Reason::NoRoom { needs, free } => {
                Reason::NoRoom { needs: copies(needs), free: copies(free) }.to_string()
            }
            Reason::Fragmented { needs, free } => {
                Reason::Fragmented { needs: copies(needs), free: copies(free) }.to_string()
            }
            Reason::OthersFirst if own.is_none() => cause.to_string(),
            Reason::EndsSoonerByWaiting => cause.to_string(),
            Reason::OthersFirst | Reason::TooWide { .. } => {
                format!("the nodes it may use have no room yet for {} × {}", want.least, want.kind.needs)
            }
        };
        let mut starts = market.expected_start(ticket, core.now);
        if let Some(reservation) = own {
            starts = Some(reservation.due).filter(|&due| due != NEVER);
            reason += &match starts {
                Some(_) => format!("; slots are reserved on {}", nodes_of(core, reservation.claim())),
                None => "; it is next, after a wide task that has no --estimate".to_owned(),
            };
        }
        Some(Wait { reason, stuck: false, starts_in: starts.map(|at| at - core.now) })
    }

    pub(super) fn why_pulled_waits(&self, core: &Core, id: JobId) -> Option<Wait> {
        let steps = || core.jobs.get(&id).into_iter().flat_map(|job| &job.steps).filter(|step| !step.claimed);
        let is_in_the_way = |claim: &Claim| {
            let mut nodes = claim.seats.iter().filter_map(|seat| core.nodes.get(&seat.worker.node));
            nodes.any(|node| {
                steps().any(|it| node.can_run(&it.kind, core.now) && node.free().fits(&it.kind.needs))
            })
        };
        let reservation =
            self.reservations.values().find(|it| it.due != NEVER && is_in_the_way(it.claim()))?;
        let left = units::show_seconds((reservation.due - core.now).as_secs_f64());
        let job = reservation.key().0;
        let reason = format!(
            "free slots are reserved for job {job}; only tasks with an --estimate under {left} may use them"
        );
        Some(Wait { reason, ..Wait::default() })
    }

    pub(super) fn notes_on(&self, core: &Core, id: JobId) -> Vec<String> {
        let gathering = self.gangs.range((id, 0)..=(id, TaskIndex::MAX)).find_map(|(key, gang)| {
            let nodes = names(
                core,
                gang.awaited().filter(|_| gang.since + SLOW_GATHERING <= core.now)?.iter().copied(),
            );
            Some(format!("task {} starts once its slots and inputs are ready on {nodes}", key.1 + 1))
        });
        let steps = core.jobs.get(&id).into_iter().flat_map(|job| &job.plan.steps);
        let mut homes = steps.filter_map(|step| step.settings.wide.as_ref()?.site.as_ref());
        let absent = homes.find(|&home| core.connected().all(|node| node.member.site.as_ref() != Some(home)));
        gathering
            .into_iter()
            .chain(absent.map(|home| format!("no connected node is at its site, {home}")))
            .collect()
    }
}
