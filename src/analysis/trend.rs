//! Follows one figure's floor, and decides when its growth deserves to be called a leak.
//!
//! While it lasts, a warm-up is a leak in all but name. So growth must wait, and may wait longer
//! the more room is left.

use super::floor::{Floor, Low};
use super::growth::{Growth, MANY_STAIRS};
use crate::model::{Bytes, Forecast};

/// Shares of the free room, or with no limit of the memory at the outset, that growth has taken.
const NOTICEABLE: f64 = 0.01;
const NOTICEABLE_WITHOUT_LIMIT: f64 = 0.04;
const LASTING: f64 = 0.03;
const LARGE: f64 = 0.15;
const URGENT: f64 = 0.24;
/// A floor that rose by this share of itself is not steady, however much room is left.
const VISIBLE: f64 = 0.03;
/// With no limit, growth is measured against at least this much.
const SMALLEST_BASE: Bytes = Bytes::mib(128);

const PLENTY_OF_STAIRS: usize = 14;
/// Paces of a climb's second half, as shares of its first.
const UNSLOWED: f64 = 0.85;
const HARDLY_SLOWED: f64 = 0.8;

/// Seconds that growth must last: if large, if it may be a model that loads, and if small.
const PATIENCE: f64 = 20.0;
const LOADING_PATIENCE: f64 = 180.0;
const LONG_PATIENCE: f64 = 600.0;
/// A job frees its memory shortly before it ends, which must not erase its leak.
const GRACE: f64 = 5.0;

/// One value of the figure.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub low: Low,
    /// The value at which memory would be full.
    pub ceiling: Option<f64>,
    /// Whether the job marks phases.
    pub in_phases: bool,
}

/// What lets growth be called a leak early.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backing {
    /// Ranks that do the same work do not grow.
    SteadyPeers,
    /// The job ended, so there is nothing more to wait for.
    Ended,
    /// Its records just break off.
    BrokeOff,
}

/// Growth that has not stopped yet.
#[derive(Clone, Copy, Debug)]
pub struct Climb {
    pub growth: Growth,
    /// Where it began, which a pause or a gap may have cut off from `growth`.
    pub onset: Low,
    /// Its rate when it last had evidence enough by itself.
    proven_rate: Option<f64>,
    /// The same for when it showed no sign of slowing, as a cache of one rank's own would.
    unslowed_rate: Option<f64>,
    /// When the floor was first seen to fall behind it.
    doubted: Option<f64>,
}

#[derive(Debug, Default)]
pub struct Trend {
    floor: Floor,
    latest: Option<Observation>,
    count: u64,
    next_fit: u64,
    climb: Option<Climb>,
    /// The last climb that was given back, as garbage is, and the level that it had reached.
    released: Option<(Climb, f64)>,
}

impl Trend {
    pub fn push(&mut self, seen: Observation) {
        self.floor.push(seen.low);
        (self.latest, self.count) = (Some(seen), self.count + 1);
        self.doubt(seen);
        if self.count >= self.next_fit {
            self.next_fit = self.count + (self.count / 48).clamp(1, 24);
            self.refit();
        }
    }

    /// Looks for growth now, rather than within the next few values.
    pub fn refit(&mut self) {
        let Some(seen) = self.latest else { return };
        let mut climbs = Growth::all(self.floor.lows(), seen.low.at).map(|growth| self.continue_with(growth));
        let Some(longest) = climbs.next() else { return };
        // A leak that has sped up must not hide behind its own long past.
        let is_faster = |new: &Climb, old: &Climb| {
            new.growth.rate() > 2.0 * old.growth.rate() && self.stands_alone(new, seen)
        };
        let mut new = climbs.find(|climb| is_faster(climb, &longest)).unwrap_or(longest);
        drop(climbs);
        // The rise of a single tooth must not displace a leak.
        if self
            .climb
            .is_some_and(|old| 2.0 * self.age(&new) < self.age(&old) && !self.stands_alone(&new, seen))
        {
            return;
        }
        if self.stands_alone(&new, seen) {
            new.proven_rate = Some(new.growth.rate());
        }
        if new.growth.stairs >= PLENTY_OF_STAIRS && new.growth.persistence >= UNSLOWED {
            new.unslowed_rate = Some(new.growth.rate());
        }
        self.climb = Some(new);
    }

