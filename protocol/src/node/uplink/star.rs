//! Whole jobs on a star of shaped links, chunk by chunk, with the real machines in simulated time.

use super::{Direction, Lane};
use crate::node::{Action, Config, Event, Machine, Transfer};
use crate::*;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

const CLASS: ClassId = ClassId(1);
/// As the root's scheduler has it.
const PLENTY_MARGIN: i64 = 16;
const LATENCY: Duration = Duration::from_micros(300);
/// Ethernet, IP, UDP and QUIC on full packets, and the header of a frame.
const PACKETS: f64 = 1.052;
const FRAME_BYTES: f64 = 55.0;
const BURST_BYTES: f64 = 32_768.0;

#[derive(Debug)]
struct Job {
    tasks: u32,
    input_bytes: u64,
    task_s: f64,
    uplink_mbit_s: f64,
    links_mbit_s: &'static [f64],
    /// Each process waits up to this long for a core, whenever it has something to do.
    busy_s: f64,
}

impl Job {
    /// Every worker as busy as its link or its slot allows, with no headers, start or end.
    fn ideal_s(&self) -> f64 {
        let tasks_per_s = |mbit_s: f64| mbit_s * 1e6 / 8.0 / self.input_bytes as f64;
        let workers = self.links_mbit_s.iter().map(|&link| tasks_per_s(link).min(self.task_s.recip()));
        f64::from(self.tasks) / workers.sum::<f64>().min(tasks_per_s(self.uplink_mbit_s))
    }

    fn task(&self, task: u32, serial: u64) -> Task {
        let blob = Blob { id: BlobId(blake3::hash(&task.to_le_bytes()).into()), size: self.input_bytes };
        let inputs = vec![FileEntry { content: Some(Content::Blob(blob)), ..FileEntry::default() }];
        let spec = Arc::new(TaskSpec { inputs, ..TaskSpec::default() });
        Task { id: AttemptId { job: 1, task, epoch: 1, serial }, class: CLASS, spec, ..Task::default() }
    }
}

/// A token bucket with an endless queue.
struct Bucket {
    bytes_per_s: f64,
    paid_to: f64,
}

impl Bucket {
    fn pass(&mut self, at: f64, bytes: f64) -> f64 {
        self.paid_to = self.paid_to.max(at - BURST_BYTES / self.bytes_per_s) + bytes / self.bytes_per_s;
        self.paid_to.max(at)
    }
}

#[allow(clippy::large_enum_variant)]
enum Happening {
    Event(Event),
    Chunk(Transfer),
    Ack(LinkId, Time),
}

/// Machine 0 is the root's, and bucket 0 its uplink.
struct Star<'a> {
    job: &'a Job,
    now: Time,
    machines: Vec<Machine>,
    buckets: Vec<Bucket>,
    agendas: Vec<BTreeMap<Time, Vec<Happening>>>,
    /// How late each will take its next turn.
    lateness: Vec<Duration>,
    ready: VecDeque<u32>,
    request: Request,
    sent: u64,
    supply: Supply,
    done: u32,
}

fn link_of(child: usize) -> LinkId {
    LinkId(child as u32 - 1)
}

