//! The reasons for and against calling a climb a leak.
//!
//! While they last, loading and warming up look like a leak. So growth must wait, and the longer
//! the more room is left and the less is known about the job's steps.

use super::climb::{Climb, Counted, Observation};
use super::floor::Floor;
use super::growth::MANY_STAIRS;
use super::steps::START_UP_SECONDS;
use crate::model::Bytes;

/// Shares of the free room, or with no limit of the memory at the outset, that growth has taken.
const NOTICEABLE: f64 = 0.01;
const NOTICEABLE_WITHOUT_LIMIT: f64 = 0.04;
const LASTING: f64 = 0.03;
const LARGE: f64 = 0.15;
const URGENT: f64 = 0.24;
/// Growth is measured against at least this much memory.
pub const SMALLEST_BASE: Bytes = Bytes::mib(128);

/// Paces of a climb's second half, as shares of its first.
const HARDLY_SLOWED: f64 = 0.8;
const STRAIGHT: f64 = 0.93;
const PLENTY_OF_STAIRS: usize = 17;
const PLENTY_OF_STEPS: u32 = 64;
/// A tooth of this many stairs is more than a buffer for loading.
const TALL_TEETH: f64 = 3.0;
/// Caches and optimiser state are made in this many first steps.
const WARM_UP_STEPS: u32 = 10;

/// How long growth must last if it is urgent, large or small.
const URGENT_LEAK_SECONDS: f64 = 10.0;
pub const MIN_LEAK_SECONDS: f64 = 20.0;
pub const SLOW_LEAK_SECONDS: f64 = 600.0;

/// What it takes for live tensors while steps repeat: more steps than a warm-up has, and more
/// growth than ever longer batches explain.
const TENSOR_LEAK_SECONDS: f64 = 15.0;
const TENSOR_LEAK_STEPS: u32 = 11;
const TENSOR_LEAK_SHARE: f64 = 0.02;

/// For a run that has ended: seconds of growth, and the share of the memory at its start that is
/// then enough. A cache that was still filling looks the same, so a short run must show more.
const BRIEF_IN_STEPS: (f64, f64) = (12.0, 0.6);
const BRIEF: (f64, f64) = (21.0, 1.0);
const MODERATE_IN_STEPS: (f64, f64) = (23.0, 0.2);
const MODERATE: (f64, f64) = (25.0, 0.4);
/// Any noticeable growth counts after this many seconds of it, or half as many again of steps.
const LONG_SECONDS: f64 = 60.0;

/// A climb, and all that it is judged by.
pub struct Reasons<'a> {
    pub climb: &'a Climb,
    pub seen: Observation,
    pub floor: &'a Floor,
    /// The last climb that was given back, and the level that it had reached.
    pub released: Option<&'a (Climb, f64)>,
}

