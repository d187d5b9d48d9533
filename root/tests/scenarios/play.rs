//! Plays a script against the scheduler, and writes down what it says and saves.
//!
//! `1.2` is task 2 of job 1, counted as users do, and stands for its latest attempt; `1.2'` is the one before.

use expect_test::Expect;
use sapwood_plan::{JobOptions, Plan};
use sapwood_protocol::{
    Answer, AttemptId, Blob, BlobId, ClassId, Content, Declared, Down, End, FileEntry, Finished, KeepDown,
    KeepUp, Kept, LinkSurvey, Member, NodeId, Outcome, Request, Slots, Survey, Task, Time, Tuning, Up,
    Worker,
};
use sapwood_root::memo::Memo;
use sapwood_root::record::{JobRecord, Record, TaskRecord};
use sapwood_root::scheduler::{CANCELLED, NewJob, NewPart, Offloaded, Scheduler, Settings, Stored};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

pub struct Play {
    pub scheduler: Scheduler,
    now: Time,
    /// In the order of their announcement, with the tasks asked for.
    classes: Vec<(ClassId, u64)>,
    attempts: Vec<(AttemptId, Option<Worker>)>,
    /// What each attempt was given.
    tasks: BTreeMap<AttemptId, Arc<Task>>,
    pub stored: Stored,
    parts: BTreeMap<u32, Vec<NewPart>>,
    results: BTreeMap<(u32, u32), TaskRecord>,
    said: Vec<String>,
}

fn scheduler(stored: Stored) -> Scheduler {
    let (tuning, silence, policies) = (Tuning::default(), Duration::from_secs(10), Default::default());
    Scheduler::new(Settings { tuning, silence, node: NodeId(0), policies }, 0.0, 1, stored)
}

fn worker(name: &str) -> Worker {
    Worker { node: NodeId(name.as_bytes()[0].into()), incarnation: name.len() as u32 }
}

/// A count of tasks, `chain` for two steps, or a `flow:`, and then settings as `key=value`.
fn plan(words: &[&str]) -> Arc<Plan> {
    let mut plan = match words[0].parse() {
        Ok(tasks) => Plan::rehearsal(tasks, 0, 0),
        Err(_) if words[0].starts_with("flow:") => flow(&words[0][5..]),
        Err(_) => workflow("[[task]]\nname='a'\nshell='true'\n[[task]]\nname='b'\nshell='true'\nafter=['a']"),
    };
    for (key, value) in words[1..].iter().filter_map(|word| word.split_once('=')) {
        let step = &mut plan.steps[0].settings;
        match key {
            "priority" => plan.settings.priority = value.parse().unwrap(),
            "max-failures" => plan.settings.max_failures = value.parse().ok(),
            "map" => plan.settings.map = Some(value.to_owned()),
            "value" => plan.settings.value = value.parse().ok(),
            "deadline" => plan.settings.deadline = value.parse().ok().map(Duration::from_secs),
            "retries" => step.retries = value.parse().unwrap(),
            "delay" => step.retry_delay = Duration::from_secs(value.parse().unwrap()),
            "cwd" => step.cwd = Some(value.to_owned()),
            "speculate" => step.speculate = true,
            _ => step.needs = format!("{key}={value}").parse::<Slots>().unwrap().as_needs(),
        }
    }
    Arc::new(plan)
}

/// A step for each letter, which reads the file of the one before: `t` leaves a temporary one and `o` an output.
/// A digit gives the next step so many tasks, which all read the same file.
fn flow(letters: &str) -> Plan {
    let (mut text, mut step, mut range) = (String::new(), 0, String::new());
    for letter in letters.chars() {
        if letter.is_ascii_digit() {
            range = format!("range='1..{letter}'\nestimate='10s'\n");
            continue;
        }
        step += 1;
        text +=
            &format!("[[task]]\nname='s{step}'\nshell='true {}'\n", if range.is_empty() { "" } else { "{}" });
        text += &if step > 1 { format!("input=['f{}']\n", step - 1) } else { String::new() };
        let key = if letter == 't' { "temporary" } else { "output" };
        text += &if range.is_empty() { format!("{key}=['f{step}']\n") } else { std::mem::take(&mut range) };
    }
    workflow(&text)
}

pub fn workflow(text: &str) -> Plan {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("flow.toml"), text).unwrap();
    let options = JobOptions { workflow: vec![folder.path().join("flow.toml")], ..JobOptions::default() };
    sapwood_plan::prepare(&options, folder.path()).unwrap().plan
}

