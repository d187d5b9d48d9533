//! The online scheduler: told what happens to tasks, and asked which goes next.

use super::balance::Balance;
use super::queue::{Queue, lowest_first};
use super::{Graph, Schedule, TaskIndex, Variant, free_transfer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Not ready yet, or finished.
    Absent,
    Ready,
    /// Handed out but not started, as in a node's buffer.
    Taken,
    Running,
}

#[derive(Clone, Debug)]
enum Rule {
    /// A task's rank is set when it first becomes ready.
    Arrival {
        arrivals: u64,
    },
    Fixed,
    /// The rank holds the task's own time, so it changes as the task runs.
    Span,
    Balance(Box<Balance>),
}

/// Orders the ready tasks of one workflow. The caller knows when a task is ready.
///
/// Any event may come in any state, as it does after a fault; one about an unknown task is ignored.
#[derive(Clone, Debug)]
pub struct Scheduler {
    rule: Rule,
    /// Lowest first.
    ranks: Vec<f64>,
    states: Vec<State>,
    class_of: Vec<u32>,
    classes_by_kind: Vec<Vec<usize>>,
    /// One for each class.
    queues: Vec<Queue>,
}

impl Scheduler {
    /// Prefers tasks in the order in which `schedule`, made for this graph, starts them. That order is fixed,
    /// so [`Schedule::positions`] can travel with tasks as their priority.
    pub fn following(graph: &Graph, schedule: &Schedule) -> Scheduler {
        Scheduler::ranked(graph, schedule.positions(graph.len()).into_iter().map(f64::from).collect())
    }

    /// First come, first served.
    pub(super) fn by_arrival(graph: &Graph) -> Scheduler {
        Scheduler { rule: Rule::Arrival { arrivals: 0 }, ..Scheduler::ranked(graph, vec![0.0; graph.len()]) }
    }

    /// The longest remaining span first.
    pub(super) fn by_span(graph: &Graph) -> Scheduler {
        let ranks = graph.bottom_levels(free_transfer).into_iter().map(|span| -span).collect();
        Scheduler { rule: Rule::Span, ..Scheduler::ranked(graph, ranks) }
    }

    pub(super) fn balancing(graph: &Graph, variant: &Variant) -> Scheduler {
        let balance = Balance::new(graph, variant);
        let ranks = graph.tasks().map(|task| -balance.total(task)).collect();
        Scheduler { rule: Rule::Balance(Box::new(balance)), ..Scheduler::ranked(graph, ranks) }
    }

    pub(super) fn ranked(graph: &Graph, ranks: Vec<f64>) -> Scheduler {
        let of_kind =
            |kind| (0..graph.classes.len()).filter(|&class| graph.classes[class].kind == kind).collect();
        Scheduler {
            rule: Rule::Fixed,
            ranks,
            states: vec![State::Absent; graph.len()],
            class_of: graph.tasks().map(|task| graph.class(task) as u32).collect(),
            classes_by_kind: (0..graph.kinds().len()).map(of_kind).collect(),
            queues: vec![Queue::new(); graph.classes.len()],
        }
    }

    /// The task may run now. Also for a task that is to run again.
    pub fn ready(&mut self, task: TaskIndex) {
        if let (Rule::Arrival { arrivals }, Some(State::Absent)) =
            (&mut self.rule, self.states.get(task as usize))
        {
            *arrivals += 1;
            self.ranks[task as usize] = *arrivals as f64;
        }
        self.enter(task, State::Ready);
    }

    /// The task was handed out. It is offered no more, but counts as queued work until it starts.
    pub fn taken(&mut self, task: TaskIndex) {
        self.enter(task, State::Taken);
    }

    pub fn started(&mut self, task: TaskIndex) {
        self.enter(task, State::Running);
    }

    /// The task succeeded, failed or was cancelled, whether or not it had started.
    pub fn finished(&mut self, task: TaskIndex) {
        self.enter(task, State::Absent);
    }

    /// A task that was taken or started returns to its old place.
    pub fn put_back(&mut self, task: TaskIndex) {
        if matches!(self.states.get(task as usize), Some(State::Taken | State::Running)) {
            self.enter(task, State::Ready);
        }
    }

    /// Puts back a running task that keeps what it has done.
    pub(super) fn preempt(&mut self, task: TaskIndex, ran_seconds: f64) {
        match &mut self.rule {
            Rule::Span => self.ranks[task as usize] += ran_seconds,
            Rule::Balance(balance) => {
                balance.shorten(task, self.class_of[task as usize] as usize, ran_seconds)
            }
            Rule::Arrival { .. } | Rule::Fixed => {}
        }
        self.put_back(task);
    }

    fn enter(&mut self, task: TaskIndex, new: State) {
        let Some(old) = self.states.get(task as usize).copied().filter(|&old| old != new) else { return };
        self.states[task as usize] = new;
        let class = self.class_of[task as usize] as usize;
        let entry = (lowest_first(self.ranks[task as usize]), task);
        if old == State::Ready {
            self.queues[class].remove(&entry);
        } else if new == State::Ready {
            self.queues[class].insert(entry);
        }
        let Rule::Balance(balance) = &mut self.rule else { return };
        if old == State::Ready || new == State::Ready {
            balance.set_offered(task, class, new == State::Ready);
        }
        let is_queued = |state| matches!(state, State::Ready | State::Taken);
        if is_queued(old) != is_queued(new) {
            balance.set_queued(task, class, is_queued(new));
        }
        if new == State::Running {
            balance.promise(task);
        } else if old == State::Running || new == State::Absent {
            balance.end_round();
        }
    }

    pub fn class(&self, task: TaskIndex) -> usize {
        self.class_of.get(task as usize).map_or(0, |&class| class as usize)
    }

    /// Higher for a task that goes sooner, once it has been ready. MQB's order changes with the queues, so for it
    /// this is only a guide: the work among the task's descendants.
    pub fn urgency(&self, task: TaskIndex) -> u32 {
        let bits = self.ranks.get(task as usize).map_or(0, |&rank| (rank as f32 + 0.0).to_bits());
        if bits >> 31 == 0 { !(bits | 1 << 31) } else { bits }
    }

    pub fn ready_count(&self, class: usize) -> usize {
        self.queues.get(class).map_or(0, Queue::len)
    }

    /// The ready task of this class that should go next. It stays ready until the scheduler is told otherwise.
    pub fn next_of_class(&self, class: usize) -> Option<TaskIndex> {
        self.next_among(std::iter::once(class).filter(|&class| self.ready_count(class) > 0))
    }

    /// The same, among the classes of this kind that `fits` accepts.
    pub fn next_of_kind(&self, kind: usize, fits: impl Fn(usize) -> bool) -> Option<TaskIndex> {
        let classes = self.classes_by_kind.get(kind)?.iter().copied();
        self.next_among(classes.filter(|&class| self.ready_count(class) > 0 && fits(class)))
    }

    /// The same, among these classes.
    pub fn next_among(&self, classes: impl Iterator<Item = usize>) -> Option<TaskIndex> {
        let mut classes = classes.peekable();
        classes.peek()?;
        match &self.rule {
            Rule::Balance(balance) => balance.choose(classes, &self.queues),
            _ => classes.filter_map(|class| self.queues[class].first()).min().map(|entry| entry.1),
        }
    }
}
