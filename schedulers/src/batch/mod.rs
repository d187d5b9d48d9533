//! Wide jobs on several sites: which job starts next, where, and how wide.
//!
//! The policies are those of Kuo-Chan Huang, "Workload Model, Job Scheduling, and Resource Allocation".
//! Tell a [`Scheduler`] what happened, then ask it what starts:
//!
//! ```
//! use sapwood_schedulers::batch::{Choices, Job, Scheduler, Site};
//!
//! let mut scheduler = Scheduler::new(Choices::default());
//! scheduler.set_site(0, Site { size: 8, speed: 1.0 });
//! scheduler.submit(Job::rigid(1, 0.0, 6, Some(60.0)));
//! scheduler.submit(Job::rigid(2, 0.0, 4, None));
//! assert_eq!(scheduler.schedule(0.0).len(), 1);
//! assert_eq!(scheduler.explain(0.0, 2).unwrap().start, Some(60.0));
//! scheduler.remove(45.0, 1);
//! assert_eq!(scheduler.schedule(45.0)[0].job, 2);
//! ```
//!
//! Times are seconds on any clock that does not run backwards. No timer is needed: a job can only become
//! able to start through a call that the scheduler is told of.

mod choices;
mod explain;
mod job;
mod lane;
mod place;
mod plan;
mod pool;
mod profile;
mod queue;
mod route;
mod scheduler;
mod select;

pub use choices::{Choices, Fit, Mold, Policy, Share, Split, parse_slowdown, parse_threshold};
pub use explain::{Reason, Wait};
pub use job::{Job, JobId, Piece, Shape, Site, SiteId, Start};
pub use scheduler::Scheduler;
