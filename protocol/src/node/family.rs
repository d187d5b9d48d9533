//! Parents and children coming and going, and who is where in the subtree.

use super::attempts::State;
use super::link::{Link, Paths, Route};
use super::{Action, Machine};
use crate::{
    Ancestor, Answer, AttemptId, Command, Context, DEPTH_MAX, Down, Hello, LinkId, LinkSurvey, Member,
    NodeId, Survey, Time, Up,
};
use std::sync::Arc;
use std::time::Duration;

/// The most nodes in one subtree.
const MEMBERS_MAX: usize = 100_000;
/// The most cached blobs that a child lists. Others are merely sent again.
const INVENTORY_MAX: usize = 100_000;

impl Machine {
    /// What to say first to a new parent.
    pub fn hello(&self) -> Hello {
        let mut blobs = self.cache.inventory();
        blobs.sort_unstable_by_key(|&(blob, held)| (std::cmp::Reverse(held), blob));
        blobs.truncate(INVENTORY_MAX);
        Hello { node: self.me.id(), blobs }
    }

    pub(super) fn attached(&mut self, addresses: Vec<String>) {
        self.detached();
        self.parent = Some(addresses);
        self.report_attempts();
        let now = self.now;
        let aged = |route: &Route| Member {
            ends_in: route.member.ends_in.map(|left| left.saturating_sub(now - route.heard)),
            ..Member::clone(&route.member)
        };
        self.actions.extend(self.members.values().map(|route| Action::Up(Up::Member(Arc::new(aged(route))))));
    }

    pub(super) fn detached(&mut self) {
        if self.parent.take().is_none() {
            return;
        }
        // The root queues again whatever it has not heard to start, so starting it here would run it twice.
        while let Some(kind) = self.kinds.last() {
            self.retire(kind.id);
        }
        self.cut_off.get_or_insert(self.now);
        self.context =
            Arc::new(Context { rooted: false, ancestors: Vec::new(), ..Context::clone(&self.context) });
        self.tell_children(Down::Context(self.context_for_children()));
    }

    pub(super) fn inherit(&mut self, context: Arc<Context>) {
        let is_loop = context.ancestors.iter().any(|ancestor| ancestor.node == self.me.id());
        if is_loop || context.ancestors.len() >= DEPTH_MAX {
            let reason = format!("the way to the root is a loop, or longer than {DEPTH_MAX} links");
            return self.act(Action::Refuse { link: None, reason });
        }
        if context.rooted && !self.context.rooted {
            self.cut_off = None;
            self.renew_holds();
        } else if !context.rooted && self.context.rooted {
            self.cut_off = Some(self.now);
        }
        if context.tuning != self.context.tuning {
            self.port.retune(context.tuning);
        }
        let mut context = Arc::unwrap_or_clone(context);
        if let (Some(parent), Some(dialled)) = (context.ancestors.first_mut(), &self.parent) {
            parent.addresses.clone_from(dialled);
        }
        self.context = Arc::new(context);
        self.announce_change();
        self.tell_children(Down::Context(self.context_for_children()));
    }

    fn context_for_children(&self) -> Arc<Context> {
        let mut context = Context { site: self.me.site.clone(), ..Context::clone(&self.context) };
        context.ancestors.insert(0, Ancestor { node: self.me.id(), addresses: Vec::new() });
        Arc::new(context)
    }

    pub(super) fn announce_change(&mut self) {
        let configured = self.config.member.clone();
        self.me = Arc::new(Member {
            parent: self.context.ancestors.first().map(|parent| parent.node),
            site: configured.site.clone().or_else(|| self.context.site.clone()),
            ends_in: self.own.ends.map(|ends| ends - self.now),
            ..configured
        });
        self.kinds.iter_mut().for_each(|kind| kind.accepted = self.me.accepts(&kind.kind));
        self.tell_parent(Up::Member(self.me.clone()));
    }

    pub(super) fn drain(&mut self, leaving: bool) {
        self.leaving |= leaving;
        self.config.member.draining = true;
        self.announce_change();
    }

    /// Tasks that work in a shared folder must not overlap with their next attempt, so they are stopped before
    /// the root gives up on them.
    pub(super) fn fence(&mut self) {
        if self.fence_deadline().is_some_and(|at| at <= self.now) {
            self.cut_off = None;
            self.stop_running(|task| task.spec.cwd.is_some());
        }
    }

