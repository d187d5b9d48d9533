//! Recording how attempts ended. The first success of a task is its result.

use super::blame::note_result;
use super::bundles;
use super::core::Core;
use super::memory::make_room;
use super::near::{early, remake, stock};
use super::tracking::{requeue, stop, untrack};
use crate::output::blocks;
use crate::output::stopped::{self, Facts};
use crate::policy::Notice;
use crate::record::{Record, State, TaskRecord};
use crate::state::{Attempt, Phase};
use sapwood_protocol::{
    AttemptId, Content, End, FileEntry, Finished, JobId, Outcome, TaskIndex, is_safe_path, units,
};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A task that fills the disk or the memory of this many nodes in turn is taken to be the cause.
const NODE_FAULTS_MAX: u32 = 20;
const SPENT_MAX: usize = 16;
const ERROR_MAX: usize = 2000;

pub fn finished(core: &mut Core, finished: Arc<Finished>) {
    let id = finished.id;
    let (Some(attempt), Some(job)) = (core.attempts.get(&id), core.jobs.get(&id.job)) else {
        return core.ledger.release(id);
    };
    if attempt.result.is_some() {
        return;
    }
    core.notices.push(Notice::Finished(finished.clone()));
    if job.is_wide(id.task) && job.phase(id.task) == Phase::Out {
        core.attempts.hold_result(finished);
    } else if !finished.outcome.followers.is_empty() {
        conclude_bundle(core, finished);
    } else if !early::hold(core, &finished) {
        conclude(core, &[finished], 1);
    }
}

fn conclude_bundle(core: &mut Core, finished: Arc<Finished>) {
    let (id, copies) = (finished.id, [finished]);
    let attempt = core.attempts.get(&id).cloned();
    let began = attempt.as_ref().and_then(|it| it.run).map_or(core.timing.unix_now(), |run| run.began);
    let records =
        bundles::answered(core, &copies[0], &TaskRecord { width: 1, ..merge(core, &copies, began).0 });
    let followers = core.jobs.get_mut(&id.job).map_or(0..0, |job| job.bundles.remove(id));
    conclude(core, &copies, 1);
    records.into_iter().for_each(|record| succeed(core, record, &copies[0], attempt.clone()));
    core.jobs.get_mut(&id.job).into_iter().for_each(|job| bundles::hand_back(job, followers.clone()));
}

/// Ends one attempt of a task with its result: for a wide task, the results of all its copies in order of rank.
pub fn conclude(core: &mut Core, copies: &[Arc<Finished>], width: u32) {
    let Some((id, node)) = copies.first().map(|first| (first.id, first.worker.node)) else { return };
    let (mut began, attempt) = (core.timing.unix_now(), core.attempts.get(&id).cloned());
    let class = core.attempts.get(&id).map(|attempt| attempt.class.clone());
    for copy in copies {
        core.ledger.release(copy.id);
        began =
            untrack(core, copy.id).and_then(|attempt| attempt.run).map_or(began, |run| run.began.min(began));
    }
    if let Some(job) = core.jobs.get_mut(&id.job) {
        let facts = Facts { attempts: &core.attempts, nodes: &core.nodes, now: core.timing.unix_now() };
        stopped::keep_logs(job, &mut core.ledger, &copies[0], began, facts);
    }
    let (mut record, end) = merge(core, copies, began);
    record.width = width;
    let hopeless = match (&end, class) {
        (&End::CrowdedOut { peak }, Some(class)) => make_room(core, id, &class, peak),
        _ => None,
    };
    let Some(job) = core.jobs.get_mut(&id.job).filter(|job| job.phase(id.task) == Phase::Out) else { return };
    let (Some(part), Some(settings)) = (job.tasks.part_of(id.task), job.settings_of(id.task)) else { return };
    let is_redone = job.tasks.is_redone(id.task);
    let end = match end {
        _ if early::is_outdated(part, id.task, copies[0].outcome.basis) => {
            record.outputs.clear();
            End::Stopped
        }
        End::Exited(0) => match part.fault_in(id.task, &left_by(&record)) {
            Some(fault) => End::Failed(fault),
            None if is_redone => return succeed_again(core, &copies[0], &record),
            None => return succeed(core, record, &copies[0], attempt),
        },
        end => end,
    };
    record.outputs.retain(|file| is_safe_path(&file.path));
    record.temporary.clear();
    (record.exit_code, record.error) = describe(&end, settings.timeout);
    let is_own_fault = !matches!(end, End::Stopped | End::NodeFault(_) | End::CrowdedOut { .. })
        && !job.health.is_set_aside(node);
    let (retries, delay) =
        (settings.retries, if is_own_fault { settings.retry_delay } else { Duration::ZERO });
    let has_rival = !job.attempts_of(id.task).is_empty();
    let tries = job.tries.entry(id.task).or_default();
    tries.spent.drain(..tries.spent.len().saturating_sub(SPENT_MAX));
    tries.spent.extend(copies.iter().map(|copy| copy.id));
    tries.failures += u32::from(is_own_fault);
    tries.node_faults += u32::from(matches!(end, End::NodeFault(_) | End::CrowdedOut { .. }));
    let is_last = hopeless.is_some() || tries.failures > retries || tries.node_faults >= NODE_FAULTS_MAX;
    if !has_rival && is_last {
        fail(core, id.job, TaskRecord { error: hopeless.or(record.error), ..record });
    } else {
        record.tries = tries.clone();
        if !is_redone {
            core.ledger.write(Record::Task(id.job, record));
        }
        requeue(core, id.job, id.task, delay);
    }
    if !is_redone && (is_own_fault || is_last) {
        note_result(core, id.job, id.task, (is_own_fault && copies.len() == 1).then_some(node), false);
    }
    if let Some(job) = core.jobs.get(&id.job) {
        blocks::let_go_of_failed(job, &mut core.ledger, &core.nodes, id.task, &copies[0].outcome);
    }
}

