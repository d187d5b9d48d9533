//! Where the waiting tasks of several workflows start: OWM's backfilling and adaptive allocation.

use super::Sharing;
use super::policy::named_as_flags;
use clap::ValueEnum;

/// Conservative backfilling books at most this many tasks in a pass, and then stops.
const BOOKINGS_MAX: usize = 16;

named_as_flags!(Backfill);

/// When OWM lets a task pass others that cannot start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Backfill {
    /// Whenever it fits
    FirstFit,
    /// If it does not delay the first of them
    Easy,
    /// If it delays none of them
    #[default]
    Conservative,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub free: u32,
    /// The expected end of each running task, and the processors that it frees.
    pub running: Vec<(f64, u32)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    /// Processors, all in one cluster.
    pub width: u32,
    /// For each cluster: when the task's inputs can be there, and how long it runs there.
    pub options: Vec<(f64, f64)>,
}

impl Waiting {
    fn end(&self, cluster: usize, start: f64) -> f64 {
        self.options.get(cluster).map_or(f64::INFINITY, |(inputs, seconds)| start.max(*inputs) + seconds)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Start {
    /// Its place in the queue.
    pub waiting: usize,
    pub cluster: usize,
    pub end: f64,
}

/// Free processors from each time on. The first step is now.
struct Profile(Vec<(f64, u32)>);

impl Profile {
    fn new(now: f64, cluster: &Cluster) -> Profile {
        let mut steps = cluster.running.clone();
        steps.sort_by(|a, b| a.0.total_cmp(&b.0));
        steps.insert(0, (now, cluster.free));
        (1..steps.len()).for_each(|at| steps[at] = (steps[at].0.max(now), steps[at].1 + steps[at - 1].1));
        Profile(steps)
    }

    /// The task's end if it can start at this step.
    fn end_from(&self, step: usize, task: &Waiting, cluster: usize) -> Option<f64> {
        let end = task.end(cluster, self.0[step].0);
        let mut meanwhile = self.0[step + 1..].iter().take_while(|later| later.0 < end);
        (self.0[step].1 >= task.width && end.is_finite() && meanwhile.all(|later| later.1 >= task.width))
            .then_some(end)
    }

    fn book(&mut self, step: usize, end: f64, width: u32) {
        let after = self.0.partition_point(|earlier| earlier.0 < end).max(step + 1);
        if self.0.get(after).is_none_or(|next| next.0 > end) {
            self.0.insert(after, (end, self.0[after - 1].1));
        }
        self.0[step..after].iter_mut().for_each(|during| during.1 -= width);
    }
}

/// Which tasks of `queue`, in the order of [`Sharing::order`], start now, each where it ends earliest.
///
/// RANK_HYBD and Fairness stop at the first task that does not fit. OWM goes on by `backfill`, and holds back a
/// task that fits only one cluster if waiting for another would end it sooner.
pub fn dispatch(
    now: f64,
    clusters: &[Cluster],
    queue: impl IntoIterator<Item = Waiting>,
    sharing: Sharing,
    backfill: Backfill,
) -> Vec<Start> {
    let mut profiles: Vec<Profile> = clusters.iter().map(|cluster| Profile::new(now, cluster)).collect();
    let (mut starts, mut bookings) = (Vec::new(), 0);
    for (waiting, task) in queue.into_iter().enumerate() {
        if bookings == BOOKINGS_MAX || profiles.iter().all(|profile| profile.0[0].1 == 0) {
            break;
        }
        let at_step =
            |cluster: usize, step| Some((profiles[cluster].end_from(step, &task, cluster)?, cluster, step));
        let sooner =
            |a: &(f64, usize, usize), b: &(f64, usize, usize)| a.0.total_cmp(&b.0).then(a.2.cmp(&b.2));
        let open: Vec<_> = (0..profiles.len()).filter_map(|cluster| at_step(cluster, 0)).collect();
        let may_book = backfill == Backfill::Conservative || (backfill == Backfill::Easy && bookings == 0);
        let best = if sharing == Sharing::Owm && (open.len() == 1 || (open.is_empty() && may_book)) {
            let earliest =
                |cluster: usize| (0..profiles[cluster].0.len()).find_map(|step| at_step(cluster, step));
            let busy = (0..profiles.len()).filter_map(earliest).filter(|option| option.2 > 0);
            let first_free = busy.min_by(|a, b| profiles[a.1].0[a.2].0.total_cmp(&profiles[b.1].0[b.2].0));
            open.into_iter().chain(first_free).min_by(sooner)
        } else {
            open.into_iter().min_by(sooner)
        };
        match best {
            Some((end, cluster, 0)) => {
                profiles[cluster].book(0, end, task.width);
                starts.push(Start { waiting, cluster, end });
            }
            Some((end, cluster, step)) if may_book => {
                profiles[cluster].book(step, end, task.width);
                bookings += 1;
            }
            None if sharing != Sharing::Owm => break,
            _ => {}
        }
    }
    starts
}