impl Star<'_> {
    fn new(job: &Job) -> Star<'_> {
        let machine = |at: usize| {
            let (worker, slots) = (Worker { node: NodeId(at as u64), incarnation: 1 }, at.min(1).to_string());
            let member = Member { worker, slots: slots.parse().unwrap(), ..Member::default() };
            let mut machine = Machine::new(Time::ZERO, Config::new(member));
            machine.step(Time::ZERO, Event::Attached { addresses: Vec::new() });
            machine
        };
        let bucket = |mbit_s: &f64| Bucket { bytes_per_s: mbit_s * 1e6 / 8.0, paid_to: f64::MIN };
        let mut star = Star {
            job,
            now: Time::ZERO,
            machines: (0..=job.links_mbit_s.len()).map(machine).collect(),
            buckets: [job.uplink_mbit_s].iter().chain(job.links_mbit_s).map(bucket).collect(),
            agendas: (0..=job.links_mbit_s.len()).map(|_| BTreeMap::new()).collect(),
            lateness: vec![Duration::ZERO; job.links_mbit_s.len() + 1],
            ready: VecDeque::new(),
            request: Request::default(),
            sent: 0,
            supply: Supply::Scarce,
            done: 0,
        };
        star.tell_root(Down::Context(Arc::new(Context { rooted: true, ..Context::default() })));
        for child in 1..star.machines.len() {
            let (link, hello) = (link_of(child), star.machines[child].hello());
            star.machines[0].step(Time::ZERO, Event::ChildJoined { link, hello, rtt: 2 * LATENCY });
        }
        let class = Arc::new(Class { needs: "1".parse().unwrap(), ..Class::default() });
        star.tell_root(Down::Class { id: CLASS, round: 0, class, supply: star.supply });
        star
    }

    fn tell_root(&mut self, message: Down) {
        self.machines[0].step(self.now, Event::FromParent(message));
    }

    fn after(&mut self, wait: Duration, at: usize, happening: Happening) {
        self.agendas[at].entry(self.now + wait).or_default().push(happening);
    }

    fn send_down(&mut self, child: usize, bytes: u64, happening: Happening) {
        let (now, bytes) = (self.now.as_secs_f64(), (bytes as f64 + FRAME_BYTES) * PACKETS);
        // A chunk's first packets are on the second link while its last are on the first.
        let began = self.buckets[0].paid_to.max(now);
        let through = self.buckets[0].pass(now, bytes).max(self.buckets[child].pass(began, bytes));
        self.after(Duration::from_secs_f64(through - now) + LATENCY, child, happening);
    }

    /// The scheduler's part. Returns whether it had anything to say.
    fn supply_tasks(&mut self) -> bool {
        let idle = self.request.idle.saturating_sub_unsigned(self.sent).max(0);
        let threshold = if self.supply == Supply::Plenty { idle } else { idle + PLENTY_MARGIN };
        let supply = if self.ready.len() as i64 > threshold { Supply::Plenty } else { Supply::Scarce };
        if std::mem::replace(&mut self.supply, supply) != supply {
            self.tell_root(Down::Supply(CLASS, supply));
            return true;
        }
        let Some(task) = self.ready.pop_front_if(|_| self.request.total > self.sent) else { return false };
        self.sent += 1;
        let task = Arc::new(self.job.task(task, self.sent));
        task.spec
            .blobs()
            .for_each(|blob| self.machines[0].step(self.now, Event::Stored { blob, held: blob.size }));
        self.tell_root(Down::Task { task, held: Duration::ZERO });
        true
    }

    fn act(&mut self, at: usize, action: Action) {
        match action {
            Action::Up(message) if at > 0 => {
                self.after(LATENCY, 0, Happening::Event(Event::FromChild(link_of(at), message)))
            }
            Action::Up(Up::Request(request)) => self.request = request,
            Action::Up(Up::Returned(id)) => self.ready.push_front(id.task),
            Action::Up(Up::Finished(finished)) => {
                self.done += 1;
                self.tell_root(Down::Release(finished.id));
            }
            Action::Down(link, message) => {
                let child = link.0 as usize + 1;
                self.send_down(child, 0, Happening::Event(Event::FromParent(message)));
            }
            Action::Start { task, .. } => {
                let ended = Happening::Event(Event::Ended(task.id, Outcome::default()));
                self.after(Duration::from_secs_f64(self.job.task_s), at, ended);
            }
            _ => {}
        }
    }

    fn settle(&mut self, at: usize) {
        loop {
            self.machines[at].settle(self.now);
            while let Some(action) = self.machines[at].next_action() {
                self.act(at, action);
            }
            while let Some((lane, chunk)) = self.machines[at].next_chunk(self.now) {
                let child = lane.link.0 as usize + 1;
                self.send_down(child, chunk.bytes, Happening::Chunk(chunk));
            }
            if !(self.machines[at].has_actions() || at == 0 && self.supply_tasks()) {
                return;
            }
        }
    }

    fn happen(&mut self, at: usize, happening: Happening) {
        match happening {
            Happening::Event(event) => self.machines[at].step(self.now, event),
            Happening::Chunk(Transfer { blob, offset, bytes }) => {
                self.machines[at].step(self.now, Event::Stored { blob, held: offset + bytes });
                self.after(LATENCY, 0, Happening::Ack(link_of(at), self.now));
            }
            Happening::Ack(link, arrived) => {
                let lane = Lane { link, direction: Direction::Down };
                self.machines[at].uplink_mut().confirmed(self.now, lane, 0, arrived);
            }
        }
    }

    fn next_turn(&self, at: usize) -> Option<(Time, usize)> {
        let due =
            self.agendas[at].keys().next().copied().into_iter().chain(self.machines[at].next_deadline());
        Some((self.now.max(due.min()? + self.lateness[at]), at))
    }

    /// Runs the job, each time on new inputs. Returns the time at which the last result is at the root.
    fn run(&mut self, seed: u8) -> f64 {
        let end = self.done + self.job.tasks;
        let mut random = blake3::Hasher::new().update(&[seed]).finalize_xof();
        self.ready.extend(self.done..end);
        (0..self.machines.len()).for_each(|at| self.settle(at));
        while self.done < end {
            let at;
            (self.now, at) = (0..self.machines.len()).filter_map(|at| self.next_turn(at)).min().unwrap();
            while let Some(due) = self.agendas[at].first_entry().filter(|due| *due.key() <= self.now) {
                due.remove().into_iter().for_each(|happening| self.happen(at, happening));
            }
            self.settle(at);
            if self.job.busy_s > 0.0 {
                let mut byte = [0];
                random.fill(&mut byte);
                self.lateness[at] = Duration::from_secs_f64(self.job.busy_s * f64::from(byte[0]) / 255.0);
            }
        }
        self.now.as_secs_f64()
    }

    /// Each link's measured rate over its real one.
    fn measured_shares(&mut self) -> Vec<f64> {
        let uplink = self.machines[0].uplink_mut();
        let share = |(link, mbit_s)| uplink.estimate(LinkId(link)).bytes_per_s.unwrap() * 8e-6 / mbit_s;
        (0..).zip(self.job.links_mbit_s).map(share).collect()
    }
}

