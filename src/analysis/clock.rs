//! A series' own time, which setting the wall clock does not disturb.

use std::time::Duration;

use crate::model::Timestamp;

/// A longer jump forward may be the clock being set, and nothing tells the two apart.
const LONGEST_GAP: f64 = 60.0;
const LONGEST_GAP_IN_INTERVALS: f64 = 10.0;
/// Two threads that write at once disagree by less.
const WRITE_RACE: f64 = 1.0;

/// Seconds since the series' first event. A step of the wall clock counts as one interval.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    seconds: f64,
    wall: Option<Timestamp>,
}

impl Clock {
    /// Moves on to an event's time.
    pub fn advance(&mut self, time: Timestamp, interval: Duration) -> f64 {
        let passed = self.wall.map_or(0.0, |wall| time.0.saturating_sub(wall.0) as f64 * 1e-9);
        if (-WRITE_RACE..0.0).contains(&passed) {
            return self.seconds;
        }
        let plausible = (0.0..=LONGEST_GAP).contains(&passed)
            || passed > 0.0
                && (interval.is_zero() || passed <= LONGEST_GAP_IN_INTERVALS * interval.as_secs_f64());
        self.seconds += if plausible { passed } else { interval.as_secs_f64() };
        self.wall = Some(time);
        self.seconds
    }

    pub fn seconds(self) -> f64 {
        self.seconds
    }

    /// The time of the latest event.
    pub fn wall(self) -> Timestamp {
        self.wall.unwrap_or(Timestamp(0))
    }

    /// What the wall clock, as it is set now, read at one of this clock's moments.
    pub fn wall_at(self, seconds: f64) -> Timestamp {
        self.wall().minus(duration(self.seconds - seconds))
    }
}

/// Seconds as a duration, whatever arithmetic made of them.
pub fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}
