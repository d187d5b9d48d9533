//! Sockets and TLS, with the settings of QUIC.

mod congestion;
mod route;
mod settings;

pub use settings::LinkSettings;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::crypto::{CryptoError, HmacKey};
use quinn::{ConnectionId, ConnectionIdGenerator, Endpoint, EndpointConfig};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use socket2::{Domain, Socket, Type};

use crate::{NetError, Ticket};

const SOCKET_BUFFER: usize = 4 << 20;
const ALPN: &[u8] = b"sapwood";

struct Credentials {
    provider: Arc<CryptoProvider>,
    roots: Arc<RootCertStore>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

fn unusable(error: impl std::fmt::Display) -> NetError {
    NetError::Refused(format!("the ticket cannot be used: {error}"))
}

fn credentials(ticket: &Ticket) -> Result<Credentials, NetError> {
    let contents = ticket.contents.clone();
    let mut roots = RootCertStore::empty();
    roots.add(contents.authority.into()).map_err(unusable)?;
    // Deprecated for its lack of post-quantum key exchange, which docs/reference/pools.md states.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    Ok(Credentials {
        provider,
        roots: Arc::new(roots),
        chain: vec![contents.certificate.into()],
        key: PrivateKeyDer::Pkcs8(contents.key.into()),
    })
}

pub(crate) fn client_config(ticket: &Ticket) -> Result<quinn::ClientConfig, NetError> {
    let Credentials { provider, roots, chain, key } = credentials(ticket)?;
    let mut tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])
        .and_then(|builder| builder.with_root_certificates(roots).with_client_auth_cert(chain, key))
        .map_err(unusable)?;
    tls.alpn_protocols = vec![ALPN.to_vec()];
    tls.resumption = rustls::client::Resumption::disabled();
    Ok(quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).map_err(unusable)?)))
}

pub(crate) fn server_config(ticket: &Ticket) -> Result<quinn::ServerConfig, NetError> {
    let Credentials { provider, roots, chain, key } = credentials(ticket)?;
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build().map_err(unusable)?;
    let mut tls = rustls::ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])
        .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key))
        .map_err(unusable)?;
    tls.alpn_protocols = vec![ALPN.to_vec()];
    tls.send_tls13_tickets = 0;
    let mut config =
        quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).map_err(unusable)?));
    config.max_incoming(4096).incoming_buffer_size_total(4 << 20);
    Ok(config)
}

/// A socket with large buffers. A wildcard of either family takes both, or IPv4 alone without IPv6.
pub fn udp_socket(address: SocketAddr) -> std::io::Result<UdpSocket> {
    let bind_to = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        // Smaller buffers cost only speed.
        let _ = socket.set_recv_buffer_size(SOCKET_BUFFER);
        let _ = socket.set_send_buffer_size(SOCKET_BUFFER);
        socket.bind(&address.into())?;
        Ok(socket.into())
    };
    if !address.ip().is_unspecified() {
        return bind_to(address);
    }
    bind_to((Ipv6Addr::UNSPECIFIED, address.port()).into()).or_else(|error: std::io::Error| {
        match error.kind() {
            std::io::ErrorKind::AddrInUse => Err(error),
            _ => bind_to((Ipv4Addr::UNSPECIFIED, address.port()).into()),
        }
    })
}

fn open(
    address: SocketAddr,
    mut config: EndpointConfig,
    server: Option<quinn::ServerConfig>,
    settings: LinkSettings,
) -> Result<Endpoint, NetError> {
    config.max_udp_payload_size(settings.packet_max()).map_err(|error| NetError::Lost(error.to_string()))?;
    udp_socket(address)
        .and_then(|socket| Endpoint::new(config, server, socket, Arc::new(quinn::TokioRuntime)))
        .map_err(|error| NetError::Bind { address, kind: error.kind(), cause: error.to_string() })
}

pub(crate) fn dialling(settings: LinkSettings) -> Result<Endpoint, NetError> {
    open((Ipv4Addr::UNSPECIFIED, 0).into(), EndpointConfig::default(), None, settings)
}

