//! One machine: its disk, and the node process that comes and goes on it.

pub use super::store::Stored;

use super::effects::{Request, Requests, ToChildren, ToParent};
use super::network::Packet;
use super::store::BlobStore;
use super::tasks::Running;
use super::violation::violate;
use super::workload::FULL_SLOTS;
use super::world::{Local, ROOT, Verdict, World};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use sapwood_node::driver::{Ancestors, ChildTable, Driver, Pending, Upstream};
use sapwood_protocol::node::{Config, Event, Machine};
use sapwood_protocol::{AttemptId, Blob, LinkId, Member, NodeId, Time, Up, Worker};
use std::collections::BTreeMap;
use std::time::Duration;

/// Exchanges within one instant, beyond which the machines are taken to spin.
const ROUNDS_MAX: usize = 10_000;

pub struct Host {
    pub worker: Worker,
    pub parent: Option<usize>,
    pub delay: Duration,
    pub config: Config,
    pub blobs: BTreeMap<Blob, Stored>,
    /// By the last round of its driver.
    evicted: Vec<Blob>,
    pub process: Option<Process>,
    pub frozen_until: Time,
    pub cut_until: Time,
    pub full_until: Time,
}

pub struct Process {
    pub machine: Machine,
    pending: Pending,
    pub ancestors: Ancestors,
    /// Connections, by their place in the world's list.
    pub uplink: Option<usize>,
    pub children: ChildTable<usize>,
    pub running: BTreeMap<AttemptId, Running>,
    /// The outputs of the results that the parent has been told of, and has not let go.
    pub promised: BTreeMap<AttemptId, Vec<Blob>>,
    /// On the root: what its machine has evicted, for a commit to delete if no job refers to it.
    pub spare: Vec<Blob>,
    wakes: Option<Time>,
}

impl Process {
    pub fn link_of(&self, connection: usize) -> Option<LinkId> {
        self.children.find(|_, &known| known == connection)
    }

    fn next_deadline(&self) -> Option<Time> {
        self.machine.next_deadline().into_iter().chain(self.pending.next_deadline()).min()
    }

    fn needs(&self, blob: Blob) -> bool {
        self.promised.values().any(|outputs| outputs.contains(&blob))
            || self.running.values().any(|running| running.task.spec.blobs().any(|input| input == blob))
    }
}

