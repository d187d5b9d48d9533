//! One machine: its disk, and the node process that comes and goes on it.

use super::network::Packet;
use super::workload::{self, FULL_SLOTS};
use super::world::{Local, ROOT, Verdict, World};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use sapwood_protocol::node::{Action, Config, Event, Machine};
use sapwood_protocol::{
    AttemptId, Blob, Content, Declared, End, FileEntry, Kind, LinkId, Member, NodeId, Outcome, Task, Time,
    Worker,
};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Exchanges within one instant, beyond which the machines are taken to spin.
const ROUNDS_MAX: usize = 10_000;

#[derive(Clone, Copy, Default)]
pub struct Stored {
    pub held: u64,
    pub is_damaged: bool,
}

pub struct Host {
    pub worker: Worker,
    pub parent: Option<usize>,
    pub delay: Duration,
    config: Config,
    pub blobs: BTreeMap<Blob, Stored>,
    pub process: Option<Process>,
    pub frozen_until: Time,
    pub cut_until: Time,
    pub full_until: Time,
}

pub struct Process {
    pub machine: Machine,
    /// Connections, by their place in the world's list.
    pub uplink: Option<usize>,
    pub children: BTreeMap<LinkId, usize>,
    running: BTreeMap<AttemptId, Running>,
    wakes: Option<Time>,
}

struct Running {
    task: Arc<Task>,
    kind: Arc<Kind>,
    since: Time,
    is_stopped: bool,
    /// A frozen node cannot stop its tasks in time; the manual says so.
    was_frozen: bool,
}

impl Process {
    pub fn link_of(&self, connection: usize) -> Option<LinkId> {
        self.children.iter().find(|&(_, &known)| known == connection).map(|(&link, _)| link)
    }
}

impl Host {
    pub fn random(rng: &mut StdRng, at: usize) -> Verdict<Host> {
        let choices = if at == ROOT { &["0", "0", "1"][..] } else { &["0", "1", "2", "cpu=2,gpu=1"] };
        let slots = if at == 1 { FULL_SLOTS } else { choices.choose(rng).unwrap_or(&"0") };
        let site = rng.random_bool(0.3).then(|| format!("site{}", at % 2));
        let member = Member { name: format!("host{at}"), slots: slots.parse()?, site, ..Member::default() };
        let mut config = Config::new(member);
        if rng.random_bool(0.3) {
            (config.storage, config.cached_files, config.results_limit) = (200_000, 2, 100_000);
        }
        Ok(Host {
            worker: Worker { node: NodeId(at as u64), incarnation: 0 },
            parent: (at != ROOT).then(|| rng.random_range(at.saturating_sub(3)..at)),
            delay: Duration::from_millis(*[1, 5, 60].choose(rng).unwrap_or(&1)),
            config,
            blobs: BTreeMap::new(),
            process: None,
            frozen_until: Time::ZERO,
            cut_until: Time::ZERO,
            full_until: Time::ZERO,
        })
    }

    pub fn freeze(&mut self, until: Time) {
        self.frozen_until = self.frozen_until.max(until);
        self.process
            .iter_mut()
            .flat_map(|process| process.running.values_mut())
            .for_each(|it| it.was_frozen = true);
    }

    pub fn rot_a_blob(&mut self, rng: &mut StdRng) {
        self.blobs.values_mut().choose(rng).into_iter().for_each(|stored| stored.is_damaged = true);
    }

    fn is_sound(&self, blob: Blob) -> bool {
        self.blobs.get(&blob).is_some_and(|stored| stored.held == blob.size && !stored.is_damaged)
    }
}