/// After a restart with the same ticket, it answers packets of old connections with a reset.
pub(crate) fn listening(
    address: SocketAddr,
    ticket: &Ticket,
    server: quinn::ServerConfig,
    settings: LinkSettings,
) -> Result<Endpoint, NetError> {
    let key = blake3::derive_key("sapwood stateless reset", &ticket.contents.key);
    let mut config = EndpointConfig::new(Arc::new(ResetKey(key)));
    // Hundreds of children may need their reset at once.
    config.min_reset_interval(Duration::ZERO).cid_generator(|| Box::new(RandomIds));
    open(address, config, Some(server), settings)
}

/// quinn's default ids are signed with a key that dies with the process, and others get no reset.
struct RandomIds;

impl ConnectionIdGenerator for RandomIds {
    fn generate_cid(&mut self) -> ConnectionId {
        ConnectionId::new(&rand::random::<[u8; 8]>())
    }

    fn cid_len(&self) -> usize {
        8
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

struct ResetKey([u8; 32]);

impl HmacKey for ResetKey {
    fn sign(&self, data: &[u8], signature: &mut [u8]) {
        blake3::Hasher::new_keyed(&self.0).update(data).finalize_xof().fill(signature);
    }

    fn signature_len(&self) -> usize {
        blake3::OUT_LEN
    }

    fn verify(&self, data: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
        if blake3::keyed_hash(&self.0, data) == *signature { Ok(()) } else { Err(CryptoError) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Authority, FrameReader, FrameWriter, Listener, Role, dial};

    fn root_ticket() -> Ticket {
        Authority::open(tempfile::tempdir().unwrap().path()).unwrap().issue(Role::Root, vec![], None).unwrap()
    }

    fn listen(ticket: &Ticket) -> Listener {
        Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), ticket, LinkSettings::default()).unwrap()
    }

    #[tokio::test]
    async fn the_listener_checks_the_caller_too() {
        let (ours, mut foreign) = (root_ticket(), root_ticket());
        foreign.contents.authority.clone_from(&ours.contents.authority);
        let listener = listen(&ours);
        let address = [listener.local_addr().to_string()];
        let dialled =
            dial(&address, &foreign, &[Role::Root], LinkSettings::default(), Duration::from_secs(30));
        assert!(dialled.await.unwrap_err().is_final());
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn packets_grow_both_ways_over_loopback_unless_an_end_forbids_it() {
        let ticket = root_ticket();
        let mut listener = listen(&ticket);
        let address = [listener.local_addr().to_string()];
        for jumbo in [true, false] {
            let settings = LinkSettings { jumbo, ..LinkSettings::default() };
            let mut near =
                dial(&address, &ticket, &[Role::Root], settings, Duration::from_secs(30)).await.unwrap();
            let mut far = listener.accept().await.unwrap();
            for _ in 0..200 {
                near.writer.send(&1u32).await.unwrap();
                far.writer.send(&far.reader.next::<u32>().await.unwrap()).await.unwrap();
                near.reader.next::<u32>().await.unwrap();
            }
            let are_large =
                [near, far].map(|end| end.connection.stats().path.current_mtu > route::PACKET_USUAL);
            assert_eq!(are_large, [jumbo; 2]);
        }
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_transfer_finishes_where_segmented_sends_fail() {
        use std::os::fd::AsRawFd;

        let socket = udp_socket((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        // Linux rejects every segmented send on a socket without checksums.
        let on: libc::c_int = 1;
        // SAFETY: the pointer and the length describe `on`.
        let set = unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_NO_CHECK,
                (&raw const on).cast(),
                4,
            )
        };
        assert_eq!(set, 0);
        let endpoint =
            Endpoint::new(EndpointConfig::default(), None, socket, Arc::new(quinn::TokioRuntime)).unwrap();
        let ticket = root_ticket();
        let mut listener = listen(&ticket);
        let config = client_config(&ticket).unwrap();
        let connection =
            endpoint.connect_with(config, listener.local_addr(), "sapwood").unwrap().await.unwrap();
        let near =
            crate::Peer::greet(connection, ticket.claims, sapwood_protocol::Versions::OURS).await.unwrap();
        let mut writer = FrameWriter::new(near.connection.open_uni().await.unwrap());
        writer.send_with_bytes(&0u32, vec![7; 1 << 20].into()).await.unwrap();
        let far = listener.accept().await.unwrap();
        let mut reader = FrameReader::new(far.connection.accept_uni().await.unwrap());
        assert!(reader.next_with_bytes::<u32>().await.unwrap().1 == vec![7; 1 << 20]);
    }
}
