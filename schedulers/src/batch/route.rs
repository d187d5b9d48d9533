//! Which site's queue a job joins, where sites have queues of their own.

use super::choices::Share;
use super::job::{Entry, Key, SiteId};
use super::place::Placer;
use super::queue::Queue;

/// The sites that could ever run a job.
fn large_enough<'a>(placer: &'a Placer, entry: &'a Entry) -> impl Iterator<Item = SiteId> + 'a {
    let shape = &entry.job.shape;
    placer.sites(shape).filter(|&site| placer.pool.sites[site].size >= shape.min_width)
}

/// The site that a job belongs to however busy it is, if there is one.
pub(super) fn fixed_site(placer: &Placer, entry: &Entry) -> Option<SiteId> {
    let choices = placer.choices;
    match choices.share {
        Share::Independent | Share::IdleOnly => {
            large_enough(placer, entry).find(|&site| entry.job.shape.home == Some(site))
        }
        Share::ByLength => {
            let longest = |site: SiteId| match choices.length_limits.is_empty() {
                true => 3600.0 * 4f64.powf(site as f64),
                false => choices.length_limits.get(site).copied().unwrap_or(f64::INFINITY),
            };
            let own = large_enough(placer, entry).find(|&site| entry.estimate <= longest(site));
            own.or_else(|| large_enough(placer, entry).last())
        }
        _ => None,
    }
}

/// A site with no queue that has room for the whole job.
pub(super) fn idle_site(placer: &Placer, queues: &[Queue], entry: &Entry) -> Option<SiteId> {
    let idle = |(queue, &free): (&Queue, &i64)| if queue.jobs.is_empty() { free } else { 0 };
    let free: Vec<i64> = queues.iter().zip(&placer.pool.free).map(idle).collect();
    placer.pick_site(&entry.job.shape, placer.width(&entry.job.shape), &free)
}

/// The site that a job goes to as things stand; `None` keeps it in the pool's queue.
pub(super) fn site_now(placer: &Placer, queues: &[Queue], entry: &Entry) -> Option<SiteId> {
    let (pool, shape) = (placer.pool, &entry.job.shape);
    let width = placer.width(shape);
    let sites = || large_enough(placer, entry).filter(|&site| pool.sites[site].size >= width);
    let home = sites().find(|&site| shape.home == Some(site));
    let has_no_wait = |site: &SiteId| queues[*site].jobs.is_empty() && pool.free[*site] >= width.into();
    let load = |site: SiteId| {
        let work = pool.work_left(site, placer.now) + queues[site].work / pool.sites[site].speed;
        Key(work / f64::from(pool.sites[site].size))
    };
    let is_away = |site| home != Some(site);
    let shortest_queue =
        || sites().min_by_key(|&site| (queues[site].jobs.len(), !has_no_wait(&site), is_away(site)));
    let least_load = || sites().min_by_key(|&site| (load(site), is_away(site)));
    let idle = || idle_site(placer, queues, entry);
    match placer.choices.share {
        Share::ForwardNoWait => home.filter(has_no_wait).or_else(idle).or(home).or_else(least_load),
        Share::ForwardShortestQueue => home.filter(has_no_wait).or_else(shortest_queue),
        Share::ForwardLeastLoad => home.filter(has_no_wait).or_else(least_load),
        Share::TwoLevel => idle()
            .or_else(|| sites().filter(|&site| queues[site].jobs.is_empty()).min_by_key(|&site| load(site))),
        Share::TwoLevelShortestQueue => idle().or_else(shortest_queue),
        _ => idle().or_else(least_load),
    }
}