    /// The growth under way, leak or not.
    pub fn climb(&self) -> Option<&Climb> {
        self.climb.as_ref()
    }

    /// Whether the growth is a leak on its own evidence.
    pub fn is_proven(&self) -> bool {
        self.climb.is_some_and(|climb| climb.proven_rate.is_some())
    }

    /// Whether the growth would be a leak with this backing.
    pub fn is_leak_with(&self, backing: Backing) -> bool {
        let Some((climb, seen)) = self.climb.as_ref().zip(self.latest) else { return false };
        let lasted = self.age(climb) >= seen.low.at / 3.0;
        let enough = match backing {
            Backing::SteadyPeers => climb.unslowed_rate.is_some() && !self.may_be_loading(climb, seen),
            Backing::Ended => {
                lasted && climb.growth.tallest_stair < (self.level(climb) - climb.onset.level) / 4.0
            }
            Backing::BrokeOff => lasted && self.age(climb) >= PATIENCE && has_many_stairs(climb),
        };
        // A short run on a large host takes little of its room, however plainly it leaks.
        let of_own_floor = weigh(
            self.level(climb) - climb.onset.level - climb.growth.jump,
            climb.onset.level,
            0.0,
            Observation { ceiling: None, ..seen },
        );
        let plain = backing != Backing::SteadyPeers && of_own_floor >= NOTICEABLE_WITHOUT_LIMIT;
        enough
            && (plain || self.weight(climb, seen) >= noticeable(seen))
            && !self.repeats_released(climb, seen)
    }

    /// Whether the floor has been watched for a while, and has not risen lately.
    pub fn is_steady(&self) -> bool {
        let Some(seen) = self.latest.filter(|seen| seen.low.at >= PATIENCE && self.count >= 8) else {
            return false;
        };
        let (now, stretch) = (seen.low.at, seen.low.at.min(LONG_PATIENCE.max(seen.low.at / 8.0)));
        let (early, late) = (now - 0.75 * stretch, now - 0.25 * stretch);
        let kept = self.floor.kept(early, late).unwrap_or(0.0);
        // The newest values may be a tooth, but no taller than those before.
        let unexplained = self.floor.kept(late, now).unwrap_or(0.0) - 1.5 * self.floor.tallest_tooth(late);
        let visible = kept.max(unexplained) > VISIBLE * seen.low.level.max(SMALLEST_BASE.as_f64());
        let suspect =
            |climb: Climb| !climb.growth.smooth && self.weight(&climb, seen) >= noticeable(seen) / 4.0;
        !visible
            && weigh(kept, seen.low.level, seen.low.level, seen) < noticeable(seen)
            && !self.climb.is_some_and(suspect)
    }

    /// Whether this floor, a peer's, stayed flat while `climb` rose. `None` if it is not comparable.
    pub fn stayed_flat_during(&self, climb: &Climb) -> Option<bool> {
        let (first, last) = (climb.growth.first, climb.growth.last);
        let (kept, level) = (self.floor.kept(first.at, last.at)?, self.floor.level_at(first.at)?);
        let rise = last.level - first.level;
        ((level - first.level).abs() <= first.level / 4.0 + rise).then_some(kept < rise / 4.0)
    }

    /// How many seconds a climb has lasted.
    pub fn age(&self, climb: &Climb) -> f64 {
        self.latest.map_or(0.0, |seen| seen.low.at - climb.onset.at)
    }

    /// Where a climb has taken the floor by now.
    pub fn level(&self, climb: &Climb) -> f64 {
        let (at, level) = self.latest.map_or((0.0, 0.0), |seen| (seen.low.at, seen.low.level));
        climb.growth.floor_at(at).min(level).max(climb.growth.last.level)
    }

    pub fn forecast(&self, climb: &Climb) -> Option<Forecast> {
        Some(climb.growth.forecast(self.level(climb), self.latest?.ceiling?, self.age(climb)))
    }

    /// Drops a climb that the floor no longer follows.
    fn doubt(&mut self, seen: Observation) {
        let (Some(climb), Low { at, level, .. }) = (&mut self.climb, seen.low) else { return };
        let unconfirmed = at - climb.growth.last.at > climb.growth.last.at - climb.onset.at;
        if !unconfirmed && !climb.growth.is_undercut(at, level, (2.5, 0.15)) {
            return;
        }
        let since = *climb.doubted.get_or_insert(at);
        if at - since >= GRACE {
            if level < f64::midpoint(climb.onset.level, climb.growth.last.level) {
                self.released = Some((*climb, climb.growth.floor_at(since)));
            }
            self.climb = None;
        }
    }

