//! A series' memory by step, thinned as the steps go on.

use crate::model::Bytes;

const MOST_POINTS: usize = 400;

#[derive(Debug, Default)]
pub struct StepCurve {
    points: Vec<(u64, Bytes)>,
    /// A point stands for `1 << halvings` steps, and has their highest value.
    halvings: u32,
    /// Readings at the end of a forward pass compare better than samples, and replace them.
    is_at_passes: bool,
}

impl StepCurve {
    pub fn points(&self) -> &[(u64, Bytes)] {
        &self.points
    }

    pub fn add(&mut self, step: u64, value: Bytes, is_at_pass: bool) {
        if is_at_pass && !self.is_at_passes {
            *self = Self { is_at_passes: true, ..Self::default() };
        }
        if is_at_pass != self.is_at_passes || self.points.last().is_some_and(|(last, _)| *last > step) {
            return;
        }
        self.points.push((step, value));
        self.halvings += u32::from(self.points.len() > MOST_POINTS);
        let from = if self.points.len() > MOST_POINTS { 0 } else { self.points.len().saturating_sub(2) };
        let mut recent = self.points.split_off(from);
        recent.dedup_by(|next, kept| {
            let is_same = next.0 >> self.halvings.min(63) == kept.0 >> self.halvings.min(63);
            kept.1 = if is_same { kept.1.max(next.1) } else { kept.1 };
            is_same
        });
        self.points.append(&mut recent);
    }
}

#[test]
fn a_long_run_is_thinned_and_keeps_its_highest_step() {
    let mut curve = StepCurve::default();
    curve.add(1, Bytes(999), false);
    (1..100_000).for_each(|step| curve.add(step, Bytes(if step == 5000 { 7 } else { 1 }), true));
    assert!((MOST_POINTS / 2..=MOST_POINTS).contains(&curve.points().len()));
    assert_eq!(curve.points().iter().map(|(_, value)| value.0).max(), Some(7));
}
