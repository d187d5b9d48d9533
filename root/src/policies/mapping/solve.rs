//! Turns steps and nodes into a matrix of bounded size, and its mapping back into counts of tasks.
//!
//! A row is a task, or with a large backlog a bundle of them. A column is a *lane*: one of the equal parts of a
//! node that run side by side.

use sapwood_schedulers::mapping::{Matrix, Policy as Rule, Search};

const ROWS_MIN: usize = 256;
const ROWS_PER_NODE: usize = 4;
const CELLS_MAX: usize = 1 << 19;
/// Nodes are split into lanes only up to this many in all.
const LANES_MAX: usize = 256;
const SEARCH_STEPS: u64 = 200_000;
const SEARCH_STEPS_PER_CELL: u64 = 200;
/// What planning is reckoned to cost, since a policy has no clock.
const STEP_S: f64 = 30e-9;
const CELL_S: f64 = 100e-9;
/// A task that is on its way counts as this much quicker there, so that close calls do not move it.
const STICKINESS: f64 = 0.1;
const SECONDS_MAX: f64 = 1e15;

/// One step's waiting tasks.
pub struct Demand {
    pub tasks: u32,
    pub priority: i32,
    pub rule: Rule,
    /// For each node; `None` where they cannot run.
    pub costs: Vec<Option<Cost>>,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub run_s: f64,
    pub transfer_s: f64,
    /// To send the files that all the tasks share.
    pub setup_s: f64,
    /// How many of the tasks the node runs at once.
    pub room: u64,
    pub is_measured: bool,
    pub wants_trial: bool,
    /// How long ago the node was sent one that has not started.
    pub sent_s: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Running {
    pub left_s: f64,
    /// How many like it the node runs at once.
    pub room: u64,
}

#[derive(Default)]
pub struct Solution {
    /// For each demand and node. They may add up to more than the demand's tasks.
    pub counts: Vec<Vec<u32>>,
    pub makespan_s: f64,
    pub effort_s: f64,
}

/// `demands` are in order of priority, and each has a node that can run it.
pub fn solve(demands: &[Demand], running: &[Vec<Running>]) -> Solution {
    let mut board = Board::new(demands, running);
    let mut solution = Solution::default();
    let tiers: Vec<&[Demand]> = demands.chunk_by(|a, b| a.priority == b.priority).collect();
    for tier in &tiers {
        board.plan(tier, tiers.len(), &mut solution);
    }
    solution
}

struct Board {
    /// Each lane's node, and when it is free.
    node_of: Vec<usize>,
    ready: Vec<f64>,
    /// Each node's lanes.
    lanes: Vec<std::ops::Range<usize>>,
    rows_max: usize,
    backlog: u64,
    /// How many rounds of tasks the pool has before it.
    waves: f64,
}

impl Board {
    fn new(demands: &[Demand], running: &[Vec<Running>]) -> Board {
        let nodes = running.len().max(1);
        let backlog: u64 = demands.iter().map(|demand| u64::from(demand.tasks)).sum();
        let rows_max = ROWS_MIN.max(ROWS_PER_NODE * nodes).min(CELLS_MAX / nodes).max(1);
        let lanes_max = if backlog > rows_max as u64 { 1 } else { (LANES_MAX / nodes).max(1) as u64 };
        let (node_of, ready, lanes) = (Vec::new(), Vec::new(), Vec::new());
        let mut board = Board { node_of, ready, lanes, rows_max, backlog, waves: 1.0 };
        let mut slots = 0.0;
        for (node, running) in running.iter().enumerate() {
            let room = demands.iter().filter_map(|demand| demand.costs[node]).map(|cost| cost.room).min();
            let count = room.unwrap_or(0).min(lanes_max) as usize;
            slots += room.unwrap_or(0) as f64;
            board.lanes.push(board.ready.len()..board.ready.len() + count);
            board.node_of.extend(std::iter::repeat_n(node, count));
            board.ready.extend(std::iter::repeat_n(0.0, count));
            for run in running {
                let share = count as f64 / run.room as f64;
                (0..share.ceil() as usize)
                    .for_each(|_| board.occupy(node, run.left_s * share / share.ceil()));
            }
        }
        board.waves = (backlog as f64 / slots).max(1.0);
        board
    }

    fn occupy(&mut self, node: usize, seconds: f64) {
        if let Some(first) = self.ready[self.lanes[node].clone()].iter_mut().min_by(|a, b| a.total_cmp(b)) {
            *first = (*first + seconds).min(SECONDS_MAX);
        }
    }

