//! The two ends of a UDP tunnel: one stands in for the root on the node's host, one for the node here.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use sapwood_transport::udp_socket;

use super::channel::{PACKET_MAX, Sender};

/// A node takes a new socket each time that it dials. Past this many, the one unused for longest is closed.
const FLOWS_MAX: usize = 16;

/// Sends what the socket receives down the channel, until the returned handle is dropped.
fn carry(
    socket: UdpSocket,
    sender: Sender,
    flow: impl Fn(SocketAddr) -> u16 + Send + 'static,
) -> io::Result<Arc<UdpSocket>> {
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    let socket = Arc::new(socket);
    let weak = Arc::downgrade(&socket);
    std::thread::Builder::new().spawn(move || {
        let mut packet = vec![0; PACKET_MAX];
        while let Some(socket) = weak.upgrade() {
            // Errors pass, such as the "port unreachable" of a root that is restarting.
            if let Ok((size, from)) = socket.recv_from(&mut packet)
                && flow(from) != 0
                && sender.packet(flow(from), &packet[..size]).is_err()
            {
                break;
            }
        }
    })?;
    Ok(socket)
}

/// The loopback socket that the node dials.
pub struct NodeEnd(Arc<UdpSocket>);

impl NodeEnd {
    /// `None` if another tunnel holds the port.
    pub fn open(port: u16, sender: Sender) -> io::Result<Option<NodeEnd>> {
        match udp_socket((Ipv4Addr::LOCALHOST, port).into()) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(None),
            socket => Ok(Some(NodeEnd(carry(socket?, sender, |from| from.port())?))),
        }
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    pub fn deliver(&self, flow: u16, packet: &[u8]) {
        let _ = self.0.send_to(packet, (Ipv4Addr::LOCALHOST, flow)); // QUIC sends again what is lost
    }
}

/// A socket for each of the node's. They talk to the root only, whatever the far host sends.
pub struct RootEnd {
    root: SocketAddr,
    sender: Sender,
    /// The most recently used first.
    flows: VecDeque<(u16, Arc<UdpSocket>)>,
}

impl RootEnd {
    pub fn new(root: SocketAddr, sender: Sender) -> RootEnd {
        RootEnd { root, sender, flows: VecDeque::new() }
    }

    pub fn deliver(&mut self, flow: u16, packet: &[u8]) -> io::Result<()> {
        let known =
            self.flows.iter().position(|(known, _)| *known == flow).and_then(|at| self.flows.remove(at));
        let socket = known.map_or_else(|| self.open(flow), |(_, socket)| Ok(socket))?;
        let _ = socket.send(packet); // QUIC sends again what is lost
        self.flows.push_front((flow, socket));
        self.flows.truncate(FLOWS_MAX);
        Ok(())
    }

    fn open(&self, flow: u16) -> io::Result<Arc<UdpSocket>> {
        let socket = udp_socket((Ipv4Addr::UNSPECIFIED, 0).into())?;
        socket.connect(match self.root {
            SocketAddr::V4(root) if socket.local_addr()?.is_ipv6() => {
                (root.ip().to_ipv6_mapped(), root.port()).into()
            }
            root => root,
        })?;
        carry(socket, self.sender.clone(), move |_| flow)
    }
}