impl Play {
    pub fn new() -> Play {
        let (now, classes, attempts, tasks, stored, parts, results, said) = Default::default();
        Play {
            scheduler: scheduler(Stored::default()),
            now,
            classes,
            attempts,
            tasks,
            stored,
            parts,
            results,
            said,
        }
    }

    /// With one slot, below a node that has joined too.
    fn join_below(&mut self, parent: &str, name: &str) {
        let (parent, slots) = (Some(worker(parent).node), Slots::cpus(1));
        let member = Member { worker: worker(name), parent, name: name.into(), slots, ..Member::default() };
        self.hear(Up::Member(Arc::new(member)));
    }

    fn attempt(&mut self, name: &str) -> &mut (AttemptId, Option<Worker>) {
        let (job, task) = name.trim_end_matches('\'').split_once('.').unwrap();
        let key = (job.parse().unwrap(), task.parse::<u32>().unwrap() - 1);
        let mut of_task = self.attempts.iter_mut().rev().filter(|(id, _)| (id.job, id.task) == key);
        of_task.nth(name.matches('\'').count()).unwrap()
    }

    fn name(&self, id: AttemptId) -> String {
        let later = self.attempts.iter().rev().filter(|(it, _)| (it.job, it.task) == (id.job, id.task));
        format!("{}.{}{}", id.job, id.task + 1, "'".repeat(later.take_while(|(it, _)| *it != id).count()))
    }

    fn hear(&mut self, message: Up) {
        self.scheduler.hear(self.now, message);
    }

    /// Reports as a node does that attaches with a task that it started so many seconds ago, and that has ended.
    pub fn report_old_result(&mut self, attempt: &str, node: &str, seconds: u64) {
        let (id, ran) = (self.attempt(attempt).0, Duration::from_secs(seconds));
        self.hear(Up::Started { id, worker: worker(node), ran });
        self.finish(attempt, End::Exited(0));
    }

    pub fn result(&self, job: u32, task: u32) -> &TaskRecord {
        &self.results[&(job, task - 1)]
    }

    /// Files of 100 MB, which differ from one attempt to the next.
    fn left_by(&self, id: AttemptId) -> Kept {
        let (task, mut kept) = (&self.tasks[&id], Kept { id, ..Kept::default() });
        for declared in &task.spec.outputs {
            let (Declared::Path(path) | Declared::Glob(path)) = declared.clone();
            let blob = Blob { id: BlobId([id.serial as u8 + 100 * id.epoch as u8; 32]), size: 100_000_000 };
            let files =
                if task.spec.temporary.contains(declared) { &mut kept.temporary } else { &mut kept.outputs };
            files.push(FileEntry { path, content: Some(Content::Blob(blob)), ..FileEntry::default() });
        }
        Kept { basis: task.basis, ..kept }
    }

    fn finish(&mut self, name: &str, end: End) {
        let (id, worker) = *self.attempt(name);
        let Kept { outputs, temporary, basis, .. } = self.left_by(id);
        let outcome = Outcome { end, elapsed: Duration::from_secs(1), basis, ..Outcome::default() };
        let outcome = if outcome.succeeded() { Outcome { outputs, temporary, ..outcome } } else { outcome };
        self.hear(Up::Finished(Arc::new(Finished { id, worker: worker.unwrap(), outcome })));
    }

    pub fn submit(&mut self, plan: Arc<Plan>, open: bool) {
        match self.scheduler.accept(&plan, None, self.parts.len() as u64, open) {
            Ok(record) => {
                self.parts.insert(record.id, vec![NewPart { plan: plan.clone(), ..NewPart::default() }]);
                self.scheduler.add_job(NewJob { record, plan, ..NewJob::default() });
            }
            Err(refusal) => self.said.push(format!("refused: {refusal}")),
        }
    }

    fn load(&self, record: &JobRecord) -> NewJob {
        let (parts, results) =
            (&self.parts[&record.id], self.results.range((record.id, 0)..(record.id + 1, 0)));
        let (plan, additions) = (parts[0].plan.clone(), parts[1..].to_vec());
        let results = results.map(|(_, result)| result.clone()).collect();
        NewJob { record: record.clone(), plan, additions, results, ..NewJob::default() }
    }

