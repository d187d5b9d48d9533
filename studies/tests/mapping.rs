use std::path::{Path, PathBuf};

use clap::ValueEnum;
use sapwood_schedulers::mapping::*;
use sapwood_studies::mapping::{Study, Ties, parse_matrix, read_matrix};

fn benchmarks() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/etc");
    if !folder.is_dir() {
        println!("skipped: {} is absent", folder.display());
    }
    folder.is_dir().then_some(folder)
}

fn records(path: PathBuf) -> Vec<csv::StringRecord> {
    csv::Reader::from_path(path).unwrap().records().map(Result::unwrap).collect()
}

#[test]
fn makespans_and_measures_match_an_independent_program() {
    use Heuristic::*;
    let Some(folder) = benchmarks() else { return };
    let rows = records(folder.join("expected.csv"));
    assert_eq!(rows.len(), 12);
    for row in rows {
        let matrix = read_matrix(&folder.join(&row[0]), None).unwrap().matrix;
        let off = |value: f64, column: usize| (value - row[column].parse::<f64>().unwrap()).abs();
        for (heuristic, column) in [(Mct, 1), (Kpb, 4), (MinMin, 5), (MaxMin, 6), (Sufferage, 7)] {
            assert!(off(heuristic.map(&matrix).makespan, column) < 1e-3, "{} {heuristic:?}", &row[0]);
        }
        for (at, value) in Measures::of(&matrix).values().into_iter().enumerate() {
            assert!(off(value, 9 + at) < 1e-6, "{} {}", &row[0], MEASURE_NAMES[at]);
        }
    }
    let bare = read_matrix(&folder.join("u_c_hihi.0.headerless-crlf"), Some(16)).unwrap();
    assert_eq!(bare, read_matrix(&folder.join("u_c_hihi.0"), None).unwrap());
}

#[test]
fn auto_is_within_3_percent_of_the_published_bounds_on_a_twentieth_of_its_budget() {
    let Some(folder) = benchmarks() else { return };
    let search = Search { steps: Search::default().steps / 20, seed: 1 };
    let published = records(folder.join("published.csv"));
    let ratio = |row: &csv::StringRecord| {
        let matrix = read_matrix(&folder.join(&row[0]), None).unwrap().matrix;
        auto(&matrix, search).makespan / row[2].parse::<f64>().unwrap()
    };
    let ratios: Vec<f64> = published.iter().filter(|row| &row[1] == "lp_bound").map(ratio).collect();
    assert_eq!(ratios.len(), 12);
    assert!((1.0..1.03).contains(&(ratios.iter().sum::<f64>() / 12.0)), "{ratios:?}");
}

#[test]
fn a_matrix_reads_the_same_however_it_was_saved() {
    let expected = Matrix::new(2, vec![1.5, 2.0, f64::INFINITY, 4.0]).unwrap();
    for text in [
        "1.5,2\n,4\n",
        "1.5  2\ninf 4",
        "2 2 0\n1.5\n2\ninf\n4\n",
        "cpu,gpu\n1.5,2\nInf,4\n",
        "a,1.5,2\nb,,4\n",
        "Times\n\nTask;cpu;gpu\na;1,5;2\n;;\nb;;4\n",
        "task\t1\t2\n7\t1500 ms\t2\n8\t\t4\n",
        ",0,1\n0,1.5,2\n1,,4\n",
        ",task,cpu,gpu,\n,a,1.5,2,\n,b,,4,\n",
    ] {
        assert_eq!(parse_matrix(text, None).unwrap().matrix, expected, "{text}");
    }
    let named = parse_matrix("task,cpu,gpu\na,1,2\n", None).unwrap();
    assert_eq!(named.tasks, ["a"]);
    assert_eq!(named.machines, ["cpu", "gpu"]);
}

#[test]
fn errors_name_the_line_and_the_cause() {
    for (text, expected) in [
        ("1,2\n\n3,x\n", "line 3: `x` is not a time"),
        ("1,2\n3,4,5\n", "line 2 has 3 cells"),
        ("1,2,3\n3,4\n", "line 2 has 2 cells"),
        ("1,2\n3,-4\n", "line 2: the time on machine 1"),
        ("a,1,2\nb,,inf\n", "line 2: no machine can run"),
        ("inf,inf\n1,2\n", "line 1: no machine can run"),
        ("task,x,y\na,,\nb,1,2\n", "line 2: no machine can run"),
        ("1,234;2\n3;4\n", "line 1: `1,234` is not a time"),
        ("1\n2\n", "give --machines"),
        ("2 2 0\n1\n2\n3\n", "but 3 times follow"),
        ("a,1,2\nb,3,4\nTotal,4,6\n", "line 3: a row of totals"),
        ("", "no times"),
    ] {
        let error = parse_matrix(text, None).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn training_repeats_itself_and_the_built_in_tree_beats_a_fixed_pick() {
    let mut study = Study {
        between: vec![Heuristic::MaxMin, Heuristic::Sufferage],
        distributions: Distribution::value_variants().to_vec(),
        ties: Ties::Free,
        seed: 1,
    };
    let growth = Growth { min_node: 5, min_gain: 0.01 };
    let tree = study.train(200, growth).unwrap();
    assert!(matches!(tree, Tree::Split { .. }));
    assert_eq!(tree, study.train(200, growth).unwrap());
    study.distributions = vec![Distribution::Normal];
    let score = study.test(Tree::built_in(), 1500).unwrap();
    assert!(score.tree_wrong < score.always_wrong, "{score:?}");
}
