//! Pages, charts and tables. Nothing here knows where a figure comes from.

mod table;

pub use table::table;

/// For HTML or SVG, in an element or a quoted attribute.
pub fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}
