//! When a series' next sample is late.

use std::time::Duration;

/// What a busy machine adds to three intervals.
const JITTER: Duration = Duration::from_millis(500);
/// The Python package holds records back this long. A network file system delays any writer's as much.
const BUFFERING: Duration = Duration::from_secs(2);
/// A pause that a writer is not expected to come back from.
const LONG_PAUSE: Duration = Duration::from_secs(10);

/// How often samples come. Each method gives a longer wait than the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cadence {
    pub interval: Duration,
    /// Whether its writer holds records back.
    pub is_buffered: bool,
}

impl Cadence {
    /// That of samples which this program takes.
    pub fn every(interval: Duration) -> Self {
        Self { interval, is_buffered: false }
    }

    /// Two samples further apart than this have a gap between them.
    pub fn gap(self) -> Duration {
        3 * self.interval + JITTER
    }

    /// An older sample is dimmed, and shown with its age.
    pub fn stale(self) -> Duration {
        if self.is_buffered { self.overdue() } else { self.gap() }
    }

    /// No buffering explains a longer wait.
    pub fn overdue(self) -> Duration {
        self.gap() + BUFFERING
    }

    /// A recording whose last sample is older when it is opened has ended.
    pub fn ended(self) -> Duration {
        self.overdue() + LONG_PAUSE
    }
}
