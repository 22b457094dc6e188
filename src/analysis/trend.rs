//! Follows one figure's floor, and the climb that it is in. `reasons` judges that climb.

use super::climb::{Climb, Observation};
use super::dips::DipFilter;
use super::floor::{Floor, Low};
use super::growth::FittedGrowth;
use super::reasons::{
    MIN_LEAK_SECONDS, Reasons, SLOW_LEAK_SECONDS, SMALLEST_BASE, noticeable, shortest_climb, weigh,
};
use crate::model::Forecast;

/// A floor that rose by this share of itself is not steady, however much room is left.
const VISIBLE: f64 = 0.03;
/// A climb of this many stairs, whose second half has this share of the first's pace, is not slowing.
const UNSLOWED: (usize, f64) = (14, 0.85);
/// How long the floor must stay behind a climb for that to be over.
const WITHDRAW_SECONDS: f64 = 5.0;
/// A climb has levelled off after this many seconds, and stairs, at under a third of its pace.
const LEVEL_FOR: (f64, f64) = (5.0, 3.0);

/// How a run ended.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Clean,
    /// Its records just break off.
    BrokeOff,
    Crash,
}

#[derive(Debug, Default)]
pub struct Trend {
    dips: DipFilter,
    floor: Floor,
    latest: Option<Observation>,
    count: u64,
    next_fit: u64,
    climb: Option<Climb>,
    /// The last climb that was given back, as garbage is, and the level that it had reached.
    released: Option<Box<(Climb, f64)>>,
    /// A climb that ended because the work did, as when the workers that leaked have exited.
    interrupted: Option<Box<Climb>>,
}

impl Trend {
    pub fn push(&mut self, seen: Observation) {
        if !self.dips.lets_through(&seen) {
            return;
        }
        let was_starting = self.latest.is_some_and(|before| before.steps.count == 0);
        if let Some(since) = seen.steps.training_since().filter(|_| was_starting) {
            self.climb.take_if(|climb| climb.onset.at < since && climb.proven_rate.is_none());
            self.interrupted = None;
        }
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
        if let Some(new) = self.fit(seen) {
            if self.climb.is_some_and(|old| old.doubted.is_some() && new.top.level < old.growth.last.level) {
                self.retire(seen);
            }
            self.climb = Some(new);
        }
        self.check_pace(seen);
    }

    /// The growth under way, leak or not.
    pub fn climb(&self) -> Option<&Climb> {
        self.climb.as_ref()
    }

    /// The growth under way, if it is a leak on its own evidence.
    pub fn leak(&self) -> Option<&Climb> {
        self.climb().filter(|climb| climb.proven_rate.is_some())
    }

    /// The growth under way, if it is a leak beside peers that stay flat.
    pub fn leak_beside_steady_peers(&self) -> Option<&Climb> {
        let seen = self.latest?;
        self.climb().filter(|climb| self.reasons(climb, seen).stands_beside_steady_peers())
    }

    /// The growth that was a leak when the run ended. What was freed at the end does not count.
    pub fn leak_at(&self, end: End) -> Option<&Climb> {
        let seen = self.latest?;
        let stands = |climb: &Climb, released| {
            let at_top = Observation { low: climb.top, ..seen };
            climb.proven_rate.is_some() && (!climb.levelled_off || end != End::Clean)
                || Reasons { released, ..self.reasons(climb, at_top) }.stands_at_the_end(end == End::Crash)
        };
        let current = self.climb().filter(|climb| stands(climb, self.released.as_deref()));
        let interrupted = self.interrupted.as_deref();
        current.or(interrupted.filter(|climb| nothing_followed(climb, seen) && stands(climb, None)))
    }

    /// Whether the floor has been watched for a while, and has not risen lately.
    pub fn is_steady(&self) -> bool {
        let Some(seen) = self.latest.filter(|seen| seen.low.at >= MIN_LEAK_SECONDS && self.count >= 8) else {
            return false;
        };
        let (now, stretch) = (seen.low.at, seen.low.at.min(SLOW_LEAK_SECONDS.max(seen.low.at / 8.0)));
        let (early, late) = (now - 0.75 * stretch, now - 0.25 * stretch);
        let kept = self.floor.kept(early, late).unwrap_or(0.0);
        // The newest values may be a tooth, but no taller than those before.
        let unexplained = self.floor.kept(late, now).unwrap_or(0.0) - 1.5 * self.floor.tallest_tooth(late);
        let visible = kept.max(unexplained) > VISIBLE * seen.low.level.max(SMALLEST_BASE.as_f64());
        let least = noticeable(seen.ceiling);
        let may_be_a_leak =
            |climb: &Climb| !climb.growth.smooth && self.reasons(climb, seen).weight() >= least / 4.0;
        !visible
            && weigh(kept, seen.low.level, seen.low.level, seen.ceiling) < least
            && !self.climb().is_some_and(may_be_a_leak)
    }

    /// Whether this floor, a peer's, stayed flat while `climb` rose. `None` if it is not comparable.
    pub fn stayed_flat_during(&self, climb: &Climb) -> Option<bool> {
        let (first, last) = (climb.growth.first, climb.growth.last);
        let (kept, level) = (self.floor.kept(first.at, last.at)?, self.floor.level_at(first.at)?);
        let rise = last.level - first.level;
        ((level - first.level).abs() <= first.level / 4.0 + rise).then_some(kept < rise / 4.0)
    }

    /// How much of what was taken in the last `seconds` is still held.
    pub fn kept_lately(&self, seconds: f64) -> Option<f64> {
        let now = self.latest?.low.at;
        self.floor.kept(now - seconds, now)
    }