    /// For how long one task takes up a lane of the node.
    fn lane_s(&self, demand: &Demand, node: usize) -> f64 {
        let Some(cost) = demand.costs[node] else { return f64::INFINITY };
        let lanes = self.lanes[node].len() as f64;
        // Room that there are no tasks to fill makes nothing faster.
        let run_s = cost.run_s * lanes / (cost.room.min(self.backlog) as f64).max(lanes);
        let link_s = cost.transfer_s * lanes.min(self.backlog as f64);
        // Transfers overlap with runs, but for the first round.
        let steady_s = run_s.max(link_s);
        let first_s = run_s.min(link_s) + cost.setup_s;
        let head_start_s =
            cost.sent_s.map_or(0.0, |sent_s| sent_s.min(cost.transfer_s / 2.0) + STICKINESS * steady_s);
        (steady_s + (first_s - head_start_s) / self.waves).min(SECONDS_MAX)
    }

    fn plan(&mut self, tier: &[Demand], tiers: usize, solution: &mut Solution) {
        let nodes = self.lanes.len();
        let times: Vec<Vec<f64>> =
            tier.iter().map(|it| (0..nodes).map(|node| self.lane_s(it, node)).collect()).collect();
        let mut counts = vec![vec![0u32; nodes]; tier.len()];
        let left: Vec<u32> =
            (0..tier.len()).map(|at| self.add_trials(&tier[at], &times[at], &mut counts[at])).collect();
        let rows = self.rows(&times, &left, tiers);
        let cells = rows.iter().flat_map(|&(at, tasks)| {
            let times = &times[at];
            self.node_of.iter().map(move |&node| times[node] * f64::from(tasks))
        });
        let matrix =
            Matrix::new(self.ready.len(), cells.collect()).and_then(|it| it.with_ready(self.ready.clone()));
        if let Some(matrix) = matrix.ok().filter(|matrix| matrix.tasks() > 0) {
            let cells = (matrix.tasks() * matrix.machines()) as u64;
            let steps = (SEARCH_STEPS / tiers as u64).min(cells * SEARCH_STEPS_PER_CELL);
            let mapping = tier[0].rule.map(&matrix, Search { steps, seed: 1 });
            for (&(at, tasks), &lane) in rows.iter().zip(&mapping.assignment) {
                counts[at][self.node_of[lane]] += tasks;
            }
            self.ready =
                matrix.ends(&mapping.assignment).into_iter().map(|end| end.min(SECONDS_MAX)).collect();
            if rows.iter().any(|&(_, tasks)| tasks > 1) {
                self.fill_gaps(&times, &left, mapping.makespan, &mut counts);
            }
            solution.makespan_s = solution.makespan_s.max(mapping.makespan);
            solution.effort_s += steps as f64 * STEP_S + cells as f64 * CELL_S * (tier.len() as f64).sqrt();
        }
        solution.counts.append(&mut counts);
    }

    /// Gives one task to each node where the step has never run, from those that would have to wait anyway.
    /// Returns how many tasks are left.
    fn add_trials(&mut self, demand: &Demand, times: &[f64], counts: &mut [u32]) -> u32 {
        let costs = || demand.costs.iter().enumerate().filter_map(|(node, cost)| Some((node, (*cost)?)));
        let known_room = costs()
            .filter(|(_, cost)| cost.is_measured)
            .fold(0, |sum, (_, cost)| cost.room.saturating_add(sum));
        // No speed could make up for a link that takes longer over one task than the pool does over all.
        let rate: f64 = costs().map(|(node, _)| self.lanes[node].len() as f64 / times[node]).sum();
        let horizon_s = f64::from(demand.tasks) / rate + least(times);
        let is_worth_trying = |cost: &Cost| cost.wants_trial && cost.transfer_s + cost.setup_s <= horizon_s;
        let untried: Vec<usize> =
            costs().filter(|(_, cost)| is_worth_trying(cost)).map(|(node, _)| node).collect();
        // With fewer tasks than that, the mapping decides which nodes are worth trying.
        if u64::from(demand.tasks) < known_room.saturating_add(untried.len() as u64) {
            return demand.tasks;
        }
        for &node in &untried {
            counts[node] += 1;
            self.occupy(node, times[node]);
        }
        demand.tasks - untried.len() as u32
    }

