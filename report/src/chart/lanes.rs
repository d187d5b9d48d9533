//! Packs the tasks of a Gantt chart into lanes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

const LANES_MAX: usize = 200;

/// Times are finite, in seconds from the start of the first task.
pub struct GanttTask<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    pub start_s: f64,
    pub end_s: f64,
    pub is_critical: bool,
}

impl GanttTask<'_> {
    pub(crate) fn seconds(&self) -> f64 {
        (self.end_s - self.start_s).max(0.0)
    }
}

/// The tasks of one kind.
pub struct Panel<'a> {
    pub kind: &'a str,
    pub tasks: usize,
    pub at_once: usize,
    pub busy_percent: f64,
    pub lane_height: usize,
    pub height: usize,
    /// The critical ones come last, so that nothing covers them.
    pub bars: Vec<Bar<'a>>,
}

pub struct Bar<'a> {
    /// Of its first task, and how many more it stands for.
    pub name: &'a str,
    pub more: usize,
    pub start_s: f64,
    pub seconds: f64,
    pub is_critical: bool,
    pub is_labelled: bool,
    pub top: usize,
    /// In percent of the chart's width.
    pub left: f64,
    pub width: f64,
}

/// Neighbours in a lane that are drawn as one.
struct Stretch<'a> {
    first: &'a GanttTask<'a>,
    more: usize,
    end_s: f64,
}

impl<'a> Panel<'a> {
    /// `tasks` is not empty. With `joins`, neighbours that a reader could not tell apart become one bar.
    pub fn new(kind: &'a str, mut tasks: Vec<&'a GanttTask>, span_s: f64, joins: bool) -> Panel<'a> {
        tasks.sort_by(|a, b| a.start_s.total_cmp(&b.start_s).then(a.end_s.total_cmp(&b.end_s)));
        let (lanes, at_once) = pack(&tasks, joins.then_some(span_s / 1000.0));
        let lane_height = (400 / lanes.len()).clamp(2, 20);
        let bar = |lane: usize, &Stretch { first, more, end_s }: &Stretch<'a>| {
            let GanttTask { name, start_s, is_critical, .. } = *first;
            let (seconds, narrowest) = ((end_s - start_s).max(0.0), if is_critical { 0.25 } else { 0.08 });
            let (left, width) = (100.0 * start_s / span_s, (100.0 * seconds / span_s).max(narrowest));
            let (top, is_labelled) = (lane * lane_height, lane_height >= 14 && width >= 2.5);
            Bar { name, more, start_s, seconds, is_critical, is_labelled, top, left, width }
        };
        let mut bars = Vec::new();
        for (lane, stretches) in lanes.iter().enumerate() {
            bars.extend(stretches.iter().map(|stretch| bar(lane, stretch)));
        }
        bars.sort_by_key(|bar| bar.is_critical);
        let busy_s: f64 = tasks.iter().map(|task| task.seconds()).sum();
        let (busy_percent, height) = (100.0 * busy_s / span_s / at_once as f64, lanes.len() * lane_height);
        Panel { kind, tasks: tasks.len(), at_once, busy_percent, lane_height, height, bars }
    }
}

/// Puts each task in the lowest lane that is free. Also gives how many lanes that takes before any are folded.
fn pack<'a>(by_start: &[&'a GanttTask], joined_within_s: Option<f64>) -> (Vec<Vec<Stretch<'a>>>, usize) {
    let (mut busy, mut free) = (BinaryHeap::new(), BinaryHeap::new());
    let (mut lanes, mut at_once) = (Vec::<Vec<Stretch>>::new(), 0);
    // The bits of floats that are not negative sort as the floats do.
    let key = |time: f64| time.abs().to_bits();
    for &task in by_start {
        while let Some(&Reverse((_, lane))) =
            busy.peek().filter(|Reverse((end, _))| *end <= key(task.start_s))
        {
            busy.pop();
            free.push(Reverse(lane));
        }
        let lane = free.pop().map_or(at_once, |Reverse(lane)| lane);
        at_once = at_once.max(lane + 1);
        busy.push(Reverse((key(task.end_s), lane)));
        lanes.resize_with(at_once.min(LANES_MAX), Vec::new);
        let stretches = &mut lanes[lane % LANES_MAX];
        let joins = |last: &&mut Stretch| {
            last.first.is_critical == task.is_critical
                && joined_within_s.is_some_and(|gap_s| task.start_s - last.end_s < gap_s)
        };
        match stretches.last_mut().filter(joins) {
            Some(last) => (last.more, last.end_s) = (last.more + 1, last.end_s.max(task.end_s)),
            None => stretches.push(Stretch { first: task, more: 0, end_s: task.end_s }),
        }
    }
    (lanes, at_once)
}
