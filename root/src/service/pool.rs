//! The tree of nodes, and the tickets that admit them.

use super::Service;
use super::refusal::{Answered, invalid, unable};
use crate::api::Reply;
use sapwood_protocol::{Answer, Command};
use sapwood_transport::{Authority, Role, Ticket, TicketError};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// Nodes that have not answered by then are shown without their measurements.
const SURVEY_PATIENCE: Duration = Duration::from_millis(1500);

pub struct Tickets {
    pub authority: Authority,
    pub folder: PathBuf,
    pub addresses: Vec<String>,
}

impl Tickets {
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

impl Service {
    pub(super) async fn tree(&self) -> Answered {
        let asked = self.with(|actor| {
            let nodes = actor.scheduler.core.connected().count();
            (nodes, actor.ask_nodes(None, 2 * nodes, |token| Command::Survey { token }))
        });
        let (nodes, mut answers) = asked.await?;
        let deadline = Instant::now() + SURVEY_PATIENCE;
        let mut surveys = BTreeMap::new();
        while surveys.len() < nodes
            && let Ok(Some(Answer::Survey { survey, .. })) = timeout_at(deadline, answers.recv()).await
        {
            surveys.insert(survey.node, survey);
        }
        Ok(Reply::Tree(self.with(move |actor| actor.scheduler.core.tree(&surveys)).await?))
    }

    fn tickets(&self) -> Answered<&Tickets> {
        self.tickets
            .as_ref()
            .ok_or_else(|| invalid("root_not_listening", "this root does not listen, so it has no tickets"))
    }

    pub(super) fn ticket(&self, role: Role, expires: Option<Duration>) -> Answered {
        if role == Role::Root {
            return Err(invalid("bad_option", "a ticket is for a node or a client"));
        }
        let tickets = self.tickets()?;
        let ticket = tickets
            .authority
            .issue(role, tickets.addresses.clone(), expires)
            .map_err(|error| unable("root_storage", error))?;
        Ok(Reply::Text(Some(ticket.to_line())))
    }

    pub(super) async fn revoke(&self, ticket: u64) -> Answered {
        self.change(move |actor| {
            actor.scheduler.core.revoke(ticket).map_err(|cause| invalid("over_limit", cause))
        })
        .await?;
        for role in [Role::Node, Role::Client] {
            self.tickets()?
                .standing(role, |id| id == ticket)
                .map_err(|error| unable("root_storage", error))?;
        }
        Ok(Reply::Done)
    }
}
