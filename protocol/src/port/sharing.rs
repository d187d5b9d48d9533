//! Finds out whether a parent's links take turns on one port or work side by side.
//!
//! A chunk's *work* is the time that it takes with the port to itself. One port does at most a second of work
//! each second, however many lanes are open. Links side by side do more.

use super::Direction;

const WINDOW_S: f64 = 0.1;
const RETRY_S: (f64, f64) = (0.25, 16.0);
/// The work each second that opens the port, and that keeps it open.
const WORK_TO_OPEN: f64 = 1.2;
const WORK_TO_STAY: f64 = 1.1;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Verdict {
    #[default]
    OnePort,
    OnTrial,
    SideBySide {
        doubted: bool,
    },
}

/// Sums over the time in which several lanes had chunks in flight.
#[derive(Debug, Default)]
struct Window {
    seconds: f64,
    lane_seconds: f64,
    /// Only of lanes that were measured alone: the others' rates may be low because they shared one port.
    work: f64,
    measured_lane_seconds: f64,
    bytes: [f64; 2],
    latency: f64,
}

#[derive(Debug, Default)]
pub(super) struct Sharing {
    verdict: Verdict,
    window: Window,
    counted_to: f64,
    next_trial: f64,
    retry_s: f64,
    /// Bytes a second over all links, for each direction.
    total: [f64; 2],
    /// The mean of the windows that came near the best total, which itself is lifted by every burst.
    pub sustained: f64,
}

impl Sharing {
    pub fn is_open(&self) -> bool {
        self.verdict != Verdict::OnePort
    }

    pub fn is_side_by_side(&self) -> bool {
        matches!(self.verdict, Verdict::SideBySide { .. })
    }

    pub fn total(&self, direction: Direction) -> f64 {
        self.total[direction as usize]
    }

    pub fn try_if_due(&mut self, now: f64) {
        if self.verdict == Verdict::OnePort && now >= self.next_trial {
            self.verdict = Verdict::OnTrial;
            self.window = Window::default();
        }
    }

    /// To be called before the number of lanes with chunks in flight changes, and before `confirm`.
    pub fn advance(&mut self, now: f64, (lanes, measured): (usize, usize)) {
        if self.is_open() && lanes > 1 {
            self.window.seconds += now - self.counted_to;
            self.window.lane_seconds += (now - self.counted_to) * lanes as f64;
            self.window.measured_lane_seconds += (now - self.counted_to) * measured as f64;
        }
        self.counted_to = now;
    }

    /// A chunk was confirmed while another lane had some in flight.
    pub fn confirm(&mut self, direction: Direction, bytes: u64, ceiling: Option<f64>, latency: f64) {
        if !self.is_open() {
            return;
        }
        let window = &mut self.window;
        window.work += ceiling.map_or(0.0, |rate| bytes as f64 / rate);
        window.bytes[direction as usize] += bytes as f64;

        window.latency = window.latency.max(latency);
        if window.seconds >= WINDOW_S.max(4.0 * window.latency) {
            self.judge();
        }
    }

    fn judge(&mut self) {
        let window = std::mem::take(&mut self.window);
        let work = window.work / window.seconds;
        let measured = window.measured_lane_seconds / window.seconds;
        self.verdict = match self.verdict {
            Verdict::OnTrial if work > WORK_TO_OPEN => Verdict::SideBySide { doubted: true },
            Verdict::SideBySide { .. } if work > WORK_TO_STAY => Verdict::SideBySide { doubted: false },
            unchanged @ Verdict::SideBySide { .. }
                if measured < 1.5 && window.lane_seconds > 2.0 * window.measured_lane_seconds =>
            {
                unchanged
            }
            Verdict::SideBySide { doubted: false } => {
                self.retry_s = 0.0;
                Verdict::SideBySide { doubted: true }
            }
            _ => {
                self.retry_s = (self.retry_s * 2.0).clamp(RETRY_S.0, RETRY_S.1);
                self.next_trial = self.counted_to + self.retry_s;
                Verdict::OnePort
            }
        };
        let seen = window.bytes[0].max(window.bytes[1]) / window.seconds;
        if seen > 0.8 * self.total[0].max(self.total[1]) {
            self.sustained += (seen - self.sustained) * if seen > 1.5 * self.sustained { 1.0 } else { 0.1 };
        }
        let crowded = work < 0.7 * measured;
        for (total, bytes) in self.total.iter_mut().zip(window.bytes) {
            let seen = bytes / window.seconds;
            // A lower total says something about the uplink only if the lanes held each other up.
            *total += (seen - *total)
                * if seen > *total {
                    0.5
                } else if crowded {
                    0.02
                } else {
                    0.0
                };
        }
    }
}