impl World {
    pub fn boot(&mut self, at: usize) -> Verdict {
        let (now, host) = (self.now, &mut self.hosts[at]);
        if host.process.is_some() {
            return Ok(());
        }
        host.worker.incarnation += 1;
        (host.config.member.worker, host.frozen_until, host.full_until) =
            (host.worker, Time::ZERO, Time::ZERO);
        let config = if at == ROOT {
            Config { cached_files: 0, ..Config::new(host.config.member.clone()) }
        } else {
            host.config.clone()
        };
        let mut machine = Machine::new(now, config);
        match at {
            ROOT => machine.step(now, Event::Attached { addresses: Vec::new() }),
            _ => host
                .blobs
                .iter()
                .for_each(|(&blob, stored)| machine.step(now, Event::Stored { blob, held: stored.held })),
        }
        host.process = Some(Process {
            machine,
            uplink: None,
            children: BTreeMap::new(),
            running: BTreeMap::new(),
            wakes: None,
        });
        if at == ROOT {
            self.start_root()?
        } else {
            self.dial(at)
        }
        self.settle(at)
    }

    pub fn crash(&mut self, at: usize) -> Verdict {
        self.sever_where(|connection| connection.parent == at || connection.child == at);
        self.hosts[at].process = None;
        if at == ROOT { self.crash_root() } else { Ok(()) }
    }

    pub fn step(&mut self, at: usize, event: Event) {
        if let Some(process) = &mut self.hosts[at].process {
            process.machine.step(self.now, event);
        }
    }

    pub fn handle(&mut self, at: usize, local: Local) -> Verdict {
        match local {
            Local::Wake => {}
            Local::Packet(id, packet) => self.receive(at, id, packet)?,
            Local::Silence(id) => self.close(at, id),
            Local::Dial => self.dial(at),
            Local::TaskEnds(id) => self.end_task(at, id),
            Local::Machine(Event::Trouble(None)) if self.hosts[at].full_until > self.now => {}
            Local::Machine(Event::BlobLost(blob)) if self.hosts[at].is_sound(blob) => {}
            Local::Machine(Event::BlobLost(blob)) => {
                self.hosts[at].blobs.remove(&blob);
                self.step(at, Event::BlobLost(blob));
            }
            Local::Machine(event) => self.step(at, event),
            Local::Commit => self.commit()?,
        }
        Ok(())
    }

    pub fn settle(&mut self, at: usize) -> Verdict {
        for _ in 0..ROUNDS_MAX {
            let Some(process) = &mut self.hosts[at].process else { return Ok(()) };
            process.machine.settle(self.now);
            let actions: Vec<Action> = std::iter::from_fn(|| process.machine.next_action()).collect();
            let mut is_busy = actions.iter().any(|action| matches!(action, Action::Refuse { .. }));
            actions.into_iter().try_for_each(|action| self.act(at, action))?;
            is_busy |= self.pump(at);
            if !is_busy && (at != ROOT || !self.settle_root()?) {
                return self.rest(at);
            }
        }
        Err(format!("host {at} spins"))
    }

    fn rest(&mut self, at: usize) -> Verdict {
        let of_root = self.root.as_ref().filter(|_| at == ROOT).and_then(|root| root.next_deadline());
        let Some(process) = &mut self.hosts[at].process else { return Ok(()) };
        process.machine.validate().map_err(|rule| format!("on host {at}, {rule}"))?;
        if process.machine.next_deadline().is_some_and(|due| due <= self.now) {
            return Err(format!("host {at} would spin on a deadline that has passed"));
        }
        let due = process.machine.next_deadline().into_iter().chain(of_root).min();
        if let Some(due) =
            due.filter(|&due| process.wakes.is_none_or(|wakes| wakes <= self.now || due < wakes))
        {
            let due = due.max(self.now + Duration::from_micros(100));
            process.wakes = Some(due);
            self.tell(at, due - self.now, Local::Wake);
        }
        Ok(())
    }

