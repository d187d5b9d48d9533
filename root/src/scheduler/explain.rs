//! A plain answer to why tasks wait.

use super::job::{Job, Phase};
use super::policy::Wait;
use super::pool::NodeState;
use super::{Core, Scheduler};
use sapwood_protocol::node::KINDS_MAX;
use sapwood_protocol::{Slots, TaskIndex, units};

impl Scheduler {
    pub(super) fn why_job_waits(&self, job: &Job) -> Option<Wait> {
        let steps = || (0..job.steps.len()).filter(|&step| job.steps[step].unfinished > 0);
        let stuck = steps().find_map(|step| self.core.why_stuck(job, step));
        let is_buffered = job.attempts > job.running;
        let waiting =
            steps().find(|&step| job.steps[step].ready > 0).or(steps().next().filter(|_| is_buffered));
        stuck.or_else(|| waiting.map(|step| self.why_step_waits(job, step)))
    }

    pub(super) fn why_step_waits(&self, job: &Job, step: usize) -> Wait {
        let (core, id) = (&self.core, job.record.id);
        let by_policy = || self.policies.iter().find_map(|policy| policy.explain(core, id));
        let plain = |reason: &str| Wait { reason: reason.to_owned(), ..Wait::default() };
        match core.why_stuck(job, step) {
            Some(wait) => wait,
            None if job.restored && !core.may_hand_out(id, step) => {
                plain("the root has restarted, and waits for its nodes")
            }
            None if job.steps[step].kind_id.is_none() => {
                plain(&format!("{KINDS_MAX} other kinds of task are in play"))
            }
            None => by_policy().unwrap_or_else(|| plain("waiting for a free slot")),
        }
    }
}

impl Job {
    pub(super) fn why_not_ready(&self, task: TaskIndex) -> Option<String> {
        let unmet = self.plan.parents(task).iter().find(|&&parent| self.phase(parent) != Phase::Done);
        match (self.phase(task), unmet) {
            (Phase::Blocked, Some(&parent)) => Some(format!("waiting for {}", self.plan.task_name(parent))),
            (Phase::Blocked, None) => Some("its inputs are being read".to_owned()),
            (Phase::Delayed, _) => Some("waiting to be tried again".to_owned()),
            (Phase::Out, _) => Some("on its way to a node".to_owned()),
            _ => None,
        }
    }
}

impl Core {
    /// What every connected node lacks for this step, if none can run it.
    fn why_stuck(&self, job: &Job, step: usize) -> Option<Wait> {
        let state = &job.steps[step];
        let kind = &state.kind;
        let mut nodes: Vec<&NodeState> =
            self.connected().filter(|node| node.member.slots.slot_total() > 0).collect();
        let mut narrow = |keep: &dyn Fn(&NodeState) -> bool, lack: &dyn Fn(&[&NodeState]) -> String| {
            let reason = (!nodes.iter().any(|node| keep(node))).then(|| lack(&nodes));
            nodes.retain(|node| keep(node));
            reason
        };
        let is_asked = self.kinds.iter().any(|known| Some(known.id) == state.kind_id && known.request.able);
        let lasts = || units::show_seconds(kind.lasts.unwrap_or_default().as_secs_f64());
        let reason =
            narrow(&|_| true, &|_| "no node with slots is connected; start one with `sapwood node`".into())
                .or_else(|| {
                    let lack = |_: &[&NodeState]| {
                        format!("no connected node has the name, site or tag {}", kind.on.join(" or "))
                    };
                    narrow(&|node| node.member.answers_to(&kind.on), &lack)
                })
                .or_else(|| {
                    narrow(&|node| node.member.slots.fits(&kind.needs), &|nodes| lacking(&kind.needs, nodes))
                })
                .or_else(|| {
                    let lack = |_: &[&NodeState]| {
                        "every node that could run it is draining, paused or set aside".into()
                    };
                    narrow(&|node| node.member.accepts(kind), &lack)
                })
                .or_else(|| {
                    let lack = |_: &[&NodeState]| {
                        format!("no node has the {} left that --estimate asks for", lasts())
                    };
                    narrow(&|node| node.can_run(kind, self.now), &lack)
                })
                .or_else(|| {
                    let has_had_time =
                        self.unix_time(self.now) - job.record.submitted > 0.5 && state.kind_id.is_some();
                    kind.cwd
                        .as_ref()
                        .filter(|_| !is_asked && has_had_time)
                        .map(|cwd| format!("no node has the folder {cwd}"))
                })?;
        let prefix =
            if job.plan.is_workflow() { format!("{}: ", job.plan.steps[step].name) } else { String::new() };
        Some(Wait { reason: prefix + &reason, stuck: true, starts_in: None })
    }

    pub(super) fn set_aside_notes(&self, job: &Job) -> Vec<String> {
        let aside = job.health.convicted().map(|(node, failures)| {
            format!(
                "node {} is set aside: it failed {failures} tasks that pass elsewhere",
                self.node_name(node)
            )
        });
        aside.collect()
    }

    /// Full disks, which hold up every job.
    pub(super) fn troubles(&self) -> Vec<String> {
        let paused = self.connected().filter_map(|node| {
            Some(format!(
                "node {} is paused until there is room: {}",
                node.name,
                node.member.trouble.as_ref()?
            ))
        });
        let journal =
            self.journal_trouble.iter().map(|cause| format!("the root cannot save results: {cause}"));
        journal.chain(paused).collect()
    }
}

fn lacking(needs: &Slots, nodes: &[&NodeState]) -> String {
    let most = |name: &str| nodes.iter().map(|node| node.member.slots.get(name)).max().unwrap_or(0);
    match needs.iter().find(|&(name, need)| most(name) < need) {
        Some((name, _)) if most(name) == 0 => {
            format!("it needs {needs}, and no connected node has any {name}")
        }
        Some((name, _)) => {
            let mut largest = Slots::default();
            largest.set(name, most(name));
            format!("it needs {needs}, and the most on one connected node is {largest}")
        }
        None => format!("it needs {needs}, and no connected node has all of that"),
    }
}