    fn commit(&mut self) {
        let batch = self.scheduler.take_batch();
        for record in &batch.records {
            match record {
                Record::Task(job, it) => {
                    let error = it.error.as_ref().map_or(String::new(), |error| format!(" ({error})"));
                    self.said.push(format!("saved {job}.{} {}{error}", it.task + 1, it.state.name()));
                    self.results.insert((*job, it.task), it.clone());
                }
                Record::Job(job) => {
                    self.said.extend(job.finished.map(|_| format!("saved end of {}", job.id)));
                    self.stored.jobs.retain(|other| other.id != job.id);
                    self.stored.jobs.push(job.clone());
                }
                Record::Memo(Memo::TaskTimes(_)) => {}
                Record::Memo(memo) => self.stored.memos.apply(memo.clone()),
                _ => {}
            }
        }
        self.scheduler.committed(batch);
    }

    fn obey(&mut self, words: &[&str]) {
        let job = || words[1].parse::<u32>().unwrap();
        match *words {
            // A longer name with the same first letter is a later process of that node.
            ["join", name, slots] => {
                let (worker, slots, name) = (worker(name), slots.parse().unwrap(), name[..1].to_owned());
                self.hear(Up::Member(Arc::new(Member { worker, name, slots, ..Member::default() })));
            }
            ["below", parent, name] => self.join_below(parent, name),
            ["leave", name] => self.hear(Up::Left(worker(name).node)),
            ["submit", ..] => self.submit(plan(&words[1..]), words.contains(&"open")),
            ["append", ..] => match self.scheduler.append(job(), plan(&words[2..]), Vec::new(), None) {
                Ok(tasks) => {
                    let part = NewPart { first: tasks.start, plan: plan(&words[2..]), files: Vec::new() };
                    self.parts.entry(job()).or_default().push(part);
                }
                Err(refusal) => self.said.push(format!("refused: {refusal}")),
            },
            // For more tasks of the class that was announced last, or of the one named.
            ["ask", more, ref class @ ..] => {
                let at = class.first().map_or(self.classes.len(), |name| name[1..].parse().unwrap()) - 1;
                self.classes[at].1 += more.parse::<u64>().unwrap();
                let (class, total) = self.classes[at];
                self.hear(Up::Request(Request { class, round: 0, able: true, total, idle: total as i64 }));
            }
            ["start", attempt, node] => {
                self.attempt(attempt).1 = Some(worker(node));
                let id = self.attempt(attempt).0;
                self.hear(Up::Started { id, worker: worker(node), ran: Duration::ZERO });
            }
            ["run", attempt, node, code] => {
                self.obey(&["start", attempt, node]);
                self.obey(&["exit", attempt, code]);
            }
            ["exit", attempt, code] => self.finish(attempt, End::Exited(code.parse().unwrap())),
            ["keeps", attempt, node] => {
                let id = self.attempt(attempt).0;
                let kept = Kept { keeper: worker(node).node, ..self.left_by(id) };
                self.hear(Up::Keep(KeepUp::Kept(Arc::new(kept))));
            }
            ["makes", attempt, node] => {
                self.obey(&["start", attempt, node]);
                self.obey(&["keeps", attempt, node]);
                self.obey(&["exit", attempt, "0"]);
            }
            ["gone", attempt] => {
                let id = self.attempt(attempt).0;
                self.hear(Up::Keep(KeepUp::Gone(id)));
            }
            ["damaged", attempt] => {
                let id = self.attempt(attempt).0;
                let kept = self.left_by(id);
                kept.blobs().for_each(|blob| self.scheduler.input_lost(blob, "it is damaged"));
            }
            // The megabytes a second that the link to a node moves.
            ["link", node, rate] => {
                let (child, bytes_per_s) = (worker(node).node, Some(rate.parse::<f64>().unwrap() * 1e6));
                let link =
                    LinkSurvey { child, bytes_per_s, rtt: Duration::ZERO, interruptions: 0, loss: None };
                let survey = Survey { links: vec![link], ..Survey::default() };
                self.hear(Up::Answer(Answer::Survey { token: 0, survey }));
            }
            ["crowded", attempt, megabytes] => {
                self.finish(attempt, End::CrowdedOut { peak: megabytes.parse::<u64>().unwrap() * 1_000_000 })
            }
            ["full", attempt] => self.finish(attempt, End::NodeFault("the disk is full".into())),
            ["stopped", attempt] => self.finish(attempt, End::Stopped),
            ["returned" | "lost", attempt] => {
                let id = self.attempt(attempt).0;
                self.hear(if words[0] == "lost" { Up::Lost(id) } else { Up::Returned(id) });
            }
            ["wait", seconds] => self.now = self.now + Duration::from_secs(seconds.parse().unwrap()),
            ["commit"] => self.commit(),
            ["land", _, files] => self.scheduler.landed(job(), &vec![0; files.parse().unwrap()]),
            ["close", _] => self.scheduler.close(job()),
            ["cancel", _] => self.scheduler.halt(job(), CANCELLED),
            ["retry", _] => {
                let count = match self.stored.jobs.iter().find(|it| it.id == job() && it.finished.is_some()) {
                    Some(record) if self.scheduler.job(job()).is_none() => {
                        self.scheduler.retry_ended(self.load(record))
                    }
                    _ => self.scheduler.retry(job()),
                };
                self.said.push(format!("{count} again"));
            }
            ["forget", _] => {
                self.said.extend(self.scheduler.forget(job(), false).err().map(|it| format!("refused: {it}")))
            }
            ["restart"] => {
                (self.scheduler, self.now) = (scheduler(self.stored.clone()), Time::ZERO);
                for record in self.stored.jobs.iter().filter(|job| job.finished.is_none()) {
                    self.scheduler.add_job(self.load(record));
                }
            }
            ["status", _] => {
                self.said.push(self.scheduler.status(job()).map_or("unknown".to_owned(), |it| {
                    let counts = [
                        (it.waiting, "waiting"),
                        (it.running, "running"),
                        (it.done, "done"),
                        (it.failed, "failed"),
                        (it.cancelled, "cancelled"),
                    ];
                    let counts = counts
                        .iter()
                        .filter(|count| count.0 > 0)
                        .map(|(count, what)| format!("{count} {what}"));
                    format!(
                        "{}: {}",
                        it.state.name(),
                        counts.chain(it.reason).chain(it.notes).collect::<Vec<_>>().join("; ")
                    )
                }))
            }
            _ => panic!("no such command: {words:?}"),
        }
    }

