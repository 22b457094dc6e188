//! Leaves out the rare sample that catches a step while its gradients are freed.
//!
//! Where steps are short beside the wait between them, nearly all samples show the same moment of a
//! step. A few lower ones would then be all that is left of the floor.

use super::climb::{Counted, Observation};

/// Falls are rare if there are this many values, and steps, for each.
const RARE: u32 = 3;

#[derive(Debug, Default)]
pub struct DipFilter {
    /// The last value that was let through.
    previous: f64,
    /// Since the first step.
    values: u32,
    falls: u32,
    has_just_dipped: bool,
}

impl DipFilter {
    /// Whether to use this value. Memory that stays down shows in the next one.
    pub fn lets_through(&mut self, seen: &Observation) -> bool {
        if seen.counted != Counted::Tensors || seen.steps.count == 0 {
            return true;
        }
        let is_first_fall = seen.low.level < self.previous && !self.has_just_dipped;
        self.values = self.values.saturating_add(1);
        self.falls = self.falls.saturating_add(is_first_fall.into());
        self.has_just_dipped = is_first_fall && self.falls <= self.values.min(seen.steps.count) / RARE;
        if !self.has_just_dipped {
            self.previous = seen.low.level;
        }
        !self.has_just_dipped
    }
}
