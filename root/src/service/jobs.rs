//! Taking jobs in, and running their failures again.

use super::Service;
use super::description::{load_job, read_description};
use super::refusal::{Answered, invalid, journal_failed, no_job, unable};
use crate::api::{JobView, Reply};
use crate::record::JobRecord;
use crate::scheduler::NewJob;
use sapwood_plan::Plan;
use sapwood_protocol::{Blob, JobId};
use std::sync::{Arc, PoisonError};

impl Service {
    pub(super) async fn record(&self, job: JobId) -> Answered<JobRecord> {
        self.with(move |actor| actor.scheduler.core.record(job).cloned()).await?.ok_or_else(|| no_job(job))
    }

    pub(super) async fn status(&self, job: JobId) -> Answered<JobView> {
        self.with(move |actor| actor.scheduler.status(job)).await?.ok_or_else(|| no_job(job))
    }

    pub(super) async fn plan(self: &Arc<Self>, job: JobId) -> Answered<Arc<Plan>> {
        let loaded = self.with(move |actor| {
            let active = actor.scheduler.core.jobs.get(&job).map(|job| &job.plan);
            active.or(actor.plans.get(&job)).cloned()
        });
        if let Some(plan) = loaded.await? {
            return Ok(plan);
        }
        let blob = self.record(job).await?.submission.ok_or_else(|| no_job(job))?;
        self.blocking(move |service| {
            let mut last = service.last_plan.lock().unwrap_or_else(PoisonError::into_inner);
            match last.take().filter(|(id, _)| *id == job) {
                Some(cached) => Ok(last.insert(cached).1.clone()),
                None => Ok(last
                    .insert((
                        job,
                        read_description(&service.store, blob)
                            .map_err(|cause| unable(cause.code(), cause))?
                            .0,
                    ))
                    .1
                    .clone()),
            }
        })
        .await
    }

    pub(super) async fn submit(self: &Arc<Self>, blob: Blob, token: u64) -> Answered {
        if !self.store.is_whole(blob) {
            return Ok(Reply::Missing);
        }
        let (plan, files) = self
            .blocking(move |service| {
                read_description(&service.store, blob).map_err(|cause| invalid(cause.code(), cause))
            })
            .await?;
        self.change(move |actor| {
            if let Some(job) = actor.scheduler.core.job_with_token(token) {
                return Ok(Reply::Job(job));
            }
            // Checked here, where no blob can be removed before the job refers to it.
            if !files.iter().chain([&blob]).all(|&file| actor.hub.store.is_whole(file)) {
                return Ok(Reply::Missing);
            }
            let record = actor
                .scheduler
                .accept(&plan, Some(blob), token)
                .map_err(|cause| invalid("job_refused", cause))?;
            let job = record.id;
            actor.inputs_added();
            actor.scheduler.core.inputs_restored(&files);
            actor.scheduler.add_job(NewJob { record, plan, files, done: Vec::new(), results: Vec::new() });
            Ok(Reply::Job(job))
        })
        .await
    }

    pub(super) async fn retry(self: &Arc<Self>, job: JobId) -> Answered {
        loop {
            // An ended job is read back from the journal, so that must be up to date.
            let look = move |actor: &mut crate::actor::Actor| {
                let core = &actor.scheduler.core;
                Ok((core.record(job).cloned().ok_or_else(|| no_job(job))?, core.jobs.contains_key(&job)))
            };
            let (record, is_active) = self.change(look).await?;
            let (mut stored, mut spoilt) = (None, Vec::new());
            if !is_active {
                let load = move |service: &Service| {
                    let reader = service.reader.lock().unwrap_or_else(PoisonError::into_inner);
                    let mut stored = load_job(&service.store, &reader, record)
                        .map_err(|cause| unable(cause.code(), format!("job {job}: {cause}")))?;
                    // A success whose files the root has lost runs again too.
                    let spoilt =
                        reader.spoilt(job, |blob| !service.store.is_whole(blob)).map_err(journal_failed)?;
                    let is_whole = |task| spoilt.binary_search_by_key(&task, |it| it.task).is_err();
                    stored.done.retain(|&task| is_whole(task));
                    stored.results.retain(|result| is_whole(result.task));
                    Ok((Some(stored), spoilt))
                };
                (stored, spoilt) = self.blocking(load).await?;
            }
            let retried = self.change(move |actor| {
                let scheduler = &mut actor.scheduler;
                if !scheduler.core.jobs.contains_key(&job) {
                    match stored.filter(|stored| scheduler.core.record(job) == Some(&stored.record)) {
                        Some(stored) => scheduler.add_job(stored),
                        None => return Ok(None),
                    }
                }
                scheduler.core.inputs_restored(&spoilt.iter().flat_map(|it| it.blobs()).collect::<Vec<_>>());
                Ok(Some(scheduler.core.retry(job) + spoilt.len() as u32))
            });
            if let Some(count) = retried.await? {
                return Ok(Reply::Count(count));
            }
        }
    }
}
