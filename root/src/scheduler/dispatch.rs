//! Handing tasks to the tree: pulled by requests, or placed by a policy.

use super::Core;
use super::job::{Job, Phase};
use super::order::{Order, Pick};
use super::tracking::Attempt;
use rustc_hash::FxHashSet;
use sapwood_protocol::codec::FRAME_MAX;
use sapwood_protocol::node::KINDS_MAX;
use sapwood_protocol::{
    AttemptId, Blob, Down, HoldId, JobId, Kind, KindId, NodeId, Priority, Rank, Request, Supply, Task,
    TaskIndex, TaskSpec, codec, units,
};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Supply counts as plenty again only this far above what idle slots take, so that it does not flap.
const PLENTY_MARGIN: i64 = 16;
/// A task with fewer files and words than this surely fits in a frame, or is too long to execute anyway.
const SMALL_TASK: usize = 256;

pub struct KindState {
    pub id: KindId,
    kind: Arc<Kind>,
    pub request: Request,
    sent: u64,
    supply: Supply,
    /// The jobs with pulled steps of this kind.
    pub jobs: Vec<JobId>,
}

impl KindState {
    fn idle(&self) -> i64 {
        self.request.idle.saturating_sub_unsigned(self.sent)
    }
}

impl Core {
    pub(super) fn requested(&mut self, request: Request) {
        if let Some(state) = self.kinds.iter_mut().find(|state| state.id == request.kind) {
            state.request = request;
        }
    }

    /// Announces the kinds that jobs have tasks of, and retires the others.
    pub(super) fn update_kinds(&mut self) {
        if !std::mem::take(&mut self.kinds_changed) {
            return;
        }
        let mut users: BTreeMap<Arc<Kind>, Vec<(JobId, usize)>> = BTreeMap::new();
        for (&id, job) in &mut self.jobs {
            job.ready_by_kind.clear();
            for (at, step) in job.steps.iter_mut().enumerate() {
                step.kind_id = None;
                users.entry(step.kind.clone()).or_default().push((id, at));
            }
        }
        users.retain(|_, steps| steps.iter().any(|&(id, at)| self.jobs[&id].steps[at].unfinished > 0));
        self.has_too_many_kinds = users.len() > KINDS_MAX;
        if self.has_too_many_kinds {
            // Kinds then take turns: only those with tasks at hand are in play, and each tick looks again.
            let step_of = |id: &AttemptId| Some((id.job, self.jobs.get(&id.job)?.plan.step_of(id.task)));
            let out: FxHashSet<(JobId, usize)> = self.attempts.keys().filter_map(step_of).collect();
            let is_at_hand =
                |&(id, at): &(JobId, usize)| self.jobs[&id].steps[at].ready > 0 || out.contains(&(id, at));
            users.retain(|_, steps| steps.iter().any(is_at_hand));
        }
        let retired = self.kinds.extract_if(.., |state| !users.contains_key(&state.kind));
        self.downs.extend(retired.map(|state| Down::Retire(state.id)));
        for (kind, steps) in users {
            let at = self.kinds.iter().position(|state| state.kind == kind).unwrap_or(self.kinds.len());
            if at == KINDS_MAX {
                continue;
            }
            if at == self.kinds.len() {
                self.serial += 1;
                let (id, supply) = (KindId(u64::from(self.epoch) << 40 | self.serial), Supply::Scarce);
                self.downs.push(Down::Kind { id, round: 0, kind: kind.clone(), supply });
                self.kinds.push(KindState {
                    id,
                    kind,
                    request: Request::default(),
                    sent: 0,
                    supply,
                    jobs: Vec::new(),
                });
            }
            let state = &mut self.kinds[at];
            state.jobs.clear();
            for (id, step) in steps {
                let Some(job) = self.jobs.get_mut(&id) else { continue };
                let step = &mut job.steps[step];
                step.kind_id = Some(state.id);
                if !step.claimed {
                    *job.ready_by_kind.entry(state.id).or_default() += step.ready;
                    state.jobs.extend((state.jobs.last() != Some(&id)).then_some(id));
                }
            }
        }
    }