fn merge(core: &Core, copies: &[Arc<Finished>], began: f64) -> (TaskRecord, End) {
    let outcomes = || copies.iter().map(|copy| &copy.outcome);
    let logs =
        |log: fn(&Outcome) -> &Content| outcomes().map(log).filter(|it| it.size() > 0).cloned().collect();
    let elapsed = outcomes().map(|outcome| outcome.elapsed).max().unwrap_or_default();
    let mut names: Vec<Arc<str>> = copies.iter().map(|copy| core.nodes.name_of(copy.worker.node)).collect();
    names.dedup();
    let record = TaskRecord {
        task: copies[0].id.task,
        node: if names.len() == 1 { names.pop() } else { Some(names.join(",").into()) },
        exit_code: Some(0),
        started: Some(began),
        finished: Some(core.timing.unix_now().min(began + elapsed.as_secs_f64())),
        cpu: outcomes().fold(Duration::ZERO, |sum, outcome| sum.saturating_add(outcome.cpu)),
        peak_memory: outcomes().map(|outcome| outcome.peak_memory).max().unwrap_or(0),
        stdout: logs(|outcome| &outcome.stdout),
        stderr: logs(|outcome| &outcome.stderr),
        outputs: merge_outputs(copies),
        temporary: copies[0].outcome.temporary.clone(),
        ..TaskRecord::default()
    };
    // When one copy fails the others are stopped, and its end is the one that tells.
    let telling = |end: &&End| !matches!(end, End::Exited(0) | End::Stopped);
    let ends = || outcomes().map(|outcome| &outcome.end);
    let end = ends().find(telling).or_else(|| ends().find(|end| **end == End::Stopped));
    (record, end.cloned().unwrap_or_default())
}

/// All that the task's children may read.
fn left_by(record: &TaskRecord) -> Cow<'_, [FileEntry]> {
    match record.temporary.is_empty() {
        true => Cow::Borrowed(&record.outputs),
        false => Cow::Owned([&record.outputs[..], &record.temporary].concat()),
    }
}

/// It ran again only for its temporary outputs, and its first result stands.
fn succeed_again(core: &mut Core, first: &Finished, record: &TaskRecord) {
    let id = first.id;
    remake::renew(core, id.job, id.task, &record.temporary);
    stock::choose_for(core, first, id);
    stock::reader_ended(core, id.job, id.task);
}

