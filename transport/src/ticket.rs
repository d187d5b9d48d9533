//! A ticket: where the root is, whom to trust, and who the holder is, as one line of text.

use std::fmt;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustls::pki_types::CertificateDer;
use sapwood_protocol::codec;
use sapwood_protocol::text::printable;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const MARK: &str = "sapwood";
const CHECKSUM_LEN: usize = 6;
const TEXT_MAX: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Root,
    Node,
    Client,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Role::Root => "root",
            Role::Node => "node",
            Role::Client => "client",
        })
    }
}

/// No variant holds any of a ticket's text.
#[derive(Debug, thiserror::Error)]
pub enum TicketError {
    #[error("this is not a ticket: a ticket is one line that starts with `{MARK}{FORMAT}_`")]
    NotATicket,
    #[error("the ticket is cut short or changed; copy it again, whole and with nothing after it")]
    Damaged,
    #[error("there are several tickets here; keep one")]
    Several,
    #[error("the ticket has format {0}, and this sapwood reads format {FORMAT}; use one version everywhere")]
    Format(u32),
    #[error("the pool's key is damaged; restore it, or delete it and hand out new tickets")]
    DamagedAuthority,
    #[error("cannot make a certificate: {0}")]
    Certificate(String),
    #[error("cannot {verb} {}: {cause}", printable(&path.to_string_lossy()))]
    Io { verb: &'static str, path: PathBuf, cause: io::Error },
    #[error("{}: {cause}", printable(&path.to_string_lossy()))]
    InFile { path: PathBuf, cause: Box<TicketError> },
}

/// What the authority vouches for. It is written into the certificate as a DNS name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Claims {
    pub role: Role,
    pub id: u64,
    pub expires: Option<SystemTime>,
}

impl Claims {
    pub fn to_name(self) -> String {
        let since_1970 = self.expires.and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
        format!("{}.{:x}.{}.ticket", self.role, self.id, since_1970.map_or(0, |time| time.as_millis()))
    }

    fn from_name(name: &str) -> Option<Claims> {
        let [role, id, expires, "ticket"] = name.split('.').collect::<Vec<_>>()[..] else { return None };
        let role =
            [Role::Root, Role::Node, Role::Client].into_iter().find(|known| known.to_string() == role)?;
        let expires = match expires.parse().ok()? {
            0 => None,
            millis => Some(SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))?),
        };
        Some(Claims { role, id: u64::from_str_radix(id, 16).ok()?, expires })
    }

    pub fn of(certificate: &CertificateDer<'_>) -> Option<Claims> {
        webpki::EndEntityCert::try_from(certificate).ok()?.valid_dns_names().find_map(Claims::from_name)
    }
}

/// The certificates are in DER and the key in PKCS #8.
#[derive(Clone, PartialEq)]
pub(crate) struct Contents {
    pub addresses: Vec<String>,
    pub authority: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

codec::fixed!(Format1 for Contents {
    addresses: Vec<String>,
    authority: Vec<u8>,
    certificate: Vec<u8>,
    key: Vec<u8>,
});

#[derive(Clone, PartialEq)]
pub struct Ticket {
    pub(crate) contents: Contents,
    pub(crate) claims: Claims,
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ticket {:016x} for {:?}", self.role(), self.id(), self.addresses())
    }
}

impl Ticket {
    /// Takes a file's path, or the ticket's own text.
    pub fn load(path_or_text: &str) -> Result<Ticket, TicketError> {
        let path = Path::new(path_or_text);
        let mut bytes = Vec::new();
        let read =
            std::fs::File::open(path).and_then(|file| file.take(TEXT_MAX as u64 + 1).read_to_end(&mut bytes));
        match read {
            Ok(_) if bytes.len() <= TEXT_MAX => Ticket::parse(&encoding_rs::UTF_8.decode(&bytes).0),
            Ok(_) => Err(TicketError::NotATicket),
            Err(_) if may_hold_a_key(path_or_text) => return Ticket::parse(path_or_text),
            Err(cause) => return Err(TicketError::Io { verb: "read the ticket", path: path.into(), cause }),
        }
        .map_err(|cause| TicketError::InFile { path: path.into(), cause: cause.into() })
    }