    pub(super) fn dispatch(&mut self) {
        self.displace_for_newcomers();
        for at in 0..self.kinds.len() {
            loop {
                self.update_supply(at);
                let state = &self.kinds[at];
                let is_asked = state.request.able && state.request.total > state.sent;
                if !is_asked || state.supply == Supply::OnDemand && state.idle() <= 0 {
                    break;
                }
                let Some((job, pick)) = self.choose(at) else { break };
                if self.hand_out(job, pick.task, pick.urgency, None, None).is_some() {
                    self.kinds[at].sent += 1;
                }
            }
        }
    }

    fn update_supply(&mut self, at: usize) {
        let state = &self.kinds[at];
        let (mut ready, mut is_on_demand) = (0, false);
        for job in state.jobs.iter().filter_map(|id| self.jobs.get(id)) {
            let room = job.quota.map_or(u32::MAX, |quota| quota.saturating_sub(job.attempts));
            ready += i64::from(job.ready_by_kind.get(&state.id).map_or(0, |&ready| ready.min(room)));
            is_on_demand |= job.on_demand;
        }
        let idle = state.idle().max(0);
        let threshold = if state.supply == Supply::Plenty { idle } else { idle + PLENTY_MARGIN };
        let supply = match (is_on_demand, ready > threshold) {
            (true, _) => Supply::OnDemand,
            (false, true) => Supply::Plenty,
            (false, false) => Supply::Scarce,
        };
        if supply != state.supply {
            self.downs.push(Down::Supply(state.id, supply));
            self.kinds[at].supply = supply;
        }
    }

    /// The job's next task of this kind, if it may have one.
    pub(super) fn pick(&self, job: &Job, kind: KindId) -> Option<Pick> {
        let has_ready = job.ready_by_kind.get(&kind).is_some_and(|&ready| ready > 0);
        if !has_ready || job.quota.is_some_and(|quota| job.attempts >= quota) {
            return None;
        }
        job.order
            .next(&|step| job.steps[step].kind_id == Some(kind) && self.may_hand_out(job.record.id, step))
    }

    /// By priority, then the job that has had the least; workflows then settle their turn among themselves.
    fn choose(&self, at: usize) -> Option<(JobId, Pick)> {
        let state = &self.kinds[at];
        let offers = || {
            let jobs = state.jobs.iter().filter_map(|id| self.jobs.get(id));
            jobs.filter_map(|job| Some((job, self.pick(job, state.id)?)))
        };
        let (job, pick) = offers().min_by_key(|(job, _)| (Reverse(job.standing()), job.turn(self.now)))?;
        let rivals =
            offers().filter(|(other, pick)| other.standing() == job.standing() && pick.rank.is_some());
        let by_rank =
            |a: &(&Job, Pick), b: &(&Job, Pick)| a.1.rank.unwrap_or(0.0).total_cmp(&b.1.rank.unwrap_or(0.0));
        let (job, pick) = pick.rank.and_then(|_| rivals.min_by(by_rank)).unwrap_or((job, pick));
        Some((job.record.id, pick))
    }

    /// Sends a task that is ready, or one more copy of one that is out, to a node. `None` if it cannot go yet, or
    /// has failed for want of an input. A node that cannot run it hands it back.
    pub fn place(
        &mut self,
        job: JobId,
        task: TaskIndex,
        node: NodeId,
        gang: Option<(HoldId, Rank)>,
    ) -> Option<AttemptId> {
        let state = self.jobs.get(&job)?;
        let is_open = matches!(state.phase(task), Phase::Ready | Phase::Out);
        if !is_open || !self.may_hand_out(job, state.plan.step_of(task)) {
            return None;
        }
        self.hand_out(job, task, state.settings_of(task).priority, Some(node), gang)
    }

