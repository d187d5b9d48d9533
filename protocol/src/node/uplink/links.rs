//! The links in order of rank, and those of their lanes that want the turn.

use super::lane::{Direction, Lane, Rank, lanes_of};
use super::loss::Loss;
use super::window::Window;
use crate::node::api::{Violation, ensure};
use crate::{LinkId, Order, Time};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

#[derive(Debug, Default)]
pub(super) struct Link {
    pub windows: [Window; 2],
    /// Seconds a byte, as last ranked. A new link has 0, so it is tried first.
    pub cost: f64,
    pub compute: Duration,
    pub asked: Time,
    /// When a favoured link may next go ahead of its betters.
    pub next_share: f64,
    pub interruptions: u64,
    pub loss: Loss,
    /// Of its rank.
    key: u64,
}

impl Link {
    /// Seconds for one byte of the given mix of directions.
    pub fn measured_cost(&self, mix: [f64; 2]) -> Option<f64> {
        let [down, up] = [0, 1].map(|at| self.windows[at].estimator.rate());
        let (down, up) = (down.or(up)?, up.or(down)?);
        let share_up = mix[1] / (mix[0] + mix[1]).max(1.0);
        Some((1.0 - share_up) / down + share_up / up)
    }
}

/// In the order of `lanes_of` within a link.
type Lanes = BTreeSet<(Rank, Reverse<Direction>)>;

fn in_order(lanes: &Lanes) -> impl ExactSizeIterator<Item = Lane> {
    lanes.iter().map(|&(rank, Reverse(direction))| Lane { link: rank.link, direction })
}

#[derive(Debug, Default)]
pub(super) struct Links {
    links: Vec<Option<Link>>,
    ranked: Vec<LinkId>,
    favoured: BTreeSet<LinkId>,
    wanted: Lanes,
    wanted_favoured: Lanes,
}

impl Links {
    pub fn get(&self, id: LinkId) -> Option<&Link> {
        self.links.get(id.0 as usize)?.as_ref()
    }

    pub fn get_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.links.get_mut(id.0 as usize)?.as_mut()
    }

    pub fn window(&self, lane: Lane) -> Option<&Window> {
        Some(&self.get(lane.link)?.windows[lane.direction as usize])
    }

    pub fn window_mut(&mut self, lane: Lane) -> Option<&mut Window> {
        Some(&mut self.get_mut(lane.link)?.windows[lane.direction as usize])
    }

    pub fn rank(&self, link: LinkId) -> Rank {
        Rank { key: self.get(link).map_or(0, |link| link.key), link }
    }

    pub fn ranked(&self) -> &[LinkId] {
        &self.ranked
    }

    /// Best first.
    pub fn wanted(&self) -> impl ExactSizeIterator<Item = Lane> {
        in_order(&self.wanted)
    }

    pub fn wanted_favoured(&self) -> impl Iterator<Item = Lane> {
        in_order(&self.wanted_favoured)
    }

    pub fn favoured_count(&self) -> usize {
        self.favoured.len()
    }

    pub fn add(&mut self, now: Time, id: LinkId, rtt: Duration) {
        let mut link = Link { asked: now, ..Link::default() };
        link.windows.iter_mut().for_each(|window| window.least_rtt = rtt.as_secs_f64());
        self.links.resize_with(self.links.len().max(id.0 as usize + 1), || None);
        self.links[id.0 as usize] = Some(link);
        self.ranked.insert(self.place(id), id);
    }

    pub fn remove(&mut self, id: LinkId) {
        if self.get(id).is_some() {
            self.unindex(id);
            self.ranked.remove(self.place(id));
            self.favoured.remove(&id);
            self.links[id.0 as usize] = None;
        }
    }

    pub fn rank_anew(&mut self, id: LinkId, order: Order) {
        let Some(link) = self.get(id) else { return };
        let key = match order {
            // Floats that are not negative sort as their bits do.
            Order::Bandwidth => link.cost.to_bits(),
            Order::Compute => link.compute.as_nanos() as u64,
            Order::Fifo => link.asked.0,
        };
        self.unindex(id);
        self.ranked.remove(self.place(id));
        self.get_mut(id).into_iter().for_each(|link| link.key = key);
        self.ranked.insert(self.place(id), id);
        self.index(id);
    }

    /// Returns whether that is a change.
    pub fn set_wanted(&mut self, lane: Lane, wanted: bool) -> bool {
        let Some(window) = self.window_mut(lane).filter(|window| window.wanted != wanted) else {
            return false;
        };
        (window.wanted, window.turn, window.mid_transfer) = (wanted, None, false);
        self.index_lane(lane, wanted);
        true
    }

    pub fn favour(&mut self, links: BTreeSet<LinkId>) {
        let old = std::mem::replace(&mut self.favoured, links);
        for id in &old ^ &self.favoured {
            self.unindex(id);
            self.index(id);
        }
    }

    fn place(&self, id: LinkId) -> usize {
        self.ranked.partition_point(|&other| self.rank(other) < self.rank(id))
    }

    fn index(&mut self, id: LinkId) {
        for lane in lanes_of(id) {
            self.index_lane(lane, self.window(lane).is_some_and(|window| window.wanted));
        }
    }

    fn unindex(&mut self, id: LinkId) {
        lanes_of(id).into_iter().for_each(|lane| self.index_lane(lane, false));
    }

    fn index_lane(&mut self, lane: Lane, is_wanted: bool) {
        let entry = (self.rank(lane.link), Reverse(lane.direction));
        if is_wanted {
            self.wanted.insert(entry);
            self.wanted_favoured.extend(self.favoured.contains(&lane.link).then_some(entry));
        } else {
            self.wanted.remove(&entry);
            self.wanted_favoured.remove(&entry);
        }
    }

    pub fn validate(&self) -> Result<(), Violation> {
        ensure(self.ranked.is_sorted_by_key(|&id| self.rank(id)), "uplink", "the links are out of order")?;
        let lanes = self.ranked.iter().flat_map(|&id| lanes_of(id));
        let wanted = lanes.filter(|&lane| self.window(lane).is_some_and(|window| window.wanted));
        let favoured = self.wanted().filter(|lane| self.favoured.contains(&lane.link));
        let is_exact = wanted.eq(self.wanted()) && favoured.eq(self.wanted_favoured());
        ensure(is_exact, "uplink", "the index of wanted lanes is off")
    }
}
