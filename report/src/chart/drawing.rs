//! The shapes that charts are made of.

use super::axis::time_ticks;

/// Of every drawing. A page scales it to fit.
pub const WIDTH: f64 = 1000.0;
/// Below a plot, for the labels of its axis.
const AXIS_HEIGHT: f64 = 26.0;
const RIGHT_MARGIN: f64 = 25.0;
const NAME_MAX: usize = 12;

/// From the top left.
pub type Point = (f64, f64);

#[derive(Clone, Copy)]
pub enum Colour {
    Ink,
    Rule,
    Band,
    Blue,
    Green,
    Amber,
    Red,
    Grey,
}

impl Colour {
    /// Its variable in the style sheet.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Colour::Ink => "ink",
            Colour::Rule => "rule",
            Colour::Band => "band",
            Colour::Blue => "blue",
            Colour::Green => "green",
            Colour::Amber => "amber",
            Colour::Red => "red",
            Colour::Grey => "grey",
        }
    }
}

pub enum Shape {
    Text { at: Point, anchor: &'static str, class: &'static str, words: String },
    Rect { at: Point, width: f64, height: f64, colour: Colour },
    Line { points: Vec<Point>, width: f64, colour: Colour },
    Dot { at: Point, radius: f64, colour: Colour, tip: String },
}

pub struct Drawing {
    pub(crate) height: f64,
    /// Later ones cover earlier ones.
    pub(crate) shapes: Vec<Shape>,
}

impl Drawing {
    pub(super) fn new(height: f64) -> Drawing {
        Drawing { height, shapes: Vec::new() }
    }

    pub(super) fn text(&mut self, at: Point, anchor: &'static str, class: &'static str, words: String) {
        self.shapes.push(Shape::Text { at, anchor, class, words });
    }

    pub(super) fn rect(&mut self, at: Point, width: f64, height: f64, colour: Colour) {
        self.shapes.push(Shape::Rect { at, width, height, colour });
    }

    pub(super) fn line(&mut self, points: impl IntoIterator<Item = Point>, width: f64, colour: Colour) {
        self.shapes.push(Shape::Line { points: points.into_iter().collect(), width, colour });
    }
}

/// The part of a drawing in which time runs from left to right.
pub struct TimePlot {
    pub left: f64,
    pub bottom: f64,
    pub span_s: f64,
}

impl TimePlot {
    pub fn x(&self, seconds: f64) -> f64 {
        self.left + (WIDTH - self.left - RIGHT_MARGIN) * (seconds / self.span_s).clamp(0.0, 1.0)
    }

    pub fn blank(&self) -> Drawing {
        Drawing::new(self.bottom + AXIS_HEIGHT)
    }

    pub fn draw_axis(&self, drawing: &mut Drawing) {
        for (seconds, label) in time_ticks(self.span_s) {
            let x = self.x(seconds);
            drawing.line([(x, 0.0), (x, self.bottom + 4.0)], 1.0, Colour::Rule);
            drawing.text((x, self.bottom + 18.0), "middle", "", label);
        }
    }
}

pub fn shortened(name: &str) -> String {
    match name.chars().nth(NAME_MAX) {
        Some(_) => name.chars().take(NAME_MAX - 1).chain(['…']).collect(),
        None => name.to_owned(),
    }
}
