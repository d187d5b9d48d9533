//! Pages, charts and tables. Nothing here knows where a figure comes from.
//!
//! A page is a plain struct that displays as HTML. All markup is in `templates/`, which escape every value.

pub mod chart;
mod filters;
pub mod page;
mod table;

pub use table::table;