    /// Whether there is a climb that start-up does not explain, however small.
    pub fn climbs_past_start_up(&self) -> bool {
        let reasons = self.climb().zip(self.latest).map(|(climb, seen)| self.reasons(climb, seen));
        reasons.is_some_and(|reasons| !reasons.is_loading() && !reasons.is_between_steps())
    }

    /// The value up to which a climb is measured.
    pub fn last_of(&self, climb: &Climb) -> Low {
        self.latest.filter(|_| climb.doubted.is_none()).map_or(climb.top, |seen| seen.low)
    }

    pub fn forecast(&self, climb: &Climb) -> Option<Forecast> {
        let last = self.last_of(climb);
        Some(climb.growth.forecast(climb.level(last), self.latest?.ceiling?, last.at - climb.onset.at))
    }

    fn reasons<'a>(&'a self, climb: &'a Climb, seen: Observation) -> Reasons<'a> {
        Reasons { climb, seen, floor: &self.floor, released: self.released.as_deref() }
    }

    /// The climb that the floor shows now, if it is to replace the known one.
    fn fit(&self, seen: Observation) -> Option<Climb> {
        let stands_alone = |climb: &Climb| self.reasons(climb, seen).stands_alone();
        let age = |climb: &Climb| seen.low.at - climb.onset.at;
        // What was taken before the first step is start-up.
        let lows = self.floor.lows_since(seen.steps.training_since().unwrap_or(f64::MIN));
        let shortest = shortest_climb(seen);
        let mut climbs =
            FittedGrowth::all(lows, seen.low.at, shortest).map(|growth| self.continue_with(growth, seen));
        let longest = climbs.next()?;
        // A leak that has sped up must not hide behind its own long past.
        let is_faster = |new: &Climb| new.growth.rate() > 2.0 * longest.growth.rate() && stands_alone(new);
        let mut new = climbs.find(is_faster).unwrap_or(longest);
        if stands_alone(&new) {
            new.proven_rate = Some(new.growth.rate());
        } else if self.climb().is_some_and(|old| 2.0 * age(&new) < age(old)) {
            // The rise of a single tooth must not displace a leak.
            return None;
        }
        if new.growth.stairs >= UNSLOWED.0 && new.growth.persistence >= UNSLOWED.1 {
            new.unslowed_rate = Some(new.growth.rate());
        }
        Some(new)
    }

    /// The climb that `growth` shows, joined to the known one if it carries that on.
    fn continue_with(&self, growth: FittedGrowth, seen: Observation) -> Climb {
        let alone = Climb::new(growth, seen.low);
        let Some(old) = self.climb().filter(|old| {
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
            levelled_off: old.levelled_off,
            proven_rate: old.proven_rate.filter(is_similar),
            unslowed_rate: old.unslowed_rate.filter(is_similar),
            ..alone
        }
    }

    /// Notes whether the climb still rises, for as long as its memory is held.
    fn check_pace(&mut self, seen: Observation) {
        let Some(climb) = self.climb.as_mut().filter(|climb| seen.low.level >= climb.growth.last.level)
        else {
            return;
        };
        let growth = &climb.growth;
        let window = LEVEL_FOR.0.max(LEVEL_FOR.1 * (growth.last.at - growth.first.at) / growth.stairs as f64);
        // The newest values may be a tooth.
        let until = seen.low.at - window / 4.0;
        let kept = self.floor.kept(until - window, until).unwrap_or(0.0);
        if kept >= growth.rate() * window / 3.0 {
            (climb.top, climb.levelled_off) = (seen.low, false);
            return;
        }
        let steps_ended = seen.steps.count > climb.onset.steps && seen.steps.last_at < until - window / 4.0;
        let is_full = seen.ceiling.is_some_and(|ceiling| seen.low.level > 0.95 * ceiling);
        climb.levelled_off |= !steps_ended && !is_full;
    }

    /// Drops a climb that the floor no longer follows.
    fn doubt(&mut self, seen: Observation) {
        let (Some(climb), Low { at, level, .. }) = (&mut self.climb, seen.low) else { return };
        let unconfirmed = at - climb.growth.last.at > climb.growth.last.at - climb.onset.at;
        if !unconfirmed && !climb.growth.is_undercut(at, level, (2.5, 0.15)) {
            return;
        }
        let since = *climb.doubted.get_or_insert(at);
        if at - since >= WITHDRAW_SECONDS {
            let climb = *climb;
            self.retire(seen);
            if level < f64::midpoint(climb.onset.level, climb.growth.last.level) {
                self.released = Some(Box::new((climb, climb.growth.floor_at(since))));
            }
        }
    }

    /// Ends the climb, and keeps it in case the run ends too.
    fn retire(&mut self, seen: Observation) {
        let Some(climb) = self.climb.take() else { return };
        if self
            .interrupted
            .as_ref()
            .is_none_or(|old| 2.0 * climb.rise() > old.rise() || !nothing_followed(old, seen))
        {
            let is_explained = climb.levelled_off || self.reasons(&climb, seen).repeats_and_releases();
            self.interrupted = (!is_explained).then(|| Box::new(climb));
        }
    }
}

/// Whether the job has done little since the climb ended: hardly a step, or with no steps to count,
/// for less time than it climbed.
fn nothing_followed(climb: &Climb, seen: Observation) -> bool {
    match climb.top.steps - climb.onset.steps {
        0 => {
            seen.steps.count == climb.top.steps && seen.low.at - climb.top.at < climb.top.at - climb.onset.at
        }
        during => seen.steps.count - climb.top.steps <= 2 + during / 10,
    }
}
