//! Hysteresis: a saw-tooth across a line is one alert.

use std::time::Duration;

/// An alert ends after this long clearly below its level.
pub const CLEAR_AFTER: Duration = Duration::from_secs(30);
/// Under this share of a level is clearly below it.
const CLEARLY_BELOW: f64 = 0.98;

/// Whether one level counts as crossed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Hysteresis {
    #[default]
    Down,
    Up,
    /// Still up, and clearly below since this moment.
    Clearing(f64),
}

impl Hysteresis {
    /// The state for a level that was just moved: no earlier crossing holds it up.
    pub fn at(value: f64, level: f64) -> Self {
        if value > level { Self::Up } else { Self::Down }
    }

    pub fn is_up(self) -> bool {
        self != Self::Down
    }

    /// Judges a value seen at `now`, in seconds.
    pub fn update(&mut self, value: f64, level: f64, now: f64) {
        self.advance(value > level, value < level * CLEARLY_BELOW, now);
    }

    /// The same, for a figure with a margin of its own.
    pub fn advance(&mut self, over: bool, clearly_below: bool, now: f64) {
        *self = match *self {
            _ if over => Self::Up,
            Self::Down => Self::Down,
            _ if !clearly_below => Self::Up,
            Self::Up => Self::Clearing(now),
            Self::Clearing(since) if now - since >= CLEAR_AFTER.as_secs_f64() => Self::Down,
            calming @ Self::Clearing(_) => calming,
        };
    }
}
