//! The ways to a host, and from a host to its parent.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use sapwood_transport::{self as net, LinkSettings, NetError, Role, Ticket};

use super::channel::Tunnel;
use super::hosts::Host;
use crate::launch::process::block_on;

/// How hosts are reached.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Reaching hosts by ssh")]
pub struct Reach {
    /// Log in through this host, and put a relay on it
    #[arg(long, value_name = "GATEWAY", value_parser = Host::parse)]
    pub via: Option<Host>,
    /// The relay's UDP port [default: any free one]
    #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true, requires = "via")]
    pub via_port: u16,
    /// When to carry a node's packets over the ssh connection
    #[arg(long, value_enum, value_name = "WHEN", default_value_t)]
    pub tunnel: Tunnel,
    /// The ssh command, with any options of your own
    #[arg(long, value_name = "CMD", env = "SAPWOOD_SSH", default_value = "ssh")]
    pub ssh_command: String,
    /// Copy this build of sapwood to the hosts, in place of the running one
    #[arg(long, value_name = "FILE", conflicts_with = "remote_binary")]
    pub binary: Option<PathBuf>,
    /// Use the sapwood at this path on the hosts, and copy nothing
    #[arg(long, value_name = "PATH")]
    pub remote_binary: Option<String>,
}

/// The address at which one of `parents` answers, or the ticket's root if there are none.
pub fn probe(ticket: &Ticket, parents: &[String], patience: Duration) -> Result<SocketAddr> {
    let (addresses, role) =
        if parents.is_empty() { (ticket.addresses(), Role::Root) } else { (parents, Role::Node) };
    let found = block_on(async {
        let peer = net::dial(addresses, ticket, &[role], LinkSettings::default(), patience).await?;
        let mut address = peer.connection.remote_address();
        address.set_ip(address.ip().to_canonical());
        peer.close().await;
        Ok::<_, NetError>(address)
    })?;
    Ok(found?)
}
