//! What a report says of a run's rate.

use sapwood_sim_harness::sim::{Settings, simulate};
use sapwood_sim_harness::topology::Topology;

#[test]
fn a_few_tasks_give_no_steady_rate() {
    let lab = Topology::parse(&std::fs::read_to_string("../topologies/lab.toml").unwrap(), "lab").unwrap();
    for (tasks, is_steady) in [(1, false), (5, false), (20, false), (400, true)] {
        let run = simulate(&lab, Settings { tasks, ..Settings::default() }).unwrap();
        let text = run.to_text();
        assert_eq!(run.to_json()["steady"], is_steady);
        assert_eq!(
            [text.contains("steady state"), !text.contains("Too few tasks")],
            [is_steady; 2],
            "{text}"
        );
    }
}
