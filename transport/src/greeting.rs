//! The first bytes of a connection, in which both sides say which versions they speak.
//!
//! Each sends [`GREETING`], then its newest and its oldest version as little-endian `u32`s. Version 1 sent
//! one number. No version may change this.

use quinn::{ReadExactError, RecvStream, SendStream};
use sapwood_protocol::Versions;

use crate::NetError;

const GREETING: &[u8; 8] = b"sapwood\n";
const VERSION_1: Versions = Versions::of_release(1);
/// A listener of version 1 sends no greeting to a later version, but refuses it with these words.
const VERSION_1_REFUSAL: &str = "and the pool speaks version 1;";

/// The dialling side's half. Returns the version to speak.
pub(crate) async fn offer(
    ours: Versions,
    send: &mut SendStream,
    receive: &mut RecvStream,
) -> Result<u32, NetError> {
    write(send, ours).await?;
    match read(receive).await {
        Err(NetError::Refused(reason)) if reason.contains(VERSION_1_REFUSAL) => agree(ours, VERSION_1),
        theirs => agree(ours, theirs?),
    }
}

/// The version that both speak, or a refusal that says what to upgrade.
pub(crate) fn agree(dialler: Versions, listener: Versions) -> Result<u32, NetError> {
    dialler.shared_with(listener).ok_or_else(|| {
        let step = match dialler.newest < listener.newest {
            true => "install the pool's sapwood on the joining machine, and start it again with the same ticket and --state",
            false => "upgrade the root first, then the relays: stop each, install this sapwood, and start it again with the same --state",
        };
        NetError::Refused(format!("the joining side speaks protocol {dialler} and the pool speaks {listener}; {step}"))
    })
}

pub(crate) async fn write(
    send: &mut SendStream,
    Versions { oldest, newest }: Versions,
) -> Result<(), NetError> {
    Ok(send.write_all(&[&GREETING[..], &newest.to_le_bytes(), &oldest.to_le_bytes()].concat()).await?)
}

pub(crate) async fn read(receive: &mut RecvStream) -> Result<Versions, NetError> {
    if next(receive).await? != *GREETING {
        return Err(no_greeting());
    }
    match u32::from_le_bytes(next(receive).await?) {
        1 => Ok(VERSION_1),
        newest => Ok(Versions { newest, oldest: u32::from_le_bytes(next(receive).await?) }),
    }
}

async fn next<const N: usize>(receive: &mut RecvStream) -> Result<[u8; N], NetError> {
    let mut bytes = [0; N];
    match receive.read_exact(&mut bytes).await {
        Ok(()) => Ok(bytes),
        Err(ReadExactError::ReadError(error)) => Err(error.into()),
        Err(ReadExactError::FinishedEarly(_)) => Err(no_greeting()),
    }
}

fn no_greeting() -> NetError {
    NetError::Refused("the connection did not start with sapwood's greeting".into())
}
