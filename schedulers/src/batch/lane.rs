//! Waiting jobs in arrival order, under a tree that answers the policies' questions in logarithmic time.
//! This is what keeps an overloaded queue from costing quadratic time.

use super::job::Entry;

#[derive(Clone, Copy, Debug)]
pub(super) struct Waiter {
    pub arrival: u64,
    pub submitted: f64,
    /// Infinite once the job has left.
    pub estimate: f64,
}

impl Waiter {
    pub fn ratio(&self, now: f64) -> f64 {
        (now - self.submitted) / self.estimate
    }
}

#[derive(Clone, Copy, Debug)]
struct Node {
    /// The least estimate below.
    shortest: f64,
    /// The job below with the largest waiting ratio, and until when it stays so.
    leader: Option<usize>,
    leads_until: f64,
}

impl Node {
    fn new(shortest: f64) -> Node {
        Node { shortest, leader: None, leads_until: f64::NEG_INFINITY }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Lane {
    waiters: Vec<Waiter>,
    /// Node 1 is the top; the second half are the leaves.
    tree: Vec<Node>,
    /// The first waiter that has not left.
    head: usize,
}

impl Lane {
    fn leaves(&self) -> usize {
        self.tree.len() / 2
    }

    pub fn push(&mut self, entry: &Entry) {
        let Entry { arrival, estimate, .. } = *entry;
        let in_order = self.waiters.last().is_none_or(|last| last.arrival < arrival);
        self.waiters.push(Waiter { arrival, submitted: entry.job.submitted, estimate });
        if in_order && self.waiters.len() <= self.leaves() {
            return self.update(self.waiters.len() - 1);
        }
        self.waiters.retain(|waiter| waiter.estimate.is_finite());
        self.waiters.sort_by_key(|waiter| waiter.arrival);
        self.head = 0;
        let leaves = (2 * self.waiters.len()).next_power_of_two();
        self.tree = vec![Node::new(f64::INFINITY); 2 * leaves];
        for (leaf, waiter) in self.tree[leaves..].iter_mut().zip(&self.waiters) {
            leaf.shortest = waiter.estimate;
        }
        (1..leaves).rev().for_each(|node| self.join(node));
    }

    pub fn remove(&mut self, arrival: u64) {
        if let Ok(at) = self.waiters.binary_search_by_key(&arrival, |waiter| waiter.arrival) {
            self.waiters[at].estimate = f64::INFINITY;
            self.update(at);
        }
        while self.head().is_some_and(|waiter| waiter.estimate.is_infinite()) {
            self.head += 1;
        }
    }

    fn join(&mut self, node: usize) {
        self.tree[node] = Node::new(self.tree[2 * node].shortest.min(self.tree[2 * node + 1].shortest));
    }

    fn update(&mut self, at: usize) {
        let mut node = self.leaves() + at;
        self.tree[node] = Node::new(self.waiters[at].estimate);
        while node > 1 {
            node /= 2;
            self.join(node);
        }
    }

    pub fn head(&self) -> Option<Waiter> {
        self.waiters.get(self.head).copied()
    }

    /// The oldest job whose estimate passes a test that shorter estimates pass too.
    pub fn oldest_where(&self, passes: impl Fn(f64) -> bool) -> Option<Waiter> {
        let passes = |node: usize| self.tree[node].shortest.is_finite() && passes(self.tree[node].shortest);
        if !passes(1) {
            return None;
        }
        let mut node = 1;
        while node < self.leaves() {
            let left = 2 * node;
            let is_known = self.tree[left].shortest == self.tree[node].shortest;
            node = if is_known || passes(left) { left } else { left + 1 };
        }
        self.waiters.get(node - self.leaves()).copied()
    }

    pub fn shortest(&self) -> Option<Waiter> {
        self.oldest_where(|estimate| estimate <= self.tree[1].shortest)
    }

    pub fn largest_ratio(&mut self, now: f64) -> Option<Waiter> {
        self.replay_matches(1, now);
        self.tree[1].leader.map(|at| self.waiters[at])
    }

    /// A kinetic tournament: ratios grow along straight lines, so each match knows when it will turn.
    fn replay_matches(&mut self, node: usize, now: f64) {
        let Node { shortest, leads_until, .. } = self.tree[node];
        if now < leads_until {
            return;
        }
        if node >= self.leaves() || shortest.is_infinite() {
            let leader = shortest.is_finite().then(|| node - self.leaves());
            self.tree[node] = Node { shortest, leader, leads_until: f64::INFINITY };
            return;
        }
        self.replay_matches(2 * node, now);
        self.replay_matches(2 * node + 1, now);
        let (left, right) = (self.tree[2 * node], self.tree[2 * node + 1]);
        let mut leads_until = left.leads_until.min(right.leads_until);
        let mut leader = left.leader.or(right.leader);
        if let (Some(older), Some(newer)) = (left.leader, right.leader) {
            let order = self.waiters[newer].ratio(now) > self.waiters[older].ratio(now);
            let (ahead, behind) = if order { (newer, older) } else { (older, newer) };
            leader = Some(ahead);
            let (ahead, behind) = (self.waiters[ahead], self.waiters[behind]);
            if behind.estimate < ahead.estimate {
                let gain = 1.0 / behind.estimate - 1.0 / ahead.estimate;
                // A little early, so that rounding cannot make it late.
                leads_until = leads_until.min(now + 0.999 * (ahead.ratio(now) - behind.ratio(now)) / gain);
            }
        }
        self.tree[node] = Node { shortest, leader, leads_until };
    }
}
