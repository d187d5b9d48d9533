//! Random jobs, and what each of their tasks will do.

use super::fan_out;
use super::violation::{Verdict, Violation};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use sapwood_plan::{JobOptions, Plan, Wide};
use sapwood_protocol::{Blob, BlobId, Content, Slots, TaskIndex};
use sapwood_root::scheduler::NewPart;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

const WORKFLOW: &str = r#"
[[task]]
name = "seed"
command = ["make-seed"]
output = ["seed"]

[[task]]
name = "part"
range = "1..6"
command = ["make-part", "{}"]
input = ["seed"]
output = ["{}.part"]

[[task]]
name = "side"
range = "1..3"
command = ["make-side", "{}"]
input = ["{}.part"]
output = ["{}.side"]
needs = "gpu=1"

[[task]]
name = "sum"
command = ["make-sum"]
input = ["*.part", "*.side"]
output = ["sum"]
"#;

/// A chain of temporary files, a step with outputs of both sorts, and a wide reader.
const PIPELINE: &str = r#"
[[task]]
name = "index"
command = ["make-index"]
output = ["index"]

[[task]]
name = "raw"
range = "1..4"
command = ["make-raw", "{}"]
input = ["index"]
temporary = ["{}.raw"]

[[task]]
name = "clean"
range = "1..4"
command = ["make-clean", "{}"]
input = ["{}.raw"]
temporary = ["{}.clean"]
speculate = true

[[task]]
name = "fit"
range = "1..4"
command = ["make-fit", "{}"]
input = ["{}.clean"]
output = ["{}.log"]
temporary = ["{}.fit"]

[[task]]
name = "plot"
range = "1..2"
command = ["make-plot", "{}"]
input = ["{}.log", "{}.clean"]
output = ["{}.plot"]
needs = "gpu=1"

[[task]]
name = "solve"
command = ["make-solution"]
input = ["3.fit"]
output = ["solution"]
width = 2
cross-site = true

[[task]]
name = "sum"
command = ["make-sum"]
input = ["*.fit", "*.plot"]
output = ["sum"]
"#;

/// Two fan-outs in a row, with temporary files between them.
const FAN_OUT: &str = r#"
[[task]]
name = "cut"
range = "1..2"
command = ["make-parts", "{}"]
output = ["parts/{}/*.a"]

[[task]]
name = "map"
each-file = "parts/*/{n}.a"
command = ["make-pieces", "{}"]
temporary = ["pieces/{n}/*.b"]

[[task]]
name = "polish"
each-file = "pieces/*/{n}.b"
command = ["make-polished", "{}"]
output = ["done/{n}.c"]

[[task]]
name = "sum"
command = ["make-sum"]
input = ["done/*.c"]
output = ["sum"]
"#;

/// Every pool has these on some node, so that every job can end.
pub const FULL_SLOTS: &str = "cpu=3,gpu=1";

#[derive(Clone, Copy)]
pub struct Fate {
    pub takes: Duration,
    pub fails: bool,
    /// Of each of its outputs.
    pub output_bytes: u64,
}

pub struct Workload {
    /// With all that it fans out to.
    pub plan: Arc<Plan>,
    pub tasks: Vec<Fate>,
    /// If its tasks leave the same bytes each time that they run.
    pub output_seed: Option<u64>,
    /// How it is handed in. With more than one, the job is open until the last.
    pub parts: Vec<NewPart>,
}

/// As it is handed in, and once it has fanned out.
fn workflow(rng: &mut StdRng, output_bytes: &mut u64) -> Verdict<(Plan, Plan)> {
    static PLANS: [OnceLock<Verdict<(Plan, Plan)>>; 3] = [const { OnceLock::new() }; 3];
    let which = pick(rng, &[0, 1, 1, 2]);
    // Mostly large enough for tasks to line up where their inputs are.
    *output_bytes = pick(rng, &[3000, 70_000, 150_000]);
    let load = || -> anyhow::Result<Plan> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("flow.toml"), [WORKFLOW, PIPELINE, FAN_OUT][which])?;
        let options = JobOptions { workflow: vec![folder.path().join("flow.toml")], ..JobOptions::default() };
        Ok(sapwood_plan::prepare(&options, folder.path())?.plan)
    };
    let with_whole = |plan: Plan| Ok((plan.clone(), fan_out::whole(plan)?));
    PLANS[which].get_or_init(|| load().map_err(Violation::of).and_then(with_whole)).clone()
}

pub fn blob(rng: &mut StdRng, size: u64) -> Blob {
    Blob { id: BlobId(rng.random()), size }
}

fn pick<T: Copy + Default>(rng: &mut StdRng, choices: &[T]) -> T {
    choices.choose(rng).copied().unwrap_or_default()
}

