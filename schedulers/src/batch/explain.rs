//! Why a job waits, and when it should start.

use super::job::{JobId, Start, UNKNOWN_S};
use super::place::{Placer, units};
use super::scheduler::{Scheduler, Spot};
use serde::{Deserialize, Serialize};
use std::fmt;

/// How many starts [`Scheduler::explain`] looks ahead.
const LOOKAHEAD_STARTS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// It cannot start until nodes join. `most` is what the sites open to it could give.
    TooWide {
        needs: u32,
        most: u32,
    },
    NoRoom {
        needs: u32,
        free: u32,
    },
    /// Enough is free, but not within one site.
    Fragmented {
        needs: u32,
        free: u32,
    },
    /// It could span or shrink now.
    EndsSoonerByWaiting,
    /// There is room, but the policy keeps it for other jobs.
    OthersFirst,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Reason::TooWide { needs, most } => {
                write!(
                    f,
                    "wider than the pool: it needs {needs} at once, and the sites it may use can give {most}"
                )
            }
            Reason::NoRoom { needs, free } => {
                write!(f, "it needs room for {needs}, and there is room for {free}")
            }
            Reason::Fragmented { needs, free } => {
                write!(
                    f,
                    "it needs room for {needs} on one site, and the room for {free} is spread over several"
                )
            }
            Reason::EndsSoonerByWaiting => {
                f.write_str("it ends sooner by waiting than by spanning or shrinking")
            }
            Reason::OthersFirst => f.write_str("the free slots are kept for jobs ahead of it"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub reason: Reason,
    /// `None` if it hangs on a job with no estimate, lies too far down the queue, or is never.
    pub start: Option<f64>,
}

impl Scheduler {
    /// The next `limit` starts if nothing else arrives and every job keeps to its estimate. A start that
    /// hangs on a job with no estimate has an infinite `at`.
    ///
    /// This runs a copy of the scheduler forward, so it holds for every policy, and costs a copy of the queue.
    pub fn forecast(&self, now: f64, limit: usize) -> Vec<Start> {
        let (mut future, mut clock) = (self.clone(), now);
        let mut starts = future.schedule(now);
        while starts.len() < limit && future.waiting.len() > future.too_wide.len() {
            let Some(next) = future.pool.ends(clock).next().map(|end| end.at) else { break };
            let ending: Vec<JobId> =
                future.pool.ends(clock).take_while(|end| end.at <= next).map(|end| end.job).collect();
            clock = next;
            for id in ending {
                future.remove(next, id);
            }
            starts.extend(future.schedule(next));
        }
        starts.truncate(limit);
        starts
            .iter_mut()
            .filter(|start| start.at > now + UNKNOWN_S / 2.0)
            .for_each(|start| start.at = f64::INFINITY);
        starts
    }

    /// `None` unless the job waits. For many jobs, take one [`forecast`](Self::forecast) and a
    /// [`reason`](Self::reason) each.
    pub fn explain(&self, now: f64, id: JobId) -> Option<Wait> {
        let reason = self.reason(now, id)?;
        let start = self.forecast(now, LOOKAHEAD_STARTS).into_iter().find(|start| start.job == id);
        Some(Wait { reason, start: start.map(|start| start.at).filter(|at| at.is_finite()) })
    }

    /// `None` unless the job waits.
    pub fn reason(&self, now: f64, id: JobId) -> Option<Reason> {
        let entry = self.entry(id)?;
        let shape = &entry.job.shape;
        let scope = match self.waiting.get(&id)?.0 {
            Spot::Queue(scope) => scope,
            Spot::TooWide => None,
        };
        if !self.can_hold(&entry.job) {
            return Some(Reason::TooWide { needs: shape.min_width, most: self.placer(now).capacity(shape) });
        }
        let placer = Placer { scope, ..self.placer(now) };
        let room = &self.pool.free;
        let needs = if self.choices.shrinks() { shape.min_width } else { placer.width(shape) };
        let free = units(placer.sites(shape).map(|site| room[site].max(0)).sum());
        Some(if placer.place(shape, entry.estimate, room).is_some() {
            Reason::OthersFirst
        } else if placer.place(shape, UNKNOWN_S, room).is_some() {
            Reason::EndsSoonerByWaiting
        } else if free >= needs {
            Reason::Fragmented { needs, free }
        } else {
            Reason::NoRoom { needs, free }
        })
    }
}