#[test]
fn a_first_job_on_uneven_links_ends_close_to_the_ideal() {
    let links_mbit_s = &[60.0, 25.0, 12.0, 3.0];
    let job = Job {
        tasks: 200,
        input_bytes: 1_000_000,
        task_s: 0.2,
        uplink_mbit_s: 100.0,
        links_mbit_s,
        busy_s: 0.0,
    };
    let (took, ideal) = (Star::new(&job).run(0), job.ideal_s());
    assert!((ideal..1.08 * ideal).contains(&took), "{took} s against {ideal} s");
}

#[test]
fn slow_links_do_not_hold_up_the_start() {
    let links_mbit_s = &[1.0, 3.0, 60.0, 60.0];
    let job = Job {
        tasks: 10,
        input_bytes: 1_000_000,
        task_s: 0.2,
        uplink_mbit_s: 100.0,
        links_mbit_s,
        busy_s: 0.0,
    };
    let (took, ideal) = (Star::new(&job).run(0), job.ideal_s());
    assert!(took < ideal + 1.0, "{took} s against {ideal} s");
}

#[test]
fn a_parent_that_waits_for_a_core_still_fills_its_links() {
    let links_mbit_s = &[1000.0, 1000.0];
    let job = Job {
        tasks: 2,
        input_bytes: 2_000_000,
        task_s: 0.01,
        uplink_mbit_s: 1000.0,
        links_mbit_s,
        busy_s: 0.1,
    };
    let took = Star::new(&job).run(0);
    assert!(took < 3.0, "{took} s");
}

/// The first link is the fastest. It is alone only for little more than a burst, so single runs can rate it higher.
fn assert_rated_right(job: &Job, seeds: u8, rounds: u8) {
    let mut mean_of_first = 0.0;
    for seed in 0..seeds {
        let mut star = Star::new(job);
        for round in 0..rounds {
            star.run(rounds * seed + round);
        }
        let shares = star.measured_shares();
        assert!((0.85..1.35).contains(&shares[0]), "{shares:?} with seed {seed}");
        assert!(shares[1..].iter().all(|share| (0.85..1.1).contains(share)), "{shares:?} with seed {seed}");
        mean_of_first += shares[0] / f64::from(seeds);
    }
    assert!(mean_of_first < 1.2, "{mean_of_first}");
}

#[test]
fn bursts_of_token_buckets_do_not_lift_the_measured_rates() {
    let links_mbit_s = &[20.0, 6.0, 2.0];
    let job = Job {
        tasks: 120,
        input_bytes: 250_000,
        task_s: 0.27,
        uplink_mbit_s: 1000.0,
        links_mbit_s,
        busy_s: 0.003,
    };
    assert_rated_right(&job, 20, 1);
}

#[test]
fn slow_links_that_are_never_alone_do_not_stay_rated_too_high() {
    let job = Job {
        tasks: 40,
        input_bytes: 250_000,
        task_s: 0.27,
        uplink_mbit_s: 1000.0,
        links_mbit_s: &[30.0, 10.0, 4.0],
        busy_s: 0.005,
    };
    assert_rated_right(&job, 12, 4);
}