fn succeed(core: &mut Core, mut record: TaskRecord, first: &Finished, attempt: Option<Attempt>) {
    let winner = AttemptId { task: record.task, ..first.id };
    early::decide(core, winner);
    let (id, task, node) = (first.id.job, record.task, core.nodes.get(&first.worker.node));
    let Some(job) = core.jobs.get_mut(&id) else { return };
    if let Some(step) = job.tasks.step_mut(task) {
        let name = node.filter(|_| step.settings().wide.is_none()).map(|node| &*node.name);
        core.estimator.record(&mut step.time, name, first.outcome.elapsed);
        core.estimator.record_outputs(&mut step.time, &record);
    }
    if let Some((part, attempt)) = job.tasks.part_of(task).zip(attempt) {
        core.meter.note_success(core.timing.now, part, &attempt, first, node);
    }
    job.note_task_time(first.outcome.elapsed.as_secs_f64());
    blocks::let_go(job, &mut core.ledger, task, &first.outcome);
    job.tasks.succeed(task, &left_by(&record));
    job.shed(task);
    job.record.has_unfetched_outputs |= !record.outputs.is_empty();
    let rivals = job.attempts_of(task).iter().filter(|id| core.attempts.has_started(id)).count() as u32;
    record.state = State::Done;
    record.tries.started = job.tries.remove(&task).map_or(1, |tries| tries.started.max(1)) + rivals;
    record_end(core, id, record);
    early::confirm(core, id, task);
    stock::choose_for(core, first, winner);
    note_result(core, id, task, Some(first.worker.node), true);
    metrics::counter!("sapwood_tasks_done_total").increment(1);
}

fn fail(core: &mut Core, id: JobId, record: TaskRecord) {
    let Some(job) = core.jobs.get_mut(&id) else { return };
    if job.tasks.is_redone(record.task) {
        return remake::give_up(core, id, record.task, &record.error.unwrap_or_default());
    }
    job.tasks.fail(record.task);
    let tries = job.tries.get(&record.task).cloned().unwrap_or_default();
    record_end(core, id, TaskRecord { state: State::Failed, tries, ..record });
    metrics::counter!("sapwood_tasks_failed_total").increment(1);
}

fn record_end(core: &mut Core, id: JobId, record: TaskRecord) {
    let Some(job) = core.jobs.get(&id) else { return };
    // Whoever feeds an open job may be waiting for this result before it adds more.
    if job.record.open && job.tasks.lots().iter().all(|lot| lot.ready == 0) {
        core.ledger.hurry();
    }
    let rivals = job.attempts_of(record.task).to_vec();
    stock::reader_ended(core, id, record.task);
    core.ledger.write(Record::Task(id, record));
    core.ledger.job_changed(id);
    rivals.into_iter().for_each(|rival| stop(core, rival));
}

/// Fails a task for a cause that no retry will cure.
pub fn fail_unrun(core: &mut Core, id: JobId, task: TaskIndex, error: String) {
    if let Some(job) = core.jobs.get(&id).filter(|job| !job.phase(task).is_final()) {
        let is_redone = job.tasks.is_redone(task);
        let finished = Some(core.timing.unix_now());
        fail(core, id, TaskRecord { task, error: Some(error), finished, ..TaskRecord::default() });
        if !is_redone {
            note_result(core, id, task, None, false);
        }
    }
}

/// Where copies of a wide task leave one path with different content, the lowest rank's counts.
fn merge_outputs(copies: &[Arc<Finished>]) -> Vec<FileEntry> {
    if let [only] = copies {
        return only.outcome.outputs.clone();
    }
    let files = copies.iter().rev().flat_map(|copy| &copy.outcome.outputs);
    files.map(|file| (&file.path, file)).collect::<BTreeMap<_, _>>().into_values().cloned().collect()
}

/// The exit code as a shell would give it, and the cause in words.
fn describe(end: &End, timeout: Option<Duration>) -> (Option<i32>, Option<String>) {
    let (code, error) = match end {
        End::Exited(code) => (Some(*code), format!("exit code {code}")),
        End::Signalled(signal) => {
            (Some(signal.saturating_add(128)), format!("killed by signal {signal}{}", signal_name(*signal)))
        }
        End::TimedOut => (
            None,
            format!("timed out after {}", units::show_seconds(timeout.unwrap_or_default().as_secs_f64())),
        ),
        End::OverMemory { peak, limit } => {
            let [peak, limit] = [*peak, *limit].map(units::show_size);
            (None, format!("killed for memory: it took {peak}, and --max-memory is {limit}"))
        }
        End::CrowdedOut { peak } => {
            (None, format!("stopped for memory at {}, as its node ran short", units::show_size(*peak)))
        }
        End::Stopped => (None, "stopped, to run again".to_owned()),
        End::Failed(cause) | End::NodeFault(cause) => (None, cause.chars().take(ERROR_MAX).collect()),
    };
    (code, Some(error))
}

/// In brackets. Those whose numbers differ between systems have Linux's names.
fn signal_name(signal: i32) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP \
        TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name =
        usize::try_from(signal).ok().and_then(|signal| NAMES.split_whitespace().nth(signal.checked_sub(1)?));
    name.map_or(String::new(), |name| format!(" (SIG{name})"))
}
