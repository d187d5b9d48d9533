use std::collections::BTreeMap;

use clap::ValueEnum;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sapwood_schedulers::utility::Action::*;
use sapwood_schedulers::utility::*;

/// Ten seconds on two slots, without data.
const JOB: Job = Job {
    value: 1.0,
    deadline_s: 100.0,
    work_s: 20.0,
    task_s: 2.0,
    min_width: 1,
    max_width: 2,
    data: 0,
    staging_s: 0.0,
    preemptible: false,
};

fn pool(policy: Policy) -> Scheduler {
    let mut scheduler = Scheduler::new(policy, Learner::default());
    scheduler.set_capacity(0.0, Capacity { slots: 2, storage: 10 });
    scheduler
}

fn submit(scheduler: &mut Scheduler, now: f64, id: JobId, job: Job) -> Vec<Action> {
    scheduler.arrive(now, id, job, 0.0).unwrap();
    scheduler.decide(now)
}

#[test]
fn value_holds_until_the_deadline_and_is_gone_at_twice_that() {
    assert_eq!([0.0, 100.0, 150.0, 200.0, 900.0].map(|s| JOB.value_after(s)), [1.0, 1.0, 0.5, 0.0, 0.0]);
}

#[test]
fn fcfs_serves_the_first_and_the_others_the_densest() {
    for (policy, first) in [(Policy::Fcfs, 1), (Policy::NdpRuu, 2), (Policy::BdpRuu, 2), (Policy::Learned, 2)]
    {
        let mut scheduler = pool(policy);
        scheduler.arrive(0.0, 1, JOB, 0.0).unwrap();
        assert_eq!(submit(&mut scheduler, 0.0, 2, Job { value: 5.0, ..JOB }), [Run { job: first, width: 2 }]);
    }
}

#[test]
fn only_bdp_preempts_and_only_a_job_that_allows_it() {
    for (policy, preemptible) in [(Policy::BdpRuu, true), (Policy::BdpRuu, false), (Policy::NdpRuu, true)] {
        let mut scheduler = pool(policy);
        submit(&mut scheduler, 0.0, 1, Job { preemptible, ..JOB });
        let actions = submit(&mut scheduler, 1.0, 2, Job { value: 9.0, ..JOB });
        let stops = policy == Policy::BdpRuu && preemptible;
        assert_eq!(actions, if stops { vec![Preempt(1), Run { job: 2, width: 2 }] } else { vec![] });
    }
}

#[test]
fn a_better_job_takes_storage_and_runs_only_once_staged() {
    let mut scheduler = pool(Policy::BdpRuu);
    let bulky = Job { data: 6, staging_s: 3.0, ..JOB };
    assert_eq!(submit(&mut scheduler, 0.0, 1, bulky), [Stage(1)]);
    assert_eq!(submit(&mut scheduler, 1.0, 2, Job { value: 9.0, ..bulky }), [Evict(1), Stage(2)]);
    scheduler.staged(3.0, 1);
    assert_eq!(scheduler.decide(3.0), []);
    scheduler.staged(4.0, 2);
    assert_eq!(scheduler.decide(4.0), [Run { job: 2, width: 2 }]);
    assert_eq!(scheduler.finished(151.0, 2), Some(4.5));
    assert_eq!(scheduler.decide(151.0), [Stage(1)]);
}

#[test]
fn widths_follow_the_capacity() {
    let mut scheduler = pool(Policy::NdpRuu);
    assert_eq!(submit(&mut scheduler, 0.0, 1, Job { max_width: 4, ..JOB }), [Run { job: 1, width: 2 }]);
    for (slots, width) in [(8, 4), (1, 1)] {
        scheduler.set_capacity(1.0, Capacity { slots, storage: 10 });
        assert_eq!(scheduler.decide(1.0), [Run { job: 1, width }]);
    }
}

#[test]
fn a_job_that_never_fits_blocks_nobody_and_is_given_up_when_it_can_earn_nothing() {
    let mut scheduler = pool(Policy::Fcfs);
    assert_eq!(submit(&mut scheduler, 0.0, 1, Job { data: 11, ..JOB }), []);
    assert_eq!(submit(&mut scheduler, 0.0, 2, Job { data: 1, ..JOB }), [Stage(2)]);
    scheduler.remove(0.0, 2);
    assert_eq!(scheduler.next_wakeup(), Some(190.0));
    assert_eq!(scheduler.decide(190.0), [GiveUp(1)]);
    assert_eq!(scheduler.totals(), Totals { missed: 1.0, given_up: 1, ..Totals::default() });
}

