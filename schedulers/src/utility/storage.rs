//! Decides whose data is in storage.

use super::pool::{Entry, Phase, Pool};
use super::rule::{FREE_SHARE, Prices, Rule, below};

pub(super) fn decide(pool: &mut Pool, rule: Rule) {
    let order = rule.order(pool);
    let holders: Vec<usize> = order.iter().copied().filter(|&at| can_evict(&pool.jobs[at])).collect();
    let mut free = pool.free_storage();
    for &at in holders.iter().rev() {
        if free < 0 {
            free += i128::from(pool.jobs[at].job.data);
            pool.evict(at);
        }
    }
    let mut is_empty = !pool.jobs.iter().any(Entry::holds_storage);
    let mut worse = &holders[..];
    for at in order {
        worse = below(worse, at);
        let entry = &pool.jobs[at];
        if entry.phase != Phase::Waiting || !pool.fits(entry) || pool.expected_value(entry) <= 0.0 {
            continue;
        }
        let lacking = i128::from(entry.job.data) - free;
        let victims = || make_room(pool, worse, lacking);
        let evicted = match rule {
            Rule::Fcfs if lacking > 0 => return,
            Rule::Density { preempts: true, .. } => victims(),
            Rule::Fcfs | Rule::Density { .. } => (lacking <= 0).then(Vec::new),
            Rule::Priced(prices) => {
                victims().filter(|victims| is_empty || pays(pool, prices, entry, victims))
            }
        };
        if let Some(evicted) = evicted {
            evicted.into_iter().for_each(|victim| pool.evict(victim));
            pool.stage(at);
            (free, is_empty) = (pool.free_storage(), false);
        }
    }
}

fn can_evict(entry: &Entry) -> bool {
    entry.holds_storage() && entry.job.data > 0 && (entry.phase != Phase::Running || entry.job.preemptible)
}

/// The worst of `worse` whose data together frees `lacking` bytes, less any that turn out to be spare.
fn make_room(pool: &Pool, worse: &[usize], mut lacking: i128) -> Option<Vec<usize>> {
    let size = |at: usize| i128::from(pool.jobs[at].job.data);
    let mut candidates = worse.iter().rev().filter(|&&at| can_evict(&pool.jobs[at]));
    let mut victims = Vec::new();
    while lacking > 0 {
        let &at = candidates.next()?;
        lacking -= size(at);
        victims.insert(0, at);
    }
    victims.retain(|&at| {
        let is_spare = lacking + size(at) <= 0;
        lacking += if is_spare { size(at) } else { 0 };
        !is_spare
    });
    Some(victims)
}

/// The storage agent: whether staging the job, in place of `victims`, raises the value function.
fn pays(pool: &Pool, prices: Prices, entry: &Entry, victims: &[usize]) -> bool {
    let worth = |&at: &usize| prices.worth(&pool.jobs[at], pool.now, pool.time_left(&pool.jobs[at]));
    let gain = pool.expected_value(entry) - FREE_SHARE * prices.cost(entry, pool.time_left(entry));
    gain > victims.iter().map(worth).sum()
}
