//! The tree of nodes, and the tickets that admit them.

use super::handle::Service;
use super::refusal::{Answered, invalid, refused, unable};
use super::tickets::Tickets;
use crate::api::Reply;
use sapwood_protocol::{Answer, Command};
use sapwood_transport::Role;
use std::collections::BTreeMap;

use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// Nodes that have not answered by then are shown without their measurements.
const SURVEY_PATIENCE: Duration = Duration::from_millis(1500);

impl Service {
    pub(super) async fn tree(&self) -> Answered {
        let asked = self.with(|actor| {
            let nodes = actor.scheduler().view().nodes.connected().count();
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
        Ok(Reply::Tree(self.with(move |actor| actor.scheduler().tree(&surveys)).await?))
    }

    fn tickets(&self) -> Answered<&Tickets> {
        self.tickets
            .as_ref()
            .ok_or_else(|| invalid("root_not_listening", "this root does not listen, so it has no tickets"))
    }

    pub(super) async fn ticket(&self, role: Role, expires: Option<Duration>, maker: Option<u64>) -> Answered {
        if role == Role::Root {
            return Err(invalid("bad_option", "a ticket is for a node or a client"));
        }
        let tickets = self.tickets()?;
        let ticket = tickets
            .authority
            .issue(role, tickets.addresses.clone(), expires)
            .map_err(|error| unable("root_storage", error))?;
        if let Some((id, maker)) = maker.map(|maker| (ticket.id(), maker)) {
            self.change(move |actor| actor.scheduler().ticket_made(id, maker).map_err(refused)).await?;
        }
        Ok(Reply::Text(Some(ticket.to_line())))
    }

    pub(super) async fn revoke(&self, ticket: u64, caller: Option<u64>) -> Answered {
        let by =
            caller.filter(|&caller| !self.tickets.as_ref().is_some_and(|tickets| tickets.is_own(caller)));
        self.change(move |actor| actor.scheduler().revoke(ticket, by).map_err(refused)).await?;
        for role in [Role::Node, Role::Client] {
            self.tickets()?
                .standing(role, |id| id == ticket)
                .map_err(|error| unable("root_storage", error))?;
        }
        Ok(Reply::Done)
    }
}