    pub(super) fn fence_deadline(&self) -> Option<Time> {
        self.cut_off.map(|since| since + self.context.silence)
    }

    pub(super) fn child_joined(&mut self, id: LinkId, hello: Hello, rtt: Duration) {
        self.child_lost(id);
        self.links.insert(id, Link::new(hello, self.kinds.len()));
        self.port.add_link(self.now, id, rtt);
        self.act(Action::Down(id, Down::Context(self.context_for_children())));
        self.actions.extend(self.kinds.iter().map(|kind| Action::Down(id, kind.announcement())));
    }

    pub(super) fn child_lost(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id) else { return };
        let beyond = self.attempts.iter().filter(|(_, held)| held.paths.iter().any(|path| path == id));
        let mut beyond: Vec<(AttemptId, bool)> = beyond
            .map(|(&attempt, held)| {
                (attempt, matches!(&held.state, State::Sent { task, .. } if link.unsent_bytes(task) > 0))
            })
            .collect();
        beyond.sort_unstable();
        for (attempt, is_half_sent) in beyond {
            if self.drop_path(id, attempt).is_some() {
                self.tell_parent(if is_half_sent { Up::Returned(attempt) } else { Up::Lost(attempt) });
            }
        }
        while let Some(task) = self.links[id].placed.pop_front() {
            self.hand_back(&task);
        }
        let nodes: Vec<NodeId> = self.members.keys().copied().collect();
        nodes.into_iter().for_each(|node| self.member_left(id, node));
        self.links.remove(id);
        self.port.remove_link(id);
    }

    pub(super) fn member_seen(&mut self, link: LinkId, member: Arc<Member>) {
        if self.members.len() >= MEMBERS_MAX {
            let reason = format!("a pool takes at most {MEMBERS_MAX} nodes");
            return self.act(Action::Refuse { link: Some(link), reason });
        }
        if member.id() == self.me.id() {
            return;
        }
        let route = self.members.entry(member.id()).or_insert_with(|| Route {
            member: member.clone(),
            heard: self.now,
            paths: Paths::default(),
        });
        route.paths.add(link);
        // A slow path may still bring word of a process that has since been replaced.
        if member.worker.incarnation >= route.member.worker.incarnation {
            (route.member, route.heard) = (member.clone(), self.now);
            self.tell_parent(Up::Member(member));
        }
    }

    pub(super) fn member_left(&mut self, link: LinkId, node: NodeId) {
        let Some(route) = self.members.get_mut(&node) else { return };
        if route.paths.remove(link) && route.paths.newest().is_none() {
            self.members.remove(&node);
            self.tell_parent(Up::Left(node));
        }
    }

    pub(super) fn route_command(&mut self, to: Option<NodeId>, command: Command) {
        match to {
            None => {
                self.tell_children(Down::Command(None, command.clone()));
                self.obey(command);
            }
            Some(node) if node == self.me.id() => self.obey(command),
            Some(node) => {
                let paths = self.members.get(&node).into_iter().flat_map(|route| route.paths.iter());
                self.actions.extend(paths.map(|link| Action::Down(link, Down::Command(to, command.clone()))));
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Hold(hold) => self.hold(hold),
            Command::Go(id) => self.go(id),
            Command::Unhold(id) => self.unhold(id),
            Command::Drain => self.drain(false),
            Command::EndJob(job) => self.act(Action::EndJob(job)),
            Command::Peek { token, attempt, stderr } => self.act(Action::Peek { token, attempt, stderr }),
            Command::Survey { token } => {
                self.tell_parent(Up::Answer(Answer::Survey { token, survey: self.survey() }));
            }
        }
    }

    pub fn survey(&self) -> Survey {
        let links = self.links.iter().map(|(id, link)| {
            let estimate = self.port.estimate(id);
            LinkSurvey {
                child: link.node,
                bytes_per_s: estimate.bytes_per_s,
                rtt: estimate.rtt,
                interruptions: self.port.interruptions(id),
            }
        });
        Survey {
            node: self.me.id(),
            bytes_in: self.bytes_in,
            uplink: self.port.uplink(),
            links: links.collect(),
        }
    }
}
