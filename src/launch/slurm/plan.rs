//! Decides how many allocations the waiting work is worth. No I/O.

use std::time::Duration;

use sapwood_protocol::Slots;
use sapwood_protocol::units::show_seconds;
use sapwood_root::api::Demand;

/// What an allocation is known to bring.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    pub time_limit: Option<Duration>,
    /// The site and the tags of its nodes.
    pub labels: Vec<String>,
    /// The slots of each kind of node that has joined so far.
    pub shapes: Vec<Slots>,
    /// Nodes in one allocation.
    pub width: u64,
}

#[derive(Debug, Default, PartialEq)]
pub struct Need {
    pub allocations: u64,
    /// Why some tasks do not count.
    pub passed_over: Vec<String>,
}

/// Why no allocation can run some tasks.
#[derive(Debug, thiserror::Error)]
enum Misfit<'a> {
    #[error("tasks of {} do not fit in an allocation of {}", show(.estimate), show(.limit))]
    Time { estimate: Duration, limit: Duration },
    #[error("tasks for `--on {}` match no --site or --tag given here", .0.join(","))]
    Labels(&'a [String]),
    #[error("tasks that need {needs} do not fit on a node with {node}")]
    Slots { needs: &'a Slots, node: &'a Slots },
}

fn show(time: &Duration) -> String {
    show_seconds(time.as_secs_f64())
}

impl Offer {
    pub fn need(&self, waiting: &[Demand]) -> Need {
        let (mut share, mut passed_over) = (0.0, Vec::new());
        for alike in waiting.iter().filter(|alike| alike.tasks > 0) {
            match self.room_for(alike) {
                Ok(room) => share += f64::from(alike.tasks) / room as f64,
                Err(why) => passed_over.push(why.to_string()),
            }
        }
        Need { allocations: share.ceil() as u64, passed_over }
    }

    /// How many of these tasks one allocation runs side by side. Until one has been seen, assume one.
    fn room_for<'a>(&'a self, tasks: &'a Demand) -> Result<u64, Misfit<'a>> {
        if let Some((estimate, limit)) = tasks.estimate.zip(self.time_limit)
            && estimate >= limit - start_and_drain(limit)
        {
            return Err(Misfit::Time { estimate, limit });
        }
        if !tasks.on.is_empty() && !tasks.on.iter().any(|name| self.labels.contains(name)) {
            return Err(Misfit::Labels(&tasks.on));
        }
        match self.shapes.iter().map(|shape| (shape.room_for(&tasks.needs), shape)).max() {
            None => Ok(1),
            Some((0, node)) => Err(Misfit::Slots { needs: &tasks.needs, node }),
            Some((room, _)) => Ok(room.saturating_mul(self.width.max(1))),
        }
    }
}

/// The part of an allocation that no task can use: the margin that a node keeps, and some time to start.
fn start_and_drain(limit: Duration) -> Duration {
    (limit / 8).min(Duration::from_secs(45))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tasks(count: u32, needs: &str) -> Demand {
        Demand { tasks: count, needs: needs.parse().unwrap(), on: Vec::new(), estimate: None }
    }

    fn offer() -> Offer {
        let shapes = vec!["cpu=8".parse().unwrap()];
        Offer {
            time_limit: Some(Duration::from_secs(1800)),
            labels: vec!["cluster".into()],
            shapes,
            width: 1,
        }
    }

    #[test]
    fn allocations_follow_the_work() {
        assert_eq!(offer().need(&[]), Need::default());
        assert_eq!(offer().need(&[tasks(9, "1"), tasks(3, "4")]).allocations, 3);
        assert_eq!(Offer { width: 2, ..offer() }.need(&[tasks(16, "1")]).allocations, 1);
        assert_eq!(offer().need(&[Demand { on: vec!["cluster".into()], ..tasks(1, "1") }]).allocations, 1);
    }

    #[test]
    fn work_that_no_allocation_can_run_asks_for_none() {
        let long = Demand { estimate: Some(Duration::from_secs(3600)), ..tasks(5, "1") };
        let elsewhere = Demand { on: vec!["lab".into()], ..tasks(5, "1") };
        let need = offer().need(&[long, elsewhere, tasks(5, "gpu=1")]);
        assert_eq!(need.allocations, 0);
        assert_eq!(
            need.passed_over,
            [
                "tasks of 60 min do not fit in an allocation of 30 min",
                "tasks for `--on lab` match no --site or --tag given here",
                "tasks that need gpu=1 do not fit on a node with cpu=8",
            ]
        );
    }
}
