//! The tickets that a root keeps in its folder.

use sapwood_transport::{Authority, Role, Ticket, TicketError};
use std::path::PathBuf;

pub struct Tickets {
    pub authority: Authority,
    pub folder: PathBuf,
    pub addresses: Vec<String>,
}

impl Tickets {
    /// Whether it is the `client.ticket` in the root's folder.
    pub fn is_own(&self, ticket: u64) -> bool {
        let path = self.folder.join(format!("{}.ticket", Role::Client));
        Ticket::load(&path.to_string_lossy()).is_ok_and(|own| own.id() == ticket)
    }

    /// The ticket kept for a role. It keeps its key across restarts, unless `is_revoked`.
    pub fn standing(&self, role: Role, is_revoked: impl Fn(u64) -> bool) -> Result<Ticket, TicketError> {
        let path = self.folder.join(format!("{role}.ticket"));
        let fresh = self.authority.issue(role, self.addresses.clone(), None)?;
        let is_good =
            |old: &Ticket| old.pool() == fresh.pool() && old.role() == role && !is_revoked(old.id());
        let ticket = match Ticket::load(&path.to_string_lossy()).ok().filter(is_good) {
            Some(old) if old.addresses() == self.addresses => return Ok(old),
            Some(old) => old.with_addresses(self.addresses.clone()),
            None => fresh,
        };
        ticket.save(&path)?;
        Ok(ticket)
    }
}
