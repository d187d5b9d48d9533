//! What moved over each link, and when.

use super::drawing::{Colour, Drawing, TimePlot, WIDTH, shortened};

const ROW_HEIGHT: f64 = 20.0;

pub struct Transfer {
    pub from_s: f64,
    pub to_s: f64,
    pub is_down: bool,
    pub was_interrupted: bool,
}

/// One link.
pub struct TransferRow<'a> {
    pub parent: &'a str,
    pub child: &'a str,
    pub transfers: Vec<Transfer>,
}

/// Shows the time from 0 to `span_s`. A rule separates the rows of different parents.
pub fn transfers(rows: &[TransferRow], span_s: f64) -> Drawing {
    let plot = TimePlot { left: 170.0, bottom: rows.len() as f64 * ROW_HEIGHT, span_s };
    let mut drawing = plot.blank();
    plot.draw_axis(&mut drawing);
    for (at, row) in rows.iter().enumerate() {
        let top = at as f64 * ROW_HEIGHT;
        if at > 0 && rows[at - 1].parent != row.parent {
            drawing.line([(0.0, top), (WIDTH, top)], 1.0, Colour::Rule);
        }
        let label = format!("{} → {}", shortened(row.parent), shortened(row.child));
        drawing.text((plot.left - 8.0, top + 14.0), "end", "", label);
        for transfer in &row.transfers {
            let (start, end) = (plot.x(transfer.from_s), plot.x(transfer.to_s));
            let (colour, below, height) =
                if transfer.is_down { (Colour::Blue, 3.0, 9.0) } else { (Colour::Green, 12.0, 6.0) };
            drawing.rect((start, top + below), (end - start - 0.7).max(1.2), height, colour);
            if transfer.was_interrupted && transfer.to_s < span_s {
                drawing.rect((end - 0.7, top + 2.0), 1.8, 16.0, Colour::Red);
            }
        }
    }
    drawing
}
