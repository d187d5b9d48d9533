//! learned

use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _json: bool) -> anyhow::Result<Exit> {
        match self {}
    }
}