    /// Obeys commands with `;` between them, and returns what followed.
    pub fn step(&mut self, line: &str) -> Vec<String> {
        for command in line.split(';').filter(|command| !command.is_empty()) {
            self.obey(&command.split_whitespace().collect::<Vec<_>>());
            self.scheduler.settle(self.now);
            for Offloaded { policy, work } in self.scheduler.take_work() {
                self.scheduler.work_done(policy, Some(work()));
                self.scheduler.settle(self.now);
            }
            self.scheduler.validate().unwrap();
            let mut downs = Vec::new();
            self.scheduler.take_messages(&mut downs);
            downs.into_iter().for_each(|down| self.note(down));
        }
        std::mem::take(&mut self.said)
    }

    fn note(&mut self, down: Down) {
        let number = |id: ClassId| {
            self.classes.iter().position(|known| known.0 == id).unwrap_or(self.classes.len()) + 1
        };
        let words = match down {
            Down::Class { id, class, .. } => {
                let avoided: String =
                    class.avoid.iter().map(|node| format!(" not on {}", node.0 as u8 as char)).collect();
                self.classes.push((id, 0));
                format!("class k{} {}{avoided}", self.classes.len(), class.needs)
            }
            Down::Supply(id, supply) => format!("k{} is {supply:?}", number(id)),
            Down::Retire(id) => format!("retire k{}", number(id)),
            Down::Task { task, .. } => {
                self.attempts.push((task.id, None));
                self.tasks.insert(task.id, task.clone());
                let route = task.route.map_or(String::new(), |node| format!(" to {}", node.0 as u8 as char));
                let needs = task.needs.as_ref().map_or(String::new(), |needs| format!(" needing {needs}"));
                format!("task {}{route}{needs}", self.name(task.id))
            }
            Down::Recall(id) => format!("recall {}", self.name(id)),
            Down::Stop(id) => format!("stop {}", self.name(id)),
            Down::Release(id) => format!("release {}", self.name(id)),
            Down::Keep(KeepDown::Drop(id)) => format!("drop {}", self.name(id)),
            _ => return,
        };
        self.said.push(words);
    }
}

/// The script is the transcript's own lines up to their arrows.
pub fn check(transcript: Expect) {
    let (mut play, mut played) = (Play::new(), String::new());
    for line in transcript.data().lines().map(str::trim).filter(|line| !line.is_empty()) {
        let commands = line.split("->").next().unwrap().trim();
        let said = play.step(commands).join(", ");
        writeln!(
            played,
            "{}",
            if said.is_empty() { commands.to_owned() } else { format!("{commands} -> {said}") }
        )
        .unwrap();
    }
    transcript.assert_eq(&played);
}
