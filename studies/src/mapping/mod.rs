//! `sim map` and `sim map-tree`.

mod map;
mod read;
mod train;
mod tree;

use crate::output::{print, show};
use anyhow::Result;
use map::MapArgs;
use tree::TreeArgs;

#[doc(hidden)]
pub use {
    read::{parse_matrix, read_matrix},
    train::{Study, Ties},
};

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
            MapCommand::Map(args) => print(&show(&args.report()?, json)?),
            MapCommand::MapTree(args) => print(&show(&args.report()?, json)?),
        }
    }
}