impl Reasons<'_> {
    /// Whether it is a leak while the job runs, with no other series to compare it with.
    pub fn stands_alone(&self) -> bool {
        let convincing = self.will_fill_soon() || self.has_grown_steadily();
        let has_other_cause = || self.is_starting_up() || self.is_one_long_step();
        (self.grows_with_each_step() || convincing && !has_other_cause()) && !self.repeats_and_releases()
    }

    /// Whether it is a leak if ranks that do the same work stay flat.
    pub fn stands_beside_steady_peers(&self) -> bool {
        let convincing =
            self.climb.unslowed_rate.is_some() && self.age() >= URGENT_LEAK_SECONDS && self.is_noticeable();
        let has_other_cause = || self.is_loading() || self.is_one_long_step() || self.repeats_and_releases();
        convincing && !has_other_cause()
    }

    /// Whether it is a leak now that there is nothing more to wait for.
    pub fn stands_at_the_end(&self, crashed: bool) -> bool {
        let convincing = self.covers_the_last_third() && self.is_gradual() && self.is_plain_for_its_length();
        let has_other_cause = self.climb.levelled_off
            || self.ended_while_loading(crashed)
            || self.is_between_steps()
            || self.repeats_and_releases();
        convincing && !has_other_cause
    }

    /// Whether memory has climbed like this before, and came down again in good time.
    pub fn repeats_and_releases(&self) -> bool {
        self.released.is_some_and(|(old, reached)| {
            let turning_point = reached + (reached - old.onset.level) / 2.0;
            (1.0 / 3.0..3.0).contains(&(self.climb.growth.rate() / old.growth.rate()))
                && self.level() < turning_point
                && self.seen.ceiling.is_none_or(|ceiling| reached + old.growth.teeth[1] < 0.9 * ceiling)
        })
    }

    /// The share of the free room that it has taken.
    pub fn weight(&self) -> f64 {
        let (climb, level) = (self.climb, self.level());
        let rise = level - climb.onset.level - climb.growth.jump;
        weigh(rise, climb.onset.level, level + climb.growth.teeth[1], self.seen.ceiling)
    }

    fn will_fill_soon(&self) -> bool {
        let (growth, weight) = (&self.climb.growth, self.weight());
        let keeps_its_pace = growth.persistence >= HARDLY_SLOWED || weight >= 2.0 * URGENT;
        let has_lasted = self.age() >= if growth.smooth { MIN_LEAK_SECONDS } else { URGENT_LEAK_SECONDS };
        self.seen.ceiling.is_some() && weight >= URGENT && keeps_its_pace && has_lasted
    }

    fn has_grown_steadily(&self) -> bool {
        let (growth, weight, age) = (&self.climb.growth, self.weight(), self.age());
        let is_large = weight >= LARGE && age >= MIN_LEAK_SECONDS && growth.persistence >= HARDLY_SLOWED;
        let is_lasting = self.seen.ceiling.is_some() && weight >= LASTING && age >= SLOW_LEAK_SECONDS;
        growth.stairs >= MANY_STAIRS && (is_large || is_lasting)
    }

    fn grows_with_each_step(&self) -> bool {
        self.seen.counted == Counted::Tensors
            && self.age() >= TENSOR_LEAK_SECONDS
            && self.share_of_its_start() >= TENSOR_LEAK_SHARE
            && self.spans_many_steps()
            && self.is_straight()
    }

    /// With no marks, steps show as teeth that are far taller than what is kept of them.
    fn spans_many_steps(&self) -> bool {
        let growth = &self.climb.growth;
        match self.seen.steps.count {
            0 => growth.teeth[0] > TALL_TEETH * growth.mean_stair(),
            _ => growth.last.steps - growth.first.steps >= TENSOR_LEAK_STEPS && !self.is_between_steps(),
        }
    }

    /// Each part must keep the pace. Many stairs need do so only on the whole, unless they are
    /// slow steps: those leave time to see whether a cache is slowing.
    fn is_straight(&self) -> bool {
        let growth = &self.climb.growth;
        let [slowest, _, fastest] = growth.rates;
        let is_exact = growth.stairs >= MANY_STAIRS && fastest < 1.1 * slowest;
        let has_quick_steps =
            self.age() < LONG_SECONDS || growth.last.steps - growth.first.steps >= PLENTY_OF_STEPS;
        growth.persistence >= STRAIGHT && (is_exact || growth.stairs >= PLENTY_OF_STAIRS && has_quick_steps)
    }

    fn is_starting_up(&self) -> bool {
        self.is_loading() || self.is_warming_up() || self.may_be_a_cache_that_fills()
    }

    fn is_warming_up(&self) -> bool {
        (1..WARM_UP_STEPS).contains(&self.seen.steps.count)
            && self.age() < START_UP_SECONDS
            && self.weight() < 2.0 * URGENT
    }

    /// With no steps, a rise from nearly nothing is imports or a model. Reading a shard may take a
    /// buffer of its size, but not the far taller teeth of training.
    pub fn is_loading(&self) -> bool {
        let growth = &self.climb.growth;
        let is_in_pieces =
            self.seen.counted != Counted::Other && growth.teeth[1] < TALL_TEETH * growth.mean_stair();
        !self.is_in_training()
            && (growth.smooth || is_in_pieces)
            && self.age() < START_UP_SECONDS
            && self.was_nearly_empty_lately()
    }

    fn was_nearly_empty_lately(&self) -> bool {
        4.0 * self.floor.level_at(self.seen.low.at - START_UP_SECONDS).unwrap_or(0.0) < self.level()
    }

    /// In its first minutes a job fills caches and buffers on the host. Only a near limit cannot wait.
    fn may_be_a_cache_that_fills(&self) -> bool {
        let urgent = if self.climb.growth.smooth { 2.0 * URGENT } else { URGENT };
        self.seen.counted == Counted::Resident
            && self.seen.low.at < START_UP_SECONDS
            && (self.seen.steps.count > 0 || self.was_nearly_empty_lately())
            && (self.seen.ceiling.is_none() || self.weight() < urgent)
    }

    /// Ranks that fail or soon end before their first step were each loading a copy. So was a job
    /// whose tensors filled a card from nothing.
    fn ended_while_loading(&self, crashed: bool) -> bool {
        let filled_a_card =
            crashed && self.seen.counted == Counted::Tensors && 10.0 * self.climb.onset.level < self.level();
        let was_cut_short = crashed || self.age() < LONG_SECONDS;
        self.is_loading() && (self.seen.is_rank && was_cut_short || filled_a_card)
    }

    /// A smooth rise within one phase is most likely one allocation. So is one without the job's
    /// usual teeth and not much taller than they are, such as an evaluation.
    fn is_one_long_step(&self) -> bool {
        let (growth, age, fall) = (&self.climb.growth, self.age(), self.floor.usual_fall());
        let in_one_step = self.seen.steps.are_marked && !self.is_in_training();
        let is_one_tooth = growth.teeth[usize::from(!in_one_step)] < fall / 6.0
            && self.level() - self.climb.onset.level < 2.0 * fall;
        in_one_step && growth.smooth && age < START_UP_SECONDS
            || is_one_tooth && age < SLOW_LEAK_SECONDS
            || self.is_between_steps()
    }

    /// The steps paused as it began, as for an evaluation that keeps each batch's results.
    pub fn is_between_steps(&self) -> bool {
        let (steps, age) = (self.seen.steps, self.age());
        steps.count >= 3 && steps.last_at < self.climb.onset.at + age / 3.0 && age < START_UP_SECONDS
    }

    fn is_in_training(&self) -> bool {
        self.seen.steps.count.saturating_sub(self.climb.onset.steps) >= 3
    }

    fn covers_the_last_third(&self) -> bool {
        3.0 * self.age() >= self.seconds_since_start_up()
    }

    fn is_gradual(&self) -> bool {
        4.0 * self.climb.growth.tallest_stair < self.level() - self.climb.onset.level
    }

    /// A short run on a large host takes little of its room, however plainly it leaks.
    fn is_plain_for_its_length(&self) -> bool {
        let (age, share) = (self.age(), self.share_of_its_start());
        let is_met = |(seconds, least): (f64, f64)| age >= seconds && share >= least;
        let is_plain = share >= NOTICEABLE_WITHOUT_LIMIT || self.is_noticeable();
        let counts_tensors = self.seen.counted == Counted::Tensors;
        if self.is_in_training() {
            let is_long = age >= LONG_SECONDS || self.seconds_since_start_up() >= 1.5 * LONG_SECONDS;
            is_met(BRIEF_IN_STEPS) || is_met(MODERATE_IN_STEPS) || is_plain && (is_long || counts_tensors)
        } else {
            let is_long = age >= if counts_tensors { BRIEF.0 } else { LONG_SECONDS };
            is_met(BRIEF) || is_met(MODERATE) || is_plain && is_long && !self.is_loading()
        }
    }

    fn seconds_since_start_up(&self) -> f64 {
        self.seen.low.at - self.seen.steps.training_since().unwrap_or(0.0)
    }

    fn is_noticeable(&self) -> bool {
        self.weight() >= noticeable(self.seen.ceiling)
    }

    fn share_of_its_start(&self) -> f64 {
        let Climb { onset, growth, .. } = self.climb;
        weigh(self.level() - onset.level - growth.jump, onset.level, 0.0, None)
    }

    fn level(&self) -> f64 {
        self.climb.level(self.seen.low)
    }

    fn age(&self) -> f64 {
        self.seen.low.at - self.climb.onset.at
    }
}

/// The fewest seconds in which growth is looked for. A pruned sink may hold little more of a job's steps.
pub fn shortest_climb(seen: Observation) -> f64 {
    let has_many_steps = seen.counted == Counted::Tensors && seen.steps.count > TENSOR_LEAK_STEPS;
    if has_many_steps { URGENT_LEAK_SECONDS / 2.0 } else { URGENT_LEAK_SECONDS }
}

/// The least weight that matters.
pub fn noticeable(ceiling: Option<f64>) -> f64 {
    if ceiling.is_some() { NOTICEABLE } else { NOTICEABLE_WITHOUT_LIMIT }
}

/// `rise` as a share of the room that there was above `peak` before it, or else of `base`.
pub fn weigh(rise: f64, base: f64, peak: f64, ceiling: Option<f64>) -> f64 {
    let room = |ceiling: f64| rise + (ceiling - peak).max(ceiling / 20.0);
    rise / ceiling.map_or(base.max(SMALLEST_BASE.as_f64()), room)
}
