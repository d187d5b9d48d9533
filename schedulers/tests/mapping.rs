use clap::ValueEnum;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sapwood_schedulers::mapping::*;

const INF: f64 = f64::INFINITY;
const QUICK: Search = Search { steps: 20_000, seed: 1 };

/// Whole times, so that there are ties and equal rows; some pairs cannot run; some machines are busy.
fn small(seed: u64) -> Matrix {
    let mut rng = StdRng::seed_from_u64(seed);
    let (tasks, machines) = (rng.random_range(1..8), rng.random_range(1..4));
    let mut times = Vec::new();
    for _ in 0..tasks {
        let sure = rng.random_range(0..machines);
        let time = |at| if at != sure && rng.random_bool(0.2) { INF } else { rng.random_range(0..5) as f64 };
        times.extend((0..machines).map(time));
    }
    let ready = (0..machines).map(|_| [0.0, 0.0, 3.0, 50.0][rng.random_range(0..4)]).collect();
    Matrix::new(machines, times).unwrap().with_ready(ready).unwrap()
}

fn makespan(matrix: &Matrix, assignment: &[usize]) -> f64 {
    let ends = matrix.ends(assignment);
    assignment.iter().map(|&machine| ends[machine]).fold(0.0, f64::max)
}

fn optimum(matrix: &Matrix) -> f64 {
    let (tasks, machines) = (matrix.tasks() as u32, matrix.machines());
    let digits = |code: usize| (0..tasks).map(|at| code / machines.pow(at) % machines).collect::<Vec<_>>();
    (0..machines.pow(tasks)).map(|code| makespan(matrix, &digits(code))).fold(INF, f64::min)
}

#[test]
fn policies_lie_between_the_bound_and_infinity_and_auto_finds_the_optimum() {
    for seed in 0..300 {
        let matrix = small(seed);
        let best = optimum(&matrix);
        assert!(lower_bound(&matrix) <= best + 1e-9, "seed {seed}");
        for policy in Policy::value_variants() {
            let mapping = policy.map(&matrix, QUICK);
            assert_eq!(mapping.makespan, makespan(&matrix, &mapping.assignment), "seed {seed} {policy}");
            assert!((best..INF).contains(&mapping.makespan), "seed {seed} {policy}");
        }
        assert_eq!(auto(&matrix, QUICK).makespan, best, "seed {seed}");
    }
}

/// Min-Min (1) and Max-Min (-1) as the paper writes them, with no caching or grouping.
fn by_the_book(matrix: &Matrix, sign: f64) -> Vec<usize> {
    let (mut ready, mut placed) = (matrix.ready().to_vec(), vec![None; matrix.tasks()]);
    while placed.contains(&None) {
        let open = (0..placed.len()).filter(|&task| placed[task].is_none());
        let earliest = |task| {
            let ends =
                (0..ready.len()).map(|machine| (ready[machine] + matrix.time(task, machine), task, machine));
            ends.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
        };
        let (end, task, machine) =
            open.map(earliest).min_by(|a, b| (sign * a.0).total_cmp(&(sign * b.0))).unwrap();
        (ready[machine], placed[task]) = (end, Some(machine));
    }
    placed.into_iter().flatten().collect()
}

#[test]
fn shortcuts_change_no_assignment() {
    for matrix in (0..500).map(small) {
        assert_eq!(Heuristic::MinMin.map(&matrix).assignment, by_the_book(&matrix, 1.0));
        assert_eq!(Heuristic::MaxMin.map(&matrix).assignment, by_the_book(&matrix, -1.0));
    }
}

#[test]
fn two_large_bags_each_go_to_their_fast_node() {
    let times = [[1.0, 4.0].repeat(20_000), [4.0, 1.0].repeat(20_000)].concat();
    assert_eq!(auto(&Matrix::new(2, times).unwrap(), QUICK).makespan, 20_000.0);
}

#[test]
fn auto_repeats_itself_and_beats_every_heuristic() {
    for &distribution in Distribution::value_variants() {
        let mut rng = StdRng::seed_from_u64(3);
        let matrix = Cvb::random(distribution, &mut rng).generate(&mut rng).unwrap();
        let found = auto(&matrix, QUICK);
        assert_eq!(found, auto(&matrix, QUICK));
        assert!(Heuristic::ALL.iter().all(|each| found.makespan <= each.map(&matrix).makespan));
    }
}

