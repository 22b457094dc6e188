//! What any source of other machines' figures needs: their clocks, and marking what was missed.

use std::sync::Arc;
use std::time::Duration;

use crate::model::text::span;
use crate::model::{Body, Event, EventKind, Health, HealthChange, Origin, Timestamp};
use crate::source::Update;

/// Clocks nearer than this count as agreeing, since a message's delay looks the same.
const TOLERANCE: Duration = Duration::from_secs(2);

/// What must be added to another machine's times to put them on this one's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skew(i64);

impl Skew {
    /// Takes in that the other clock read `theirs` at `ours`. Small changes are passed over.
    pub fn measure(&mut self, theirs: Timestamp, ours: Timestamp) {
        self.measure_between(theirs, ours, ours);
    }

    /// The same, for a clock that was read at some time between a question and its answer.
    pub fn measure_between(&mut self, theirs: Timestamp, asked: Timestamp, answered: Timestamp) {
        let [least, most] = [asked.min(answered), answered].map(|ours| ours.0.saturating_sub(theirs.0));
        let near = |skew: i64| u128::from(skew.clamp(least, most).abs_diff(skew)) <= TOLERANCE.as_nanos();
        if !near(self.0) {
            self.0 = if near(0) { 0 } else { least.midpoint(most) };
        }
    }

    pub fn apply(self, theirs: Timestamp) -> Timestamp {
        Timestamp(theirs.0.saturating_add(self.0))
    }

    /// Tells the user that `machine`'s times are shifted, or that they no longer are.
    pub fn warning(self, machine: &str) -> Update {
        let size = span(Duration::from_nanos(self.0.unsigned_abs()));
        let way = if self.0 > 0 { "behind" } else { "ahead" };
        let text = format!("the clock of {machine} is {size} {way}; its times are shifted to this machine's");
        Update::Warning { topic: format!("clock of {machine}"), text: Some(text).filter(|_| self.0 != 0) }
    }
}

/// Says that a device's figures have stopped coming, which leaves a gap in its chart.
pub fn lost(origin: &Arc<Origin>, time: Timestamp, why: &str) -> Event {
    let change =
        HealthChange { health: Health::Unhealthy, error: Some(why.to_owned()), ..HealthChange::default() };
    Event::new(time, EventKind::CollectorDegraded, Arc::clone(origin))
        .with_context(why)
        .with_body(Body::Health(Arc::new(change)))
}

pub fn regained(origin: &Arc<Origin>, time: Timestamp) -> Event {
    Event::new(time, EventKind::CollectorRecovered, Arc::clone(origin))
        .with_context("Figures are arriving again")
}

/// Ends the session of a device that is no longer waited for and, if it `was_lost`, that failure.
pub fn given_up(origin: &Arc<Origin>, time: Timestamp, was_lost: bool, why: &str) -> Vec<Event> {
    let cleared = was_lost.then(|| regained(origin, time).with_context("Figures are no longer expected"));
    [Event::stop(time, Arc::clone(origin), Some(why))].into_iter().chain(cleared).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn delay_is_not_taken_for_skew() {
        let mut skew = Skew::default();
        for (theirs, shift) in [(-0.8, 0.0), (-300.0, 300.0), (-301.0, 300.0), (1.0, 0.0)] {
            skew.measure(at(theirs), at(0.0));
            assert_eq!(skew.apply(at(0.0)), at(shift), "{theirs}");
        }
    }

    #[test]
    fn a_slow_answer_is_not_taken_for_skew() {
        let mut skew = Skew::default();
        for (theirs, shift) in [(0.1, 0.0), (19.9, 0.0), (-290.0, 300.0), (-299.0, 300.0), (5.0, 0.0)] {
            skew.measure_between(at(theirs), at(0.0), at(20.0));
            assert_eq!(skew.apply(at(0.0)), at(shift), "{theirs}");
        }
    }
}