    /// The climb that `growth` shows, joined to the known one if it carries that on.
    fn continue_with(&self, growth: Growth) -> Climb {
        let alone =
            Climb { growth, onset: growth.first, proven_rate: None, unslowed_rate: None, doubted: None };
        let Some(old) = self.climb.filter(|old| {
            growth.last.level >= old.growth.last.level
                || growth.first.at <= old.growth.last.at && old.doubted.is_none()
        }) else {
            return alone;
        };
        let average = (growth.last.level - old.onset.level) / (growth.last.at - old.onset.at);
        let is_similar = |rate: &f64| (0.5..2.0).contains(&(growth.rate() / rate));
        let joins = old.onset.at < growth.first.at && (0.8..1.5).contains(&(growth.rate() / average));
        Climb {
            onset: if joins { old.onset } else { growth.first },
            proven_rate: old.proven_rate.filter(is_similar),
            unslowed_rate: old.unslowed_rate.filter(is_similar),
            ..alone
        }
    }

    fn stands_alone(&self, climb: &Climb, seen: Observation) -> bool {
        let (weight, age, limited) = (self.weight(climb, seen), self.age(climb), seen.ceiling.is_some());
        let enough = limited
            && weight >= URGENT
            && (climb.growth.persistence >= HARDLY_SLOWED || weight >= 2.0 * URGENT)
            && (age >= PATIENCE || !climb.growth.smooth)
            || has_many_stairs(climb)
                && (weight >= LARGE && age >= PATIENCE && climb.growth.persistence >= HARDLY_SLOWED
                    || limited && weight >= LASTING && age >= LONG_PATIENCE);
        enough && !self.may_be_loading(climb, seen) && !self.repeats_released(climb, seen)
    }

    fn weight(&self, climb: &Climb, seen: Observation) -> f64 {
        let level = self.level(climb);
        weigh(
            level - climb.onset.level - climb.growth.jump,
            climb.onset.level,
            level + climb.growth.teeth[1],
            seen,
        )
    }

    /// A smooth rise from nearly nothing or within one step is most likely one allocation. So is
    /// one without the job's usual teeth and not much taller than they are, such as an evaluation.
    fn may_be_loading(&self, climb: &Climb, seen: Observation) -> bool {
        let (age, fall) = (self.age(climb), self.floor.usual_fall());
        let before = self.floor.level_at(seen.low.at - LOADING_PATIENCE).unwrap_or(0.0);
        let in_one_step = seen.in_phases && seen.low.steps - climb.onset.steps < 3;
        let one_tooth = climb.growth.teeth[usize::from(!in_one_step)] < fall / 6.0
            && self.level(climb) - climb.onset.level < 2.0 * fall;
        climb.growth.smooth && age < LOADING_PATIENCE && (in_one_step || 4.0 * before < seen.low.level)
            || one_tooth && age < LONG_PATIENCE
    }

    /// Whether memory has climbed like this before, and came down again in good time.
    fn repeats_released(&self, climb: &Climb, seen: Observation) -> bool {
        self.released.is_some_and(|(old, reached)| {
            let turning_point = reached + (reached - old.onset.level) / 2.0;
            (1.0 / 3.0..3.0).contains(&(climb.growth.rate() / old.growth.rate()))
                && self.level(climb) < turning_point
                && seen.ceiling.is_none_or(|ceiling| reached + old.growth.teeth[1] < 0.9 * ceiling)
        })
    }
}

fn has_many_stairs(climb: &Climb) -> bool {
    climb.growth.stairs >= MANY_STAIRS
}

fn noticeable(seen: Observation) -> f64 {
    if seen.ceiling.is_some() { NOTICEABLE } else { NOTICEABLE_WITHOUT_LIMIT }
}

/// `rise` as a share of the room that there was above `peak` before it, or else of `base`.
fn weigh(rise: f64, base: f64, peak: f64, seen: Observation) -> f64 {
    let whole = seen
        .ceiling
        .map_or(base.max(SMALLEST_BASE.as_f64()), |ceiling| rise + (ceiling - peak).max(ceiling / 20.0));
    rise / whole
}
