//! Versions of the protocol, and which one two peers speak.

use std::fmt;

/// Raise it with each release that adds a message or a field.
pub const PROTOCOL_VERSION: u32 = 2;
/// Messages of version 1 could not grow, so no later version speaks it.
const FIRST_THAT_GROWS: u32 = 2;

/// The versions that a process speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versions {
    pub oldest: u32,
    pub newest: u32,
}

impl Versions {
    pub const OURS: Versions = Versions::of_release(PROTOCOL_VERSION);

    /// A release speaks its own version and the one before.
    pub const fn of_release(newest: u32) -> Versions {
        Versions { oldest: if newest > FIRST_THAT_GROWS { newest - 1 } else { newest }, newest }
    }

    /// The newest that both speak.
    pub fn shared_with(self, other: Versions) -> Option<u32> {
        Some(self.newest.min(other.newest)).filter(|&version| version >= self.oldest.max(other.oldest))
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.oldest == self.newest {
            true => write!(f, "version {}", self.newest),
            false => write!(f, "versions {} to {}", self.oldest, self.newest),
        }
    }
}