#[test]
fn bad_matrices_are_refused_and_an_empty_one_is_mapped() {
    assert_eq!(Matrix::new(2, vec![1.0, 1.0, INF, INF]), Err(MatrixError::Unrunnable { task: 1 }));
    assert_eq!(Matrix::new(2, vec![1.0, -1.0]), Err(MatrixError::BadTime { task: 0, machine: 1 }));
    assert_eq!(Matrix::new(1, vec![f64::NAN]), Err(MatrixError::BadTime { task: 0, machine: 0 }));
    assert!(Matrix::new(0, vec![]).is_err());
    let empty = Matrix::new(2, vec![]).unwrap();
    assert!(Policy::value_variants().iter().all(|policy| policy.map(&empty, QUICK).makespan == 0.0));
    assert!(empty.with_ready(vec![1.0]).is_err());
}

#[test]
fn measures_skip_pairs_that_cannot_run() {
    let measures = Measures::of(&Matrix::new(3, vec![1.0, 3.0, INF]).unwrap());
    assert_eq!(measures, Measures { amc: 0.5, amk: -2.0, ..Measures::default() });
}

#[test]
fn generated_matrices_have_the_spread_and_skew_asked_for() {
    use Distribution::*;
    let skews = [
        (Uniform, 0.0),
        (Normal, 0.0),
        (Gamma, 0.4),
        (ChiSquare, 0.4),
        (Exponential, 2.0),
        (ModifiedGamma, -0.4),
    ];
    for (distribution, skew) in skews {
        let cvb =
            Cvb { distribution, tasks: 20_000, machines: 1, mean: 500.0, task_cov: 0.2, machine_cov: 0.0 };
        let measures = Measures::of(&cvb.generate(&mut StdRng::seed_from_u64(1)).unwrap());
        assert!(
            (measures.atc - 0.2).abs() < 0.01 && (measures.ats - skew).abs() < 0.15,
            "{cvb:?} {measures:?}"
        );
    }
}

#[test]
fn a_tree_learns_a_rule_on_two_measures_and_reads_its_own_print() {
    let example = |at: u32| {
        let measures = Measures { amc: f64::from(at % 10), atk: f64::from(at / 10), ..Measures::default() };
        let corner = measures.amc < 3.0 && measures.atk > 5.0;
        Example { measures, best: if corner { Heuristic::MaxMin } else { Heuristic::Sufferage } }
    };
    let examples: Vec<Example> = (0..100).map(example).collect();
    let tree = grow(&examples, Growth { min_node: 1, min_gain: 0.01 });
    let expected = "if amc <= 2.5\n  if atk <= 5.5\n    sufferage wins 18 of 18\n  else\n    \
                    max-min wins 12 of 12\nelse\n  sufferage wins 70 of 70\n";
    assert_eq!(tree.to_string(), expected);
    assert!(examples.iter().all(|example| tree.pick(&example.measures) == example.best));
    assert_eq!(expected.parse(), Ok(tree));
    assert_eq!("if amc <= 1\nmct wins 1 of 1\n\nmct wins 1 of 1".parse::<Tree>().unwrap_err().line, 4);
}

#[test]
fn the_table_guesses_unknown_pairs_and_says_when_plans_are_stale() {
    let mut table = TimeTable::default();
    assert!(table.record("align", "fast", 1.0));
    assert!(table.record("align", "slow", 4.0));
    assert!(table.record("call", "fast", 10.0));
    assert!(!table.record("call", "fast", 10.0));
    let [known, guess] = table.estimates("call", &["fast", "slow"], 99.0)[..] else { panic!() };
    assert_eq!(known, Estimate { seconds: 10.0, measured: true });
    assert!(!guess.measured && (guess.seconds - 40.0).abs() < 1e-9);
    assert!((table.estimates("new", &["stranger"], 7.0)[0].seconds - 7.0).abs() < 1e-9);
    assert!((table.measures().unwrap().amc - 0.3).abs() < 1e-9);
    assert!(table.record("call", "fast", 30.0));
}

#[test]
fn a_full_table_forgets_what_ran_longest_ago() {
    let mut table = TimeTable::default();
    for at in 0..=PAIRS_MAX {
        table.record(&format!("step {}", at / 500), &format!("node {}", at % 500), 1.0);
        table.record("in use", "node 0", 1.0);
    }
    assert!(table.pairs().count() <= PAIRS_MAX);
    assert!(table.get("step 0", "node 0").is_none() && table.get("in use", "node 0").is_some());
}
