//! Hysteresis: a saw-tooth across a line is one alert.

/// An alert ends after this many seconds clearly below its level.
const CALM: f64 = 30.0;
/// Under this share of a level is clearly below it.
const CLEARLY_BELOW: f64 = 0.98;

/// Whether one level counts as crossed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Latch {
    #[default]
    Down,
    Up,
    /// Still up, and clearly below since this moment.
    Calming(f64),
}

impl Latch {
    pub fn is_up(self) -> bool {
        self != Self::Down
    }

    /// Judges a value seen at `now`, in seconds.
    pub fn update(&mut self, value: f64, level: f64, now: f64) {
        *self = match *self {
            _ if value > level => Self::Up,
            Self::Down => Self::Down,
            _ if value >= level * CLEARLY_BELOW => Self::Up,
            Self::Up => Self::Calming(now),
            Self::Calming(since) if now - since >= CALM => Self::Down,
            calming @ Self::Calming(_) => calming,
        };
    }

    /// The state for a level that was just moved: no earlier crossing holds it up.
    pub fn at(value: f64, level: f64) -> Self {
        if value > level { Self::Up } else { Self::Down }
    }
}

/// How far back a value still holds an alert up.
pub const MEMORY: std::time::Duration = std::time::Duration::from_secs(CALM as u64);
