//! How far a process has come, by its phase marks. It trains once a phase is entered a second time.

/// With no steps to tell by, imports and loading may take this many seconds.
pub const START_UP_SECONDS: f64 = 300.0;

/// Times are by the series' own clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Steps {
    /// Whether the series has phase marks of its own.
    pub are_marked: bool,
    /// How many have ended.
    pub count: u32,
    /// When the first began, and when the latest ended. They mean nothing while the count is 0.
    first_at: f64,
    pub last_at: f64,
}

impl Steps {
    /// When start-up ended, if it has.
    pub fn training_since(self) -> Option<f64> {
        (self.count > 0).then_some(self.first_at)
    }

    /// Counts a step that took `seconds` and ended `at`.
    pub fn add(&mut self, at: f64, seconds: f64) {
        self.first_at = self.training_since().unwrap_or(at - seconds);
        (self.count, self.last_at) = (self.count.saturating_add(1), at);
    }
}
