use super::*;

const FAST: Lane = Lane { link: LinkId(0), direction: Direction::Down };
const SLOW: Lane = Lane { link: LinkId(1), direction: Direction::Down };

/// One uplink, whose links were measured at 10 MB/s and 1 MB/s.
fn uplink(tuning: Tuning) -> UplinkScheduler {
    let mut uplink = UplinkScheduler::new(Tuning { ports: crate::Ports::One, ..tuning });
    for (lane, bytes) in [(SLOW, 1_000_000), (FAST, 10_000_000)] {
        uplink.add_link(Time::ZERO, lane.link, Duration::ZERO);
        uplink.flowed(lane, bytes, Duration::from_secs(1));
    }
    uplink
}

/// Plays a link of exactly the measured rate for `seconds`, and returns the time that each lane had.
fn share_of_time(uplink: &mut UplinkScheduler, seconds: f64, is_frozen: impl Fn(Lane) -> bool) -> [f64; 2] {
    let (mut now, mut used) = (0.0, [0.0; 2]);
    [FAST, SLOW].into_iter().for_each(|lane| uplink.set_wanted(lane, true));
    while now < seconds {
        let time = Time::from_secs_f64(now);
        let chosen = uplink.choose(time).to_vec();
        let Some((lane, bytes)) =
            chosen.into_iter().map(|lane| (lane, uplink.allowance(time, lane))).find(|it| it.1 > 0)
        else {
            now = uplink.next_deadline().expect("an uplink that waits has a deadline").as_secs_f64();
            continue;
        };
        uplink.sent(time, lane, bytes, false);
        if !is_frozen(lane) {
            let took = bytes as f64 / if lane == FAST { 1e7 } else { 1e6 };
            (now, used[lane.link.0 as usize]) = (now + took, used[lane.link.0 as usize] + took);
            uplink.confirmed(Time::from_secs_f64(now), lane, bytes, Time::from_secs_f64(now));
        }
    }
    used.map(|used| used / seconds)
}

#[test]
fn a_better_child_interrupts_unless_that_is_switched_off() {
    for (no_interrupt, winner, interruptions) in [(false, FAST, 1), (true, SLOW, 0)] {
        let mut uplink = uplink(Tuning { no_interrupt, ..Tuning::default() });
        uplink.set_wanted(SLOW, true);
        assert_eq!(uplink.choose(Time::ZERO), [SLOW]);
        uplink.sent(Time::ZERO, SLOW, 1000, false);
        uplink.set_wanted(FAST, true);
        assert_eq!(uplink.choose(Time::ZERO), [winner]);
        assert_eq!(uplink.interruptions(SLOW.link), interruptions);
    }
}

#[test]
fn a_starved_link_is_probed_on_a_small_share_of_the_uplink() {
    let [_, slow] = share_of_time(&mut uplink(Tuning::default()), 60.0, |_| false);
    assert!((0.002..0.02).contains(&slow), "{slow}");
}

#[test]
fn a_favoured_link_gets_its_share_whatever_its_rank() {
    let mut uplink = uplink(Tuning::default());
    uplink.favour([FAST.link, SLOW.link].into());
    let [fast, slow] = share_of_time(&mut uplink, 5.0, |_| false);
    assert!(fast > 0.3 && slow > 0.3, "{fast} and {slow}");
}

#[test]
fn a_frozen_child_does_not_hold_the_turn() {
    let [_, slow] = share_of_time(&mut uplink(Tuning::default()), 5.0, |lane| lane == FAST);
    assert!(slow > 0.9, "{slow}");
}

#[test]
fn confirmations_of_nothing_and_wild_clocks_do_no_harm() {
    let mut uplink = uplink(Tuning::default());
    uplink.confirmed(Time::ZERO, Lane { link: LinkId(9), direction: Direction::Up }, 1, Time::ZERO);
    for (step, arrived) in (1..).zip([u64::MAX, 0, u64::MAX, 1, 1, 1].repeat(20)) {
        let now = Time(step * 10_000_000);
        let bytes = uplink.allowance(now, FAST);
        assert!((1..=CHUNK_BYTES_MAX).contains(&bytes));
        uplink.sent(now, FAST, bytes, false);
        (0..2).for_each(|_| {
            _ = uplink.confirmed(now + Duration::from_millis(5), FAST, u64::MAX, Time(arrived))
        });
    }
    assert!(uplink.estimate(FAST.link).bytes_per_s.is_some_and(f64::is_finite));
}

