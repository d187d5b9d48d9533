//! One job, and the moves of its tasks from phase to phase.

use super::health::Health;
use super::order::{InOrder, Order};
use super::policy::Notice;
use super::share::Usage;
use crate::record::{JobRecord, Tries};
use rustc_hash::FxHashMap;
use sapwood_plan::{Plan, Sources};
use sapwood_protocol::{AttemptId, Blob, FileEntry, Kind, KindId, TaskIndex};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It waits for other tasks, or for its inputs to be hashed.
    Blocked,
    Ready,
    /// It waits for the time of its next try.
    Delayed,
    /// It has an attempt somewhere in the tree.
    Out,
    Done,
    Failed,
    Cancelled,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Phase::Done | Phase::Failed | Phase::Cancelled)
    }
}

#[derive(Clone, Debug, Default)]
pub struct StepState {
    pub kind: Arc<Kind>,
    /// Absent while too many kinds are in play.
    pub kind_id: Option<KindId>,
    /// Whether a policy places its tasks.
    pub claimed: bool,
    pub ready: u32,
    pub unfinished: u32,
    pub successes: u32,
    /// The time that they took together.
    pub success_time: Duration,
    /// How long one task has taken in earlier jobs. The mapping policy sets it when the job is added.
    pub learned: Option<Duration>,
}

impl StepState {
    pub fn mean_time(&self) -> Option<Duration> {
        self.success_time.checked_div(self.successes)
    }
}

pub struct Job {
    pub record: JobRecord,
    pub plan: Arc<Plan>,
    pub steps: Vec<StepState>,
    /// The most attempts that it may have pulled at once.
    pub quota: Option<u32>,
    /// Orders it among jobs of its priority, ahead of their shares.
    pub boost: i32,
    /// Hand its tasks only to slots that are idle.
    pub on_demand: bool,
    /// Its attempts that have not ended, and those of them that have started.
    pub attempts: u32,
    pub running: u32,
    /// Whether nodes may hold attempts of it that this run of the root has not heard of.
    pub(super) restored: bool,
    pub(super) has_ended: bool,
    /// It has yet to take its share of the buffers.
    pub(super) is_newcomer: bool,
    pub(super) phases: Vec<Phase>,
    /// For each task of a workflow, how many of its parents are not done.
    pub(super) unmet: Vec<u32>,
    /// The client's files so far. For `run` they are hashed while the job goes on.
    pub(super) files: Vec<Blob>,
    pub(super) bad_files: FxHashMap<u32, String>,
    /// Tasks below this have all their files.
    pub(super) prepared: TaskIndex,
    pub(super) outputs: FxHashMap<TaskIndex, Vec<FileEntry>>,
    pub(super) tries: FxHashMap<TaskIndex, Tries>,
    pub(super) live: FxHashMap<TaskIndex, Vec<AttemptId>>,
    pub(super) order: Box<dyn Order>,
    /// The ready tasks of its pulled steps, by kind.
    pub(super) ready_by_kind: FxHashMap<KindId, u32>,
    pub(super) usage: Usage,
    pub(super) health: Health,
    /// Of the client's files, for each task.
    pub(super) mean_input_bytes: f64,
}

impl Sources for Job {
    fn file(&self, index: u32) -> Option<Blob> {
        self.files.get(index as usize).copied()
    }

    fn outputs(&self, task: TaskIndex) -> Option<&[FileEntry]> {
        (self.phase(task) == Phase::Done).then(|| self.outputs.get(&task).map_or(&[][..], Vec::as_slice))
    }
}

impl Job {
    pub(super) fn new(record: JobRecord, plan: Arc<Plan>, files: Vec<Blob>) -> Job {
        let step = |step: &sapwood_plan::Step| {
            let settings = step.settings.clone();
            let (needs, on, cwd, lasts) = (settings.needs, settings.on, settings.cwd, settings.estimate);
            let kind = Arc::new(Kind { needs, on, cwd, lasts, ..Kind::default() });
            StepState { kind, unfinished: step.count, ..StepState::default() }
        };
        let with_parents = if plan.is_workflow() { plan.len() } else { 0 };
        let input_bytes: f64 = (0..plan.file_count()).map(|file| plan.file_size(file) as f64).sum();
        Job {
            record: JobRecord { counts: Default::default(), ..record },
            steps: plan.steps.iter().map(step).collect(),
            quota: None,
            boost: 0,
            on_demand: false,
            attempts: 0,
            running: 0,
            restored: false,
            has_ended: false,
            is_newcomer: true,
            phases: vec![Phase::Blocked; plan.len() as usize],
            unmet: (0..with_parents).map(|task| plan.parents(task).len() as u32).collect(),
            files,
            bad_files: FxHashMap::default(),
            prepared: 0,
            outputs: FxHashMap::default(),
            tries: FxHashMap::default(),
            live: FxHashMap::default(),
            order: Box::new(InOrder::new(&plan)),
            ready_by_kind: FxHashMap::default(),
            usage: Usage::default(),
            health: Health::default(),
            mean_input_bytes: input_bytes / f64::from(plan.len().max(1)),
            plan,
        }
    }

