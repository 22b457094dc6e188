//! One value of a figure, and growth of that figure that has not stopped yet.

use super::floor::Low;
use super::growth::FittedGrowth;
use super::steps::Steps;

/// What a figure counts, which decides how soon its growth can be judged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counted {
    /// Live tensors, by their allocator. They are the same after each step unless some are kept.
    Tensors,
    /// Host memory in use, where imports, heaps and caches take minutes to settle.
    Resident,
    /// A driver's figure, an address space or `/dev/shm`.
    Other,
}

/// One value of the figure.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub low: Low,
    /// The value at which memory would be full.
    pub ceiling: Option<f64>,
    pub counted: Counted,
    pub steps: Steps,
    /// Whether the job has several ranks.
    pub is_rank: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Climb {
    pub growth: FittedGrowth,
    /// Where it began, which a pause or a gap may have cut off from `growth`.
    pub onset: Low,
    /// The latest value at which it was still rising.
    pub top: Low,
    /// Since then the memory has stayed as it was, while the job went on.
    pub levelled_off: bool,
    /// Its rate when it last had evidence enough by itself.
    pub proven_rate: Option<f64>,
    /// The same for when it showed no sign of slowing, as a cache of one rank's own would.
    pub unslowed_rate: Option<f64>,
    /// When the floor was first seen to fall behind it.
    pub doubted: Option<f64>,
}

impl Climb {
    pub fn new(growth: FittedGrowth, now: Low) -> Self {
        Self {
            growth,
            onset: growth.first,
            top: now,
            levelled_off: false,
            proven_rate: None,
            unslowed_rate: None,
            doubted: None,
        }
    }

    /// Where it has taken the floor by `now`.
    pub fn level(&self, now: Low) -> f64 {
        self.growth.floor_at(now.at).min(now.level).max(self.growth.last.level)
    }

    pub fn rise(&self) -> f64 {
        self.level(self.top) - self.onset.level
    }
}
