//! The workflow policies, against hand-worked cases and a check that shares no code with them.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sapwood_schedulers::dag::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

/// Class `n` takes one of kind `n`. Tasks are (class, seconds).
fn graph(slots: &[u64], tasks: &[(u32, f64)], edges: &[(u32, u32)]) -> Result<Graph, GraphError> {
    let pool: Vec<_> = NAMES.into_iter().zip(slots.iter().copied()).collect();
    let classes: Vec<_> = pool.iter().map(|&(name, _)| vec![(name, 1)]).collect();
    let tasks = tasks.iter().map(|&(class, seconds)| Task { class, seconds }).collect();
    Graph::new(&pool, &classes, tasks, edges.to_vec())
}

struct Case {
    pool: Vec<(&'static str, u64)>,
    classes: Vec<Vec<(&'static str, u64)>>,
    tasks: Vec<Task>,
    edges: Vec<(u32, u32)>,
}

impl Case {
    /// With `mixed`, some classes take several slots of two kinds. Some tasks take no time.
    fn random(seed: u64, mixed: bool) -> Case {
        let mut random = StdRng::seed_from_u64(seed);
        let pool = NAMES.map(|name| (name, random.random_range(2..5))).to_vec();
        let mut classes = NAMES.map(|name| vec![(name, 1)]).to_vec();
        if mixed {
            classes.extend([vec![("a", 2)], vec![("a", 1), ("b", 2)]]);
        }
        let count = random.random_range(1..50);
        let task = |_| Task {
            class: random.random_range(0..classes.len() as u32),
            seconds: f64::from(random.random_range(0..30)) * 0.1,
        };
        let tasks = (0..count).map(task).collect();
        let pairs = (0..count).map(|_| (random.random_range(0..count), random.random_range(0..count)));
        let edges = pairs.filter(|(a, b)| a != b).map(|(a, b)| (a.max(b), a.min(b))).collect();
        Case { pool, classes, tasks, edges }
    }

    fn graph(&self) -> Graph {
        Graph::new(&self.pool, &self.classes, self.tasks.clone(), self.edges.clone()).unwrap()
    }

    fn check(&self, schedule: &Schedule) {
        let pieces = |task: u32| schedule.pieces.iter().filter(move |piece| piece.task == task);
        for (task, spec) in (0..).zip(&self.tasks) {
            let ran: f64 = pieces(task).map(|piece| piece.end - piece.start).sum();
            assert!(pieces(task).count() > 0 && (ran - spec.seconds).abs() < 1e-9);
            assert!(pieces(task).zip(pieces(task).skip(1)).all(|(a, b)| a.end <= b.start));
        }
        for &(parent, child) in &self.edges {
            assert!(pieces(parent).all(|a| pieces(child).all(|b| a.end <= b.start)));
        }
        for (time, &(name, slots)) in
            schedule.pieces.iter().flat_map(|at| self.pool.iter().map(|kind| (at.start, kind)))
        {
            let running = schedule.pieces.iter().filter(|piece| piece.start <= time && time < piece.end);
            let needs =
                running.flat_map(|piece| &self.classes[self.tasks[piece.task as usize].class as usize]);
            assert!(needs.filter(|need| need.0 == name).map(|need| need.1).sum::<u64>() <= slots);
        }
        assert_eq!(schedule.makespan, schedule.pieces.iter().map(|piece| piece.end).fold(0.0, f64::max));
    }
}

#[test]
fn every_schedule_is_feasible_and_auto_is_never_worse() {
    let mut improved = 0;
    for seed in 0..60 {
        let case = Case::random(seed, seed % 2 == 0);
        let graph = case.graph();
        let preemptive = Variant { quantum: Some(0.25), ..Variant::default() };
        let blind =
            Variant { lookahead: Lookahead::OneStep, estimates: Estimates::Noisy, seed, quantum: None };
        for variant in [Variant::default(), preemptive, blind] {
            let auto = simulate(&graph, Policy::Auto, &variant);
            let six = Policy::SIX.map(|policy| simulate(&graph, policy, &variant));
            for schedule in six.iter().chain([&auto]) {
                case.check(schedule);
                assert!(
                    auto.makespan <= schedule.makespan && graph.lower_bound() <= schedule.makespan + 1e-9
                );
            }
            improved += usize::from(six.iter().all(|schedule| auto.makespan < schedule.makespan - 0.01));
            assert_eq!(auto, simulate(&graph, Policy::Auto, &variant));
        }
    }
    assert!(improved > 10, "{improved}");
}

#[test]
fn transfers_are_paid_between_slots_only() {
    for seed in 0..30 {
        let case = Case::random(seed, false);
        let graph = case.graph();
        let cost = |parent: u32, child: u32| f64::from((parent + child) % 4);
        let (schedule, slots) =
            schedule_with_transfers(&graph, Policy::Auto, &Variant::default(), cost).unwrap();
        case.check(&schedule);
        let place = |task: u32| (case.tasks[task as usize].class, slots[task as usize]);
        for (a, b) in schedule.pieces.iter().flat_map(|a| schedule.pieces.iter().map(move |b| (a, b))) {
            if place(a.task) == place(b.task) {
                assert!(a.task == b.task || a.end <= b.start || b.end <= a.start);
            } else if case.edges.contains(&(a.task, b.task)) {
                assert!(a.end + cost(a.task, b.task) <= b.start);
            }
        }
    }
    let fork = graph(&[2], &[(0, 1.0), (0, 2.0), (0, 2.0)], &[(0, 1), (0, 2)]).unwrap();
    let makespan = |cost| {
        schedule_with_transfers(&fork, Policy::LSpan, &Variant::default(), |_, _| cost).unwrap().0.makespan
    };
    assert_eq!([0.0, 1.0, 9.0].map(makespan), [3.0, 4.0, 5.0]);
}

#[test]
fn each_policy_picks_by_its_own_rule() {
    // Ready: 0 is first; 1 has the longest span; 2 the most descendants; 3 is nearest to kind b; 4 feeds empty c.
    let mut tasks = vec![(0, 1.0); 5];
    tasks.extend([(0, 20.0), (0, 9.0), (0, 9.0), (0, 9.0), (1, 1.0), (0, 1.0), (2, 1.0), (1, 5.0)]);
    let graph =
        graph(&[1, 1, 1], &tasks, &[(1, 5), (2, 6), (2, 7), (2, 8), (3, 9), (4, 10), (10, 11)]).unwrap();
    let first = |policy| {
        let mut scheduler = Scheduler::new(&graph, policy);
        [0, 1, 2, 3, 4, 12].into_iter().for_each(|task| scheduler.ready(task));
        scheduler.next_of_kind(0, |_| true).unwrap()
    };
    assert_eq!(
        [Policy::KGreedy, Policy::LSpan, Policy::MaxDp, Policy::DType, Policy::Mqb].map(first),
        [0, 1, 2, 3, 4]
    );
}

#[test]
fn shiftbt_feeds_the_bottleneck_where_lspan_does_not() {
    // Task 1 has the longer span, but 0 opens 12 s of work for the only slot of b.
    let tasks = [(0, 2.0), (0, 2.0), (2, 6.0), (1, 4.0), (1, 4.0), (1, 4.0)];
    let graph = graph(&[1, 1, 1], &tasks, &[(1, 2), (0, 3), (0, 4), (0, 5)]).unwrap();
    assert_eq!(
        [Policy::LSpan, Policy::ShiftBt].map(|policy| forecast(&graph, policy).makespan),
        [16.0, 14.0]
    );
}

#[test]
fn mqb_finds_the_one_feeder_in_a_long_queue() {
    let mut tasks = vec![(0, 1.0); 1000];
    tasks.extend([(0, 50.0); 999].into_iter().chain([(1, 1.0)]));
    let edges: Vec<_> = (0..1000).map(|task| (task, task + 1000)).collect();
    assert_eq!(forecast(&graph(&[1, 1], &tasks, &edges).unwrap(), Policy::Mqb).pieces[0].task, 999);
}

#[test]
fn a_task_put_back_keeps_its_place_and_events_may_come_in_any_order() {
    let graph = graph(&[1], &[(0, 1.0); 3], &[]).unwrap();
    for policy in Policy::SIX.into_iter().chain([Policy::Auto]) {
        let mut scheduler = Scheduler::new(&graph, policy);
        [0, 1, 2, 2, 99].into_iter().for_each(|task| scheduler.ready(task));
        scheduler.taken(0);
        scheduler.started(1);
        assert_eq!(scheduler.next_of_class(0), Some(2));
        scheduler.put_back(1);
        assert_eq!(scheduler.next_of_class(0), Some(1));
        [1, 1, 0].into_iter().for_each(|task| scheduler.finished(task));
        scheduler.put_back(0);
        assert_eq!((scheduler.ready_count(0), scheduler.next_of_class(0)), (1, Some(2)));
        assert_eq!(scheduler.next_of_kind(0, |_| false), None);
    }
}

#[test]
fn following_a_forecast_starts_tasks_in_its_order() {
    let graph = graph(&[1], &[(0, 1.0), (0, 3.0), (0, 2.0)], &[]).unwrap();
    let plan = forecast(&graph, Policy::LSpan);
    assert_eq!(plan.positions(3), [2, 0, 1]);
    let mut scheduler = Scheduler::following(&graph, &plan);
    [0, 2].into_iter().for_each(|task| scheduler.ready(task));
    assert_eq!(scheduler.next_of_class(0), Some(2));
}

#[test]
fn measures_of_a_diamond() {
    let graph =
        graph(&[1], &[(0, 1.0), (0, 2.0), (0, 4.0), (0, 3.0)], &[(0, 1), (0, 2), (1, 3), (2, 3), (2, 3)])
            .unwrap();
    let cost = |parent, child| if (parent, child) == (1, 3) { 4.0 } else { 1.0 };
    assert_eq!((graph.edge_count(), graph.depth(), graph.lower_bound()), (4, 3, 10.0));
    assert_eq!(graph.critical_path(free_transfer), (8.0, vec![0, 2, 3]));
    assert_eq!(graph.critical_path(cost), (11.0, vec![0, 1, 3]));
    assert_eq!(graph.top_levels(cost), [0.0, 2.0, 2.0, 8.0]);
    let expected = Communication { granularity: Some(0.25), weak_granularity: Some(0.5), ccr: Some(0.7) };
    assert_eq!(graph.communication(cost), expected);
}

#[test]
fn bad_graphs_are_refused_and_odd_ones_scheduled() {
    let cycle = graph(&[1], &[(0, 1.0); 4], &[(3, 0), (1, 2), (2, 3), (3, 1)]).unwrap_err();
    assert_eq!(cycle, GraphError::Cycle(vec![1, 2, 3]));
    assert_eq!(graph(&[1], &[(0, f64::NAN)], &[]).unwrap_err(), GraphError::BadDuration(0));
    assert_eq!(graph(&[1], &[(0, 1.0)], &[(0, 1)]).unwrap_err(), GraphError::UnknownTask(1));
    for policy in Policy::SIX.into_iter().chain([Policy::Auto]) {
        assert_eq!(forecast(&graph(&[], &[], &[]).unwrap(), policy).makespan, 0.0);
        assert_eq!(forecast(&graph(&[0], &[(0, 1.0); 2], &[]).unwrap(), policy).makespan, 2.0);
        assert_eq!(policy.to_string().to_uppercase().parse(), Ok(policy));
    }
}

#[test]
fn a_kind_is_the_scarcest_need() {
    let pool = [("cpu", 8), ("gpu", 2)];
    assert_eq!(scarcest(&[("cpu", 4), ("gpu", 1)], &pool), Some("gpu"));
    assert_eq!(scarcest(&[("cpu", 6), ("gpu", 1)], &pool), Some("cpu"));
    assert_eq!(scarcest(&[("cpu", 8), ("licence", 1)], &pool), Some("licence"));
}

#[test]
fn rank_hybd_takes_the_lowest_rank_until_one_workflow_is_left() {
    let candidates = [(1, 5.0, 1.0), (2, 3.0, 1.0), (1, 9.0, 1.0), (3, 4.0, 2.0)]
        .map(|(workflow, rank, slowdown)| Candidate { workflow, rank, slowdown });
    assert_eq!(Sharing::Owm.order(&candidates), [1, 3, 2, 0]);
    assert_eq!(Sharing::Fairness.order(&candidates), [3, 2, 0, 1]);
    assert_eq!(Sharing::RankHybd.choose(&candidates), Some(1));
    assert_eq!(Sharing::RankHybd.choose(&[candidates[0], candidates[2]]), Some(1));

    let mut list = CriticalPathList::new(&[0, 1, 2], &[9.0, 1.0, 5.0]);
    assert_eq!([(); 2].map(|()| list.submit(|task| task != 2)), [Some(0), None]);
}

#[test]
fn owm_waits_for_a_faster_cluster() {
    let clusters = [Cluster { free: 1, running: vec![] }, Cluster { free: 0, running: vec![(2.0, 1)] }];
    let starts = |there, sharing| {
        let task = Waiting { width: 1, options: vec![(0.0, 10.0), (0.0, there)] };
        dispatch(0.0, &clusters, [task], sharing, Backfill::FirstFit).len()
    };
    assert_eq!(
        [starts(7.0, Sharing::Owm), starts(9.0, Sharing::Owm), starts(7.0, Sharing::RankHybd)],
        [0, 1, 1]
    );
}

#[test]
fn backfilling_delays_only_what_it_may() {
    let clusters = [Cluster { free: 2, running: vec![(10.0, 2), (20.0, 2)] }];
    let queue = [(4, 5.0), (6, 5.0), (1, 99.0), (1, 8.0)]
        .map(|(width, seconds)| Waiting { width, options: vec![(0.0, seconds)] });
    let started = |sharing, backfill| -> Vec<usize> {
        dispatch(0.0, &clusters, queue.to_vec(), sharing, backfill)
            .iter()
            .map(|start| start.waiting)
            .collect()
    };
    assert_eq!(started(Sharing::RankHybd, Backfill::FirstFit), [0; 0]);
    assert_eq!(started(Sharing::Owm, Backfill::FirstFit), [2, 3]);
    assert_eq!(started(Sharing::Owm, Backfill::Easy), [3]);
    // With a narrower first task, the long one delays only the second.
    let mut queue = queue.to_vec();
    queue[0].width = 3;
    let count = |backfill| dispatch(0.0, &clusters, queue.clone(), Sharing::Owm, backfill).len();
    assert_eq!([Backfill::Easy, Backfill::Conservative].map(count), [2, 1]);
}
