//! When to clean up next, given the cleanups so far.

use std::time::Duration;

use crate::model::{Body, Bytes, Event, Timestamp};

const CHECK_EVERY: Duration = Duration::from_secs(5);
const AT_MOST_EVERY: Duration = Duration::from_secs(30);
/// After this many cleanups in a row that freed next to nothing, the watchdog pauses.
const MAX_INEFFECTIVE: u32 = 3;
/// "Next to nothing", as a share of the limit.
const LEAST_USEFUL_SHARE: f64 = 0.01;

/// Why a cleanup runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Asked,
    OverLevel,
    OverMaximum,
}

impl Reason {
    pub(super) fn words(self) -> Option<&'static str> {
        match self {
            Self::Asked => None,
            Self::OverLevel => Some("over the cleanup level"),
            Self::OverMaximum => Some("over the maximum"),
        }
    }
}

/// The cleanups so far, by whomever, and the pacing of the next.
#[derive(Debug, Default)]
pub struct Watchdog {
    pub cleanups: u64,
    /// When the last one was, and the bytes that it freed if they were measured.
    pub last: Option<(Timestamp, Option<i64>)>,
    pub busy: bool,
    /// The last check found memory over the maximum.
    pub over_maximum: bool,
    ineffective: u32,
    checked: Option<Duration>,
    ran: Option<Duration>,
}

impl Watchdog {
    pub fn is_paused(&self) -> bool {
        self.ineffective >= MAX_INEFFECTIVE
    }

    pub(super) fn note(&mut self, event: &Event) {
        let freed = if let Body::Cleanup(outcome) = &event.body { outcome.total_freed() } else { None };
        self.cleanups += 1;
        self.last = Some((event.time, freed));
    }

    /// Whether to clean up at `now`, given which levels memory is over.
    pub(super) fn decide(&mut self, now: Duration, over_level: bool, over_maximum: bool) -> Option<Reason> {
        let passed = |since: Option<Duration>, wait: Duration| {
            since.is_none_or(|since| now.saturating_sub(since) >= wait)
        };
        if !passed(self.checked, CHECK_EVERY) {
            return None;
        }
        (self.checked, self.over_maximum) = (Some(now), over_maximum);
        if !over_level && !over_maximum {
            self.ineffective = 0;
        }
        let due = over_level && !self.is_paused() && passed(self.ran, AT_MOST_EVERY);
        let reason = if over_maximum { Some(Reason::OverMaximum) } else { due.then_some(Reason::OverLevel) };
        self.ran = reason.map(|_| now).or(self.ran);
        reason
    }

    pub(super) fn note_freed(&mut self, freed: Option<i64>, limit: Option<Bytes>) {
        let worthwhile = limit.map_or(Bytes::mib(1).as_f64(), |limit| limit.as_f64() * LEAST_USEFUL_SHARE);
        self.ineffective =
            if freed.is_some_and(|freed| freed as f64 >= worthwhile) { 0 } else { self.ineffective + 1 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which the watchdog cleans up during three minutes, if each frees `freed`.
    fn cleanups(over_maximum: bool, freed: i64) -> Vec<u64> {
        let mut watchdog = Watchdog::default();
        let mut runs_at = |second: &u64| {
            let reason = watchdog.decide(Duration::from_secs(*second), true, over_maximum);
            reason.inspect(|_| watchdog.note_freed(Some(freed), Some(Bytes::gib(80)))).is_some()
        };
        (0..180).filter(&mut runs_at).collect()
    }

    #[test]
    fn over_the_level_it_cleans_every_30_s_and_rests_when_that_is_no_use() {
        assert_eq!(cleanups(false, 1 << 30), [0, 30, 60, 90, 120, 150]);
        assert_eq!(cleanups(false, 1 << 20), [0, 30, 60]);
    }

    #[test]
    fn over_the_maximum_it_cleans_at_every_check_without_rest() {
        assert_eq!(cleanups(true, 0), (0..180).step_by(5).collect::<Vec<_>>());
    }

    #[test]
    fn falling_below_the_level_ends_a_rest() {
        let mut watchdog = Watchdog { ineffective: MAX_INEFFECTIVE, ..Watchdog::default() };
        assert_eq!(watchdog.decide(Duration::from_secs(0), true, false), None);
        assert_eq!(watchdog.decide(Duration::from_secs(5), false, false), None);
        assert_eq!(watchdog.decide(Duration::from_secs(10), true, false), Some(Reason::OverLevel));
    }
}
