//! manual

use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _json: bool) -> anyhow::Result<Exit> {
        match self {}
    }
}

#[derive(clap::Args)]
pub struct HttpArgs {}

impl HttpArgs {
    /// Called before the root starts.
    pub fn prepare(self, _state: &std::path::Path) -> anyhow::Result<Self> {
        Ok(self)
    }

    /// Returns the page's address, if there is one.
    pub fn serve(self, _root: &sapwood_root::Root) -> anyhow::Result<Option<String>> {
        Ok(None)
    }
}
