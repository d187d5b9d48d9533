//! A rate over time, against its bound.

use super::axis::ticks;
use super::drawing::{Colour, Drawing, TimePlot};
use sapwood_protocol::units::show_number;

pub struct RateChart {
    pub span_s: f64,
    /// The start and the end of the stretch that is shaded.
    pub shaded_s: (f64, f64),
    /// The highest rate that must fit with room above it. Peaks may be cut off.
    pub highest: f64,
    /// Each a time and a rate.
    pub rate: Vec<(f64, f64)>,
    pub bound: Vec<(f64, f64)>,
}

impl RateChart {
    pub fn draw(&self) -> Drawing {
        let plot = TimePlot { left: 50.0, bottom: 230.0, span_s: self.span_s.max(1e-9) };
        let top = 1.25 * self.highest.max(1e-9);
        let y = |rate: f64| plot.bottom - (plot.bottom - 8.0) * (rate / top).min(1.0);
        let place = |&(seconds, rate): &(f64, f64)| (plot.x(seconds), y(rate));
        let (from, to) = (plot.x(self.shaded_s.0), plot.x(self.shaded_s.1));
        let mut drawing = plot.blank();
        drawing.rect((from, 0.0), to - from, plot.bottom, Colour::Band);
        plot.draw_axis(&mut drawing);
        for rate in ticks(top) {
            drawing.line([(0.0, rate), (plot.span_s, rate)].iter().map(place), 1.0, Colour::Rule);
            drawing.text((plot.left - 8.0, y(rate) + 4.0), "end", "", show_number(rate));
        }
        drawing.line(self.bound.iter().map(place), 1.2, Colour::Ink);
        drawing.line(self.rate.iter().map(place), 2.2, Colour::Blue);
        drawing
    }
}
