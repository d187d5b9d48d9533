//! One small case for each choice, worked out by hand.

use clap::Parser;
use sapwood_schedulers::batch::{Choices, Job, JobId, Piece, Reason, Scheduler, Shape, Site, Start, Wait};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    choices: Choices,
}

fn pool(flags: &str, sizes: &[u32]) -> Scheduler {
    let mut scheduler =
        Scheduler::new(Flags::parse_from(["root"].into_iter().chain(flags.split_whitespace())).choices);
    sizes.iter().enumerate().for_each(|(id, &size)| scheduler.set_site(id, Site { size, speed: 1.0 }));
    scheduler
}

fn job(id: JobId, width: u32, estimate: f64) -> Job {
    Job::rigid(id, 0.0, width, Some(estimate))
}

fn shaped(mut job: Job, change: impl Fn(&mut Shape)) -> Job {
    change(&mut job.shape);
    job
}

fn at_home(job: Job, site: usize) -> Job {
    shaped(job, |shape| shape.home = Some(site))
}

fn occupy(scheduler: &mut Scheduler, id: JobId, site: usize, units: u32, seconds: f64) {
    assert!(scheduler.adopt(job(id, units, seconds), 0.0, vec![Piece { site, units }]));
}

fn submit(scheduler: &mut Scheduler, jobs: impl IntoIterator<Item = Job>) {
    jobs.into_iter().for_each(|job| assert!(scheduler.submit(job)));
}

fn ids(starts: Vec<Start>) -> Vec<JobId> {
    starts.iter().map(|start| start.job).collect()
}

/// When a job will start, and its sites and units.
fn fate(scheduler: &Scheduler, id: JobId) -> (f64, Vec<(usize, u32)>) {
    let start = scheduler.forecast(0.0, 100).into_iter().find(|start| start.job == id).expect("a start");
    (start.at, start.pieces.iter().map(|piece| (piece.site, piece.units)).collect())
}

#[test]
fn no_flags_give_the_default() {
    assert_eq!(Flags::parse_from(["root"]).choices, Choices::default());
    assert!(Flags::try_parse_from(["root", "--slowdown", "NaN"]).is_err());
}

#[test]
fn each_policy_passes_a_blocked_job_in_its_own_way() {
    for (policy, expected) in [
        ("fcfs", vec![]),
        ("sjf", vec![4]),
        ("first-available", vec![2, 3]),
        ("smallest-first", vec![3, 4]),
        ("largest-first", vec![2, 3]),
        ("best-fit-job", vec![2, 3]),
        ("easy", vec![3, 4]),
        ("conservative", vec![3, 4]),
    ] {
        let mut scheduler = pool(&format!("--batch-policy {policy}"), &[10]);
        occupy(&mut scheduler, 0, 0, 6, 100.0);
        submit(&mut scheduler, [job(1, 9, 60.0), job(2, 3, 500.0), job(3, 1, 500.0), job(4, 2, 50.0)]);
        assert_eq!(ids(scheduler.schedule(0.0)), expected, "{policy}");
    }
}

#[test]
fn easy_protects_the_first_job_and_conservative_all() {
    for (policy, second_starts) in [("easy", 1000.0), ("conservative", 200.0)] {
        let mut scheduler = pool(&format!("--batch-policy {policy}"), &[10]);
        occupy(&mut scheduler, 0, 0, 8, 100.0);
        submit(&mut scheduler, [job(1, 6, 100.0), job(2, 10, 100.0), job(3, 2, 1000.0)]);
        assert_eq!((fate(&scheduler, 1).0, fate(&scheduler, 2).0), (100.0, second_starts), "{policy}");
    }
}

#[test]
fn queues_take_turns_or_keep_their_rank() {
    for (policy, expected) in [("scan", [3, 1, 4]), ("queue-priority", [3, 4, 1])] {
        let mut scheduler = pool(&format!("--batch-policy {policy}"), &[3]);
        submit(
            &mut scheduler,
            [(1, 2), (2, 2), (3, 1), (4, 1)].map(|(id, queue)| Job { queue, ..job(id, 1, 9.0) }),
        );
        assert_eq!(ids(scheduler.schedule(0.0)), expected, "{policy}");
    }
}

#[test]
fn job_and_site_are_chosen_together() {
    for (policy, expected) in [("first-fit-job", [2, 1, 3]), ("best-fit-job", [3, 1, 2])] {
        let mut scheduler = pool(&format!("--batch-policy {policy}"), &[4, 7, 12]);
        submit(&mut scheduler, [job(1, 6, 9.0), job(2, 2, 9.0), job(3, 12, 9.0)]);
        assert_eq!(ids(scheduler.schedule(0.0)), expected, "{policy}");
    }
}