impl Host {
    pub fn random(rng: &mut StdRng, at: usize) -> Verdict<Host> {
        let choices = if at == ROOT { &["0", "0", "1"][..] } else { &["0", "1", "2", "cpu=2,gpu=1"] };
        let slots = if at == 1 { FULL_SLOTS } else { choices.choose(rng).unwrap_or(&"0") };
        let site = rng.random_bool(0.3).then(|| format!("site{}", at % 2));
        let member = Member {
            name: format!("host{at}"),
            slots: slots.parse().map_err(|error| format!("{error}"))?,
            site,
            ..Member::default()
        };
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
            evicted: Vec::new(),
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

    pub fn is_sound(&self, blob: Blob) -> bool {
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
            pending: Pending::default(),
            ancestors: Ancestors::new(&[ROOT.to_string()], host.parent.map(|at| at.to_string()), false),
            children: ChildTable::default(),
            running: BTreeMap::new(),
            promised: BTreeMap::new(),
            spare: Vec::new(),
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

    /// Gives the host's driver a turn, and sends what it has for the children. `None` if the host is down.
    pub fn drive<T>(
        &mut self,
        at: usize,
        turn: impl FnOnce(&mut Driver<'_, BlobStore<'_>, ToChildren>) -> T,
    ) -> Verdict<Option<T>> {
        let (now, Host { process, blobs, full_until, .. }) = (self.now, &mut self.hosts[at]);
        let Some(Process { machine, pending, .. }) = process else { return Ok(None) };
        let blobs = &mut BlobStore { blobs, is_full: *full_until > now, removed: Vec::new() };
        let mut outgoing = ToChildren::default();
        let result = turn(&mut Driver { now, machine, pending, blobs, links: &mut outgoing });
        outgoing.0.into_iter().try_for_each(|(link, it)| self.send_to_child(at, link, it))?;
        Ok(Some(result))
    }

    pub fn handle(&mut self, at: usize, local: Local) -> Verdict {
        match local {
            Local::Wake => {}
            Local::Packet(id, packet) => self.receive(at, id, packet)?,
            Local::Silence(id) => self.close(at, id),
            Local::Call(place) => self.call(at, place),
            Local::TaskEnds(id) => self.end_task(at, id)?,
            Local::Unstarted(finished) => _ = self.drive(at, |driver| driver.task_ended(finished))?,
            Local::Machine(event) => self.step(at, event),
            Local::Verify(blob) => self.verify(at, blob)?,
            Local::Commit => self.commit()?,
        }
        Ok(())
    }

    /// As the live store does, it deletes a whole blob that is damaged.
    pub fn verify(&mut self, at: usize, blob: Blob) -> Verdict {
        let host = &mut self.hosts[at];
        if !host.is_sound(blob) {
            host.blobs.retain(|&other, stored| other != blob || stored.held < blob.size);
            self.drive(at, |driver| driver.lose_blob(blob, "it is damaged or missing".to_owned()))?;
        }
        Ok(())
    }

    pub fn settle(&mut self, at: usize) -> Verdict {
        for _ in 0..ROUNDS_MAX {
            let is_busy = self.settle_below_parent(at)?;
            if !is_busy && (at != ROOT || !self.settle_root()?) {
                return self.rest(at);
            }
        }
        violate!("host {at} spins")
    }

    fn settle_below_parent(&mut self, at: usize) -> Verdict<bool> {
        let mut parent = ToParent { spare: (at == ROOT).then(Vec::new), ..ToParent::default() };
        let is_busy = self.settle_node(at, &mut parent)?;
        if let Some(reason) = parent.rejection {
            violate!("host {at} leaves its parent: {reason}");
        }
        self.hosts[at]
            .process
            .iter_mut()
            .for_each(|it| it.spare.extend(parent.spare.take().unwrap_or_default()));
        for message in parent.messages {
            if at == ROOT { self.tell_scheduler(message) } else { self.send_to_parent(at, message) }
        }
        self.check_evictions(at)?;
        Ok(is_busy)
    }

    /// One round of the host's driver. Returns whether it needs another.
    pub fn settle_node(&mut self, at: usize, upstream: &mut impl Upstream) -> Verdict<bool> {
        let mut requests = Requests::default();
        let settled = self.drive(at, |driver| {
            (driver.settle(upstream, &mut requests), std::mem::take(&mut driver.blobs.removed))
        })?;
        let Some((is_busy, evicted)) = settled else { return Ok(false) };
        self.hosts[at].evicted = evicted;
        for request in requests.0 {
            match request {
                Request::Start(task, kind) => self.start_task(at, task, kind)?,
                Request::Stop(id) => self.stop_task(at, id),
                Request::CheckFolder(kind) => {
                    let checked = Event::FolderChecked { kind, exists: at % 3 != 2 };
                    self.tell(at, Duration::from_millis(1), Local::Machine(checked));
                }
                Request::Verify(blob) => self.tell(at, Duration::from_millis(5), Local::Verify(blob)),
            }
        }
        Ok(is_busy)
    }

    fn check_evictions(&self, at: usize) -> Verdict {
        let Host { process, evicted, .. } = &self.hosts[at];
        match evicted.iter().find(|&&blob| process.as_ref().is_some_and(|process| process.needs(blob))) {
            Some(blob) => violate!("host {at} evicts {blob:?}, which a task or a result still needs"),
            None => Ok(()),
        }
    }

    fn send_to_parent(&mut self, at: usize, message: Up) {
        let Some(Process { uplink: Some(id), promised, .. }) = &mut self.hosts[at].process else { return };
        match &message {
            Up::Finished(result) => drop(promised.insert(result.id, result.outcome.blobs().collect())),
            Up::Lost(id) | Up::Returned(id) => drop(promised.remove(id)),
            _ => {}
        }
        let id = *id;
        self.send(id, at, Packet::Up(message));
    }

    fn rest(&mut self, at: usize) -> Verdict {
        let of_root = self.root.as_ref().filter(|_| at == ROOT).and_then(|root| root.next_deadline());
        let Some(process) = &mut self.hosts[at].process else { return Ok(()) };
        process.machine.validate().map_err(|rule| format!("on host {at}, {rule}"))?;
        if process.next_deadline().is_some_and(|due| due <= self.now) {
            violate!("host {at} would spin on a deadline that has passed");
        }
        let due = process.next_deadline().into_iter().chain(of_root).min();
        if let Some(due) =
            due.filter(|&due| process.wakes.is_none_or(|wakes| wakes <= self.now || due < wakes))
        {
            let due = due.max(self.now + Duration::from_micros(100));
            process.wakes = Some(due);
            self.tell(at, due - self.now, Local::Wake);
        }
        Ok(())
    }
}
