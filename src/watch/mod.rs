//! Watching a pool: `top` in a terminal, and the page and metrics of `root --http`.

mod http;
mod snapshot;
mod top;

pub use http::HttpArgs;

use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    Top(top::Args),
}

impl Command {
    pub fn run(self, json: bool) -> anyhow::Result<Exit> {
        match self {
            Command::Top(args) => top::run(args, json),
        }
    }
}
