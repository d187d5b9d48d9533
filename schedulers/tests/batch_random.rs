//! Seeded streams of events against every combination of choices.

use clap::ValueEnum;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};
use sapwood_schedulers::batch::{Choices, Job, Policy, Reason, Scheduler, Shape, Share, Site, Start};
use std::collections::BTreeMap;

const SITES: usize = 3;

fn any<T: ValueEnum + Copy>(random: &mut StdRng) -> T {
    *T::value_variants().choose(random).unwrap()
}

fn any_job(random: &mut StdRng, id: u64, now: f64) -> Job {
    let width = random.random_range(1..12);
    let shape = Shape {
        width,
        min_width: if random.random() { width } else { random.random_range(1..=width) },
        max_width: width + random.random_range(0..3),
        may_span: random.random(),
        home: random.random_bool(0.8).then(|| random.random_range(0..=SITES)),
        only_on: random.random_bool(0.1).then(|| vec![random.random_range(0..SITES)]),
    };
    let estimate = random.random_bool(0.8).then(|| random.random_range(0..30).into());
    Job { id, submitted: now, estimate, priority: random.random_range(0..5) / 4, queue: width % 3, shape }
}

/// What a root would keep for itself.
struct World {
    scheduler: Scheduler,
    sizes: [u32; SITES],
    waiting: BTreeMap<u64, Job>,
    running: BTreeMap<u64, (Job, Start)>,
}

impl World {
    fn schedule(&mut self, now: f64) {
        for start in self.scheduler.schedule(now) {
            let job = self.waiting.remove(&start.job).expect("only waiting jobs start");
            let (shape, pieces) = (job.shape.clone(), start.pieces.clone());
            assert!((shape.min_width..=shape.max_width).contains(&start.width));
            assert_eq!(pieces.iter().map(|piece| piece.units).sum::<u32>(), start.width);
            assert!(shape.may_span || pieces.len() == 1);
            self.running.insert(job.id, (job, start));
            for site in pieces.iter().map(|piece| piece.site) {
                let there =
                    self.running.values().flat_map(|(_, start)| &start.pieces).filter(|p| p.site == site);
                assert!(there.map(|piece| piece.units).sum::<u32>() <= self.sizes[site], "oversubscribed");
                assert!(shape.only_on.as_ref().is_none_or(|only| only.contains(&site)));
            }
        }
        assert_eq!(self.scheduler.validate(), Ok(()));
        assert_eq!(self.scheduler.waiting(), self.waiting.len());
    }

    fn resize(&mut self, site: usize, random: &mut StdRng) {
        self.sizes[site] = random.random_range(0..12);
        let speed = *[0.7, 1.0, 3.0].choose(random).unwrap();
        self.scheduler.set_site(site, Site { size: self.sizes[site], speed });
    }

    fn restart(&mut self, choices: &Choices, random: &mut StdRng) {
        self.scheduler = Scheduler::new(choices.clone());
        for (job, start) in self.running.values() {
            assert!(self.scheduler.adopt(job.clone(), start.at, start.pieces.clone()));
        }
        self.waiting.values().for_each(|job| assert!(self.scheduler.submit(job.clone())));
        (0..SITES).for_each(|site| self.resize(site, random));
    }
}

fn run(policy: Policy, share: Share, seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let choices = Choices {
        policy,
        share,
        fit: any(random),
        split: any(random),
        mold: any(random),
        threshold: *[0.0, 0.0, 1.0].choose(random).unwrap(),
        width_limit: random.random_bool(0.2).then_some(5),
        length_limits: vec![5.0, 20.0],
        ..Choices::default()
    };
    println!("seed {seed}: {choices:?}");
    let scheduler = Scheduler::new(choices.clone());
    let mut world =
        World { scheduler, sizes: [0; SITES], waiting: BTreeMap::new(), running: BTreeMap::new() };
    world.restart(&choices, random);
    let mut now = 0.0;
    for id in 0..150 {
        now += f64::from(random.random_range(0..4));
        let running = world.running.keys().copied().choose(random);
        match (random.random_range(0..50), running) {
            (0, _) => world.restart(&choices, random),
            (1..4, _) => world.resize(random.random_range(0..SITES), random),
            (4..6, Some(lost)) => {
                assert!(world.scheduler.requeue(lost));
                world.waiting.extend(world.running.remove(&lost).map(|(job, _)| (lost, job)));
            }
            (6..9, _) => {
                let cancelled = random.random_range(0..=id);
                let known =
                    world.waiting.remove(&cancelled).is_some() || world.running.remove(&cancelled).is_some();
                assert_eq!(world.scheduler.remove(now, cancelled), known);
            }
            (9..26, Some(ended)) => {
                assert!(world.running.remove(&ended).is_some() && world.scheduler.remove(now, ended))
            }
            _ => {
                let job = any_job(random, id, now);
                assert!(world.scheduler.submit(job.clone()) && !world.scheduler.submit(job.clone()));
                world.waiting.insert(id, job);
            }
        }
        world.schedule(now);
    }
    while let Some((ended, _)) = world.running.pop_first() {
        now += 1.0;
        world.scheduler.remove(now, ended);
        world.schedule(now);
    }
    for &id in world.waiting.keys() {
        let reason = world.scheduler.reason(now, id);
        assert!(matches!(reason, Some(Reason::TooWide { .. })), "{id} waits in an idle pool: {reason:?}");
    }
}

#[test]
fn no_site_is_oversubscribed_and_every_job_that_fits_runs() {
    let rounds = std::env::var("SAPWOOD_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap());
    let mut seed = 0;
    for &policy in Policy::value_variants() {
        for &share in Share::value_variants().iter().flat_map(|share| std::iter::repeat_n(share, rounds)) {
            seed += 1;
            run(policy, share, seed);
        }
    }
}

#[test]
fn the_indexes_pick_what_a_search_of_the_whole_queue_would() {
    for policy in [Policy::Sjf, Policy::LargestRatio] {
        let mut random = StdRng::seed_from_u64(1);
        let mut scheduler = Scheduler::new(Choices { policy, ..Choices::default() });
        scheduler.set_site(0, Site { size: 1, speed: 1.0 });
        let mut waiting = Vec::new();
        for round in 0..1000 {
            let now = round as f64 * 7.0;
            for id in 2 * round..2 * round + 2 {
                waiting.push(Job::rigid(id, now, 1, Some(random.random_range(1..200).into())));
                scheduler.submit(waiting[waiting.len() - 1].clone());
            }
            let rank = |job: &Job| match policy {
                Policy::Sjf => job.estimate.unwrap(),
                _ => (job.submitted - now) / job.estimate.unwrap(),
            };
            let best =
                (0..waiting.len()).min_by(|&a, &b| rank(&waiting[a]).total_cmp(&rank(&waiting[b]))).unwrap();
            let expected = waiting.remove(best).id;
            assert_eq!(scheduler.schedule(now)[0].job, expected, "{policy:?} at {now}");
            scheduler.remove(now, expected);
        }
    }
}
