//! `sim map` and `sim map-tree`.

mod map;
mod read;
mod train;
mod tree;

use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

pub use map::{MapArgs, MapReport};
pub use read::{Named, parse_matrix, read_matrix};
pub use train::{Score, Study, Ties};
pub use tree::TreeArgs;

#[derive(Debug, clap::Subcommand)]
pub enum MapCommand {
    /// Map independent tasks to unequal machines, from a matrix of expected times
    #[command(after_help = "Examples:\n  sapwood sim map times.csv --policy min-min,auto --assignment\n  \
                            sapwood sim map --generate gamma --tasks 512 --machines 16")]
    Map(MapArgs),
    /// Print, train or test the tree that picks a mapping heuristic
    #[command(after_help = "Examples:\n  sapwood sim map-tree --test 20000\n  \
                            sapwood sim map-tree --train --between min-min,max-min,sufferage > my.tree")]
    MapTree(TreeArgs),
}

impl MapCommand {
    pub fn run(self, json: bool) -> Result<()> {
        match self {
            MapCommand::Map(args) => print(&args.report()?, json),
            MapCommand::MapTree(args) => print(&args.report()?, json),
        }
    }
}

/// A reader that has left, such as `head`, is no error.
pub(crate) fn print(report: &(impl Serialize + std::fmt::Display), json: bool) -> Result<()> {
    let text = if json { serde_json::to_string(report)? + "\n" } else { report.to_string() };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// A comma list of names, or `all`.
#[derive(Clone, Debug)]
pub(crate) struct Choices<T>(pub Vec<T>);

impl<T: ValueEnum + PartialEq> std::str::FromStr for Choices<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut chosen = Vec::new();
        for name in text.split(',').map(str::trim) {
            let named = match T::from_str(&name.replace('_', "-"), true) {
                Ok(one) => vec![one],
                Err(_) if name.eq_ignore_ascii_case("all") => T::value_variants().to_vec(),
                Err(_) => {
                    let known = T::value_variants().iter().filter_map(T::to_possible_value);
                    let known: Vec<String> = known.map(|value| value.get_name().to_owned()).collect();
                    return Err(format!("`{name}` is not one of {} or all", known.join(", ")));
                }
            };
            for one in named {
                if !chosen.contains(&one) {
                    chosen.push(one);
                }
            }
        }
        Ok(Choices(chosen))
    }
}

/// A parser for a number within limits.
pub(crate) fn within(low: f64, high: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let value = text.trim().parse().ok().filter(|value| (low..=high).contains(value));
        value.ok_or_else(|| format!("expected a number from {low} to {high}"))
    }
}
