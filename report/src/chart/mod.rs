//! Lays out charts as shapes, which a page's template turns into SVG.

pub(crate) mod axis;
mod drawing;
pub(crate) mod lanes;
mod rate;
mod transfers;
mod tree;

pub use drawing::{Colour, Drawing};
pub(crate) use drawing::{Shape, WIDTH};
pub use lanes::GanttTask;
pub use rate::RateChart;
pub use transfers::{Transfer, TransferRow, transfers};
pub use tree::{TreeLink, TreeNode, tree};