    /// `Cancelled` for a number that the job does not have.
    pub fn phase(&self, task: TaskIndex) -> Phase {
        self.phases.get(task as usize).copied().unwrap_or(Phase::Cancelled)
    }

    pub fn attempts_of(&self, task: TaskIndex) -> &[AttemptId] {
        self.live.get(&task).map_or(&[], Vec::as_slice)
    }

    pub fn step_state(&self, task: TaskIndex) -> &StepState {
        &self.steps[self.plan.step_of(task)]
    }

    pub fn settings_of(&self, task: TaskIndex) -> &sapwood_plan::StepSettings {
        &self.plan.steps[self.plan.step_of(task)].settings
    }

    /// For a policy to reach the order that it has set.
    pub fn order_mut(&mut self) -> &mut dyn Order {
        self.order.as_mut()
    }

    /// Whether a second live attempt of the step's tasks would do harm.
    pub(super) fn is_exclusive(&self, step: usize) -> bool {
        self.steps[step].kind.cwd.is_some()
    }

    /// The one place where a task changes phase, so that counts and queues follow.
    pub(super) fn enter(&mut self, task: TaskIndex, phase: Phase, notices: &mut Vec<Notice>) {
        let before = std::mem::replace(&mut self.phases[task as usize], phase);
        if before == phase {
            return;
        }
        let step = self.plan.step_of(task);
        let (state, counts) = (&mut self.steps[step], &mut self.record.counts);
        for (phase, change) in [(before, -1), (phase, 1)] {
            if let (Phase::Ready, Some(kind), false) = (phase, state.kind_id, state.claimed) {
                let ready = self.ready_by_kind.entry(kind).or_default();
                *ready = ready.saturating_add_signed(change);
            }
            let count = match phase {
                Phase::Ready => &mut state.ready,
                Phase::Done => &mut counts.done,
                Phase::Failed => &mut counts.failed,
                Phase::Cancelled => &mut counts.cancelled,
                Phase::Blocked | Phase::Delayed | Phase::Out => continue,
            };
            *count = count.saturating_add_signed(change);
        }
        state.unfinished = state.unfinished + u32::from(before.is_final()) - u32::from(phase.is_final());
        match (state.claimed, before, phase) {
            (true, _, Phase::Ready) => notices.push(Notice::Ready(self.record.id, task)),
            (false, _, Phase::Ready) => self.order.ready(step, task),
            (false, Phase::Ready, _) => self.order.taken(step, task),
            _ => {}
        }
        if phase.is_final() {
            self.order.ended(task);
        }
    }

    fn unblock(&mut self, task: TaskIndex, notices: &mut Vec<Notice>) {
        let is_met = self.unmet.get(task as usize).is_none_or(|&unmet| unmet == 0);
        if self.phase(task) == Phase::Blocked && task < self.prepared && is_met {
            let phase = if self.live.contains_key(&task) { Phase::Out } else { Phase::Ready };
            self.enter(task, phase, notices);
        }
    }

    /// Lets through the tasks whose files have all been hashed.
    pub(super) fn advance_prepared(&mut self, notices: &mut Vec<Notice>) {
        let known = self.files.len() as u32;
        let is_known =
            |plan: &Plan, task| known >= plan.file_count() || plan.files_of(task).last() < Some(&known);
        while self.prepared < self.plan.len() && is_known(&self.plan, self.prepared) {
            self.prepared += 1;
            self.unblock(self.prepared - 1, notices);
        }
    }

    pub(super) fn succeed(&mut self, task: TaskIndex, outputs: &[FileEntry], notices: &mut Vec<Notice>) {
        if self.phase(task) == Phase::Done {
            return;
        }
        self.enter(task, Phase::Done, notices);
        let plan = self.plan.clone();
        if !plan.children(task).is_empty() && !outputs.is_empty() {
            self.outputs.insert(task, outputs.to_vec());
        }
        for &child in plan.children(task) {
            self.unmet[child as usize] = self.unmet[child as usize].saturating_sub(1);
            self.unblock(child, notices);
        }
    }

    /// Also cancels whatever depends on it.
    pub(super) fn fail(&mut self, task: TaskIndex, notices: &mut Vec<Notice>) {
        self.enter(task, Phase::Failed, notices);
        let plan = self.plan.clone();
        let mut doomed = plan.children(task).to_vec();
        while let Some(task) = doomed.pop() {
            if !self.phase(task).is_final() {
                self.enter(task, Phase::Cancelled, notices);
                doomed.extend(plan.children(task));
            }
        }
    }

    /// Brings a failed or cancelled task back, with whatever was cancelled only for its sake.
    pub(super) fn revive(&mut self, task: TaskIndex, notices: &mut Vec<Notice>) {
        let plan = self.plan.clone();
        let is_dead = |job: &Job, task| matches!(job.phase(task), Phase::Failed | Phase::Cancelled);
        let mut next = vec![task];
        while let Some(task) = next.pop() {
            if is_dead(self, task) && !plan.parents(task).iter().any(|&parent| is_dead(self, parent)) {
                self.enter(task, Phase::Blocked, notices);
                self.unblock(task, notices);
                next.extend(
                    plan.children(task).iter().filter(|&&child| self.phase(child) == Phase::Cancelled),
                );
            }
        }
    }
}