#[test]
fn each_fit_picks_its_site() {
    for (fit, site) in
        [("first", 1), ("best", 2), ("worst", 3), ("median", 4), ("fastest", 5), ("adaptive", 5)]
    {
        let mut scheduler = pool(&format!("--fit {fit}"), &[2, 5, 4, 9, 6]);
        scheduler.set_site(5, Site { size: 8, speed: 2.0 });
        submit(&mut scheduler, [job(1, 3, 9.0)]);
        assert_eq!(fate(&scheduler, 1).1, [(site, 3)], "{fit}");
    }
}

#[test]
fn adaptive_fit_leaves_the_fast_site_to_a_job_that_needs_it() {
    let mut scheduler = pool("--fit adaptive", &[4]);
    scheduler.set_site(1, Site { size: 8, speed: 2.0 });
    submit(&mut scheduler, [job(1, 3, 9.0), job(2, 8, 9.0)]);
    assert_eq!(ids(scheduler.schedule(0.0)), [1, 2]);
}

#[test]
fn a_threshold_keeps_a_job_off_slower_sites() {
    for (threshold, expected) in [(0.5, (0.0, vec![(0, 4)])), (1.0, (50.0, vec![(1, 4)]))] {
        let mut scheduler = pool(&format!("--threshold {threshold}"), &[4]);
        scheduler.set_site(1, Site { size: 4, speed: 2.0 });
        occupy(&mut scheduler, 0, 1, 4, 100.0);
        submit(&mut scheduler, [at_home(job(1, 4, 9.0), 1)]);
        assert_eq!(fate(&scheduler, 1), expected);
    }
}

#[test]
fn each_sharing_sends_a_job_its_own_way() {
    // Every site is full: the home for 300 s, the others for 200 s and 100 s, with one job due for the last.
    for (share, start, site) in [
        ("independent", 300.0, 0),
        ("idle-only", 110.0, 2),
        ("forward-no-wait", 300.0, 0),
        ("forward-shortest-queue", 300.0, 0),
        ("forward-least-load", 110.0, 2),
        ("multi-pool", 110.0, 2),
        ("two-level", 200.0, 1),
        ("two-level-least-load", 110.0, 2),
    ] {
        let mut scheduler = pool(&format!("--share {share}"), &[4, 4, 4]);
        (0..3)
            .for_each(|site| occupy(&mut scheduler, 10 + site as u64, site, 4, 300.0 - 100.0 * site as f64));
        submit(&mut scheduler, [at_home(job(1, 4, 10.0), 2), at_home(job(2, 4, 10.0), 0)]);
        assert_eq!(fate(&scheduler, 2), (start, vec![(site, 4)]), "{share}");
    }
    for share in ["forward-no-wait", "forward-shortest-queue", "two-level-shortest-queue"] {
        let mut scheduler = pool(&format!("--share {share}"), &[4, 4]);
        submit(&mut scheduler, [at_home(job(1, 4, 10.0), 0), at_home(job(2, 4, 10.0), 0)]);
        assert_eq!(fate(&scheduler, 2), (0.0, vec![(1, 4)]), "{share}");
    }
}

#[test]
fn partitions_take_jobs_by_length() {
    let mut scheduler = pool("--share by-length", &[4, 4, 4]);
    submit(&mut scheduler, [job(0, 1, 3600.0), job(1, 1, 3601.0), job(2, 1, 1e6)]);
    (0..3).for_each(|id| assert_eq!(fate(&scheduler, id).1, [(id as usize, 1)]));
}

#[test]
fn each_split_takes_sites_in_its_order() {
    for (split, pieces) in [
        ("fixed", vec![(0, 4), (1, 3)]),
        ("larger-first", vec![(1, 6), (0, 1)]),
        ("smaller-first", vec![(2, 2), (0, 4), (1, 1)]),
    ] {
        let mut scheduler = pool(&format!("--share single-pool --split {split} --slowdown 3"), &[4, 6, 2]);
        submit(&mut scheduler, [shaped(job(1, 7, 10.0), |shape| shape.may_span = true)]);
        assert_eq!(fate(&scheduler, 1).1, pieces);
        assert_eq!(scheduler.schedule(0.0)[0].stretch, 3.0);
    }
}

#[test]
fn moldable_jobs_follow_the_room() {
    for (flags, busy, others, width) in [
        ("", 8, 0, None),
        ("--width-limit 2", 8, 0, Some(2)),
        ("--mold down", 8, 0, Some(2)),
        ("--mold down", 1, 0, Some(4)),
        ("--mold up-down", 1, 1, Some(9)),
        ("--mold up-down --width-limit 6", 1, 0, Some(6)),
        ("--mold restricted", 1, 0, Some(9)),
        ("--mold restricted", 1, 1, Some(4)),
    ] {
        let mut scheduler = pool(&format!("--share multi-pool {flags}"), &[10]);
        occupy(&mut scheduler, 0, 0, busy, 100.0);
        submit(
            &mut scheduler,
            [shaped(job(1, 4, 10.0), |shape| (shape.min_width, shape.max_width) = (1, 99))],
        );
        submit(&mut scheduler, (0..others).map(|other| job(2 + other, 10, 10.0)));
        assert_eq!(scheduler.schedule(0.0).first().map(|start| start.width), width, "{flags}");
    }
}