/// Bytes a second that reach a child over a link of 10 MB/s, if the child gets the processor only now and then.
fn rate_to_a_busy_child(pause_ms: u64) -> f64 {
    const BYTES_PER_S: f64 = 10e6;
    let lane = Lane { link: LinkId(0), direction: Direction::Down };
    let mut uplink = UplinkScheduler::new(Tuning::default());
    uplink.add_link(Time::ZERO, lane.link, Duration::from_micros(200));
    uplink.set_wanted(lane, true);
    let (mut flight, mut link_free) = (std::collections::VecDeque::new(), 0.0f64);
    let (mut wakes, mut pauses, mut received) = (0, 0, 0);
    for ms in 0..20_000u64 {
        let now = Time(ms * 1_000_000);
        // It runs for 5 ms, and then waits for 0.5 to 1.5 times the pause.
        if ms >= wakes + 5 {
            pauses += 1;
            wakes = ms + pause_ms * (50 + pauses * 37 % 101) / 100;
        }
        while ms >= wakes
            && let Some((_, bytes)) = flight.pop_front_if(|(through, _)| *through <= now.as_secs_f64())
        {
            uplink.confirmed(now, lane, bytes, now);
            received += if ms >= 10_000 { bytes } else { 0 };
        }
        uplink.choose(now);
        while let bytes @ 1.. = uplink.allowance(now, lane) {
            link_free = link_free.max(now.as_secs_f64()) + bytes as f64 / BYTES_PER_S;
            flight.push_back((link_free, bytes));
            uplink.sent(now, lane, bytes, false);
        }
    }
    received as f64 / 10.0
}

#[test]
fn a_child_that_is_short_of_processor_time_keeps_its_link_full() {
    let rates = [0, 10, 30, 80].map(rate_to_a_busy_child);
    assert!(rates.iter().all(|&rate| rate > 9e6), "{rates:?}");
    // The rate is found anew once a pause, so longer ones take longer to get there.
    assert!(rate_to_a_busy_child(200) > 2e6);
}

/// The measured rate over the real one, after `seconds` of transfers of 25 kB over a link of 5 MB/s. One is begun every
/// `every_s`, and `read_s` tells from its number how long its sender takes to get to it.
fn measured_share(direction: Direction, seconds: f64, every_s: f64, read_s: impl Fn(u64) -> f64) -> f64 {
    const BYTES_PER_S: f64 = 5e6;
    const TICK_S: f64 = 0.0002;
    let lane = Lane { link: LinkId(0), direction };
    let mut uplink = UplinkScheduler::new(Tuning::default());
    uplink.add_link(Time::ZERO, lane.link, Duration::ZERO);
    let (mut flight, mut link_free) = (std::collections::VecDeque::new(), 0.0f64);
    let (mut begun, mut left) = (0, 0);
    for now in (0..(seconds / TICK_S) as u32).map(|tick| f64::from(tick) * TICK_S) {
        let time = Time::from_secs_f64(now);
        while let Some((_, bytes)) = flight.pop_front_if(|(through, _)| *through <= now) {
            uplink.confirmed(time, lane, bytes, time);
        }
        if left == 0 && now >= begun as f64 * every_s {
            link_free = link_free.max(now + read_s(begun));
            (begun, left) = (begun + 1, 25_000);
        }
        uplink.set_wanted(lane, left > 0);
        uplink.choose(time);
        while let bytes @ 1.. = uplink.allowance(time, lane).min(left) {
            left -= bytes;
            link_free = link_free.max(now) + bytes as f64 / BYTES_PER_S;
            flight.push_back((link_free, bytes));
            uplink.sent(time, lane, bytes, left == 0);
        }
    }
    uplink.estimate(lane.link).bytes_per_s.unwrap() / BYTES_PER_S
}

#[test]
fn a_sender_that_is_slow_to_start_each_transfer_does_not_make_its_link_look_slow() {
    for direction in [Direction::Down, Direction::Up] {
        let share = measured_share(direction, 10.0, 0.05, |number| (number * 37 % 101) as f64 * 1e-4);
        assert!((0.9..1.1).contains(&share), "{share} {direction:?}");
    }
}

#[test]
fn a_link_whose_first_chunk_was_very_late_is_soon_measured_right() {
    let share = measured_share(Direction::Down, 0.5, 0.0, |number| if number == 0 { 0.1 } else { 0.0 });
    assert!((0.9..1.1).contains(&share), "{share}");
}
