//! The live state machine against the bound, in simulated time.

use sapwood_protocol::{Lookahead, Order, Ports, Tuning};
use sapwood_sim_harness::report::Run;
use sapwood_sim_harness::sim::ensemble::{Ensemble, Policy};
use sapwood_sim_harness::sim::{Settings, simulate};
use sapwood_sim_harness::topology::Topology;
use std::time::Duration;

fn case(name: &str, more: &str) -> Topology {
    let text = std::fs::read_to_string(format!("../topologies/{name}.toml")).unwrap();
    Topology::parse(&format!("{text}\n{more}"), name).unwrap()
}

fn run(tree: &Topology, tasks: u32, tuning: Tuning) -> Run {
    simulate(tree, Settings { tasks, tuning, ..Settings::default() }).unwrap()
}

#[test]
fn the_defaults_reach_the_bound() {
    for (name, tasks) in [
        ("fork", 700),
        ("outputs", 700),
        ("interrupt", 500),
        ("chain", 400),
        ("long-links", 4000),
        ("switched", 500),
    ] {
        let ratio = run(&case(&format!("cases/{name}"), ""), tasks, Tuning::default()).ratio();
        assert!((0.98..1.02).contains(&ratio), "{name}: {ratio}");
    }
}

#[test]
fn each_remedy_is_needed() {
    let in_turn = Tuning { ports: Ports::One, ..Tuning::default() };
    for (name, tuning) in [
        ("interrupt", Tuning { no_interrupt: true, ..in_turn }),
        ("fork", Tuning { order: Order::Fifo, ..in_turn }),
        ("long-links", Tuning { lookahead: Lookahead::Fixed(0), ..in_turn }),
        ("switched", in_turn),
    ] {
        let ratio = run(&case(&format!("cases/{name}"), ""), 200, tuning).ratio();
        assert!((0.1..0.3).contains(&ratio), "{name}: {ratio}");
    }
}

#[test]
fn a_link_that_changes_tenfold_is_ranked_anew() {
    for (node, mbit) in [("a", 5.0), ("b", 2.5), ("c", 100.0), ("d", 20.0)] {
        let change = format!("[[change]]\nafter = 100\nnode = \"{node}\"\nbandwidth = \"{mbit} Mbit/s\"");
        let run = run(&case("cases/fork", &change), 700, Tuning::default());
        assert!(run.settling_s()[0].is_some_and(|seconds| seconds < 10.0), "{node}: {:?}", run.settling_s());
        assert!(run.ratio() > 0.95, "{node}: {}", run.ratio());
    }
}

#[test]
fn links_are_measured_and_filled_on_busy_hosts() {
    let tree = case("cases/interrupt", "");
    let run =
        simulate(&tree, Settings { tasks: 500, jitter: Duration::from_millis(5), ..Settings::default() })
            .unwrap();
    let measured = run.nodes[1].link.unwrap().bytes_per_s.unwrap();
    assert!((measured / tree.nodes[1].bytes_per_s - 1.0).abs() < 0.15, "{measured}");
    assert!(run.ratio() > 0.95, "{}", run.ratio());
}

#[test]
fn jitter_longer_than_a_chunk_does_not_make_a_link_look_slow() {
    let tree = case("cases/fork", "");
    for seed in 1..=14 {
        let settings = Settings { tasks: 700, jitter: Duration::from_millis(7), seed, ..Settings::default() };
        let run = simulate(&tree, settings).unwrap();
        for (seen, node) in run.nodes.iter().zip(&tree.nodes).skip(1) {
            let share = seen.link.unwrap().bytes_per_s.unwrap() / node.bytes_per_s;
            assert!((0.6..1.2).contains(&share), "{} in seed {seed}: {share}", node.name);
        }
        assert!(run.ratio() > 0.95, "seed {seed}: {}", run.ratio());
    }
}

#[test]
fn a_very_slow_worker_does_not_hold_up_the_end_of_a_job() {
    let makespan = |links: &[u32]| {
        let worker = |mbit| {
            format!(
                "[[node]]\nname = \"w{mbit}\"\nparent = \"r\"\nbandwidth = \"{mbit} Mbit/s\"\ncompute = \"0.2 s\"\n"
            )
        };
        let head = "[task]\ninput = \"1 MB\"\n[[node]]\nname = \"r\"\nuplink = \"100 Mbit/s\"\n".to_owned();
        let text = links.iter().map(worker).fold(head, |text, worker| text + &worker);
        run(&Topology::parse(&text, "t").unwrap(), 200, Tuning::default()).makespan_s()
    };
    let (with, without) = (makespan(&[100, 50, 10, 2]), makespan(&[100, 50, 10]));
    assert!(with < 1.02 * without && with < 1.06 * 17.4, "{with} and {without}");
}

#[test]
fn every_task_ends_though_a_relay_dies_and_returns() {
    let changes = "[[change]]\nafter = 50\nnode = \"remote\"\nevent = \"kill\"\n\
                   [[change]]\nafter = 150\nnode = \"remote\"\nevent = \"start\"\nloss = \"1%\"";
    let run =
        simulate(&case("campus", changes), Settings { tasks: 500, validate: true, ..Settings::default() })
            .unwrap();
    let remote =
        |range: std::ops::Range<usize>| run.finishes[range].iter().filter(|&&(_, node)| node > 5).count();
    assert_eq!((run.finishes.len(), remote(60..150)), (500, 0));
    assert!(remote(150..500) > 30);
}

#[test]
fn the_page_shows_names_as_text() {
    let tree = case("cases/interrupt", "[[node]]\nname = \"<i>&\"\nparent = \"root\"");
    let page = run(&tree, 100, Tuning::default()).to_html("<i>");
    assert!(page.contains("&#60;i&#62;&#38;") && !page.contains("<i>") && !page.contains("NaN"));
    assert_eq!(page.matches("<svg").count(), 3);
}

#[test]
fn three_buffers_suffice_where_growing_ones_run_away() {
    let ensemble = Ensemble { trees: 3, tasks: 1000, slowest: 1000, seed: 1, buffers: None };
    let [fixed, growing] = [Policy::Ic3, Policy::Growing].map(|policy| ensemble.run(policy).unwrap());
    assert_eq!((fixed.reached, fixed.max_buffers), (1.0, 3));
    assert!(growing.max_buffers > 10);
    assert_eq!(Ensemble { buffers: Some(7), ..ensemble }.run(Policy::NonIc3).unwrap().max_buffers, 7);
}

#[test]
fn loss_costs_little_until_there_is_more_than_a_sender_bears() {
    for name in ["far-down", "far-up", "radio-down", "radio-up"] {
        let tree = case(&format!("cases/{name}"), "");
        let run = run(&tree, 200, Tuning::default());
        assert!((0.9..1.02).contains(&run.ratio()), "{name}: {}", run.ratio());
        let measured = run.nodes[1].link.unwrap().loss.unwrap() / tree.nodes[1].loss;
        // Four standard deviations, for the 40,000 packets that the estimate is worth.
        assert!((measured - 1.0).abs() < 4.0 / (4e4 * tree.nodes[1].loss).sqrt(), "{name}: {measured}");
    }
    let mut tree = case("cases/radio-down", "");
    tree.nodes[1].loss = 0.2;
    let ratio = run(&tree, 40, Tuning::default()).ratio();
    assert!(ratio < 0.1, "{ratio}");
}
