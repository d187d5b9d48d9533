//! Real QUIC connections and the uplink scheduler, over a modelled bottleneck in simulated time.

mod end;
mod flow;
mod path;

use flow::{Load, Network};
use path::Shape;
use quinn_proto::TransportConfig;
use sapwood_protocol::node::uplink::Direction;
use sapwood_transport::LinkSettings;

const DOWN: Load = Load::Paced(Direction::Down);
const UP: Load = Load::Paced(Direction::Up);
const CLEAN: Shape = Shape { mbit_s: 20.0, rtt_ms: 30.0, queue_ms: 100.0, loss: 0.0, jitter_ms: 0.0 };
const RADIO: Shape = Shape { loss: 0.01, ..CLEAN };
const FAR: Shape = Shape { rtt_ms: 150.0, loss: 0.001, ..CLEAN };

/// With one of our connections on it, which has had `seconds` to get going.
fn started(shape: Shape, load: Load, seconds: f64) -> Network {
    let mut network = Network::new(shape, 1).with(LinkSettings::default().transport(), load);
    network.run(seconds);
    network
}

/// quinn's default controller is Cubic, as TCP's is on most systems.
fn cubic() -> TransportConfig {
    let mut config = TransportConfig::default();
    config.stream_receive_window((16u32 << 20).into());
    config
}

#[track_caller]
fn assert_fills(network: &mut Network, seconds: f64, least: f64) {
    let share = network.run(seconds)[0];
    assert!(share > least, "{share:.3} of {:?}", network.shape);
}

#[test]
fn lossy_links_are_filled_and_measured_both_ways() {
    for (shape, seconds) in [(RADIO, 2.0), (FAR, 5.0), (Shape { loss: 0.01, ..FAR }, 5.0)] {
        for load in [DOWN, UP] {
            let mut network = started(shape, load, seconds);
            assert_fills(&mut network, 2.0 * seconds, 0.9);
            let measured = network.flows[0].measured_bytes_per_s() / shape.bytes_per_s();
            assert!((0.85..1.1).contains(&measured), "{measured:.3} of {shape:?}, {load:?}");
        }
    }
}

#[test]
fn cubic_alone_does_not_fill_them() {
    assert!(Network::new(RADIO, 1).with(cubic(), Load::Bulk).run(4.0)[0] < 0.4);
}

#[test]
fn jitter_is_not_taken_for_a_queue() {
    assert_fills(&mut started(Shape { mbit_s: 10.0, jitter_ms: 20.0, ..RADIO }, DOWN, 3.0), 10.0, 0.9);
}

#[test]
fn a_host_that_loses_its_core_as_it_reads_does_not_take_the_path_for_a_queue() {
    for load in [DOWN, UP] {
        let mut network = started(Shape { loss: 0.01, ..FAR }, load, 5.0);
        network.preempt(0.04);
        assert_fills(&mut network, 6.0, 0.85);
    }
}

#[test]
fn another_flow_keeps_its_share() {
    for (queue_ms, load, seconds) in
        [(8.0, DOWN, 5.0), (8.0, Load::Bulk, 5.0), (200.0, DOWN, 5.0), (100.0, Load::Bulk, 12.0)]
    {
        let mut network = started(Shape { queue_ms, ..CLEAN }, load, 1.0).with(cubic(), Load::Bulk);
        network.run(seconds);
        let shares = network.run(6.0);
        assert!(shares[1] > 0.3, "{shares:.3?} with {queue_ms} ms, {load:?}");
    }
}

#[test]
fn two_links_share_a_lossy_bottleneck_evenly() {
    let mut network = started(RADIO, DOWN, 1.0).with(LinkSettings::default().transport(), DOWN);
    network.run(4.0);
    let shares = network.run(5.0);
    assert!(shares.iter().all(|&share| share > 0.3), "{shares:.3?}");
}

#[test]
fn no_queue_builds_up_in_a_long_run() {
    let mut network = started(Shape { mbit_s: 4.0, queue_ms: 2000.0, ..RADIO }, Load::Bulk, 90.0);
    assert_fills(&mut network, 5.0, 0.9);
    assert!(network.flows[0].rtt_ms() < 80.0, "{}", network.flows[0].rtt_ms());
}

#[test]
fn a_shallow_queue_is_filled_but_not_flooded() {
    let mut network = started(Shape { queue_ms: 8.0, ..FAR }, Load::Bulk, 4.0);
    assert_fills(&mut network, 8.0, 0.85);
    assert!(network.flows[0].loss() < 0.03, "{}", network.flows[0].loss());
}

#[test]
fn a_sender_that_is_often_idle_resumes_at_full_rate() {
    let mut network = started(RADIO, DOWN, 2.0);
    for idle_s in [0.1, 0.3, 1.0, 0.1, 30.0, 0.2] {
        network.flows[0].is_idle = true;
        network.run(idle_s);
        network.flows[0].is_idle = false;
        assert_fills(&mut network, 0.6, 0.75);
    }
}

#[test]
fn a_link_that_changes_is_filled_again() {
    let mut network = started(RADIO, DOWN, 2.0);
    for (shape, seconds) in [(Shape { mbit_s: 2.0, ..RADIO }, 3.0), (RADIO, 3.0)] {
        network.shape = shape;
        network.run(seconds);
        assert_fills(&mut network, 2.0, 0.9);
    }
}

#[test]
fn a_route_that_gets_longer_is_filled_again() {
    let mut network = started(RADIO, Load::Bulk, 1.0);
    network.shape.rtt_ms = 60.0;
    network.run(12.0);
    assert_fills(&mut network, 2.0, 0.9);
}

#[test]
fn windows_grow_with_the_link() {
    let shape = Shape { mbit_s: 400.0, rtt_ms: 600.0, queue_ms: 600.0, ..CLEAN };
    let mut network = started(shape, DOWN, 8.0);
    // That takes over 24 MB in flight.
    assert_fills(&mut network, 0.6, 0.8);
}
