//! `sapwood tree`.

use crate::exit::Exit;
use crate::output::{or_dash, print_either};
use crate::pool::PoolArgs;
use anyhow::Result;
use sapwood_protocol::text::printable;
use sapwood_protocol::units::{show_bandwidth, show_number, show_seconds, show_size};
use sapwood_report::table;
use sapwood_root::api::{NodeView, TreeView};

/// Deeper nodes are indented no further.
const INDENT_MAX: u32 = 12;

/// Show the nodes and their links, with the pool's rate beside the most that it could do
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sapwood tree --join client.ticket")]
pub struct Args {
    #[command(flatten)]
    pool: PoolArgs,
}

pub const HEADER: [&str; 10] =
    ["node", "site", "slots", "running", "done", "link", "rtt", "received", "limit", "note"];

pub fn row(node: &NodeView) -> Vec<String> {
    let via = node.via.as_ref().map(|via| format!("over {via}"));
    let notes =
        via.into_iter().chain(node.draining.then(|| "draining".to_owned())).chain(node.trouble.clone());
    vec![
        format!("{}{}", "  ".repeat(node.depth.min(INDENT_MAX) as usize), node.name),
        or_dash(node.site.as_ref()),
        node.resources.clone(),
        node.running.to_string(),
        node.done.to_string(),
        or_dash(node.bandwidth_bit_s.map(show_bandwidth)),
        or_dash(node.rtt_s.map(show_seconds)),
        show_size(node.bytes_in),
        or_dash(node.limit.as_ref()),
        notes.collect::<Vec<_>>().join("; "),
    ]
}

pub fn summary(tree: &TreeView) -> String {
    let rate = show_number(tree.rate);
    match tree.bound.zip(tree.bottleneck.as_deref()) {
        Some((bound, limit)) => {
            format!("{rate} tasks/s of a possible {}, limited by {}", show_number(bound), printable(limit))
        }
        None => "no rate and no bound until a task of the present work has ended".to_owned(),
    }
}

pub fn run(args: Args, json: bool) -> Result<Exit> {
    let tree = args.pool.connect()?.tree()?;
    let rows: Vec<Vec<String>> = tree.nodes.iter().map(row).collect();
    print_either(json, &tree, table(&HEADER, &rows) + &summary(&tree))?;
    Ok(Exit::Success)
}