    fn act(&mut self, at: usize, action: Action) -> Verdict {
        let Some(process) = &mut self.hosts[at].process else { return Ok(()) };
        match action {
            Action::Up(message) if at == ROOT => self.tell_scheduler(message),
            Action::Up(message) => {
                process.uplink.into_iter().for_each(|id| self.send(id, at, Packet::Up(message.clone())))
            }
            Action::Down(link, message) => {
                if let Some(&id) = process.children.get(&link) {
                    self.send(id, at, Packet::Down(message));
                }
            }
            Action::Start { task, kind, .. } => self.start_task(at, task, kind)?,
            Action::Stop(id) => {
                process.running.get_mut(&id).into_iter().for_each(|running| running.is_stopped = true);
                let takes = self.up_to(Duration::from_secs(1));
                self.tell(at, takes, Local::TaskEnds(id));
            }
            Action::CheckFolder { kind, .. } => {
                self.tell(
                    at,
                    Duration::from_millis(1),
                    Local::Machine(Event::FolderChecked { kind, exists: at % 3 != 2 }),
                );
            }
            Action::Verify(blob)
                if self.hosts[at].blobs.get(&blob).is_none_or(|stored| stored.is_damaged) =>
            {
                self.tell(at, Duration::from_millis(5), Local::Machine(Event::BlobLost(blob)));
            }
            Action::Evict(blob) if at != ROOT => drop(self.hosts[at].blobs.remove(&blob)),
            Action::Refuse { reason, .. } => return Err(format!("host {at} refuses a peer: {reason}")),
            Action::Verify(_) | Action::Evict(_) | Action::EndJob(_) | Action::Peek { .. } => {}
        }
        Ok(())
    }

    fn start_task(&mut self, at: usize, task: Arc<Task>, kind: Arc<Kind>) -> Verdict {
        let (id, host) = (task.id, &self.hosts[at]);
        let everywhere =
            || self.hosts.iter().flat_map(|host| &host.process).flat_map(|process| &process.running);
        let is_twin = |(other, running): (&AttemptId, &Running)| {
            (other.job, other.task) == (id.job, id.task) && running.kind.cwd.is_some() && !running.was_frozen
        };
        if kind.cwd.is_some() && everywhere().any(is_twin) {
            return Err(format!("{id:?} starts in a shared folder while another attempt runs"));
        }
        let mut free = host.config.member.slots.clone();
        host.process
            .iter()
            .flat_map(|process| process.running.values())
            .for_each(|it| free.subtract(&it.kind.needs));
        if !free.fits(&kind.needs) {
            return Err(format!("{id:?} oversubscribes host {at}"));
        }
        let unsound: Vec<Blob> = task.spec.blobs().filter(|&blob| !host.is_sound(blob)).collect();
        if unsound.iter().any(|blob| host.blobs.get(blob).is_some_and(|stored| stored.held < blob.size)) {
            return Err(format!("{id:?} starts before its inputs are whole"));
        }
        if !unsound.is_empty() {
            unsound
                .into_iter()
                .for_each(|blob| self.tell(at, Duration::ZERO, Local::Machine(Event::BlobLost(blob))));
            self.tell(at, Duration::ZERO, Local::Machine(Event::Unstarted(id)));
            return Ok(());
        }
        let takes = self.note_start(&task)?;
        self.tell(at, takes, Local::TaskEnds(id));
        let running = Running { task, kind, since: self.now, is_stopped: false, was_frozen: false };
        self.hosts[at].process.as_mut().map(|process| process.running.insert(id, running));
        Ok(())
    }

    fn end_task(&mut self, at: usize, id: AttemptId) {
        let Some(running) = self.hosts[at].process.as_mut().and_then(|process| process.running.remove(&id))
        else {
            return;
        };
        let fate =
            self.workload_of(id).map(|workload| (workload.tasks[id.task as usize].1, workload.output_bytes));
        let (fails, size) = fate.unwrap_or((true, 0));
        let mut outcome = Outcome { elapsed: self.now - running.since, ..Outcome::default() };
        outcome.end = match (running.is_stopped, fails) {
            (true, _) => End::Stopped,
            _ if self.hosts[at].full_until > self.now => End::NodeFault("the disk is full".into()),
            (_, true) => End::Exited(1),
            _ => End::Exited(0),
        };
        for declared in running.task.spec.outputs.iter().filter(|_| outcome.end == End::Exited(0)) {
            let (Declared::Path(path) | Declared::Glob(path)) = declared.clone();
            let blob = workload::blob(&mut self.rng, size.max(2000));
            self.hosts[at].blobs.insert(blob, Stored { held: blob.size, is_damaged: false });
            outcome.outputs.push(FileEntry { path, executable: false, content: Some(Content::Blob(blob)) });
        }
        self.step(at, Event::Ended(id, outcome));
    }
}
