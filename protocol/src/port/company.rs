//! Which lanes are in the port together. Only a chunk that had no company shows the rate of its link.

use super::pipe::Pipe;
use super::{Direction, Lane, Port};

impl Port {
    /// Counts the lanes in the port with a chunk that is now sent or confirmed, its own included, and marks
    /// their chunks as having had company. A chunk passes the port when it is sent down, or when it has come up.
    pub(super) fn meet(&mut self, now: f64, lane: Lane, is_sent: bool) -> u32 {
        let Some(own) = self.pipe(lane) else { return 1 };
        let (is_far, left_port) = (own.is_far(), now - own.least_rtt);
        let is_here_now = |other: Lane, pipe: &Pipe| {
            let is_timely = match (lane.direction, other.direction) {
                (Direction::Down, Direction::Up) => is_sent && !pipe.is_far(),
                (Direction::Up, Direction::Down) => is_sent != is_far,
                _ => is_sent,
            };
            other != lane && is_timely && pipe.is_in_port(now)
        };
        let was_here = |other: Lane, pipe: &Pipe| {
            !is_sent && other != lane && other.direction == lane.direction && pipe.was_in_port(left_port, now)
        };
        let pipes = self.flying.iter().filter_map(|&other| Some((other, self.pipe(other)?)));
        let crowd = 1 + pipes
            .filter(|&(other, pipe)| is_here_now(other, pipe) || was_here(other, pipe))
            .count() as u32;
        for &other in &self.flying[..if crowd > 1 { self.flying.len() } else { 0 }] {
            let pipe = self.links[other.link.0 as usize]
                .as_mut()
                .map(|link| &mut link.pipes[other.direction as usize]);
            if let Some(pipe) = pipe.filter(|pipe| is_here_now(other, pipe) || is_sent && other == lane) {
                pipe.disturb(now, crowd);
            }
        }
        crowd
    }

    /// How many lanes have chunks on their way, and how many of those have been measured alone.
    pub(super) fn lanes_moving(&self, now: f64) -> (usize, usize) {
        let moving =
            self.flying.iter().filter_map(|&lane| self.pipe(lane)).filter(|pipe| !pipe.is_stalled(now));
        moving
            .fold((0, 0), |(all, measured), pipe| (all + 1, measured + usize::from(pipe.gauge.is_trusted())))
    }
}
