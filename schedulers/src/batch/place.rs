//! Where one job goes, given the room on each site.

use super::choices::{Choices, Fit, Mold, Policy, Share, Split};
use super::job::{Key, Piece, Shape, SiteId, Turn, UNKNOWN_S, expected_end};
use super::pool::{End, Pool, give_back};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use std::cmp::Reverse;

#[derive(Clone, Debug)]
pub(super) struct Placement {
    pub pieces: Vec<Piece>,
    pub stretch: f64,
}

/// The waiting job that starts next, and where.
pub(super) type Selected = (Turn, Placement);

impl Placement {
    pub fn width(&self) -> u32 {
        self.pieces.iter().map(|piece| piece.units).sum()
    }

    pub fn fits(&self, free: &[i64]) -> bool {
        self.pieces.iter().all(|piece| i64::from(piece.units) <= free[piece.site])
    }
}

#[derive(Clone, Copy)]
pub(super) struct Placer<'a> {
    pub choices: &'a Choices,
    pub pool: &'a Pool,
    pub now: f64,
    /// The site whose own queue is being served, if any.
    pub scope: Option<SiteId>,
    /// The width of the second job in the queue.
    pub next_width: Option<u32>,
    /// Makes each random fit differ, and a replay repeat it.
    pub starts: u64,
}

pub(super) fn units(free: i64) -> u32 {
    free.clamp(0, u32::MAX.into()) as u32
}