#[test]
fn bad_and_excess_jobs_are_refused() {
    let mut scheduler = pool(Policy::Fcfs);
    for job in [Job { value: f64::NAN, ..JOB }, Job { deadline_s: 0.0, ..JOB }, Job { min_width: 3, ..JOB }] {
        assert_eq!(scheduler.arrive(0.0, 1, job, 0.0), Err(Refused::Invalid));
    }
    (0..JOBS_MAX as u64).for_each(|id| scheduler.arrive(0.0, id, JOB, 0.0).unwrap());
    assert_eq!(scheduler.arrive(0.0, 0, JOB, 0.0), Err(Refused::Duplicate(0)));
    assert_eq!(scheduler.arrive(0.0, u64::MAX, JOB, 0.0), Err(Refused::Full));
}

fn random_job(rng: &mut StdRng) -> Job {
    let max_width = rng.random_range(1..8);
    Job {
        value: rng.random_range(0..50) as f64,
        deadline_s: rng.random_range(5.0..40.0),
        work_s: rng.random_range(1.0..60.0),
        min_width: rng.random_range(1..=max_width),
        max_width,
        data: rng.random_range(0..6),
        staging_s: 1.0,
        preemptible: rng.random(),
        ..JOB
    }
}

/// Checks the actions against books of its own, while events come in any order.
#[test]
fn no_policy_overcommits_or_stops_a_job_that_forbids_it() {
    let mut rng = StdRng::seed_from_u64(1);
    let capacity = Capacity { slots: 8, storage: 15 };
    let arrival = |job: Job| Arrival { gap_s: 1.0, job, work_s: job.work_s, capacity };
    let arrivals: Vec<Arrival> = (0..3000).map(|_| arrival(random_job(&mut rng))).collect();
    let learner = simulate(pool(Policy::Learned), &arrivals).learner().clone();
    assert_eq!(learner.acting(), Policy::Learned);
    for &policy in Policy::value_variants() {
        let mut scheduler = Scheduler::new(policy, learner.clone()).frozen();
        let mut books = BTreeMap::<JobId, (Job, Phase, u32)>::new();
        let (mut capacity, mut starts) = (capacity, 0);
        for id in 0..3000u64 {
            let now = id as f64;
            if id % 20 == 0 {
                capacity = Capacity { slots: rng.random_range(0..12), storage: rng.random_range(0..25) };
                scheduler.set_capacity(now, capacity);
            }
            books.retain(|&id, (_, phase, _)| match *phase {
                Phase::Running if rng.random_bool(0.2) => scheduler.finished(now, id).is_none(),
                Phase::Staging if rng.random() => {
                    scheduler.staged(now, id);
                    *phase = Phase::Ready;
                    true
                }
                _ => true,
            });
            let job = random_job(&mut rng);
            books.insert(id, (job, if job.data == 0 { Phase::Ready } else { Phase::Waiting }, 0));
            for action in submit(&mut scheduler, now, id, job) {
                let (job, phase, width) = books[&action.job()];
                let (phase, new_width) = match (action, phase) {
                    (Stage(_), Phase::Waiting) => (Phase::Staging, 0),
                    (Evict(_), Phase::Staging | Phase::Ready) => (Phase::Waiting, 0),
                    (Run { width, .. }, Phase::Ready | Phase::Running) => (Phase::Running, width),
                    (Preempt(_), Phase::Running) if job.preemptible => (Phase::Ready, 0),
                    (GiveUp(id), Phase::Waiting | Phase::Staging | Phase::Ready) => {
                        books.remove(&id);
                        continue;
                    }
                    _ => panic!("{policy}: {action:?} in {phase:?}"),
                };
                books.insert(action.job(), (job, phase, new_width));
                if new_width > width {
                    starts += 1;
                    assert!((job.min_width..=job.max_width).contains(&new_width));
                    assert!(books.values().map(|book| book.2).sum::<u32>() <= capacity.slots, "{policy}");
                }
                let held = books.values().filter(|book| book.1 != Phase::Waiting).map(|book| book.0.data);
                assert!(phase != Phase::Staging || held.sum::<u64>() <= capacity.storage, "{policy}");
            }
            assert!(books.iter().all(|(&id, book)| scheduler.state(id) == Some((book.1, book.2))));
        }
        assert!(starts > 300, "{policy}: {starts}");
    }
}
