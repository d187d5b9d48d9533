//! The pool's certificate authority, which signs tickets.

use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair};
use sapwood_protocol::codec;

use crate::ticket::{Claims, Contents, write_private};
use crate::{Role, Ticket, TicketError};

const FILE_NAME: &str = "authority.key";
/// Every certificate bears this name. Peers are told apart by role, since addresses change.
pub(crate) const TLS_NAME: &str = "sapwood";

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: Vec<u8>,
}

impl From<rcgen::Error> for TicketError {
    fn from(error: rcgen::Error) -> Self {
        TicketError::Certificate(error.to_string())
    }
}

impl Authority {
    /// Loads the authority in `dir`, or makes one. Processes that race to make it get the same one.
    pub fn open(dir: &Path) -> Result<Authority, TicketError> {
        let path = dir.join(FILE_NAME);
        if !path.exists() {
            create(dir, &path)?;
        }
        let bytes = std::fs::read(&path).map_err(|cause| TicketError::Io {
            verb: "read",
            path: path.clone(),
            cause,
        })?;
        Authority::decode(&bytes)
            .ok_or(TicketError::InFile { path, cause: TicketError::DamagedAuthority.into() })
    }

    fn decode(bytes: &[u8]) -> Option<Authority> {
        let (payload, checksum) = bytes.split_last_chunk::<32>()?;
        if blake3::hash(payload) != *checksum {
            return None;
        }
        let (key, certificate): (Vec<u8>, Vec<u8>) = codec::decode(payload).ok()?;
        Some(Authority { issuer: Issuer::new(authority_params(), KeyPair::try_from(key).ok()?), certificate })
    }

    /// Makes a ticket with a key and an id of its own.
    pub fn issue(
        &self,
        role: Role,
        addresses: Vec<String>,
        expires: Option<Duration>,
    ) -> Result<Ticket, TicketError> {
        let expires = expires.and_then(|after| SystemTime::now().checked_add(after));
        let claims = Claims { role, id: rand::random(), expires };
        let key = KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
        // The certificate's own dates stay at 1975 to 4096, so that a wrong clock fails no handshake.
        let mut params = CertificateParams::new([TLS_NAME.to_owned(), claims.to_name()])?;
        params.distinguished_name = common_name(&role.to_string());
        let signed = params.signed_by(&key, &self.issuer)?;
        let claims =
            Claims::of(signed.der()).ok_or(TicketError::Certificate("it expires too late".into()))?;
        let (authority, certificate) = (self.certificate.clone(), signed.der().to_vec());
        Ok(Ticket {
            contents: Contents { addresses, authority, certificate, key: key.serialize_der() },
            claims,
        })
    }
}

fn create(dir: &Path, path: &Path) -> Result<(), TicketError> {
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.map_err(|cause| TicketError::Io { verb: "create", path: dir.into(), cause })?;
    let key = KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
    let certificate = authority_params().self_signed(&key)?;
    let mut bytes = codec::encode(&(key.serialize_der(), certificate.der().to_vec()));
    bytes.extend(*blake3::hash(&bytes).as_bytes());
    write_private(path, &bytes, |file, draft| {
        file.sync_all()?;
        // Unlike a rename, a link never replaces the key of a process that came first.
        match std::fs::hard_link(draft, path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => std::fs::rename(draft, path),
            _ => Ok(()),
        }
    })
}

fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = common_name("pool");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

fn common_name(name: &str) -> DistinguishedName {
    let mut names = DistinguishedName::new();
    names.push(DnType::CommonName, name);
    names
}