#[test]
fn adaptive_sharing_takes_what_ends_first() {
    // Shrinking to 6 takes 133 s, spanning 100 s times the slowdown, and waiting 100 s after the wait.
    for policy in ["fcfs", "easy", "conservative"] {
        for (wait, slowdown, expected) in [
            (10.0, 1.2, (10.0, vec![(0, 8)])),
            (50.0, 1.2, (0.0, vec![(0, 6), (1, 2)])),
            (50.0, 2.0, (0.0, vec![(0, 6)])),
        ] {
            let mut scheduler = pool(&format!("--batch-policy {policy} --slowdown {slowdown}"), &[8, 3]);
            occupy(&mut scheduler, 0, 0, 2, wait);
            submit(
                &mut scheduler,
                [shaped(job(1, 8, 100.0), |shape| (shape.min_width, shape.may_span) = (1, true))],
            );
            assert_eq!(fate(&scheduler, 1), expected, "{policy}");
        }
    }
}

#[test]
fn a_job_wider_than_the_pool_blocks_nobody_and_runs_when_it_grows() {
    let mut scheduler = pool("--batch-policy fcfs", &[4, 2]);
    submit(&mut scheduler, [job(1, 6, 10.0), job(2, 2, 10.0)]);
    let wait = Wait { reason: Reason::TooWide { needs: 6, most: 4 }, start: None };
    assert_eq!(scheduler.explain(0.0, 1), Some(wait));
    assert_eq!(ids(scheduler.schedule(0.0)), [2]);
    scheduler.set_site(0, Site { size: 6, speed: 1.0 });
    assert_eq!(ids(scheduler.schedule(1.0)), [1]);
}

#[test]
fn waiting_jobs_say_why_and_until_when() {
    let mut scheduler = pool("--batch-policy fcfs", &[4, 4]);
    occupy(&mut scheduler, 8, 0, 2, 30.0);
    scheduler.adopt(Job::rigid(9, 0.0, 3, None), 0.0, vec![Piece { site: 1, units: 3 }]);
    let pinned = shaped(job(4, 4, 5.0), |shape| shape.only_on = Some(vec![1]));
    submit(&mut scheduler, [job(1, 4, 5.0), job(2, 3, 5.0), job(3, 1, 5.0), pinned]);
    assert!(scheduler.schedule(0.0).is_empty());
    let explained =
        [1, 2, 3, 4].map(|id| scheduler.explain(0.0, id).map(|wait| (wait.reason, wait.start)).unwrap());
    let expected = [
        (Reason::NoRoom { needs: 4, free: 3 }, Some(30.0)),
        (Reason::Fragmented { needs: 3, free: 3 }, Some(35.0)),
        (Reason::OthersFirst, Some(35.0)),
        (Reason::NoRoom { needs: 4, free: 1 }, None),
    ];
    assert_eq!(explained, expected);
}

#[test]
fn a_lost_job_keeps_its_place_and_priority_beats_it() {
    for policy in ["fcfs", "easy", "conservative", "first-available", "scan"] {
        let mut scheduler = pool(&format!("--batch-policy {policy}"), &[4]);
        submit(&mut scheduler, [job(1, 4, 10.0), job(2, 4, 10.0)]);
        assert_eq!(ids(scheduler.schedule(0.0)), [1]);
        submit(&mut scheduler, [Job { priority: 1, ..job(3, 4, 10.0) }]);
        assert!(scheduler.requeue(1));
        assert_eq!(ids(scheduler.forecast(1.0, 9)), [3, 1, 2], "{policy}");
    }
}

#[test]
fn a_stream_of_narrow_jobs_does_not_starve_a_wide_one() {
    // The narrow jobs take 5 s, whatever they claim.
    for (policy, claim) in ["easy", "conservative"]
        .into_iter()
        .flat_map(|p| [None, Some(0.01), Some(1.0), Some(9.0)].map(|c| (p, c)))
    {
        let mut scheduler = pool(&format!("--batch-policy {policy}"), &[8]);
        let mut running: Vec<Start> = Vec::new();
        let started = (0..60).find(|&second| {
            let now = second as f64;
            running
                .extract_if(.., |start| start.at + 5.0 <= now)
                .for_each(|end| assert!(scheduler.remove(now, end.job)));
            submit(&mut scheduler, (1..2 + second % 2).map(|n| Job::rigid(10 * second + n, now, 1, claim)));
            submit(&mut scheduler, (second == 2).then(|| Job::rigid(0, now, 6, None)));
            running.extend(scheduler.schedule(now));
            running.iter().any(|start| start.job == 0)
        });
        assert!(started.is_some_and(|second| second <= 12), "{policy}, {claim:?}: {started:?}");
    }
}