    /// Each row's demand and number of tasks. Rows are shared out by work, so that bundles take about as long.
    fn rows(&self, times: &[Vec<f64>], left: &[u32], tiers: usize) -> Vec<(usize, u32)> {
        let work = |at: usize| f64::from(left[at]) * least(&times[at]);
        let total: f64 = (0..left.len()).map(work).sum();
        let rows_max = (self.rows_max / tiers.min(ROWS_PER_NODE)).max(1);
        let mut rows = Vec::new();
        for (at, &tasks) in left.iter().enumerate() {
            let count = match self.backlog <= self.rows_max as u64 {
                true => tasks,
                false => ((rows_max as f64 * work(at) / total) as u32).max(1).min(tasks),
            };
            rows.extend((0..count).map(|row| (at, tasks / count + u32::from(row < tasks % count))));
        }
        rows
    }

    /// A node that is too slow for a whole bundle still gets the tasks that it can end in time, of the step at
    /// which it is least bad.
    fn fill_gaps(&self, times: &[Vec<f64>], left: &[u32], makespan: f64, counts: &mut [Vec<u32>]) {
        let fastest: Vec<f64> = times.iter().map(|row| least(row)).collect();
        for (&node, ready) in self.node_of.iter().zip(&self.ready) {
            let fitting = |at: usize| (((makespan - ready) / times[at][node]) as u32).min(left[at]);
            let handicap = |at: usize| times[at][node] / fastest[at];
            let open = (0..times.len()).filter(|&at| fitting(at) > 0);
            if let Some(at) = open.min_by(|&a, &b| handicap(a).total_cmp(&handicap(b))) {
                counts[at][node] = counts[at][node].saturating_add(fitting(at));
            }
        }
    }
}

fn least(times: &[f64]) -> f64 {
    times.iter().copied().fold(f64::INFINITY, f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(run_s: f64, room: u64) -> Cost {
        Cost { run_s, room, is_measured: true, ..Cost::default() }
    }

    fn demand(tasks: u32, costs: &[Cost]) -> Demand {
        Demand { tasks, priority: 0, rule: Rule::Auto, costs: costs.iter().copied().map(Some).collect() }
    }

    fn counts(demands: &[Demand]) -> Vec<Vec<u32>> {
        solve(demands, &vec![Vec::new(); demands[0].costs.len()]).counts
    }

    #[test]
    fn many_slow_slots_win_a_bag_but_not_a_single_task() {
        let costs = [cost(10.0, 64), cost(3.0, 1)];
        assert_eq!(counts(&[demand(1, &costs)]), [[0, 1]]);
        assert!(counts(&[demand(60, &costs)])[0][0] >= 57);
    }

    #[test]
    fn a_slow_link_outweighs_a_fast_processor() {
        let far = Cost { transfer_s: 9.0, ..cost(1.0, 1) };
        assert_eq!(counts(&[demand(2, &[far, cost(4.0, 1)])]), [[0, 2]]);
        let far = Cost { setup_s: 100.0, ..cost(1.0, 1) };
        assert_eq!(counts(&[demand(2, &[far, cost(4.0, 1)])]), [[0, 2]]);
    }

    #[test]
    fn a_million_tasks_go_where_they_are_fast_and_a_slow_node_still_helps() {
        let [fast, slow, slowest] = [1.0, 4.0, 2000.0].map(|run_s| cost(run_s, 8));
        let counts =
            counts(&[demand(500_000, &[fast, slow, slowest]), demand(500_000, &[slow, fast, slowest])]);
        assert_eq!((counts[0][0], counts[1][1]), (500_000, 500_000));
        assert!((200..=250).contains(&(counts[0][2] + counts[1][2])), "{counts:?}");
    }

    #[test]
    fn a_higher_priority_gets_the_fast_node_first() {
        let costs = [cost(1.0, 1), cost(2.5, 1)];
        let urgent = Demand { priority: 1, ..demand(2, &costs) };
        assert_eq!(counts(&[urgent, demand(1, &costs)]), [[2, 0], [0, 1]]);
    }

    #[test]
    fn an_unknown_node_is_tried_only_with_a_task_that_would_wait() {
        let unknown = Cost { is_measured: false, wants_trial: true, ..cost(50.0, 1) };
        assert_eq!(counts(&[demand(2, &[cost(1.0, 2), unknown])]), [[2, 0]]);
        assert_eq!(counts(&[demand(3, &[cost(1.0, 2), unknown])]), [[2, 1]]);
    }
}
