//! A run of a tree, set against its bound.

use super::table::Table;
use crate::chart::{Drawing, Shape};
use crate::filters;
use askama::Template;

#[derive(Template)]
#[template(path = "run.html")]
pub struct RunPage<'a> {
    pub title: &'a str,
    /// A sentence each, the main one first.
    pub findings: Vec<String>,
    pub tree: Drawing,
    pub rate: Drawing,
    /// `None` if nothing moved.
    pub transfers: Option<Drawing>,
    pub nodes: Table,
}