impl Placer<'_> {
    pub fn is_adaptive(&self) -> bool {
        self.choices.share == Share::Adaptive
    }

    pub fn may_span(&self, shape: &Shape) -> bool {
        shape.may_span && self.choices.share.spans()
    }

    /// The sites that a job may use.
    pub fn sites<'b>(&'b self, shape: &'b Shape) -> impl Iterator<Item = SiteId> + 'b {
        let sites = &self.pool.sites;
        let home_speed = shape.home.and_then(|home| sites.get(home)).map_or(0.0, |home| home.speed);
        let bound = shape.home.filter(|_| self.choices.share == Share::Independent);
        self.scope.map_or(0..sites.len(), |site| site..site + 1).filter(move |&site| {
            (sites[site].speed >= self.choices.threshold * home_speed || shape.home == Some(site))
                && bound.is_none_or(|home| home == site)
                && shape.only_on.as_ref().is_none_or(|only| only.contains(&site))
        })
    }

    /// The most units that a job could get from an empty pool.
    pub fn capacity(&self, shape: &Shape) -> u32 {
        let sizes = self.sites(shape).map(|site| self.pool.sites[site].size);
        if self.may_span(shape) { sizes.fold(0, u32::saturating_add) } else { sizes.max().unwrap_or(0) }
    }

    /// The width to wait for: what was asked, cut to the limit and the pool if the job is moldable.
    pub fn width(&self, shape: &Shape) -> u32 {
        if shape.min_width == shape.width {
            return shape.width;
        }
        shape.width.min(self.limit()).min(self.capacity(shape)).max(shape.min_width)
    }

    fn limit(&self) -> u32 {
        self.choices.width_limit.unwrap_or(u32::MAX)
    }

    /// A job's work is taken to divide evenly over any width.
    pub fn stretch_on(&self, shape: &Shape, site: SiteId, width: u32) -> f64 {
        f64::from(shape.width) / f64::from(width) / self.pool.sites[site].speed
    }

    /// A spanning job runs at the pace of its slowest site.
    pub fn placement(&self, shape: &Shape, pieces: Vec<Piece>) -> Placement {
        let width = pieces.iter().map(|piece| piece.units).fold(0, u32::saturating_add).max(1);
        let slowest =
            pieces.iter().map(|piece| self.stretch_on(shape, piece.site, width)).fold(0.0, f64::max);
        let slowdown = if pieces.len() > 1 { self.choices.slowdown } else { 1.0 };
        Placement { pieces, stretch: slowest * slowdown }
    }

    pub fn on_site(&self, shape: &Shape, site: SiteId, units: u32) -> Placement {
        self.placement(shape, vec![Piece { site, units }])
    }

    /// Chooses among the sites with room for `width`.
    pub fn pick_site(&self, shape: &Shape, width: u32, free: &[i64]) -> Option<SiteId> {
        let roomy = || self.sites(shape).filter(|&site| free[site] >= width.into());
        let best = || roomy().min_by_key(|&site| free[site]);
        let fastest = || roomy().min_by_key(|&site| (Reverse(Key(self.pool.sites[site].speed)), free[site]));
        let first = roomy().next()?;
        if self.choices.home_first && roomy().any(|site| shape.home == Some(site)) {
            return shape.home;
        }
        let fit = match self.choices.policy {
            Policy::FirstFitJob => Fit::First,
            Policy::BestFitJob => Fit::Best,
            _ => self.choices.fit,
        };
        match fit {
            Fit::First => Some(first),
            Fit::Best => best(),
            Fit::Worst => roomy().min_by_key(|&site| Reverse(free[site])),
            Fit::Median => {
                let mut sites: Vec<SiteId> = roomy().collect();
                sites.sort_by_key(|&site| free[site]);
                sites.get((sites.len() - 1) / 2).copied()
            }
            Fit::Random => {
                let mut random = SmallRng::seed_from_u64(self.choices.seed.rotate_left(32) ^ self.starts);
                roomy().nth(random.random_range(0..roomy().count()))
            }
            Fit::Fastest => fastest(),
            Fit::Adaptive => {
                let leaves_room = |taken: &SiteId| {
                    let left = |site| free[site] - if site == *taken { width.into() } else { 0 };
                    self.next_width.is_none_or(|next| (0..free.len()).any(|site| left(site) >= next.into()))
                };
                fastest().filter(leaves_room).or_else(|| best().filter(leaves_room)).or_else(fastest)
            }
        }
    }

    pub fn span(&self, shape: &Shape, width: u32, free: &[i64]) -> Option<Placement> {
        let with_room = || self.sites(shape).filter(|&site| free[site] > 0);
        if !self.may_span(shape) || with_room().map(|site| free[site]).sum::<i64>() < width.into() {
            return None;
        }
        let mut sites: Vec<SiteId> = with_room().collect();
        match self.choices.split {
            Split::Fixed => {}
            Split::LargerFirst => sites.sort_by_key(|&site| Reverse(free[site])),
            Split::SmallerFirst => sites.sort_by_key(|&site| free[site]),
        }
        let mut needed = width;
        let pieces = sites.into_iter().map_while(|site| {
            let units = units(free[site]).min(needed);
            needed -= units;
            (units > 0).then_some(Piece { site, units })
        });
        Some(self.placement(shape, pieces.collect()))
    }

    fn shrink(&self, shape: &Shape, free: &[i64]) -> Option<Placement> {
        if !self.choices.shrinks() {
            return None;
        }
        let enough = self.sites(shape).filter(|&site| free[site] >= shape.min_width.into());
        match enough.min_by_key(|&site| Key(self.stretch_on(shape, site, units(free[site])))) {
            Some(site) => Some(self.on_site(shape, site, units(free[site]))),
            // A job whose least width is more than any site has can shrink only across sites.
            None if self.sites(shape).all(|site| self.pool.sites[site].size < shape.min_width) => {
                let room = units(self.sites(shape).map(|site| free[site].max(0)).sum());
                self.span(shape, room.min(self.width(shape)).max(shape.min_width), free)
            }
            None => None,
        }
    }

    /// The best that a job can get from `free`: one site, else several, else fewer units.
    fn best_in(&self, shape: &Shape, free: &[i64]) -> Option<Placement> {
        let width = self.width(shape);
        if let Some(site) = self.pick_site(shape, width, free) {
            let grows = match self.choices.mold {
                Mold::UpDown => true,
                Mold::Restricted => self.next_width.is_none(),
                Mold::None | Mold::Down => false,
            };
            let most = if grows { units(free[site]).min(shape.max_width).min(self.limit()) } else { 0 };
            return Some(self.on_site(shape, site, width.max(most)));
        }
        match self.span(shape, width, free) {
            Some(spanned) if self.is_adaptive() => {
                self.shrink(shape, free).filter(|shrunk| shrunk.stretch < spanned.stretch).or(Some(spanned))
            }
            spanned => spanned.or_else(|| self.shrink(shape, free)),
        }
    }

    /// Where a job starts now, unless it has no room or would end sooner by waiting.
    pub fn place(&self, shape: &Shape, estimate: f64, free: &[i64]) -> Option<Placement> {
        let placement = self.best_in(shape, free)?;
        let is_whole = || matches!(placement.pieces[..], [piece] if piece.units >= self.width(shape));
        let may_wait = self.is_adaptive() && estimate < UNKNOWN_S && !is_whole();
        let end = expected_end(self.now, estimate, placement.stretch);
        (!may_wait || self.wait_for_site(shape, estimate, free, end).is_none()).then_some(placement)
    }

    /// The later start on one site that ends first, if it ends before `end`.
    fn wait_for_site(
        &self,
        shape: &Shape,
        estimate: f64,
        free: &[i64],
        mut end: f64,
    ) -> Option<(f64, Piece)> {
        let width = self.width(shape);
        let mut free = free.to_vec();
        let mut best = None;
        for End { at, overrun, pieces, .. } in self.pool.ends(self.now) {
            if at >= end {
                break;
            }
            give_back(&mut free, pieces);
            for site in pieces.iter().map(|piece| piece.site) {
                let units = width.min(self.pool.sites[site].size).max(shape.min_width);
                // A late job may well take as long again.
                let there = expected_end(at + overrun, estimate, self.stretch_on(shape, site, units));
                if free[site] >= units.into() && there < end && self.sites(shape).any(|own| own == site) {
                    (end, best) = (there, Some((at, Piece { site, units })));
                }
            }
        }
        best
    }

    /// When and where a job that cannot start now will, if running jobs keep to their estimates.
    pub fn reserve(&self, shape: &Shape, estimate: f64) -> Option<(f64, Vec<Piece>)> {
        if self.is_adaptive()
            && estimate < UNKNOWN_S
            && let Some((at, piece)) =
                self.wait_for_site(shape, estimate, &self.pool.free, self.now + UNKNOWN_S)
        {
            return Some((at, vec![piece]));
        }
        let mut free = self.pool.free.clone();
        self.pool.ends(self.now).find_map(|End { at, pieces, .. }| {
            give_back(&mut free, pieces);
            Some((at, self.best_in(shape, &free)?.pieces))
        })
    }
}