    fn hand_out(
        &mut self,
        id: JobId,
        task: TaskIndex,
        urgency: i32,
        route: Option<NodeId>,
        gang: Option<(HoldId, Rank)>,
    ) -> Option<AttemptId> {
        let job = self.jobs.get(&id)?;
        let step = job.step_state(task);
        let (kind_id, kind) = (step.kind_id?, step.kind.clone());
        let spec = match self.spec(job, task) {
            Ok(spec) => Arc::new(spec),
            Err(error) => {
                self.fail_unrun(id, task, error);
                return None;
            }
        };
        self.serial += 1;
        let attempt = AttemptId { job: id, task, epoch: self.epoch, serial: self.serial };
        let level =
            (i64::from(job.plan.settings.priority) << 32) + i64::from(job.boost.saturating_add(urgency));
        let handed = Task {
            needs: None,
            id: attempt,
            attempt: job.tries.get(&task).map_or(0, |tries| tries.started) + 1,
            kind: kind_id,
            priority: Priority { level, turn: job.turn(self.now) },
            estimate: job.settings_of(task).estimate.or(step.mean_time()),
            route,
            spec,
            gang,
        };
        let rank = handed.gang.as_ref().map(|(_, rank)| rank.rank);
        self.track(attempt, Attempt { route, rank, ..Attempt::new(kind) });
        self.downs.push(Down::Task { task: Arc::new(handed), held: Duration::ZERO });
        Some(attempt)
    }

    fn spec(&self, job: &Job, task: TaskIndex) -> Result<TaskSpec, String> {
        if !job.bad_files.is_empty()
            && let Some(cause) = job.plan.files_of(task).iter().find_map(|file| job.bad_files.get(file))
        {
            return Err(cause.clone());
        }
        let spec = job.plan.spec(task, job)?;
        for input in &spec.inputs {
            if let Some(cause) =
                input.content.as_ref().and_then(|content| self.unreadable.get(&content.blob()?))
            {
                return Err(format!("its input {} cannot be read: {cause}", input.path));
            }
        }
        let words = spec.argv.iter().chain(spec.env.iter().map(|(_, value)| value));
        let is_small = spec.inputs.len() + spec.outputs.len() + words.map(String::len).sum::<usize>() / 1024
            < SMALL_TASK;
        if !is_small && codec::encode(&spec).len() > FRAME_MAX / 2 {
            let limit = units::show_size(FRAME_MAX as u64 / 2);
            return Err(format!("its command and list of files are over the limit of {limit}"));
        }
        Ok(spec)
    }

    /// The root cannot read this blob. Tasks that wait for it come back, and fail by its name.
    pub fn input_lost(&mut self, blob: Blob, cause: &str) {
        let is_input = |job: &Job| {
            let made = job.outputs.values().flatten().filter_map(|file| file.content.as_ref()?.blob());
            job.files.iter().copied().chain(made).any(|input| input == blob)
        };
        if !self.unreadable.contains_key(&blob) && self.jobs.values().any(is_input) {
            self.unreadable.insert(blob, cause.to_owned());
        }
        if self.unreadable.contains_key(&blob) {
            self.recall_where(|core, id| {
                core.jobs.get(&id.job).is_some_and(|job| core.spec(job, id.task).is_err())
            });
        }
    }

    /// A client has written these blobs anew.
    pub fn inputs_restored(&mut self, blobs: &[Blob]) {
        blobs.iter().for_each(|blob| drop(self.unreadable.remove(blob)));
    }

    /// Sets the time that a node must have left for each step. Steps that differ in nothing else then share a kind.
    pub fn set_lasts(&mut self, id: JobId, lasts: &[Option<Duration>]) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        for (step, &lasts) in
            job.steps.iter_mut().zip(lasts).filter(|(step, lasts)| step.kind.lasts != **lasts)
        {
            step.kind = Arc::new(Kind { lasts, ..Kind::clone(&step.kind) });
            self.kinds_changed = true;
        }
        self.update_kinds();
    }

    /// Replaces the order of a job's pulled tasks, telling the new one where each stands.
    pub fn set_order(&mut self, id: JobId, mut order: Box<dyn Order>) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        for (step, planned) in job.plan.steps.iter().enumerate().filter(|&(step, _)| !job.steps[step].claimed)
        {
            for task in planned.tasks().filter(|&task| matches!(job.phase(task), Phase::Ready | Phase::Out)) {
                order.ready(step, task);
                if job.phase(task) == Phase::Out {
                    order.taken(step, task);
                }
                if job
                    .attempts_of(task)
                    .iter()
                    .any(|id| self.attempts.get(id).is_some_and(|it| it.run.is_some()))
                {
                    order.started(task);
                }
            }
        }
        job.order = order;
    }
}
