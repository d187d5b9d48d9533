//! The parts that need no pool: the four families of schedulers, and the bound.

use sapwood_protocol::bound::{Bound, BoundNode, Limit, Share, bound};
use sapwood_schedulers::{batch, dag, mapping, utility};

#[test]
fn a_short_wide_job_passes_a_blocked_one() -> Result<(), String> {
    let choices = batch::Choices { policy: batch::Policy::Easy, ..batch::Choices::default() };
    let mut scheduler = batch::Scheduler::new(choices);
    scheduler.set_site(0, batch::Site { size: 8, speed: 1.0 });
    for (id, width, seconds) in [(1, 6, 60.0), (2, 4, 60.0), (3, 2, 30.0)] {
        assert!(scheduler.submit(batch::Job::rigid(id, 0.0, width, Some(seconds))));
    }
    let starts: Vec<batch::Start> = scheduler.schedule(0.0);
    assert_eq!(starts.iter().map(|start| start.job).collect::<Vec<batch::JobId>>(), [1, 3]);
    assert_eq!(starts[0].pieces, [batch::Piece { site: 0, units: 6 }]);
    let wait: batch::Wait = scheduler.explain(0.0, 2).unwrap();
    assert_eq!(wait.start, Some(60.0));
    scheduler.remove(45.0, 1);
    assert_eq!(scheduler.schedule(45.0)[0].job, 2);
    assert_eq!((batch::parse_slowdown("1.5")?, batch::parse_threshold("0")?), (1.5, 0.0));
    scheduler.validate()
}

#[test]
fn a_workflow_starts_with_its_longest_path() -> Result<(), String> {
    let graph = |edges: &[(dag::TaskIndex, dag::TaskIndex)]| {
        let tasks = [1.0, 1.0, 5.0].into_iter().zip([0, 0, 1]);
        let tasks = tasks.map(|(seconds, class)| dag::Task { class, seconds }).collect();
        let classes = [vec![("cpu", 1)], vec![("gpu", 1)]];
        dag::Graph::new(&[("cpu", 1), ("gpu", 1)], &classes, tasks, edges.to_vec())
    };
    assert!(matches!(graph(&[(0, 1), (1, 0)]), Err(dag::GraphError::Cycle(tasks)) if tasks.len() == 2));
    let graph = graph(&[(1, 2)]).unwrap();
    let policy: dag::Policy = "lspan".parse()?;
    assert_eq!(dag::forecast(&graph, dag::Policy::KGreedy).makespan, 7.0);
    assert_eq!(dag::forecast(&graph, dag::Policy::Auto).makespan, 6.0);
    let schedule: dag::Schedule = dag::simulate(&graph, policy, &dag::Variant::default());
    assert!(schedule.pieces.iter().any(|piece| (piece.task, piece.start, piece.end) == (2, 1.0, 6.0)));

    let planned = dag::Scheduler::following(&graph, &schedule);
    for mut scheduler in [dag::Scheduler::new(&graph, dag::Policy::ShiftBt), planned] {
        scheduler.ready(0);
        scheduler.ready(1);
        assert_eq!(scheduler.next_of_class(scheduler.class(0)), Some(1));
    }
    Ok(())
}

#[test]
fn tasks_are_mapped_to_the_machines_that_suit_them() {
    let matrix = mapping::Matrix::new(2, vec![1.0, 9.0, 9.0, 2.0, 3.0, 9.0]).unwrap();
    for policy in [mapping::Policy::MinMin, mapping::Policy::Tree, mapping::Policy::Auto] {
        let mapped: mapping::Mapping = policy.map(&matrix, mapping::Search { steps: 1000, seed: 1 });
        assert_eq!((mapped.assignment, mapped.makespan), (vec![0, 1, 0], 4.0), "{policy}");
    }
    assert_eq!(mapping::Heuristic::Sufferage.map(&matrix).makespan, 4.0);
    assert!((3.0..=4.0 + 1e-9).contains(&mapping::lower_bound(&matrix)));
    let ragged = mapping::Matrix::new(2, vec![1.0]);
    assert!(matches!(ragged, Err(mapping::MatrixError::Shape { times: 1, machines: 2 })));
}

#[test]
fn a_job_of_more_value_takes_the_slots() {
    use utility::Action::{Preempt, Run};
    let job = utility::Job {
        value: 1.0,
        deadline_s: 100.0,
        work_s: 20.0,
        task_s: 2.0,
        min_width: 1,
        max_width: 2,
        data: 0,
        staging_s: 0.0,
        preemptible: true,
    };
    let mut scheduler = utility::Scheduler::new(utility::Policy::BdpRuu, utility::Learner::default());
    scheduler.set_capacity(0.0, utility::Capacity { slots: 2, storage: 10 });
    scheduler.arrive(0.0, 1, job, 0.0).unwrap();
    assert_eq!(scheduler.decide(0.0), [Run { job: 1, width: 2 }]);
    scheduler.arrive(1.0, 2, utility::Job { value: 9.0, ..job }, 0.0).unwrap();
    assert_eq!(scheduler.decide(1.0), [Preempt(1), Run { job: 2, width: 2 }]);
    assert_eq!(scheduler.finished(151.0, 2), Some(4.5));
}

#[test]
fn a_slow_link_bounds_a_fast_node() {
    let root = BoundNode { parent: None, compute_rate: 1.0, bytes_per_s: 0.0, uplink: Some(1e9) };
    let far = BoundNode { parent: Some(0), compute_rate: 10.0, bytes_per_s: 2000.0, uplink: None };
    let found = bound(&[root, far], 1000.0, 0.0);
    assert_eq!(found.bottleneck(&["root", "far"]), "the link to far");
    let Bound { rate, shares, tightest } = found;
    assert_eq!((rate, tightest), (3.0, Some((Limit::Link, 1))));
    assert_eq!(shares[1], Share { rate: 2.0, limit: Limit::Link, inflow: 2.0 });
}
