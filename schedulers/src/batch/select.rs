//! Which job of a queue starts next.

use super::choices::Policy;
use super::job::{Entry, Shape, Site, expected_end};
use super::place::{Placement, Placer, Selected};
use super::pool::{give_back, take, total};
use super::queue::Queue;
use std::cmp::Reverse;

fn place_now(placer: &Placer, entry: &Entry) -> Option<Selected> {
    Some((entry.turn(), placer.place(&entry.job.shape, entry.estimate, &placer.pool.free)?))
}

impl Queue {
    /// The caller must start what this returns.
    pub fn select(&mut self, placer: &Placer) -> Option<Selected> {
        let free = &placer.pool.free;
        match placer.choices.policy {
            Policy::Conservative => self.plan.due(&self.jobs, placer),
            Policy::Fcfs | Policy::Sjf | Policy::LargestRatio => place_now(placer, self.front(placer)?),
            Policy::Easy => place_now(placer, self.oldest()?).or_else(|| self.backfill(placer)),
            Policy::Scan | Policy::QueuePriority => self.next_of_queues(placer),
            _ => self.best_that_fits(placer, |shape, estimate| placer.place(shape, estimate, free)),
        }
    }

    /// The job that stands first, whether or not it fits.
    pub fn front(&mut self, placer: &Placer) -> Option<&Entry> {
        let (&oldest, _) = self.jobs.first_key_value()?;
        let top_lane = self.lanes.values_mut().next_back();
        let arrival = match placer.choices.policy {
            Policy::Sjf => top_lane?.shortest()?.arrival,
            Policy::LargestRatio => top_lane?.largest_ratio(placer.now)?.arrival,
            _ => oldest.1,
        };
        self.jobs.get(&(oldest.0, arrival))
    }

    fn next_of_queues(&mut self, placer: &Placer) -> Option<Selected> {
        let first = if placer.choices.policy == Policy::Scan { self.next_queue } else { 0 };
        let heads = self.lanes.iter().filter_map(|(key, lane)| {
            let entry = self.jobs.get(&(Reverse(key.priority), lane.head()?.arrival))?;
            Some((key, place_now(placer, entry)?))
        });
        let (key, selected) =
            heads.min_by_key(|(key, _)| (Reverse(key.priority), key.queue.wrapping_sub(first)))?;
        self.next_queue = key.queue.wrapping_add(1);
        Some(selected)
    }

    /// Of the jobs that `place` accepts, the first in the policy's order.
    fn best_that_fits(
        &self,
        placer: &Placer,
        place: impl Fn(&Shape, f64) -> Option<Placement>,
    ) -> Option<Selected> {
        let free = &placer.pool.free;
        let all_free = total(free);
        let most_free = free.iter().copied().max().unwrap_or(0);
        let room = if placer.choices.share.spans() { all_free } else { most_free };
        let narrow_enough = self.lanes.iter().filter(|(key, _)| i64::from(key.shape.min_width) <= room);
        let candidates = narrow_enough.filter_map(|(key, lane)| {
            let waiter = lane.oldest_where(|estimate| place(&key.shape, estimate).is_some())?;
            let placement = place(&key.shape, waiter.estimate)?;
            let left_over = |site: usize| free[site] - i64::from(placement.width());
            let is_whole = placement.pieces.len() == 1 && placement.width() >= key.shape.width;
            let site = placement.pieces.first()?.site;
            let rank = match placer.choices.policy {
                Policy::SmallestFirst => key.shape.width.into(),
                Policy::LargestFirst => -i64::from(key.shape.width),
                Policy::FirstFitJob | Policy::BestFitJob if !is_whole => i64::MAX,
                Policy::FirstFitJob => site as i64,
                Policy::BestFitJob => left_over(site),
                _ => 0,
            };
            Some(((Reverse(key.priority), rank, waiter.arrival), placement))
        });
        let ((priority, _, arrival), placement) = candidates.min_by_key(|(order, _)| *order)?;
        Some(((priority, arrival), placement))
    }

    /// EASY: a later job may start if it ends by the first job's reservation, or uses only what that leaves.
    fn backfill(&self, placer: &Placer) -> Option<Selected> {
        let first = self.oldest().filter(|_| self.jobs.len() > 1)?;
        let free = &placer.pool.free;
        let (reserved_at, reserved) = placer.reserve(&first.job.shape, first.estimate)?;
        let mut spare = free.clone();
        let ended = placer.pool.ends(placer.now).take_while(|end| end.at <= reserved_at);
        ended.for_each(|end| give_back(&mut spare, end.pieces));
        take(&mut spare, &reserved);
        spare.iter_mut().zip(free).for_each(|(spare, &free)| *spare = free.min(*spare));

        let all_spare = total(&spare);
        let power = |(site, &free): (&Site, &i64)| site.speed * free.max(0) as f64;
        // A shade more than all free units can do, so that rounding turns no job away.
        let most_power = 1.001 * placer.pool.sites.iter().zip(free).map(power).sum::<f64>();

        self.best_that_fits(placer, |shape, estimate| {
            let in_time = |stretch| expected_end(placer.now, estimate, stretch) <= reserved_at;
            if all_spare < shape.min_width.into() && !in_time(f64::from(shape.width) / most_power) {
                return None;
            }
            let is_harmless = |placement: &Placement| in_time(placement.stretch) || placement.fits(&spare);
            let preferred = placer.place(shape, estimate, free)?;
            if is_harmless(&preferred) {
                return Some(preferred);
            }
            let on_site_in_time = |site| in_time(placer.stretch_on(shape, site, placer.width(shape)));
            if placer.sites(shape).any(on_site_in_time) {
                let room = |site| if on_site_in_time(site) { free[site] } else { spare[site] };
                let usable: Vec<i64> = (0..free.len()).map(room).collect();
                if let Some(placement) = placer.place(shape, estimate, &usable).filter(is_harmless) {
                    return Some(placement);
                }
            }
            placer.place(shape, estimate, &spare)
        })
    }
}