    /// Skips what mail and terminals add: line breaks, quotes, `#` comments and text in front.
    pub fn parse(text: &str) -> Result<Ticket, TicketError> {
        if text.len() > TEXT_MAX {
            return Err(TicketError::NotATicket);
        }
        let text: String = text
            .split(['\n', '\r'])
            .flat_map(|line| line.chars().take_while(|&c| c != '#'))
            .filter(|&c| c.is_ascii_graphic() && !"\"'`>\\".contains(c))
            .collect();
        let mut marked = text.match_indices(MARK).filter_map(|(at, _)| after_mark(&text[at..]));
        let (format, body) = marked.next().ok_or(TicketError::NotATicket)?;
        if format != FORMAT {
            return Err(TicketError::Format(format));
        }
        Ticket::decode(body)
            .ok_or_else(|| marked.next().map_or(TicketError::Damaged, |_| TicketError::Several))
    }

    fn decode(body: &str) -> Option<Ticket> {
        let bytes = URL_SAFE_NO_PAD.decode(body).ok()?;
        let (payload, checksum) = bytes.split_last_chunk::<CHECKSUM_LEN>()?;
        if !blake3::hash(payload).as_bytes().starts_with(checksum) {
            return None;
        }
        let contents = codec::from_bytes::<Format1>(payload).ok()?;
        let claims = Claims::of(&contents.certificate.as_slice().into())?;
        Some(Ticket { contents, claims })
    }

    /// The ticket, key included, without a line ending.
    pub fn to_line(&self) -> String {
        let mut bytes = codec::to_bytes::<Format1>(&self.contents);
        let checksum = blake3::hash(&bytes);
        bytes.extend(&checksum.as_bytes()[..CHECKSUM_LEN]);
        format!("{MARK}{FORMAT}_{}", URL_SAFE_NO_PAD.encode(bytes))
    }

    /// Writes a file that only its owner can read, whole or not at all.
    pub fn save(&self, path: &Path) -> Result<(), TicketError> {
        write_private(path, (self.to_line() + "\n").as_bytes(), |_, draft| std::fs::rename(draft, path))
    }

    pub fn role(&self) -> Role {
        self.claims.role
    }

    /// The number by which a ticket is revoked.
    pub fn id(&self) -> u64 {
        self.claims.id
    }

    /// The same for all tickets of one authority.
    pub fn pool(&self) -> u64 {
        first_u64(blake3::hash(&self.contents.authority).as_bytes())
    }

    pub fn expires(&self) -> Option<SystemTime> {
        self.claims.expires
    }

    /// The root's addresses, as `host:port`.
    pub fn addresses(&self) -> &[String] {
        &self.contents.addresses
    }

    #[must_use]
    pub fn with_addresses(mut self, addresses: Vec<String>) -> Ticket {
        self.contents.addresses = addresses;
        self
    }
}

pub(crate) fn first_u64(hash: &[u8; 32]) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|at| hash[at]))
}

/// The format and the body, if the text starts like a ticket.
fn after_mark(text: &str) -> Option<(u32, &str)> {
    let (format, body) = text.strip_prefix(MARK)?.split_once('_')?;
    Some((format.parse().ok()?, body))
}

/// Whether text that names no file could be part of a ticket, and so must stay out of messages.
fn may_hold_a_key(text: &str) -> bool {
    let pasted = text.split(['/', '.']).any(|part| part.len() > 80);
    pasted || (!text.contains(['/', '.']) && (text.len() > 40 || after_mark(text).is_some()))
}

/// Writes a draft with mode 0600 beside `path`, for `publish` to put in place.
pub(crate) fn write_private(
    path: &Path,
    bytes: &[u8],
    publish: impl FnOnce(&std::fs::File, &Path) -> io::Result<()>,
) -> Result<(), TicketError> {
    let draft = path.with_file_name(format!(".draft-{:016x}", rand::random::<u64>()));
    let file = std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft);
    let written = file.and_then(|mut file| file.write_all(bytes).and_then(|()| publish(&file, &draft)));
    let _ = std::fs::remove_file(&draft); // already gone after a rename
    written.map_err(|cause| TicketError::Io { verb: "write", path: path.into(), cause })
}
