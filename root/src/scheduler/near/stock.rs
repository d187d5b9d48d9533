//! Following the files that nodes keep: reported, lost, turning up again, and let go.

use super::reads::blob_of;
use super::{early, remake};
use crate::scheduler::core::Core;
use crate::scheduler::tracking::recall;
use sapwood_protocol::{AttemptId, Down, Finished, JobId, KeepDown, KeepUp, Kept, TaskIndex};
use std::sync::Arc;

pub fn hear(core: &mut Core, news: KeepUp) {
    match news {
        KeepUp::Kept(kept) => reported(core, kept),
        KeepUp::Gone(id) => lost(core, id),
        KeepUp::Whole(_) => {}
    }
}

fn reported(core: &mut Core, kept: Arc<Kept>) {
    let (id, key) = (kept.id, (kept.id.job, kept.id.task));
    let job = core.jobs.get(&id.job).filter(|job| id.epoch >= job.record.epoch && !job.is_over());
    let Some((job, part)) = job.and_then(|job| Some((job, job.tasks.part_of(id.task)?))) else {
        return let_go(core, id);
    };
    let is_sound = part.fault_in(id.task, &[&kept.outputs[..], &kept.temporary].concat()).is_none()
        && !early::is_outdated(part, id.task, kept.basis);
    let chosen = core.near.makers.get(key).and_then(|maker| core.near.stocks.get(maker.by));
    let is_chosen = chosen.is_some_and(|stock| stock.kept.id == id);
    let is_pending = core.attempts.contains(&id) && !job.phase(id.task).is_final();
    let is_spare = job.tasks.has_succeeded(id.task)
        && !kept.temporary.is_empty()
        && chosen.is_none_or(|stock| stock.lost_until.is_some());
    if !is_sound || !(is_chosen || is_pending || is_spare) {
        return let_go(core, id);
    }
    kept.blobs().for_each(|blob| drop(core.unreadable.remove(&blob)));
    core.near.stocks.insert(kept.clone());
    if is_chosen {
        core.near.makers.set_node(key, kept.keeper);
        remake::wake(core, id.job, id.task);
    } else if is_pending {
        early::release(core, id, kept.keeper, &kept.outputs, &kept.temporary);
    } else {
        remake::renew(core, id.job, id.task, &kept.temporary);
        choose(core, id);
    }
}

/// Makes what `by` has left the files of its task, which has succeeded with the result `first`.
pub fn choose_for(core: &mut Core, first: &Finished, by: AttemptId) {
    await_keeper(core, first);
    choose(core, by);
}

/// The result of a node that moves can overtake the word of a relay that has taken over its temporary files.
fn await_keeper(core: &mut Core, Finished { id, worker, outcome }: &Finished) {
    if core.near.stocks.get(*id).is_none() && outcome.temporary.iter().any(|file| blob_of(file).is_some()) {
        let kept =
            Kept { id: *id, keeper: worker.node, temporary: outcome.temporary.clone(), ..Kept::default() };
        core.near.stocks.insert(Arc::new(kept));
        core.near.stocks.lose(*id, core.now() + core.timing.grace());
    }
}

/// Makes what the attempt has left, if a node keeps it, the files of its task, which has succeeded.
fn choose(core: &mut Core, by: AttemptId) {
    let Some(kept) = core.near.stocks.get(by).map(|stock| stock.kept.clone()) else { return };
    if let Some(other) = core.near.makers.get((by.job, by.task)).map(|maker| maker.by).filter(|&it| it != by)
    {
        let_go(core, other);
    }
    if let Some(part) = core.jobs.get(&by.job).and_then(|job| job.tasks.part_of(by.task)) {
        core.near.makers.insert(early::maker(part, by, kept.keeper));
    }
    if kept.temporary.is_empty() {
        let_go(core, by);
    }
    tidy(core, by.job, by.task);
}

/// Its node may come back by another way, so its readers wait for a while.
fn lost(core: &mut Core, id: AttemptId) {
    let is_chosen = core.near.makers.get((id.job, id.task)).is_some_and(|maker| maker.by == id);
    if !is_chosen {
        core.near.stocks.remove(id);
    } else if core.near.stocks.get(id).is_some() {
        core.near.stocks.lose(id, core.now() + core.timing.grace());
        recall_readers(core, id);
    }
}

fn recall_readers(core: &mut Core, id: AttemptId) {
    if let Some(job) = core.jobs.get(&id.job) {
        let children = job.tasks.part_of(id.task).into_iter().flat_map(|part| part.children(id.task));
        let attempts: Vec<AttemptId> = children.flat_map(|child| job.attempts_of(child)).copied().collect();
        attempts.into_iter().for_each(|attempt| recall(core, attempt));
    }
}

pub fn give_up_overdue(core: &mut Core) {
    while let Some(id) = core.near.stocks.overdue(core.now()) {
        core.near.stocks.remove(id);
        if core.near.makers.get((id.job, id.task)).is_some_and(|maker| maker.by == id) {
            // Those sent meanwhile counted on the root's copies, and a loss of these went unheeded.
            recall_readers(core, id);
            early::revoke(core, id.job, id.task);
            core.near.makers.remove((id.job, id.task));
            remake::wake(core, id.job, id.task);
        }
    }
}

pub fn let_go(core: &mut Core, id: AttemptId) {
    core.near.stocks.remove(id);
    core.downs.push(Down::Keep(KeepDown::Drop(id)));
}

/// A task has ended, so its parents' files may have had their last reader.
pub fn reader_ended(core: &mut Core, id: JobId, task: TaskIndex) {
    let part =
        core.jobs.get(&id).filter(|_| !core.near.makers.is_empty()).and_then(|it| it.tasks.part_of(task));
    let parents = part.map_or(Vec::new(), |part| part.parents(task).collect());
    parents.into_iter().for_each(|parent| tidy(core, id, parent));
}

/// Lets go of the task's files if they have no reader left.
pub fn tidy(core: &mut Core, id: JobId, task: TaskIndex) {
    let Some((job, readers)) = core.jobs.get(&id).zip(core.near.makers.readers_mut((id, task))) else {
        return;
    };
    while readers.pop_if(|reader| job.phase(*reader).is_final()).is_some() {}
    if let Some(part) = job.tasks.part_of(task).filter(|_| readers.is_empty()) {
        if part.plan().is_awaited(task - part.tasks().start) {
            return;
        }
        // Some may have been added, retried or begun again since.
        readers.extend(part.children(task).filter(|&child| !job.phase(child).is_final()));
    }
    if readers.is_empty()
        && let Some(maker) = core.near.makers.remove((id, task))
        && core.near.stocks.get(maker.by).is_some()
    {
        let_go(core, maker.by);
    }
}