impl Workload {
    pub fn random(rng: &mut StdRng) -> Verdict<Workload> {
        let typical = Duration::from_millis(pick(rng, &[2, 100, 1500, 12_000]));
        let mut output_bytes = pick(rng, &[0, 3000, 60_000]);
        let (mut plan, whole) = if rng.random_bool(0.35) {
            workflow(rng, &mut output_bytes).map(|(plan, whole)| (plan, Some(whole)))?
        } else {
            (bag(rng, typical, &mut output_bytes)?, None)
        };
        plan.settings.priority = pick(rng, &[0, 0, 0, 1]);
        let mut files: Vec<Blob> = Vec::new();
        let sharing = pick(rng, &[0.0, 0.5, 1.0]);
        for file in 0..plan.file_count() {
            let shared =
                files.first().copied().filter(|first| first.size > 1 << 20 || rng.random_bool(sharing));
            files.push(shared.unwrap_or_else(|| blob(rng, plan.file_size(file))));
        }
        // Only a task that outlasts the root's patience can meet its next attempt.
        let typical =
            if plan.steps[0].settings.cwd.is_some() { typical.max(Duration::from_secs(25)) } else { typical };
        // Files are lost only while they wait for their readers.
        let typical =
            if plan.is_workflow() && rng.random_bool(0.7) { Duration::from_secs(4) } else { typical };
        // Only quick lines are bundled.
        let typical = if plan.steps[0].settings.persistent { Duration::from_micros(100) } else { typical };
        let failing = pick(rng, &[0.0, 0.0, 0.1, 1.0]);
        // A small output can overtake the large one that it was made from.
        let scales = pick(rng, &[&[1.0][..], &[0.02, 1.0, 3.0]]);
        let task = |_| Fate {
            takes: typical.mul_f64(rng.random_range(0.2..2.0)),
            fails: rng.random_bool(failing),
            output_bytes: (output_bytes as f64 * pick(rng, scales)) as u64,
        };
        let (tasks, plan) = ((0..whole.as_ref().unwrap_or(&plan).len()).map(task).collect(), Arc::new(plan));
        let parts = cut_up(rng, &plan, &files, output_bytes);
        let plan = whole.map_or(plan, Arc::new);
        let output_seed = rng.random_bool(0.3).then(|| rng.random());
        Ok(Workload { tasks, plan, output_seed, parts })
    }

    /// What the task prints when it succeeds. A line is its number within its part.
    pub fn stdout(&self, task: TaskIndex) -> Vec<Content> {
        let part = self.parts.iter().rfind(|it| it.first <= task && it.plan.steps[0].settings.persistent);
        Vec::from_iter(part.map(|part| Content::Inline(format!("{}\n", task - part.first + 1).into_bytes())))
    }

    /// Whether the task can succeed: neither it nor anything that it depends on fails.
    pub fn can_succeed(&self, task: TaskIndex) -> bool {
        !self.tasks[task as usize].fails
            && self.plan.parents(task).iter().all(|&parent| self.can_succeed(parent))
    }
}

/// Half of the jobs that can grow come in several parts.
fn cut_up(rng: &mut StdRng, plan: &Arc<Plan>, files: &[Blob], output_bytes: u64) -> Vec<NewPart> {
    let (job, step) = (&plan.settings, &plan.steps[0].settings);
    if plan.is_workflow() || job.map.is_some() || job.value.is_some() || step.wide.is_some() || rng.random() {
        return vec![NewPart { first: 0, plan: plan.clone(), files: files.to_vec() }];
    }
    let (mut parts, mut first) = (Vec::new(), 0);
    while first < plan.len() {
        let count = rng.random_range(1..=plan.len() - first);
        let mut part = Plan::rehearsal(count, plan.file_size(0), output_bytes);
        (part.settings, part.steps[0].settings) = (job.clone(), step.clone());
        let files = files.iter().skip(first as usize).take(count as usize).copied().collect();
        parts.push(NewPart { first, plan: Arc::new(part), files });
        first += count;
    }
    parts
}

fn bag(rng: &mut StdRng, typical: Duration, output_bytes: &mut u64) -> Verdict<Plan> {
    let style = rng.random_range(0..10);
    let (is_in_place, is_persistent) = (style == 0, style == 6);
    let mut input_bytes = pick(rng, &[0, 0, 2000, 2000, 80_000, 80_000, 4_500_000]);
    if is_in_place || is_persistent {
        (input_bytes, *output_bytes) = (0, 0);
    }
    let count = rng.random_range(if is_persistent { 40..200 } else { 1..25 });
    let mut plan = Plan::rehearsal(count, input_bytes, *output_bytes);
    let settings = &mut plan.steps[0].settings;
    settings.needs =
        pick(rng, &["1", "1", "1", "2", "gpu=1", "cpu=1,gpu=0.5"]).parse().map_err(Violation::of)?;
    settings.retries = pick(rng, &[0, 0, 2]);
    settings.retry_delay = Duration::from_millis(pick(rng, &[0, 700]));
    settings.estimate = rng.random_bool(0.4).then_some(typical);
    match style {
        0 => settings.cwd = Some("/shared".to_owned()),
        1 => settings.speculate = true,
        2 | 3 => {
            settings.needs = Slots::cpus(1);
            let (width, min_width) = (rng.random_range(2..=3), rng.random_bool(0.3).then_some(1));
            let (cross_site, leader_only) = (rng.random(), rng.random_bool(0.3));
            settings.wide = Some(Wide { width, min_width, cross_site, site: None, leader_only });
        }
        4 => plan.settings.map = Some(pick(rng, &["auto", "mct", "min-min"]).to_owned()),
        5 => {
            (plan.settings.value, plan.settings.deadline) =
                (Some(rng.random_range(1.0..100.0)), Some(typical * 10));
            plan.settings.preemptible = rng.random();
        }
        6 => settings.persistent = true,
        _ => {}
    }
    Ok(plan)
}
