use clap::ValueEnum;
use sapwood_schedulers::utility::{Capacity, Learner, Policy, Scheduler, WINDOW, simulate};
use sapwood_studies::utility::{Experiment, Stream, Workload};

fn workload(load: f64, gigabytes: u64) -> Workload {
    let capacity = Capacity { slots: 32, storage: gigabytes * 1_000_000_000 };
    Workload { capacity, load, preemptible: 0.5, value_exponent: 0.5, estimate_error: 0.2 }
}

fn trained(learner: Learner, workload: Workload, jobs: u32) -> Learner {
    let arrivals = workload.arrivals(jobs, 1, Stream::Training);
    simulate(Scheduler::new(Policy::Learned, learner), &arrivals).learner().clone()
}

#[test]
fn under_overload_learned_earns_10_percent_more_on_jobs_it_has_not_seen() {
    let experiment = Experiment { seeds: 20, jobs: 1000, training_jobs: 10_000, per_slot: false, seed: 1 };
    let runs = experiment.compare(&workload(3.0, 60), Policy::value_variants());
    assert!(runs.is_sorted_by(|a, b| a.utility_rate < b.utility_rate), "{runs:?}");
    let learned = runs[3].learned.as_ref().unwrap();
    assert!(learned.gain - learned.gain_ci95 > 0.1, "{learned:?}");
}

#[test]
fn without_evidence_learned_is_the_baseline() {
    let arrivals = workload(3.0, 60).arrivals(WINDOW as u32 - 1, 1, Stream::Test(0));
    let totals = |policy| simulate(Scheduler::new(policy, Learner::default()), &arrivals).totals();
    assert_eq!(totals(Policy::Learned), totals(Policy::BdpRuu));
    assert_ne!(trained(Learner::default(), workload(3.0, 60), 399).acting(), Policy::Learned);
}

#[test]
fn what_was_learned_survives_a_restart_and_loses_trust_when_the_overload_ends() {
    let learner = trained(Learner::default(), workload(3.0, 60), 3050);
    let restored: Learner = serde_json::from_str(&serde_json::to_string(&learner).unwrap()).unwrap();
    assert_eq!((restored.acting(), restored.jobs_seen()), (Policy::Learned, 3050));
    assert!((restored.prices().slot_second / learner.prices().slot_second - 1.0).abs() < 1e-9);
    assert_ne!(trained(restored, workload(0.1, 60), 3000).acting(), Policy::Learned);
}

#[test]
fn prices_follow_scarcity() {
    let prices = |load, gigabytes| trained(Learner::default(), workload(load, gigabytes), 5000).prices();
    let (light, cramped, roomy) = (prices(0.3, 500), prices(3.0, 25), prices(3.0, 500));
    assert!(roomy.slot_second > 3.0 * light.slot_second, "{roomy:?} {light:?}");
    assert!(cramped.byte_second > 2.0 * roomy.byte_second, "{cramped:?} {roomy:?}");
}

#[test]
fn every_job_and_all_value_is_accounted_for() {
    let arrivals = workload(2.0, 15).arrivals(500, 1, Stream::Test(0));
    let offered: f64 = arrivals.iter().map(|arrival| arrival.job.value).sum();
    for &policy in Policy::value_variants() {
        let totals = simulate(Scheduler::new(policy, Learner::default()), &arrivals).totals();
        assert_eq!(totals.finished + totals.given_up, 500);
        assert!((totals.earned + totals.missed - offered).abs() < 1e-6);
    }
}
