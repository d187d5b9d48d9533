//! One end of a QUIC connection with no socket and no clock, and one stream each way.

use bytes::Bytes;
use quinn_proto::{
    ClientConfig, Connection, ConnectionHandle, DatagramEvent, Dir, Endpoint, Event, ServerConfig, StreamId,
    TransportConfig,
};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Instant;

const PEER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1));
static ZEROS: [u8; 1 << 20] = [0; 1 << 20];

pub struct End {
    endpoint: Endpoint,
    connection: Option<(ConnectionHandle, Connection)>,
    outgoing: Option<StreamId>,
    incoming: Option<StreamId>,
    /// Bytes to send, taken by QUIC, and received in order.
    pub offered: u64,
    written: u64,
    pub read: u64,
    buffer: Vec<u8>,
}

impl End {
    fn new(server: Option<Arc<ServerConfig>>) -> End {
        End {
            endpoint: Endpoint::new(Arc::default(), server, true, Some([1; 32])),
            connection: None,
            outgoing: None,
            incoming: None,
            offered: 0,
            written: 0,
            read: 0,
            buffer: Vec::new(),
        }
    }

    /// A parent, and a child that dials it.
    pub fn pair(now: Instant, transport: TransportConfig) -> [End; 2] {
        // Its signatures have one length, so every run sends the same packets.
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let certificate =
            rcgen::CertificateParams::new(["parent".into()]).unwrap().self_signed(&key).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate.der().clone()).unwrap();
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let mut server = ServerConfig::with_single_cert(vec![certificate.der().clone()], key).unwrap();
        let mut client = ClientConfig::with_root_certificates(Arc::new(roots)).unwrap();
        server.transport = Arc::new(transport);
        client.transport_config(server.transport.clone());
        let mut child = End::new(None);
        child.connection = Some(child.endpoint.connect(now, client, PEER, "parent").unwrap());
        [End::new(Some(Arc::new(server))), child]
    }

    pub fn connection(&self) -> Option<&Connection> {
        self.connection.as_ref().map(|(_, connection)| connection).filter(|it| !it.is_handshaking())
    }

    pub fn receive(&mut self, now: Instant, packet: &[u8]) {
        match self.endpoint.handle(now, PEER, None, None, packet.into(), &mut Vec::new()) {
            Some(DatagramEvent::NewConnection(incoming)) => {
                self.connection = self.endpoint.accept(incoming, now, &mut Vec::new(), None).ok();
            }
            Some(DatagramEvent::ConnectionEvent(_, event)) => {
                self.connection.as_mut().unwrap().1.handle_event(event);
            }
            _ => {}
        }
    }

    pub fn read_stream(&mut self) {
        let Some((_, connection)) = &mut self.connection else { return };
        self.incoming = self.incoming.or_else(|| connection.streams().accept(Dir::Uni));
        let Some(id) = self.incoming else { return };
        let mut stream = connection.recv_stream(id);
        let mut chunks = stream.read(true).unwrap();
        while let Ok(Some(chunk)) = chunks.next(usize::MAX) {
            self.read += chunk.bytes.len() as u64;
        }
        let _ = chunks.finalize();
    }

    pub fn transmit(&mut self, now: Instant, mut send: impl FnMut(&[u8])) {
        let Some((handle, connection)) = &mut self.connection else { return };
        if connection.poll_timeout().is_some_and(|due| due <= now) {
            connection.handle_timeout(now);
        }
        while let Some(event) = connection.poll_endpoint_events() {
            self.endpoint.handle_event(*handle, event).into_iter().for_each(|it| connection.handle_event(it));
        }
        while let Some(event) = connection.poll() {
            assert!(!matches!(event, Event::ConnectionLost { .. }), "{event:?}");
        }
        self.outgoing = self.outgoing.or_else(|| connection.streams().open(Dir::Uni));
        while let Some(id) = self.outgoing
            && let length @ 1.. = (self.offered - self.written).min(ZEROS.len() as u64) as usize
            && let Ok(written) =
                connection.send_stream(id).write_chunks(&mut [Bytes::from_static(&ZEROS[..length])])
        {
            self.written += written.bytes as u64;
        }
        while let Some(transmit) = connection.poll_transmit(now, 10, &mut self.buffer) {
            self.buffer.chunks(transmit.segment_size.unwrap_or(transmit.size)).for_each(&mut send);
            self.buffer.clear();
        }
    }
}
