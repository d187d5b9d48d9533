//! Decides who has the slots.

use super::pool::{Entry, Phase, Pool};
use super::rule::{FREE_SHARE, Prices, Rule, below};

pub(super) fn decide(pool: &mut Pool, rule: Rule) {
    let order = rule.order(pool);
    shed(pool, &order);
    let mut free = pool.free_slots();
    let holders: Vec<usize> = order.iter().copied().filter(|&at| can_stop(&pool.jobs[at])).collect();
    let mut worse = &holders[..];
    for at in order {
        worse = below(worse, at);
        let entry = &pool.jobs[at];
        let wanted = i64::from(pool.widest(entry));
        let (width, stopped) = match entry.phase {
            Phase::Running => (wanted.min(i64::from(entry.width) + free), Vec::new()),
            Phase::Ready if pool.fits(entry) && pool.expected_value(entry) > 0.0 => {
                let start = Start { pool, entry, free };
                match start.choose(rule, worse) {
                    Some(choice) => choice,
                    None if rule == Rule::Fcfs => return,
                    None => continue,
                }
            }
            _ => continue,
        };
        if width > i64::from(entry.width) {
            stopped.into_iter().for_each(|victim| pool.preempt(victim));
            pool.run(at, width as u32);
            free = pool.free_slots();
        }
    }
}

/// After slots were lost: narrows the worst jobs, then stops those that allow it. The rest run on.
fn shed(pool: &mut Pool, order: &[usize]) {
    let mut excess = -pool.free_slots();
    for &at in order.iter().rev() {
        let Entry { width, job, .. } = pool.jobs[at];
        let cut = excess.min(i64::from(width) - i64::from(job.min_width));
        if cut > 0 {
            pool.run(at, width - cut as u32);
            excess -= cut;
        }
    }
    for &at in order.iter().rev() {
        if excess > 0 && can_stop(&pool.jobs[at]) {
            excess -= i64::from(pool.jobs[at].width);
            pool.preempt(at);
        }
    }
}

fn can_stop(entry: &Entry) -> bool {
    entry.phase == Phase::Running && entry.job.preemptible
}

/// A staged job that might start now.
struct Start<'a> {
    pool: &'a Pool,
    entry: &'a Entry,
    free: i64,
}

impl Start<'_> {
    /// Its width, and which of the `worse` jobs stop for it.
    fn choose(&self, rule: Rule, worse: &[usize]) -> Option<(i64, Vec<usize>)> {
        let preempts = !matches!(rule, Rule::Fcfs | Rule::Density { preempts: false, .. });
        let mut candidates = worse.iter().rev().filter(|&&at| preempts && can_stop(&self.pool.jobs[at]));
        let wanted = i64::from(self.pool.widest(self.entry));
        let (mut slots, mut victims) = (self.free, Vec::new());
        // Each way to start, with ever more victims.
        let mut ways = vec![(slots.min(wanted), 0)];
        while slots < wanted
            && let Some(&at) = candidates.next()
        {
            slots += i64::from(self.pool.jobs[at].width);
            victims.push(at);
            ways.push((slots.min(wanted), victims.len()));
        }
        ways.retain(|&(width, _)| width >= i64::from(self.entry.job.min_width) && self.value_at(width) > 0.0);
        let (width, count) = match rule {
            Rule::Priced(prices) if !ways.is_empty() => {
                let waiting = self.worth_of_waiting(prices);
                let gain =
                    |&(width, count): &(i64, usize)| self.gain(prices, width, &victims[..count], waiting);
                let scored = ways.iter().rev().map(|way| (gain(way), *way));
                scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(gain, _)| *gain > 0.0)?.1
            }
            _ => *ways.first()?,
        };
        victims.truncate(count);
        Some((width, victims))
    }

    fn run_time(&self, width: i64) -> f64 {
        self.entry.work_left() / width as f64
    }

    fn value_at(&self, width: i64) -> f64 {
        self.entry.value_at(self.pool.now + self.run_time(width))
    }

    /// If it starts once enough running jobs have ended.
    fn worth_of_waiting(&self, prices: Prices) -> f64 {
        let running = self.pool.jobs.iter().filter(|other| other.phase == Phase::Running);
        let mut ends: Vec<(f64, u32)> =
            running.map(|other| (self.pool.run_time(other), other.width)).collect();
        ends.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut slots = self.free;
        let enough = ends.iter().find(|(_, width)| {
            slots += i64::from(*width);
            slots >= i64::from(self.entry.job.min_width)
        });
        let wait_s = enough.map_or(0.0, |(left_s, _)| *left_s);
        prices.worth(self.entry, self.pool.now, wait_s + self.pool.run_time(self.entry))
    }

    /// The CPU agent: how much the value function rises if the job starts at `width` and `victims` stop.
    fn gain(&self, prices: Prices, width: i64, victims: &[usize], waiting: f64) -> f64 {
        let (now, run_s) = (self.pool.now, self.run_time(width));
        if victims.is_empty() {
            // Slots that can be taken back cost nothing, nor do those of a pool with nothing to do.
            let idle = self.free == i64::from(self.pool.capacity.slots);
            let share = if idle || self.entry.job.preemptible { 0.0 } else { FREE_SHARE };
            return self.value_at(width) - share * prices.slot_second * self.entry.work_left();
        }
        let loss = |&at: &usize| {
            let victim = &self.pool.jobs[at];
            let left_s = self.pool.run_time(victim);
            let lost_work = victim.job.lost_work(victim.width, now - victim.since);
            let resumed_s = run_s + left_s + lost_work / f64::from(victim.width);
            let later = (prices.worth(victim, now, resumed_s) - prices.slot_second * lost_work).max(0.0);
            prices.worth(victim, now, left_s) - later
        };
        prices.worth(self.entry, now, run_s) - waiting - victims.iter().map(loss).sum::<f64>()
    }
}
