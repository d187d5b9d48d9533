//! The first seeds of the fault simulation; `scripts/faults` runs many more.

use rayon::prelude::*;
use sapwood_sim_harness::faults::{Tally, run_seed};

#[test]
fn no_work_is_lost_whatever_dies() {
    let run = |seed| run_seed(seed, false).unwrap_or_else(|failure| panic!("{failure}"));
    let tally = (0..120).into_par_iter().map(run).reduce(Tally::default, Tally::plus);
    assert!(tally.faults > 400 && tally.attempts > tally.tasks, "the faults hit nothing: {tally:?}");
    assert!(tally.remade > 0 && tally.early > 10, "the workflows met too little: {tally:?}");
    assert!(
        tally.bundled > 0 && tally.fan_outs > 0 && tally.upgrades > 0,
        "some kinds never came: {tally:?}"
    );
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert_eq!(run_seed(seed, false), run_seed(seed, false));
    }
}
